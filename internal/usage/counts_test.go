package usage

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestUsageObjects(t *testing.T) {
	const u = unknown
	for name, c := range map[string]struct {
		format  Format
		usage   string
		want    Tokens
		problem string
	}{
		"Anthropic's input leaves out the cache": {Anthropic, `{"input_tokens":100,"cache_read_input_tokens":900,"output_tokens":5}`, Tokens{1000, 900, u, u, 5, u}, ""},
		"Chat's input includes it":               {Chat, `{"prompt_tokens":1000,"prompt_tokens_details":{"cached_tokens":900},"completion_tokens":5}`, Tokens{1000, 900, u, u, 5, u}, ""},
		"Anthropic's TTLs and thinking": {Anthropic, `{"input_tokens":1,"cache_read_input_tokens":0,"cache_creation_input_tokens":30,"cache_creation":{"ephemeral_1h_input_tokens":20},"output_tokens":5,"output_tokens_details":{"thinking_tokens":3}}`,
			Tokens{31, 0, 30, 20, 5, 3}, ""},
		"Responses' TTLs": {Responses, `{"input_tokens":50,"input_tokens_details":{"cached_tokens":5,"cache_write_tokens":40,"cache_write_tokens_details":{"ttl_30m_tokens":10,"ttl_12h_tokens":30}},"output_tokens":5}`,
			Tokens{50, 5, 40, 30, 5, u}, ""},
		"Converse's TTLs":             {Converse, `{"inputTokens":1,"cacheWriteInputTokens":9,"cacheDetails":[{"ttl":"1h","inputTokens":6},{"ttl":"5m","inputTokens":3}],"outputTokens":2}`, Tokens{10, u, 9, 6, 2, u}, ""},
		"null details are not zero":   {Chat, `{"prompt_tokens":5000,"prompt_tokens_details":null,"completion_tokens":1}`, Tokens{5000, u, u, u, 1, u}, ""},
		"a miss is not a write":       {Chat, `{"prompt_tokens":80,"prompt_cache_hit_tokens":64,"prompt_cache_miss_tokens":16,"completion_tokens":1}`, Tokens{80, 64, u, u, 1, u}, ""},
		"aliases are not summed":      {Chat, `{"prompt_tokens":80,"prompt_tokens_details":{"cached_tokens":0,"cache_write_tokens":70,"cache_creation_input_tokens":70},"completion_tokens":1}`, Tokens{80, 0, 70, u, 1, u}, ""},
		"reasoning beside the output": {Chat, `{"prompt_tokens":10,"completion_tokens":2,"completion_tokens_details":{"reasoning_tokens":30},"total_tokens":42}`, Tokens{10, u, u, u, 32, 30}, ""},
		"whole numbers with a point":  {Chat, `{"prompt_tokens":1e3,"completion_tokens":2.0}`, Tokens{1000, u, u, u, 2, u}, ""},
		"null":                        {Chat, `null`, NoTokens(), "absent"},
		"placeholder zeros":           {Chat, `{"prompt_tokens":0,"completion_tokens":0,"total_tokens":0}`, NoTokens(), "absent"},
		"not an object":               {Chat, `"none"`, NoTokens(), "invalid"},
		"negative":                    {Chat, `{"prompt_tokens":-1,"completion_tokens":1}`, Tokens{u, u, u, u, 1, u}, "invalid"},
		"a string":                    {Chat, `{"prompt_tokens":9,"cached_tokens":"3","completion_tokens":1}`, Tokens{9, u, u, u, 1, u}, "invalid"},
		"fractional":                  {Chat, `{"prompt_tokens":9,"completion_tokens":1.5}`, Tokens{9, u, u, u, u, u}, "invalid"},
		"oversized":                   {Chat, `{"prompt_tokens":9007199254740993,"completion_tokens":1e999}`, NoTokens(), "invalid"},
		"a bad part spoils the sum":   {Anthropic, `{"input_tokens":9,"cache_read_input_tokens":true,"output_tokens":1}`, Tokens{u, u, u, u, 1, u}, "invalid"},
		"aliases disagree":            {Chat, `{"prompt_tokens":80,"prompt_cache_hit_tokens":64,"prompt_tokens_details":{"cached_tokens":60},"completion_tokens":1}`, Tokens{80, u, u, u, 1, u}, "conflict"},
		"hit and miss do not add up":  {Chat, `{"prompt_tokens":80,"prompt_cache_hit_tokens":64,"prompt_cache_miss_tokens":10,"completion_tokens":1}`, Tokens{u, u, u, u, 1, u}, "conflict"},
		"more cached than sent":       {Responses, `{"input_tokens":80,"input_tokens_details":{"cached_tokens":50,"cache_write_tokens":31},"output_tokens":1}`, Tokens{u, u, u, u, 1, u}, "conflict"},
		"more reasoning than output":  {Responses, `{"input_tokens":8,"output_tokens":1,"output_tokens_details":{"reasoning_tokens":2}}`, Tokens{8, u, u, u, 1, u}, "conflict"},
	} {
		t.Run(name, func(t *testing.T) {
			got := response{format: c.format, body: `{"usage":` + c.usage + `}`}.readAtAnySplit(t)
			require.Equal(t, c.want, got.Tokens)
			require.Equal(t, c.problem, got.Problem)
		})
	}
}

