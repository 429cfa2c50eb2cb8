package simulator_test

import (
	"bytes"
	"encoding/base64"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/prefixmesh/prefixmesh/internal/simulator"
)

const bound = "claude-fable-5-2"

func TestRejections(t *testing.T) {
	const point = `,"prompt_cache_breakpoint":{"mode":"explicit"}`
	q, a, m := user(text("q", "")), message("assistant", text("a", "")), text("t", mark)
	system := message("system", text("s", ""))
	claude := func(more string, messages ...string) string { return body(bound, more, messages...) }
	for _, c := range []struct{ reason, path, body string }{
		{"", messagesPath, claude(mark[1:], user(m, m, m, m))},
		{"too_many_markers", messagesPath, claude(mark[1:], user(m, m, m, m, text("t", "")))},
		{"too_many_markers", messagesPath, claude(`"tools":[{"name":"a"`+mark+`}]`, user(m, m, m, m))},
		{"ttl_order", messagesPath, `{"messages":[` + user(text("t", markLong)) + `],"system":[` + m + `]}`},
		{"top_level_ttl", messagesPath, claude(markLong[1:], user(m))},
		{"top_level_marker", "/model/" + bound + "/invoke", claude(mark[1:], q)},
		{"unknown_ttl", messagesPath, claude("", user(text("t", `,"cache_control":{"ttl":"2h"}`)))},
		{"marker_on_empty_text", messagesPath, claude("", user(text("", mark)))},
		{"marker_on_deferred_tool", messagesPath, claude(`"tools":[{"name":"a","defer_loading":true`+mark+`}]`, q)},
		{"marker_on_thinking", messagesPath, claude("", q, message("assistant", `{"type":"thinking","thinking":"t"`+mark+`}`))},
		{"marker_on_message", messagesPath, claude("", `{"role":"user","content":"q"`+mark+`}`)},
		{"marker_on_cleared_message", messagesPath, claude("", q, `{"role":"system","clear_at":"next_user_message","content":[`+m+`]}`)},
		{"marker_in_tool_result", messagesPath, claude("", user(`{"type":"tool_result","tool_use_id":"t","content":[`+m+`]}`))},
		{"marker_on_programmatic_call", messagesPath, claude("", q,
			message("assistant", `{"type":"tool_use","id":"t","caller":{"type":"code_execution_20260120"}}`),
			user(`{"type":"tool_result","tool_use_id":"t","content":"r"`+mark+`}`))},
		{"marker_on_thinking", "/model/" + bound + "/converse", `{"messages":[` +
			message("assistant", `{"reasoningContent":{"reasoningText":{"text":"t"}}}`, `{"cachePoint":{"type":"default"}}`) + `]}`},
		{"", messagesPath, claude("", q, system, a, q, system)},
		{"system_message_position", messagesPath, claude("", q, a, system)},
		{"system_message_position", messagesPath, claude("", q, system, q)},
		{"system_message_unsupported", messagesPath, body(sonnet, "", q, system)},
		{"tool_change", messagesPath, claude("", q, message("system", `{"type":"tool_removal"}`))},
		{"block_binding", messagesPath, claude(`"thinking":{"type":"adaptive","block_binding":{}}`, q)},
		{"thread_beta", messagesPath, claude(`"thread":{"type":"create"}`, q)},
		{"breakpoints_unsupported", "/openai/deployments/gpt-5.5/chat/completions", `{"messages":[` + user(text("t", point)) + `]}`},
		{"breakpoints_unsupported", chatPath, body("gpt-4o", `"prompt_cache_options":{}`, q)},
		{"unknown_ttl", chatPath, body("gpt-5.6", `"prompt_cache_options":{"ttl":"12h"}`, q)},
		{"breakpoint_position", responsesPath, `{"model":"gpt-5.6","input":[` + message("assistant", `{"type":"output_text","text":"a"`+point+`}`) + `]}`},
		{"previous_response_not_found", responsesPath, `{"previous_response_id":"resp_0","input":"q"}`},
		{"thought_signature_missing", "/v1/models/gemini-3.8-flash:generateContent", `{"contents":[{"role":"model","parts":[{"functionCall":{}}]}]}`},
		{"invalid_request", chatPath, `{"messages":[`},
		{"invalid_request", chatPath, `{}`},
	} {
		b := newBench(t, simulator.Config{})
		got := b.post(c.path, c.body)
		assert.Equal(t, c.reason, got.Rejection, c.body)
		if c.reason != "" {
			assert.Equal(t, http.StatusBadRequest, got.Status)
			assert.Equal(t, map[string]int{c.reason: 1}, b.Bill().Rejections)
		}
	}
}

