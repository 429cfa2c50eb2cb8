package probe

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/prefixmesh/prefixmesh/internal/provider"
	"github.com/prefixmesh/prefixmesh/internal/simulator"
)

const key = "made-up-key"

func newProbe(t *testing.T, handler http.Handler, format, providerName, model string) *Probe {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	endpoint, err := NewEndpoint(server.URL, format, key+"\n")
	require.NoError(t, err)
	return &Probe{Endpoint: endpoint, Model: model, Tokens: 5000, Profile: provider.NewCatalog(nil).Lookup(providerName, format, model)}
}

func TestProbeTellsTheKindsOfCachingApart(t *testing.T) {
	for _, c := range []struct {
		provider, format, model, implicit, explicit string
		breakEven                                   *int
	}{
		{"anthropic", "anthropic", "claude-sonnet-5-5", NoCache, Works, new(2)},
		{"bailian", "chat", "qwen3.7-plus", Works, Works, new(4)},
		{"bailian", "anthropic", "qwen3.7-plus", Works, Works, new(4)},
		{"bailian", "chat", "qwen4-max", Works, Works, nil},
		{"deepseek", "chat", "deepseek-flash", Works, Ignored, nil},
		{"deepseek", "anthropic", "deepseek-flash", Works, Ignored, nil},
		{"openai", "chat", "gpt-6.2-sol", Works, Works, nil},
		{"openrouter", "chat", "anthropic/claude-sonnet-4-6", NoCache, Works, new(2)},
	} {
		t.Run(fmt.Sprint(c.provider, " ", c.format, " ", c.model), func(t *testing.T) {
			sim := simulator.New(simulator.Config{Provider: c.provider, KeepBodies: true})
			p := newProbe(t, sim, c.format, c.provider, c.model)
			assert.Contains(t, p.Statement(), "6 paid requests")
			result, err := p.Run(t.Context())
			require.NoError(t, err)
			assert.Equal(t, []any{c.implicit, c.explicit, c.breakEven}, []any{result.Implicit.Verdict, result.Explicit.Verdict, result.BreakEven})
			assert.Equal(t, c.explicit == Ignored, result.Rates.Assumed)

			exchanges := sim.Exchanges()
			require.Len(t, exchanges, 6)
			for i, e := range exchanges {
				assert.Equal(t, exchanges[i/3*3].Body, e.Body)
				assert.InEpsilon(t, p.Tokens, e.Input(), 0.02, "the stated size")
				assert.Equal(t, key, e.Header.Get("X-Api-Key")+strings.TrimPrefix(e.Header.Get("Authorization"), "Bearer "))
			}
			assert.Zero(t, exchanges[3].Read, "the second trial starts cold")
		})
	}
}

func described(t *testing.T, p *Probe) string {
	result, err := p.Run(t.Context())
	require.NoError(t, err)
	var b strings.Builder
	require.NoError(t, result.Write(&b))
	return b.String()
}

func TestARejectedMarkerIsAFindingAndIsNotSentAgain(t *testing.T) {
	sim := simulator.New(simulator.Config{Provider: "vllm", RefuseHints: http.StatusBadRequest})
	assert.Contains(t, described(t, newProbe(t, sim, "chat", "", "any")), "the marker is rejected")
	assert.Equal(t, 4, sim.Bill().Requests)
}

func TestRatesThatAreNotKnownAreCalledAssumed(t *testing.T) {
	text := described(t, newProbe(t, simulator.New(simulator.Config{Provider: "bailian"}), "chat", "", "qwen3.7-plus"))
	assert.Contains(t, text, "from request 4")
	assert.Contains(t, text, "at assumed rates")
}

func TestUnreportedCachingIsUnknown(t *testing.T) {
	silent := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{"choices":[],"usage":{"prompt_tokens":5000,"completion_tokens":1}}`)
	})
	assert.Regexp(t, `implicit: +unknown.*\nexplicit: +unknown.*\nbreak-even: +unknown`, described(t, newProbe(t, silent, "chat", "", "any")))
}

func TestAFailureEndsTheProbeAndShowsNoKey(t *testing.T) {
	for _, status := range []int{http.StatusBadRequest, http.StatusUnauthorized, http.StatusTemporaryRedirect} {
		var requests atomic.Int64
		_, err := newProbe(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			requests.Add(1)
			w.Header().Set("Location", "/elsewhere")
			w.WriteHeader(status)
			fmt.Fprintf(w, `{"error":{"message":"no such model for %s\u001b[2J"}}`, key)
		}), "chat", "", "any").Run(t.Context())
		require.ErrorContains(t, err, fmt.Sprint(status))
		assert.Equal(t, status == http.StatusBadRequest, strings.Contains(err.Error(), "no such model"))
		assert.NotContains(t, err.Error(), key)
		assert.NotContains(t, err.Error(), "\x1b")
		assert.EqualValues(t, 1, requests.Load())
	}
}

func TestBaseURLsAreCompleted(t *testing.T) {
	for given, want := range map[string]string{
		"https://llm.example":                             "https://llm.example/v1/chat/completions",
		"https://llm.example/compatible-mode/v1/":         "https://llm.example/compatible-mode/v1/chat/completions",
		"https://llm.example/api/paas/v4":                 "https://llm.example/api/paas/v4/chat/completions",
		"https://llm.example/apps/anthropic":              "https://llm.example/apps/anthropic/v1/messages",
		"https://llm.example/v1/messages":                 "https://llm.example/v1/messages",
		"https://llm.example/chat/completions?key=secret": "https://llm.example/chat/completions",
	} {
		endpoint, err := NewEndpoint(given, "", "")
		require.NoError(t, err)
		assert.Equal(t, want, endpoint.String())
	}
	for _, c := range [][2]string{
		{"llm.example", ""}, {"https://me:secret@llm.example", ""}, {"https://llm.example/v1/responses", ""},
		{"https://llm.example/v1/messages", "chat"}, {"https://llm.example", "gemini"},
	} {
		_, err := NewEndpoint(c[0], c[1], "")
		require.Error(t, err, c)
		assert.NotContains(t, err.Error(), "secret")
	}
}
