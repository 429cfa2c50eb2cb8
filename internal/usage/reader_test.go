package usage

import (
	"encoding/base64"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/prefixmesh/prefixmesh/internal/coding/codingtest"
)

const (
	messageStart = `{"type":"message_start","message":{"id":"msg_1","model":"m","usage":{"input_tokens":3,"cache_read_input_tokens":90,"output_tokens":1}}}`
	messageText  = `{"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":" some words"}}`
	messageDelta = `{"type":"message_delta","delta":{"stop_reason":"end_turn"},"usage":{"output_tokens":12}}`
	messageStop  = `{"type":"message_stop"}`
	chatText     = `{"id":"chatcmpl-9f8e7d6c5b4a","object":"chat.completion.chunk","created":1776325100,"model":"gpt-6.2-sol","service_tier":"default","system_fingerprint":"fp_0123456789","choices":[{"index":0,"delta":{"content":" words"},"logprobs":null,"finish_reason":null}],"usage":null}`
	chatFinish   = `{"id":"c","choices":[{"delta":{},"finish_reason":"stop"}],"usage":null}`
	chatUsage    = `{"id":"c","choices":[],"usage":{"prompt_tokens":9,"completion_tokens":2}}`
	geminiText   = `{"candidates":[{"content":{"parts":[{"text":"}\"{ \\"}],"role":"model"}}],"usageMetadata":{"promptTokenCount":15,"candidatesTokenCount":1},"modelVersion":"gemini-4-argon","responseId":"r"}`
	geminiLast   = `{"candidates":[{"finishReason":"STOP"}],"usageMetadata":{"promptTokenCount":13,"cachedContentTokenCount":4,"candidatesTokenCount":8,"thoughtsTokenCount":2}}`
	completed    = `{"type":"response.completed","response":{"usage":{"input_tokens":3,"output_tokens":1}}}`
)

func TestSSEFraming(t *testing.T) {
	plain := "event: response.completed\n" + sse(completed)
	for name, body := range map[string]string{
		"LF":               plain,
		"CRLF":             strings.ReplaceAll(plain, "\n", "\r\n"),
		"CR":               strings.ReplaceAll(plain, "\n", "\r"),
		"BOM and no space": "\uFEFFdata:" + completed + "\r\n\r\n",
		"comments":         ": hello\n\n:\nid: 4\nretry: 10\n" + plain + ": bye\n\n",
		"multi-line data":  "data: " + strings.ReplaceAll(completed, ":{", ":\r\n: note\r\ndata: {") + "\r\n\r\n",
		"no final newline": "data: " + completed,
	} {
		require.Equal(t, Count(3), response{format: Responses, body: body}.readAtAnySplit(t).Input, name)
	}
}

func TestEndedTurnsTrueAtTheFinalEvent(t *testing.T) {
	for format, events := range map[Format][]string{
		Anthropic: {messageStart, messageText, messageDelta, messageStop},
		Chat:      {chatText, chatFinish, chatUsage, "[DONE]"},
		Responses: {`{"type":"response.created","response":{"id":"r"}}`, completed},
		Gemini:    {geminiText, geminiText, geminiLast},
	} {
		r := NewReader(format, "text/event-stream", "")
		for _, event := range events {
			require.False(t, r.Ended())
			r.Write([]byte(sse(event)))
		}
		require.True(t, r.Ended())
		require.Empty(t, r.Finish().Problem)
		require.Equal(t, r.Finish(), r.Finish())
	}
}

func TestACutResponseGivesNoWrongCount(t *testing.T) {
	stream := sse(messageStart, messageText, messageDelta)
	for end := range len(stream) {
		got := response{format: Anthropic}.read([]byte(stream[:end]))
		require.Contains(t, []Count{unknown, 93}, got.Input)
		require.Contains(t, []Count{unknown, 12}, got.Output)
	}
	require.Equal(t, unknown, response{format: Chat}.read([]byte(`{"usage":{"prompt_tokens":12`)).Input)
}

func TestGeminiKeepsItsLastTotals(t *testing.T) {
	for _, body := range []string{sse(geminiText, geminiText, geminiLast), "[" + geminiText + ",\r\n" + geminiText + "," + geminiLast + "\n]"} {
		got := response{format: Gemini, body: body}.readAtAnySplit(t)
		require.Equal(t, Result{Tokens: Tokens{13, 4, unknown, unknown, 10, 2}, Context: 13, ID: "r", Model: "gemini-4-argon", FinishReasons: []string{"STOP"}}, got)
	}
}