func TestThinkingIsBoundToItsPrefix(t *testing.T) {
	b := newBench(t, simulator.Config{})
	history := []string{user(text("task", ""))}
	for _, result := range []string{"first", "second", "third"} {
		history = append(history, echo(b.ok(messagesPath, body(bound, tools, history...)), result))
	}
	request := body(bound, tools, history...)
	thinking := regexp.MustCompile(`\{"signature".*?"type":"thinking"\},`).FindAllString(request, -1)
	require.Len(t, thinking, 3)
	for name, c := range map[string]struct{ old, replacement, reason string }{
		"marker":          {`"first"`, `"first"` + mark, ""},
		"promotion":       {`"first"`, `[` + text("first", "") + `]`, ""},
		"key order":       {`"a":1,"b":2`, `"b":2,"a":1`, ""},
		"new result":      {`"third"`, `"cut"`, ""},
		"oldest omitted":  {thinking[0], "", ""},
		"newest omitted":  {thinking[2], "", ""},
		"gap":             {thinking[1], "", "thinking_binding"},
		"sent result":     {`"second"`, `"cut"`, "thinking_binding"},
		"tool":            {`"a":1`, `"a":3`, "thinking_binding"},
		"thinking itself": {`"thinking":"`, `"thinking":"x`, "thinking_modified"},
	} {
		assert.Equal(t, c.reason, b.post(messagesPath, strings.Replace(request, c.old, c.replacement, 1)).Rejection, name)
	}

	edited := strings.Replace(request, `"second"`, `"cut"`, 1)
	assert.Contains(t, b.post(messagesPath+"/count_tokens", edited).text, "bound to a different conversation")
	b.ok(messagesPath, strings.Replace(edited, bound, sonnet, 1))
	b.header.Set("Anthropic-Beta", "thinking-binding-controls-2026-08-01")
	dropped := b.ok(messagesPath, `{"thinking":{"block_binding":{"prefix_mismatch_behavior":"drop_block"}},`+edited[1:])
	assert.EqualValues(t, 1, dropped.DroppedReasoning)
	assert.Equal(t, "thinking_dropped", dropped.response.Get("input_transformations.0.type").Str)
}

func TestForeignSignaturesBindOnFirstSight(t *testing.T) {
	for ignore, reason := range map[bool]string{false: "thinking_binding", true: ""} {
		b := newBench(t, simulator.Config{BindAllModels: true, IgnoreForeign: ignore})
		answer := message("assistant", `{"type":"thinking","thinking":"t","signature":"recorded"}`)
		b.ok(messagesPath, body(sonnet, "", user(text("one", "")), answer))
		b.ok(messagesPath, body(sonnet, "", user(text("one", mark)), answer))
		assert.Equal(t, reason, b.post(messagesPath, body(sonnet, "", user(text("two", "")), answer)).Rejection)
	}
}

func TestThreadsHoldTheConversationForFiveMinutes(t *testing.T) {
	b := newBench(t, simulator.Config{})
	b.header.Set("Anthropic-Beta", "message-threads-2026-08-12")
	task := user(text(words(2000), ""))
	first := b.ok(messagesPath, body(bound, tools+mark+`,"thread":{"type":"create"}`, task))
	thread := `"thread":{"type":"continue","previous_message_id":` + first.response.Get("id").Raw + `}`
	_, result, _ := strings.Cut(echo(first, "r"), `]},`)
	second := b.ok(messagesPath, body(bound, thread+mark, result))
	assert.Equal(t, first.Input(), second.Read)

	assert.Equal(t, "thread_head", b.post(messagesPath, body(bound, thread+mark+","+tools, result)).Rejection)
	assert.Equal(t, "thread_marker_changed", b.post(messagesPath, body(bound, thread, result)).Rejection)
	replay := b.ok(messagesPath, body(bound, tools+mark, task, echo(first, "r"), echo(second, "r")))
	assert.Equal(t, second.Input(), replay.Read)
	b.Advance(6 * time.Minute)
	assert.Equal(t, http.StatusNotFound, b.post(messagesPath, body(bound, thread+mark, result)).Status)
}

