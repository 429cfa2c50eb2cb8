package dialect

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestDetect(t *testing.T) {
	const vertex = "/v1/projects/p/locations/l/publishers"
	for path, want := range map[string]Endpoint{
		"/anthropic/v1/messages":                               {Dialect: Anthropic},
		"/v1/messages/count_tokens":                            {Dialect: Anthropic, Purpose: CountTokens},
		"/model/a.b%3A0/invoke-with-response-stream":           {Dialect: Anthropic, Model: "a.b:0", Stream: true},
		vertex + "/anthropic/models/claude@1:rawPredict":       {Dialect: Anthropic, Model: "claude@1"},
		vertex + "/anthropic/models/count-tokens:rawPredict":   {Dialect: Anthropic, Purpose: CountTokens},
		vertex + "/google/models/gemini:streamGenerateContent": {Dialect: Gemini, Model: "gemini", Stream: true},
		"/v1beta/models/gemini:countTokens":                    {Dialect: Gemini, Model: "gemini", Purpose: CountTokens},
		"/model/arn%3Ax%2Fy/converse":                          {Dialect: Converse, Model: "arn:x/y"},
		"/openai/deployments/mine/chat/completions":            {Dialect: Chat, Model: "mine"},
		"/api/paas/v4/chat/completions/":                       {Dialect: Chat},
		"/openai/v1/responses":                                 {Dialect: Responses},
		"/v1/responses/compact":                                {Dialect: Responses, Purpose: Compact},
		"/v1/responses/input_tokens":                           {Dialect: Responses, Purpose: CountTokens},
		"/v1/threads/t/messages":                               {},
		"/v1/messages/batches":                                 {},
		"/v1/embeddings":                                       {},
	} {
		got, ok := Detect(path)
		assert.Equal(t, want.Dialect != nil, ok, path)
		assert.True(t, want == got, "%s: %+v", path, got)
	}
}

func TestElementsComeInRenderOrderWithTheTail(t *testing.T) {
	r, err := NewParser(1<<20).Parse(Anthropic, "", []byte(`{"messages":[
		{"role":"user","content":"q"},{"role":"assistant","content":"a"},{"role":"user","content":"q"},
		{"role":"assistant","content":"b"},{"role":"assistant","content":"c"},{"role":"user","content":"q"},{"role":"system","content":"s"},
		{"role":"assistant","content":"prefill"}],"system":"s","tools":[{"name":"t"}]}`))
	require.NoError(t, err)
	assert.Equal(t, []string{"tools[0]", "system", "messages[0]", "messages[3]", "messages[7]"},
		[]string{r.Path(0), r.Path(1), r.Path(r.Head), r.Path(r.Tail), r.Path(r.Prefill)})
}

func TestKnownElementIsNotMistakenForOneThatBeginsAlike(t *testing.T) {
	p := NewParser(1 << 20)
	parse := func(end string) *Element {
		r, err := p.Parse(Chat, "", []byte(`{"messages":[{"role":"user","content":"`+strings.Repeat("x", landmarkSize)+end+`"}]}`))
		require.NoError(t, err)
		return r.Items[0].Element
	}
	first := parse("a")
	assert.NotEqual(t, first.Identity, parse("b").Identity)
	assert.NotEqual(t, first.Identity, parse("").Identity)
	assert.Same(t, first, parse("a"))
}