func TestHugeEvents(t *testing.T) {
	event := func(size int) string {
		return `{"type":"response.completed","response":{"instructions":"` + strings.Repeat("x", size) + `","usage":{"input_tokens":3,"output_tokens":1}}}`
	}
	for _, chunk := range []int{16 << 10, 1 << 30} {
		require.Equal(t, Count(3), response{format: Responses, body: sse(event(5 << 20))}.readBy(chunk).Input)
		tooLarge := event(maxDocument)
		for _, body := range []string{sse(tooLarge), tooLarge, "[" + tooLarge + "]"} {
			got := response{format: Responses, body: body}.readBy(chunk)
			require.Equal(t, Result{Tokens: NoTokens(), Context: unknown, Problem: "too_large"}, got)
		}
		require.Equal(t, Count(3), response{format: Responses, body: sse(tooLarge, completed)}.readBy(chunk).Input)
	}
}

func TestCompressedStreams(t *testing.T) {
	events := [][]byte{[]byte(sse(messageStart)), []byte(sse(messageText)), []byte(sse(messageDelta, messageStop))}
	want := response{format: Anthropic}.read(events...)
	for _, name := range codingtest.Names {
		coded := codingtest.Encode(name, events...)
		r := response{format: Anthropic, encoding: name, body: string(coded)}
		require.Equal(t, want, r.readAtAnySplit(t), name)
		require.Equal(t, Count(93), r.read(coded[:len(coded)-20]).Input, "%s, cut short", name)
	}
	for _, name := range []string{"gzip", "unheard-of"} {
		require.Equal(t, "undecodable", response{format: Anthropic, encoding: name}.read(events...).Problem)
	}
}

func TestAWSEventStream(t *testing.T) {
	chunk := func(event string) string {
		return awsFrame(`{"bytes":"`+base64.StdEncoding.EncodeToString([]byte(event))+`"}`, ":message-type", "event", ":event-type", "chunk")
	}
	read := func(f Format, body string) Result {
		return response{format: f, contentType: awsType, body: body}.readAtAnySplit(t)
	}
	got := read(Anthropic, chunk(messageStart)+chunk(messageText)+chunk(messageDelta))
	require.Equal(t, Tokens{93, 90, unknown, unknown, 12, unknown}, got.Tokens)

	got = read(Anthropic, chunk(`{"type":"message_stop","amazon-bedrock-invocationMetrics":{"inputTokenCount":1,"outputTokenCount":2,"cacheReadInputTokenCount":3,"cacheWriteInputTokenCount":4}}`))
	require.Equal(t, Tokens{8, 3, 4, unknown, 2, unknown}, got.Tokens)

	metadata := awsFrame(`{"usage":{"inputTokens":8,"outputTokens":10}}`, ":event-type", "metadata")
	require.Equal(t, Count(8), read(Converse, metadata).Input)
	require.Equal(t, "undecodable", read(Converse, strings.Replace(metadata, `":8`, `":9`, 1)).Problem)
	require.Equal(t, "undecodable", read(Converse, "this is not a frame at all").Problem)
	require.Equal(t, "throttlingException",
		read(Converse, awsFrame(`{"message":"x"}`, ":message-type", "exception", ":exception-type", "throttlingException")).ErrorType)
}