func TestResponsesContinueAndDropReasoningAfterAnEdit(t *testing.T) {
	b := newBench(t, simulator.Config{})
	const opening = `{"model":"gpt-6.2-sol",` + tools + `,`
	first := b.ok(responsesPath, opening+`"input":"`+words(2000)+`"}`)
	result := `{"type":"function_call_output","output":"r","call_id":` + first.response.Get("output.1.call_id").Raw + `}`
	second := b.ok(responsesPath, opening+`"previous_response_id":`+first.response.Get("id").Raw+`,"input":[`+result+`]}`)
	assert.Equal(t, first.Input(), second.Read)

	rest := "," + strings.Trim(first.response.Get("output").Raw, "[]") + "," + result + "]}"
	full := b.ok(responsesPath, opening+`"input":[{"role":"user","content":"`+words(2000)+`"}`+rest)
	assert.Equal(t, []int64{second.Input(), 0}, []int64{full.Read, full.DroppedReasoning})
	assert.EqualValues(t, 1, b.ok(responsesPath, opening+`"input":[{"role":"user","content":"edited"}`+rest).DroppedReasoning)
}

func TestDeepSeekWantsReasoningBackWhenThereAreTools(t *testing.T) {
	for strict, shortened := range map[bool]string{false: "", true: "reasoning_modified"} {
		b := newBench(t, simulator.Config{Provider: "deepseek", StrictReasoning: strict})
		q := user(text("q", ""))
		reply := b.ok(chatPath, body("deepseek-flash", tools, q)).response.Get("choices.0.message")
		with := func(reasoning string) string {
			return strings.Replace(reply.Raw, reply.Get("reasoning_content").Raw, reasoning, 1)
		}
		b.ok(chatPath, body("deepseek-flash", tools, q, reply.Raw))
		b.ok(chatPath, body("deepseek-flash", "", q, with(`""`)))
		assert.Equal(t, "reasoning_missing", b.post(chatPath, body("deepseek-flash", tools, q, with(`""`))).Rejection)
		assert.Equal(t, shortened, b.post(chatPath, body("deepseek-flash", tools, q, with(`"short"`))).Rejection)
	}
}

func TestChatStreamsCarryUsageAsEachProviderDoes(t *testing.T) {
	const asked = `"stream":true,"stream_options":{"include_usage":true}`
	stream := func(provider, options string) string {
		return newBench(t, simulator.Config{Provider: provider}).ok(chatPath, body("m", options, user(text("q", "")))).text
	}
	assert.NotContains(t, stream("openai", `"stream":true`), "usage")
	assert.Regexp(t, `"choices":\[\].*"prompt_tokens":2.*\n\ndata: \[DONE\]\n\n$`, stream("openai", asked))
	assert.Regexp(t, `"finish_reason":"stop".*"prompt_cache_miss_tokens":2`, stream("deepseek", `"stream":true`))
}

func TestInvokeStreamsAnthropicEventsInAWSFrames(t *testing.T) {
	got := newBench(t, simulator.Config{}).ok("/model/anthropic.claude-sonnet-4-6/invoke-with-response-stream", `{"messages":[`+user(text("q", ""))+`]}`)
	assert.Equal(t, "application/vnd.amazon.eventstream", got.header.Get("Content-Type"))
	chunks := regexp.MustCompile(`\{"bytes":"([^"]*)"\}`).FindAllStringSubmatch(got.text, -1)
	require.NotEmpty(t, chunks)
	last, err := base64.StdEncoding.DecodeString(chunks[len(chunks)-1][1])
	require.NoError(t, err)
	assert.Contains(t, string(last), `"inputTokenCount":2`)
}

func TestCompressionBothWays(t *testing.T) {
	b := newBench(t, simulator.Config{Compress: "gzip", KeepBodies: true})
	request := body(sonnet, `"stream":true`, user(text("q", "")))
	encoder, err := zstd.NewWriter(nil)
	require.NoError(t, err)
	packed := string(encoder.EncodeAll([]byte(request), nil))
	b.header = http.Header{"Content-Encoding": {"zstd"}, "Accept-Encoding": {"br, gzip"}}
	got := b.ok(messagesPath, packed)
	assert.Equal(t, request, string(got.Body))
	reader, err := gzip.NewReader(strings.NewReader(got.text))
	require.NoError(t, err)
	var stream bytes.Buffer
	_, err = stream.ReadFrom(reader)
	require.NoError(t, err)
	assert.Contains(t, stream.String(), "event: message_stop")
	assert.Equal(t, "request_body_encoding_invalid", b.post(messagesPath, packed[:len(packed)/2]).Rejection)
}

func TestHintsCanBeRefused(t *testing.T) {
	b := newBench(t, simulator.Config{RefuseHints: http.StatusForbidden})
	assert.Nil(t, b.ok(messagesPath, body(sonnet, "", user(text("q", "")))).Body)
	assert.Equal(t, http.StatusForbidden, b.post(messagesPath, body(sonnet, "", user(text("q", mark)))).Status)
	assert.Contains(t, b.post(chatPath, body("m", `"prompt_cache_key":"k"`, user(text("q", "")))).text, "prompt_cache_key")
}
