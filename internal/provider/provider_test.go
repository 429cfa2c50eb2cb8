package provider

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/prefixmesh/prefixmesh/internal/usage"
)

func TestMarkersDependOnProviderFormatAndModel(t *testing.T) {
	c := NewCatalog(nil)
	for _, tc := range []struct {
		provider, format, model string
		want                    Marker
	}{
		{"anthropic", "anthropic", "claude-sonnet-4-6", CacheControl},
		{"anthropic", "chat", "claude-sonnet-4-6", ""},
		{"deepseek", "anthropic", "claude-sonnet-4-6", ""},
		{"generic", "anthropic", "claude-sonnet-4-6", ""},
		{"bedrock", "anthropic", "us.anthropic.claude-sonnet-4-6", CacheControl},
		{"bedrock", "converse", "us.anthropic.claude-sonnet-4-6", CachePoint},
		{"bedrock", "converse", "anthropic.claude-3-haiku-20240307-v1:0", ""},
		{"bedrock", "converse", "meta.llama3-70b-instruct-v1:0", ""},
		{"bedrock", "converse", "arn:aws:bedrock:us-east-1:1:application-inference-profile/a1b2", ""},
		{"vertex", "gemini", "gemini-4-argon", ""},
		{"azure", "anthropic", "claude-opus-5-5", CacheControl},
		{"azure", "responses", "gpt-6.2-sol", ""},
		{"openai", "responses", "gpt-6.3-astra", Breakpoint},
		{"openai", "chat", "gpt-5.6", Breakpoint},
		{"openai", "chat", "gpt-5.5", ""},
		{"bailian", "chat", "qwen3.5-plus", CacheControl},
		{"bailian", "anthropic", "qwen4-max", CacheControl},
		{"bailian", "responses", "qwen4-max", ""},
		{"bailian", "chat", "deepseek-v4-pro", ""},
		{"openrouter", "chat", "anthropic/claude-opus-5.5", CacheControl},
		{"openrouter", "chat", "deepseek/deepseek-flash", ""},
	} {
		assert.Equal(t, tc.want, c.Lookup(tc.provider, tc.format, tc.model).Marker, "%+v", tc)
	}
}

func TestPlatformSpellingsNameOneModel(t *testing.T) {
	c := NewCatalog(nil)
	for provider, models := range map[string][]string{
		"anthropic": {"claude-opus-4-5", "claude-opus-4-5-20251101", "claude-opus-4-5-latest", "claude-opus-4-5[1m]"},
		"bedrock": {
			"anthropic.claude-opus-4-5-20251101-v1:0", "us-gov.anthropic.claude-opus-4-5-v1",
			"arn:aws:bedrock:us-east-1:1:inference-profile/global.anthropic.claude-opus-4-5-20251101-v1:0",
		},
		"vertex":     {"claude-opus-4-5@20251101"},
		"openrouter": {"anthropic/claude-opus-4.5", "Anthropic/Claude-Opus-4.5:nitro"},
	} {
		for _, model := range models {
			p := c.Lookup(provider, "anthropic", model)
			assert.Equal(t, "claude-opus-4-5", p.Model, model)
			assert.Equal(t, 4096, p.MinTokens, model)
			assert.Equal(t, CacheControl, p.Marker, model)
			assert.False(t, p.BoundReasoning, model)
			require.NotNil(t, p.Price, model)
		}
	}
}

func TestUnknownClaudeIsMarkedAndBoundButUnpriced(t *testing.T) {
	p := NewCatalog(nil).Lookup("anthropic", "anthropic", "claude-opus-5-6")
	assert.Equal(t, CacheControl, p.Marker)
	assert.Equal(t, Rates{0.1, 1.25, 2, 0.1, 1.25}, p.Rates)
	assert.Equal(t, time.Hour, p.LongTTL)
	assert.True(t, p.BoundReasoning)
	assert.Nil(t, p.Price)
}

func TestAWindowIsKnownOnlyForListedModels(t *testing.T) {
	for model, window := range map[string]int{
		"claude-haiku-4-5-20251001": 200_000, "claude-sonnet-4-6": 1_000_000, "claude-opus-5-5": 1_000_000, "claude-opus-5-6": 0, "claude-3-5-haiku": 0,
	} {
		assert.Equal(t, window, NewCatalog(nil).Lookup("anthropic", "anthropic", model).Window, model)
	}
}

func TestUnknownProviderGetsNothing(t *testing.T) {
	for _, name := range []string{"", "groq", Generic} {
		p := NewCatalog(nil).Lookup(name, "chat", "gpt-6.2-sol")
		assert.Equal(t, Generic, p.Provider)
		assert.False(t, p.Marker != "" || p.AskUsage || p.CacheKey || p.Implicit || p.Price != nil)
	}
}

func TestBailianHasTwoCaches(t *testing.T) {
	p := NewCatalog(nil).Lookup("bailian", "chat", "qwen3.5-plus")
	assert.Equal(t, Rates{0.1, 1.25, 2, 0.2, 1}, p.Rates)
	assert.True(t, p.Implicit && p.Promote && p.AskUsage && !p.MarkTools)
	assert.Zero(t, p.LongTTL)
}