func TestSeveralPassesAreBilledAndOneIsTheContext(t *testing.T) {
	got := response{format: Anthropic, body: `{"usage":{"input_tokens":50,"output_tokens":4,"iterations":[
		{"type":"compaction","input_tokens":700,"output_tokens":6},{"type":"message","input_tokens":50,"output_tokens":4}]}}`}.readAtAnySplit(t)
	require.Equal(t, []Count{750, 10, 50}, []Count{got.Input, got.Output, got.Context})
	require.True(t, got.Compacted)
}

func TestSnapshotsAreMergedAndNeverAdded(t *testing.T) {
	const full = `{"input_tokens":7,"cache_read_input_tokens":900,"output_tokens":1}`
	for name, c := range map[string]struct{ start, delta, problem string }{
		"repeated":          {full, `{"input_tokens":7,"cache_read_input_tokens":900,"output_tokens":30}`, ""},
		"absent":            {full, `{"output_tokens":30}`, ""},
		"null":              {full, `{"input_tokens":null,"cache_read_input_tokens":null,"output_tokens":30}`, ""},
		"zeroed":            {full, `{"input_tokens":0,"cache_read_input_tokens":0,"output_tokens":30}`, "conflict"},
		"only in the delta": {`null`, `{"input_tokens":7,"cache_read_input_tokens":900,"output_tokens":30}`, ""},
	} {
		t.Run(name, func(t *testing.T) {
			got := response{format: Anthropic, body: sse(
				`{"type":"message_start","message":{"usage":`+c.start+`}}`, `{"type":"message_delta","usage":`+c.delta+`}`)}.readAtAnySplit(t)
			require.Equal(t, []Count{907, 900, 30}, []Count{got.Input, got.CacheRead, got.Output})
			require.Equal(t, c.problem, got.Problem)
		})
	}
}

func TestZerosAreBelievedAfterAFallback(t *testing.T) {
	got := response{format: Anthropic, body: sse(
		`{"type":"message_start","message":{"usage":{"input_tokens":7,"cache_read_input_tokens":900}}}`,
		`{"type":"content_block_start","index":0,"content_block":{"type":"fallback"}}`,
		`{"type":"message_delta","usage":{"input_tokens":907,"cache_read_input_tokens":0,"output_tokens":30}}`)}.readAtAnySplit(t)
	require.Equal(t, Tokens{907, 0, unknown, unknown, 30, unknown}, got.Tokens)
	require.Empty(t, got.Problem)
}

func TestUsageInOddPlaces(t *testing.T) {
	for name, event := range map[string]string{
		"in a choice":    `{"choices":[{"delta":{},"usage":{"prompt_tokens":80,"cached_tokens":64}}]}`,
		"beside choices": `{"choices":[{"delta":{"content":"a"}}],"usage" : {"prompt_tokens":80,"prompt_cache_hit_tokens":64}}`,
		"Groq":           `{"choices":[],"x_groq":{"usage":{"prompt_tokens":80,"prompt_tokens_details":{"cached_tokens":64}}}}`,
		"llama.cpp":      `{"choices":[{"finish_reason":"stop"}],"timings":{"cache_n":64,"prompt_n":16,"predicted_n":3}}`,
	} {
		decoy := `{"id":"a","choices":[{"delta":{"content":"\"usage\":{\"prompt_tokens\":1}"}}],"usage":null}`
		got := response{format: Chat, body: sse(decoy, event, decoy, "[DONE]")}.readAtAnySplit(t)
		require.Equal(t, []Count{80, 64}, []Count{got.Input, got.CacheRead}, name)
	}
}
