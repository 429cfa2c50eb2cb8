package shaping

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func serve(t testing.TB, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

func TestHTTPRequests(t *testing.T) {
	url := serve(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		_, _ = io.WriteString(w, strings.Join([]string{r.Method, r.URL.Path, r.Header.Get("Authorization") + r.Header.Get("X-Key"), string(body)}, " "))
	})
	t.Setenv("SHAPER_KEY", "made-up")
	file := filepath.Join(t.TempDir(), "key")
	require.NoError(t, os.WriteFile(file, []byte("filed\r\n"), 0o600))
	for keys, want := range map[string]string{
		"url: URL/shape, headers: {x-key: plain}": `POST /shape plain {"text":"\"{{tool}}\n","kind":"toolResult","meta":{"tool":"bash","isError":false},"op":"http","protocol":1}`,
		"base_url: URL/v1/, model: m, system: s, instruction: i, max_tokens: 9, temperature: 0, api_key_env: SHAPER_KEY": `POST /v1/chat/completions Bearer made-up ` +
			`{"max_tokens":9,"messages":[{"content":"s","role":"system"},{"content":"i","role":"system"},{"content":"\"{{tool}}\n","role":"user"}],"model":"m","temperature":0}`,
		"url: URL, method: PUT, body: {in: ['{{kind}}: {{text}}'], n: 1}, api_key_header: x-key, api_key_file: " + file: `PUT / filed {"in":["toolResult: \"{{tool}}\n"],"n":1}`,
	} {
		assert.Equal(t, Result{Text: want}, apply(t, "{op: http, "+strings.ReplaceAll(keys, "URL", url)+"}", "\"{{tool}}\n"))
	}
	assert.Equal(t, failed("http", "missing_secret", "a"), apply(t, "{op: http, url: "+url+", api_key_env: SHAPER_UNSET}", "a"))
}

func TestHTTPAnswers(t *testing.T) {
	for response, want := range map[string]Result{
		`{"choices":[{"message":{"content":" a\n"}}],"text":"b"}`: {Text: "a"},
		`{"text":"b","output":"c"}`:                               {Text: "b"},
		`{"output":"c","content":"d"}`:                            {Text: "c"},
		`{"data":"e","error":null}`:                               {Text: "e"},
		`{"text":null}`:                                           {},
		"plain\n":                                                 {Text: "plain"},
		"":                                                        failed("http", "empty_output", "in"),
		`{"choices":[{"message":{"content":null}}]}`: failed("http", "bad_answer", "in"),
		`{"error":{"message":"quota"}}`:              failed("http", "bad_answer", "in"),
		strings.Repeat("x", 2<<20):                   failed("http", "output_too_large", "in"),
	} {
		url := serve(t, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, response) })
		assert.Equal(t, want, apply(t, "{op: http, url: "+url+"}", "in"))
		if want.Failures == nil {
			assert.Equal(t, strings.TrimSpace(response), apply(t, "{op: http, protocol: text, url: "+url+"}", "in").Text)
		}
	}
}

func TestHTTPFailures(t *testing.T) {
	url := serve(t, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		switch r.URL.Path {
		case "/hang":
			<-r.Context().Done()
		case "/redirect":
			http.Redirect(w, r, "/hang", http.StatusTemporaryRedirect)
		case "/abort":
			panic(http.ErrAbortHandler)
		default:
			http.Error(w, "busy", http.StatusServiceUnavailable)
		}
	})
	for path, reason := range map[string]string{"/hang, timeout: 20ms": "timeout", "/redirect": "http_status", "/abort": "unreachable", "/": "http_status"} {
		assert.Equal(t, failed("http", reason, "in"), apply(t, "{op: http, url: "+url+path+"}", "in"), path)
	}
}

func TestHTTPReadsOnlySecretsSetAsideForIt(t *testing.T) {
	for key, allowed := range map[string]bool{
		"api_key_env: PREFIXMESH_SECRET_KEY":              true,
		"api_key_file: /etc/prefixmesh-secrets/key":       true,
		"api_key_env: ANTHROPIC_API_KEY":                  false,
		"api_key_file: /etc/prefixmesh-secrets/../shadow": false,
	} {
		_, err := parse(t, Reasoning, "[{op: http, url: 'http://127.0.0.1:1', "+key+"}]", Options{})
		assert.Equal(t, allowed, err == nil, "%s: %v", key, err)
	}
}
