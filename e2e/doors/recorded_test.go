//go:build realdata

package doors

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
)

func dataPath(t *testing.T, parts ...string) string {
	dir := os.Getenv("PREFIXMESH_DATA")
	require.NotEmpty(t, dir, "set PREFIXMESH_DATA")
	return filepath.Join(dir, filepath.Join(parts...))
}

func TestRecordedResponsesReachTheClientUnchanged(t *testing.T) {
	read := func(name string) string {
		text, err := os.ReadFile(dataPath(t, "responses", name))
		require.NoError(t, err)
		return string(text)
	}
	cases := gjson.Get(read("expected.json"), "@values").Array()
	require.Len(t, cases, 29)
	requests := map[string][2]string{
		"anthropic": {messagesPath, messages(small)},
		"chat":      {chatPath, `{"stream_options":{"include_usage":true},` + chatRequest[1:]},
		"responses": {"/openai/v1/responses", `{"model":"gpt-5.5","input":"Hello"}`},
		"gemini":    {"/gemini/v1beta/models/gemini-3.8-flash:generateContent", `{"contents":[{"role":"user","parts":[{"text":"Hello"}]}]}`},
		"converse":  {"/bedrock/model/some-model/converse", `{"messages":[{"role":"user","content":[{"text":"Hello"}]}]}`},
	}
	eachDoor(t, append(passiveDoors[1:], editingDoors...), func(t *testing.T, d door) {
		c := d.open(t, newUpstream(t)).caller(t, "hints-only")
		for _, expected := range cases {
			body, request := read(expected.Get("file").Str), requests[expected.Get("api").Str]
			c.upstream.answer(inPieces(expected.Get("content_type").Str, "", body))
			got := c.post(request[0], request[1])
			same(t, body, got.body)
			require.Equal(t, expected.Get("content_type").Str, got.Header.Get("Content-Type"))
		}
		for i, record := range c.records(len(cases)) {
			require.Equal(t, cases[i].Get("[input_total,cache_read,cache_write,output]").Raw, usageOf(record), cases[i].Get("file").Str)
		}
	})
}