func TestReasoningIsProtectedWhereverTheModelIsHosted(t *testing.T) {
	c := NewCatalog(nil)
	for _, at := range []string{
		"kimi kimi-k3", "glm glm-5.4", "minimax MiniMax-M3", "bailian kimi-k3", "bailian glm-5", "bailian MiniMax/MiniMax-M3",
		"openrouter moonshotai/kimi-k3", "openrouter z-ai/glm-5.4", "openrouter minimax/minimax-m3",
	} {
		provider, model, _ := strings.Cut(at, " ")
		assert.True(t, c.Lookup(provider, "chat", model).ProtectReasoning, at)
	}
	assert.False(t, c.Lookup("deepseek", "chat", "deepseek-reasoner").ProtectReasoning)
	assert.False(t, c.Lookup("bailian", "chat", "deepseek-v4-pro").ProtectReasoning)
}

func TestByHost(t *testing.T) {
	c := NewCatalog(nil)
	for host, want := range map[string]string{
		"API.Anthropic.com:443":                   "anthropic",
		"api.openai.com.":                         "openai",
		"team.openai.azure.com":                   "azure",
		"bedrock-runtime.eu-west-1.amazonaws.com": "bedrock",
		"us-east5-aiplatform.googleapis.com":      "vertex",
		"ws1.ap-southeast-1.maas.aliyuncs.com":    "bailian",
		"dashscope-intl.aliyuncs.com":             "bailian",
		"api.anthropic.com.example.org":           "",
		"[::1]:8787":                              "",
		"":                                        "",
	} {
		assert.Equal(t, want, c.ByHost(host), host)
	}
}

func TestOnlyResponsesUpgradesAreRefused(t *testing.T) {
	c := NewCatalog(nil)
	assert.True(t, c.RefusesWebSocket("openai", "/v1/responses"))
	assert.False(t, c.RefusesWebSocket("openai", "/v1/realtime"))
	assert.False(t, c.RefusesWebSocket("", "/v1/responses"))
}

func TestOverridesStayInTheirCatalog(t *testing.T) {
	c := NewCatalog(map[string]Entry{
		"anthropic": {Rule: Rule{Rules: []Rule{{Models: []string{"claude-opus-5.6"}, Price: &PriceRule{Input: 7}}}}},
		"relay":     {Extends: "anthropic", Hosts: []string{"API.openai.com"}, Rule: Rule{Marker: new(NoMarker)}},
	})
	assert.InDelta(t, 7, c.Lookup("anthropic", "anthropic", "claude-opus-5-6").Price.Input, 0)
	assert.Equal(t, "relay", c.ByHost("api.openai.com"))
	relay := c.Lookup("relay", "anthropic", "claude-opus-5-5")
	assert.Empty(t, relay.Marker)
	assert.InDelta(t, 4, relay.Price.Input, 0)
	assert.Nil(t, NewCatalog(nil).Lookup("anthropic", "anthropic", "claude-opus-5-6").Price)
}

func TestCost(t *testing.T) {
	c := NewCatalog(nil)
	opus := c.Lookup("anthropic", "anthropic", "claude-opus-5-5")
	const u = usage.Unknown
	tokens := func(input, read, write, long, output usage.Count) usage.Tokens {
		return usage.Tokens{Input: input, CacheRead: read, CacheWrite: write, CacheWriteLong: long, Output: output}
	}
	for name, tc := range map[string]struct {
		profile *Profile
		tokens  usage.Tokens
		want    float64 // millionths of a dollar; negative if unknown
	}{
		"every bucket":     {opus, tokens(1000, 600, 300, 100, 10), (100+30+250+200)*4 + 200},
		"no write count":   {c.Lookup("deepseek", "chat", "deepseek-flash"), tokens(1000, 900, u, u, 10), 118*0.3 + 12},
		"upper tier":       {c.Lookup("openai", "chat", "gpt-6.2-sol"), tokens(300000, 0, 0, u, 10), 300000*4 + 150},
		"no price":         {c.Lookup("vllm", "chat", "m"), tokens(1000, 0, 0, 0, 10), -1},
		"no read count":    {opus, tokens(1000, u, 0, 0, 10), -1},
		"no premium count": {opus, tokens(1000, 0, u, u, 10), -1},
		"contradiction":    {opus, tokens(1000, 900, 900, 0, 10), -1},
		"no usage":         {opus, usage.NoTokens(), -1},
	} {
		for _, explicit := range []bool{false, true} {
			got, ok := tc.profile.Cost(tc.tokens, explicit)
			assert.Equal(t, tc.want >= 0, ok, name)
			assert.InDelta(t, max(tc.want, 0), got*1e6, 1e-6, name)
		}
	}
}

func TestLookupIsRightUnderEviction(t *testing.T) {
	c := NewCatalog(nil)
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			for i := range 3 * cacheSets {
				model := fmt.Sprint("m", i)
				assert.Equal(t, model, c.Lookup("vllm", "chat", model).Model)
			}
		})
	}
	wg.Wait()
	assert.Empty(t, c.Lookup("vllm", "chat", strings.Repeat("m", 1<<20)).Model)
}

func TestGlob(t *testing.T) {
	for _, pair := range [][2]string{{"*", ""}, {"a*", "a/b"}, {"*b*c", "abbxbc"}, {"a**", "a"}, {"", ""}} {
		assert.True(t, Glob(pair[0], pair[1]), pair)
	}
	for _, pair := range [][2]string{{"a", "ab"}, {"*b", "ba"}, {"a*a", "a"}, {"a?", "ab"}, {"a", "A"}} {
		assert.False(t, Glob(pair[0], pair[1]), pair)
	}
}

func BenchmarkLookup(b *testing.B) {
	c := NewCatalog(nil)
	for b.Loop() {
		c.Lookup("anthropic", "anthropic", "claude-sonnet-4-6")
	}
}

func BenchmarkByHost(b *testing.B) {
	c := NewCatalog(nil)
	for b.Loop() {
		c.ByHost("127.0.0.1:8787")
	}
}
