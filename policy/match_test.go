package policy

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const threeRoutes = `version: 1
routes:
  - {name: port, match: {host: "localhost:8000"}}
  - {name: model, match: {host: "*.example.com", model: "org/*-mini"}}
  - {name: ci, match: {path_prefix: /anthropic, workload: "ci-*"}}
`

func TestFirstMatchWins(t *testing.T) {
	p := mustParse(t, threeRoutes)
	for target, want := range map[Target]string{
		{Host: "LOCALHOST:8000"}:                                   "port",
		{Host: "localhost:8001"}:                                   "",
		{Host: "a.b.Example.com:443", Model: "org/x/y-mini"}:       "model",
		{Host: "a.example.com", Model: "org/x-max"}:                "",
		{Path: "/anthropic/v1/messages", Workload: "ci-1"}:         "ci",
		{Path: "/anthropic?beta=true", Workload: "ci-1"}:           "ci",
		{Path: "/anthropic2/v1/messages", Workload: "ci-1"}:        "",
		{Path: "/anthropic/v1/messages", ByPrefix: true}:           "anthropic",
		{Host: "unknown.test", Path: "/anthropic/v1/messages"}:     "",
		{Host: "api.deepseek.com", Path: "/anthropic/v1/messages"}: "deepseek",
		{Host: "x.openai.azure.com", Path: "/openai/v1/responses"}: "azure",
	} {
		got := ""
		if r := p.Match(target); r != nil {
			got = r.Name
		}
		assert.Equal(t, want, got, "%+v", target)
	}
}

func TestNeedsModel(t *testing.T) {
	p := mustParse(t, threeRoutes)
	assert.True(t, p.NeedsModel(Target{Host: "a.example.com"}))
	assert.False(t, p.NeedsModel(Target{Host: "localhost:8000"}))
	assert.False(t, p.NeedsModel(Target{Host: "api.openai.com"}))
}

func TestBuiltinRoutes(t *testing.T) {
	p := mustParse(t, "version: 1\nroutes: [{provider: openai}]")
	assert.Nil(t, p.Routes[0].Upstream)
	for _, name := range []string{"anthropic", "openai", "deepseek", "bailian", "gemini", "openrouter", "kimi", "glm", "minimax"} {
		r := p.Builtin(Target{ByPrefix: true, Host: "127.0.0.1:8787", Path: "/" + name + "/v1"})
		require.NotNil(t, r, name)
		assert.Equal(t, "https://"+r.Upstream.Host, r.Upstream.String())
		assert.Equal(t, name, p.Builtin(Target{Host: r.Upstream.Host}).Provider)
	}
	assert.Nil(t, p.Builtin(Target{ByPrefix: true, Path: "/bedrock/model"}))
	assert.Nil(t, mustParse(t, "version: 1\nbuiltin_routes: false").Match(Target{ByPrefix: true, Host: "api.openai.com", Path: "/openai"}))
}

func TestMatchingDoesNotAllocate(t *testing.T) {
	p := mustParse(t, threeRoutes)
	target := Target{Host: "OpenRouter.AI:443", Path: "/api/v1/responses", Workload: "w", Model: "m"}
	assert.Zero(t, testing.AllocsPerRun(10, func() { p.NeedsModel(target); p.Match(target) }))
}

func BenchmarkMatch(b *testing.B) {
	p := mustParse(b, threeRoutes)
	for b.Loop() {
		p.Match(Target{ByPrefix: true, Host: "127.0.0.1:8787", Path: "/openai/v1/responses", Workload: "w"})
	}
}

func TestHostConditionHoldsForThePrefixThatLeadsThere(t *testing.T) {
	p := mustParse(t, `version: 1
routes:
  - {name: own, match: {host: llm.example.com, path_prefix: /llm}, upstream: "https://llm.example.com"}
  - {name: catch-all, match: {host: other.example.com}, upstream: "https://other.example.com"}
  - {name: rules, match: {host: api.deepseek.com}}
`)
	for path, want := range map[string]string{"/llm/v1": "own", "/deepseek/v1": "rules", "/openai/v1": "openai"} {
		assert.Equal(t, want, p.Match(Target{Host: "127.0.0.1:8787", Path: path, ByPrefix: true}).Name)
	}
}
