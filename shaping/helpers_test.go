package shaping

import (
	"testing"

	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"
)

func parse(t testing.TB, kind Kind, rule string, opts Options) (*Chain, error) {
	t.Helper()
	var node yaml.Node
	require.NoError(t, yaml.Unmarshal([]byte(rule), &node))
	return Parse(&node, kind, opts)
}

func mustParse(t testing.TB, kind Kind, rule string) *Chain {
	t.Helper()
	chain, err := parse(t, kind, rule, Options{AllowExec: true})
	require.NoError(t, err)
	return chain
}

// apply runs ops, the inside of a YAML list, on a result of the tool "bash".
func apply(t testing.TB, ops, text string) Result {
	t.Helper()
	return mustParse(t, ToolResult, "["+ops+"]").Apply(t.Context(), Input{Text: text, Kind: ToolResult, Tool: "bash"})
}
