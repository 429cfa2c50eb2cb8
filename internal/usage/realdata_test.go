//go:build realdata

package usage

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/prefixmesh/prefixmesh/internal/coding/codingtest"
)

func TestRecordedResponses(t *testing.T) {
	require.NotEmpty(t, os.Getenv("PREFIXMESH_DATA"), "set PREFIXMESH_DATA")
	load := func(name string) []byte {
		data, err := os.ReadFile(filepath.Join(os.Getenv("PREFIXMESH_DATA"), "responses", name))
		require.NoError(t, err)
		return data
	}
	var cases map[string]map[string]any
	require.NoError(t, json.Unmarshal(load("expected.json"), &cases))
	require.Len(t, cases, 29)
	formats := map[any]Format{"anthropic": Anthropic, "chat": Chat, "responses": Responses, "gemini": Gemini, "converse": Converse}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			want := func(key string) Count {
				if n, ok := c[key].(float64); ok {
					return Count(n)
				}
				return Unknown
			}
			body := load(c["file"].(string))
			r := response{format: formats[c["api"]], contentType: c["content_type"].(string), body: string(body)}
			got := r.readAtAnySplit(t)
			require.Equal(t, []Count{want("input_total"), want("cache_read"), want("cache_write"), want("output")},
				[]Count{got.Input, got.CacheRead, got.CacheWrite, got.Output})
			require.Empty(t, got.ErrorType)
			if got.Input.Known() {
				require.Empty(t, got.Problem)
				require.NotEmpty(t, got.FinishReasons)
			}
			for _, r.encoding = range codingtest.Names {
				r.body = string(codingtest.Encode(r.encoding, body))
				require.Equal(t, got, r.readBy(7), r.encoding)
			}
		})
	}
}