func TestProviderNotices(t *testing.T) {
	for name, c := range map[string]struct {
		format Format
		body   string
		want   Result
	}{
		"Anthropic": {Anthropic, sse(`{"type":"message_start","message":{"diagnostics":{"cache_miss_reason":{"type":"tools_changed"}},`+
			`"input_transformations":[{"type":"thinking_mismatch_allowed","reason":"x"},{"type":"thinking_dropped","reason":"prefix_binding_mismatch"}]}}`,
			`{"type":"message_delta","usage":{"output_tokens":1,"server_tool_use":{"web_search_requests":2,"web_fetch_requests":1}},"context_management":{"applied_edits":[{}]}}`),
			Result{MissReason: "tools_changed", DroppedReasoning: "prefix_binding_mismatch", ServerToolCalls: 3, Compacted: true}},
		"Responses": {Responses, `{"status":"incomplete","incomplete_details":{"reason":"max_output_tokens"},"error":null,` +
			`"output":[{"type":"web_search_call"},{"type":"function_call"}],"prompt_cache_diagnostics":{"type":"cache_miss","reason":"input_changed"},` +
			`"input_transformations":[{"type":"reasoning","action":"removed","reason":"turn_boundary"},{"type":"reasoning","action":"removed","reason":"prefix_mismatch"}]}`,
			Result{MissReason: "input_changed", DroppedReasoning: "prefix_mismatch", ServerToolCalls: 1, FinishReasons: []string{"max_output_tokens"}}},
		"a router's host":       {Chat, sse(`{"provider":"Google AI Studio","choices":[]}`), Result{ServedBy: "Google AI Studio"}},
		"an error in a stream":  {Anthropic, sse(`{"type":"error","error":{"type":"overloaded_error","message":"x"}}`), Result{ErrorType: "overloaded_error"}},
		"an error with a code":  {Chat, sse(`{"id":""}`, `{}`, `{}`, `{"error":{"code":502}}`), Result{ErrorType: "502"}},
		"a failed response":     {Responses, sse(`{"type":"error","code":"server_error"}`), Result{ErrorType: "server_error"}},
		"prose is never passed": {Chat, `{"id":"a secret","model":"<b>","provider":"this is a secret","choices":[{"finish_reason":"a secret"}],"error":{"type":"secret"}}`, Result{ErrorType: "provider_error"}},
	} {
		got := response{format: c.format, body: c.body}.readAtAnySplit(t)
		got.Tokens, got.Context, got.Problem = Tokens{}, 0, ""
		require.Equal(t, c.want, got, name)
	}
}

func FuzzReader(f *testing.F) {
	f.Add(uint8(Anthropic), uint8(3), sse(messageStart, messageDelta))
	f.Add(uint8(Chat), uint8(3), sse(chatText, chatFinish, chatUsage))
	f.Add(uint8(Responses), uint8(0), "data:"+completed+"\r\n\r\n")
	f.Add(uint8(Gemini), uint8(9), "["+geminiText+","+geminiLast+"]")
	f.Add(uint8(Converse), uint8(5), awsFrame(`{"usage":{"inputTokens":8}}`, ":event-type", "metadata"))
	f.Fuzz(func(t *testing.T, format, size uint8, body string) {
		for _, contentType := range []string{"", awsType} {
			r := NewReader(Format(format%5), contentType, "")
			r.Write([]byte(body))
			got := r.Finish()
			require.False(t, r.panicked)
			require.Equal(t, got, response{Format(format % 5), contentType, "", body}.readBy(int(size)+1))
			if got.Input.Known() {
				require.LessOrEqual(t, got.CacheRead.OrZero()+got.CacheWrite.OrZero(), int64(got.Input))
			}
		}
	})
}

func FuzzAWSHeaders(f *testing.F) {
	f.Add([]byte("\x01a\x04abcd\x01b\x07\x00\x01x"))
	f.Fuzz(func(t *testing.T, headers []byte) { require.LessOrEqual(t, len(awsHeader(headers, "b")), len(headers)) })
}

func BenchmarkStreamEvent(b *testing.B) {
	for name, c := range map[string]struct {
		format Format
		event  string
	}{
		"anthropic": {Anthropic, "event: content_block_delta\n" + sse(messageText)},
		"chat":      {Chat, sse(chatText)},
		"responses": {Responses, "event: response.output_text.delta\n" + sse(`{"type":"response.output_text.delta","item_id":"msg_0123456789abcdef","delta":" words"}`)},
		"gemini":    {Gemini, sse(geminiText)},
	} {
		b.Run(name, func(b *testing.B) {
			r, event := NewReader(c.format, "text/event-stream", ""), []byte(c.event)
			for b.Loop() {
				r.Write(event)
			}
		})
	}
}

func BenchmarkJSONResponse(b *testing.B) {
	body := fmt.Appendf(nil, `{"id":"c","model":"m","choices":[{"message":{"content":%q},"finish_reason":"stop"}],`+
		`"usage":{"prompt_tokens":900,"completion_tokens":20,"total_tokens":920,"prompt_tokens_details":{"cached_tokens":800}}}`, strings.Repeat("word ", 60))
	b.ReportAllocs()
	for b.Loop() {
		r := NewReader(Chat, "application/json", "")
		r.Write(body)
		r.Finish()
	}
}
