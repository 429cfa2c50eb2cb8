package simulator_test

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/prefixmesh/prefixmesh/internal/simulator"
)

const (
	messagesPath  = "/v1/messages"
	chatPath      = "/v1/chat/completions"
	responsesPath = "/v1/responses"

	mark     = `,"cache_control":{"type":"ephemeral"}`
	markLong = `,"cache_control":{"type":"ephemeral","ttl":"1h"}`
	tools    = `"tools":[{"name":"read","input_schema":{"a":1,"b":2}}]`
)

// A bench is a simulator on a virtual clock.
type bench struct {
	*simulator.Simulator
	simulator.Clock
	t      *testing.T
	header http.Header
}

func newBench(t *testing.T, config simulator.Config) *bench {
	b := &bench{t: t, header: http.Header{}}
	config.Now = b.Now
	b.Simulator = simulator.New(config)
	return b
}

type outcome struct {
	simulator.Exchange
	response gjson.Result
	text     string
	header   http.Header
}

func (b *bench) post(path, body string) outcome {
	b.t.Helper()
	request, err := http.NewRequest(http.MethodPost, "http://127.0.0.1"+path, strings.NewReader(body))
	require.NoError(b.t, err)
	request.Header = b.header
	response, err := b.RoundTrip(request)
	require.NoError(b.t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	require.NoError(b.t, err)
	require.Equal(b.t, response.StatusCode, b.Last().Status)
	return outcome{b.Last(), gjson.ParseBytes(text), string(text), response.Header}
}

// ok posts a request that must be accepted.
func (b *bench) ok(path, body string) outcome {
	b.t.Helper()
	got := b.post(path, body)
	require.Empty(b.t, got.Rejection, got.text)
	return got
}

// words returns text that makes a block of exactly that many tokens.
func words(tokens int) string { return strings.Repeat("abc ", tokens-1) }

func text(s, marker string) string { return `{"type":"text","text":"` + s + `"` + marker + `}` }

func message(role string, blocks ...string) string {
	return `{"role":"` + role + `","content":[` + strings.Join(blocks, ",") + `]}`
}

func user(blocks ...string) string { return message("user", blocks...) }

// body builds an Anthropic or Chat request; more is other fields, or empty.
func body(model, more string, messages ...string) string {
	if more != "" {
		more += ","
	}
	return `{"model":"` + model + `",` + more + `"messages":[` + strings.Join(messages, ",") + `]}`
}

func repeat(count int, format string) string {
	parts := make([]string, count)
	for i := range parts {
		parts[i] = fmt.Sprintf(format, i)
	}
	return strings.Join(parts, ",")
}

// echo returns an Anthropic reply as the two messages that carry the conversation on.
func echo(reply outcome, result string) string {
	return `{"role":"assistant","content":` + reply.response.Get("content").Raw + `},` +
		user(`{"type":"tool_result","tool_use_id":`+reply.response.Get(`content.#(type=="tool_use").id`).Raw+`,"content":"`+result+`"}`)
}
