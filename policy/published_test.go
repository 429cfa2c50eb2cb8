package policy

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/prefixmesh/prefixmesh/internal/provider"
)

func TestPublishedSchemaIsCurrent(t *testing.T) {
	want, err := json.MarshalIndent(Schema(), "", "  ")
	require.NoError(t, err)
	if os.Getenv("UPDATE_SCHEMA") != "" {
		require.NoError(t, os.WriteFile("schema.json", append(want, '\n'), 0o644))
	}
	got, err := os.ReadFile("schema.json")
	require.NoError(t, err)
	var a, b any
	require.NoError(t, json.Unmarshal(want, &a))
	require.NoError(t, json.Unmarshal(got, &b))
	assert.True(t, reflect.DeepEqual(a, b), "schema.json is stale: run UPDATE_SCHEMA=1 go test ./policy")
}

func TestGrammarHasEveryProviderField(t *testing.T) {
	entry := providerSpec()
	for s, typ := range map[*spec]reflect.Type{
		entry:                      reflect.TypeFor[provider.Entry](),
		entry.fields["rules"].each: reflect.TypeFor[provider.Rule](),
		entry.fields["rates"]:      reflect.TypeFor[provider.RatesRule](),
		entry.fields["price"]:      reflect.TypeFor[provider.PriceRule](),
	} {
		var keys []string
		for _, field := range reflect.VisibleFields(typ) {
			if !field.Anonymous {
				keys = append(keys, field.Tag.Get("yaml"))
			}
		}
		assert.ElementsMatch(t, keys, slices.Collect(maps.Keys(s.fields)), typ.Name())
	}
}

func TestBuiltinProvidersFollowTheGrammar(t *testing.T) {
	data, err := os.ReadFile("../internal/provider/providers.yaml")
	require.NoError(t, err)
	var doc yaml.Node
	require.NoError(t, yaml.Unmarshal(data, &doc))
	providers, mistake := new(expander).expand(find(doc.Content[0], "providers"), 0)
	require.Nil(t, mistake)
	assert.Nil(t, grammar().fields["providers"].check(providers, "providers"))
}

func TestDocumentedPoliciesLoad(t *testing.T) {
	pages, err := filepath.Glob("../docs/*.md")
	require.NoError(t, err)
	readme, err := filepath.Glob("../README.md")
	require.NoError(t, err)
	fence := regexp.MustCompile("(?ms)^ *```yaml\n( *version: 1\\b.*?)^ *```")
	blocks := 0
	for _, page := range append(pages, readme...) {
		text, err := os.ReadFile(page)
		require.NoError(t, err)
		for _, at := range fence.FindAllSubmatchIndex(text, -1) {
			// Blank lines stand for the text above, so that an error names the page's own line.
			file := strings.Repeat("\n", strings.Count(string(text[:at[2]]), "\n")) + string(text[at[2]:at[3]])
			_, err := Parse(page, []byte(file), Options{AllowExec: true})
			assert.NoError(t, err)
			blocks++
		}
	}
	assert.NotZero(t, blocks)
}
