package recording_test

import (
	"bytes"
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/ulikunitz/xz"

	"github.com/prefixmesh/prefixmesh/internal/recording"
)

func save(t *testing.T, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, []byte(text), 0o644))
	return path
}

func TestReadsRecordingsAsPeopleSaveThem(t *testing.T) {
	const text = "\ufeff\r\n" +
		`{"at":1.5,"method":"POST","path":"/v1/messages","headers":{"user-agent":"a"},"body":"{\"messages\": []}","phase":"resume","x":1}` +
		"\r\n\r\n" + `{"at":2,"path":"/b","body":{"z":1, "a":2}}`
	var packed bytes.Buffer
	w, err := xz.NewWriter(&packed)
	require.NoError(t, err)
	_, err = w.Write([]byte(text))
	require.NoError(t, err)
	require.NoError(t, w.Close())

	for name, content := range map[string]string{"r.jsonl": text, "r.jsonl.xz": packed.String()} {
		got, err := recording.Load(save(t, name, content))
		require.NoError(t, err)
		assert.Equal(t, []recording.Request{
			{At: 1500 * time.Millisecond, Method: "POST", Path: "/v1/messages", Header: http.Header{"User-Agent": {"a"}},
				Body: []byte(`{"messages": []}`), Phase: "resume", Line: 2},
			{At: 2 * time.Second, Method: "POST", Path: "/b", Header: http.Header{}, Body: []byte(`{"z":1, "a":2}`), Line: 4},
		}, got)
	}
}

func TestErrorsNameThePlaceAndQuoteNothing(t *testing.T) {
	const good = `{"path":"/"}` + "\n"
	for text, want := range map[string]string{
		"\n":                                          "holds no requests",
		good + `{"path":"/","body":"secret`:           "line 2: invalid JSON",
		good + `{"path":"/","at":"secret"}`:           `line 2: "at" has the wrong type`,
		good + `{"path":"/","at":-1}`:                 `line 2: "at" must be`,
		good + `{"path":"/","body":1}`:                `line 2: "body" must be`,
		good + `["secret"]`:                           "line 2: not a JSON object",
		`{"body":"secret"}`:                           `line 1: "path"`,
		`{"version":2,"path":"/"}`:                    "line 1: format version 2",
		"{\n\"messages\": [\nsecret]}":                "line 3: invalid JSON",
		"{\n\"input\": []}":                           `needs a "messages" array`,
		`{"messages":[{"role":"user","x":"secret"}]}`: "no assistant message",
	} {
		_, err := recording.Load(save(t, "bad.jsonl", text))
		require.ErrorContains(t, err, want)
		assert.Contains(t, err.Error(), "bad.jsonl")
		assert.NotContains(t, err.Error(), "secret")
	}
}

func TestConversationIsCutBeforeEachAssistantMessage(t *testing.T) {
	const (
		opening = "{\r\n \"seed\": 1e400, \"messages\": [ {\"role\":\"user\",\"content\":\"\\u00e9\"}"
		middle  = ` , {"role":"assistant","content":"a"},{"role":"tool","content":"b"}`
		closing = `], "tools":[]}`
	)
	got, err := recording.Load(save(t, "c.json", "\ufeff"+opening+middle+`,{"role":"assistant"} `+closing+"\r\n"))
	require.NoError(t, err)
	require.Len(t, got, 2)
	assert.Equal(t, opening+closing, string(got[0].Body))
	assert.Equal(t, opening+middle+closing, string(got[1].Body))
	assert.Equal(t, recording.TurnGap, got[1].At)
}

func TestWriterKeepsBodiesAndNoCredentials(t *testing.T) {
	path := save(t, "out.jsonl", "left over")
	w, err := recording.Create(path)
	require.NoError(t, err)
	bodies := [][]byte{[]byte(`{"a": "<東京>\ud83d"}`), {0x28, 0xb5, 0x2f, 0xfd}}
	for _, body := range bodies {
		require.NoError(t, w.Write(recording.Request{
			At: time.Second, Method: "POST", Path: "/m?key=secret&alt=sse&X-Amz-Signature=secret", Body: body,
			Header: http.Header{"Authorization": {"secret"}, "X-Team-Token": {"secret"}, "Anthropic-Beta": {"a", "b"}},
		}))
	}
	require.NoError(t, w.Close())

	info, err := os.Stat(path)
	require.NoError(t, err)
	assert.Equal(t, os.FileMode(0o600), info.Mode().Perm())
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.NotContains(t, string(text), "secret")
	got, err := recording.Load(path)
	require.NoError(t, err)
	require.Len(t, got, 2)
	for i, request := range got {
		assert.Equal(t, bodies[i], request.Body)
		assert.Equal(t, "/m?alt=sse", request.Path)
		assert.Equal(t, http.Header{"Anthropic-Beta": {"a,b"}}, request.Header)
	}
}
