package prefixmesh_test

import (
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/prefixmesh/prefixmesh/shaping"
)

const dropEverything = "shape: {reasoning: [{op: drop}], tool_result: [{op: drop}], tool_args: [{op: drop}], assistant_text: [{op: drop}]}"

// second sends a conversation's opening, and then its second request with this tail.
func (r *rig) second(path string, tail []string, headers ...string) outcome {
	r.acceptAll().post(path, request(loop()), headers...)
	return r.post(path, request(append(loop(), tail...)), headers...)
}

func TestSignedReasoningAndWhatItVouchesForAreProtected(t *testing.T) {
	o := newRig(t, "anthropic", dropEverything, "markers: {inject: never}").second(messagesPath, []string{
		blocks("assistant", thinking("a"), textBlock(prose("between")), thinking("b"), textBlock(prose("after")), toolUse("t", "a.go")),
		blocks("user", toolResult("t", prose("result")), textBlock(prose("user"))),
		say("assistant", prose("prefill")),
	})
	assert.Equal(t, request(append(loop(),
		blocks("assistant", thinking("a"), textBlock(prose("between")), thinking("b"), textBlock("..."), `{"type":"tool_use","id":"t","name":"read","input":{}}`),
		blocks("user", toolResult("t", "[omitted]"), textBlock(prose("user"))),
		say("assistant", prose("prefill")),
	)), o.Upstream)
	assert.Equal(t, slices.Repeat([]string{"protected"}, 4), o.Refusals)
}

func TestReasoningAlwaysReturns(t *testing.T) {
	const drop = "shape: {reasoning: [{op: drop}]}"
	tail := chatTurn("c", `{}`, prose("why"), "ok")
	assert.Equal(t, "...", gjson.Get(newRig(t, "deepseek", drop).second(chatPath, tail).Upstream, "messages.1.reasoning_content").Str)
	assert.True(t, newRig(t, "kimi", drop).second(chatPath, tail).whole("why"))

	for _, message := range []string{
		`{"role":"assistant","reasoning_content":"","tool_calls":[{"id":"c","function":{"name":"f","arguments":"{\"a\":1}"},"extra_content":{"google":{"thought_signature":"s"}}}]}`,
		`{"role":"assistant","reasoning":` + quote(prose("why")) + `,"reasoning_details":[{"type":"reasoning.encrypted","data":"x"}]}`,
		`{"role":"assistant","reasoning_content":` + quote(prose("why")) + `,"encrypted_content":"x"}`,
	} {
		assert.Contains(t, newRig(t, "generic", dropEverything).second(chatPath, []string{message, say("user", "Go on.")}).Upstream, message)
	}
}

func TestBothNamesOfReasoningGetOneForm(t *testing.T) {
	message := `{"role":"assistant","content":"Hi.","reasoning":` + quote(prose("why")) + `,"reasoning_content":` + quote(prose("why")) + `}`
	o := newRig(t, "generic", "shape: {reasoning: [{op: head, max_chars: 3}]}").second(chatPath, []string{message, say("user", "Go on.")})
	assert.Contains(t, o.Upstream, `"reasoning":"why","reasoning_content":"why"`)
}

func TestEditsThatWouldHarmAreRefused(t *testing.T) {
	answers := func(text string) *rig {
		r := newRig(t, "generic")
		r.funcs = map[string]shaping.Func{"fixed": func(context.Context, shaping.Input) (string, error) { return text, nil }}
		r.setPolicy("shape: {tool_args: [{op: fixed}]}")
		return r
	}
	tail := chatTurn("c", `{"path":"a.txt","body":"some words"}`, "Hm.", "ok")
	for text, refusal := range map[string]string{`[1]`: "invalid", `{"a":` + quote(prose("a")) + `}`: "not_shorter"} {
		o := answers(text).second(chatPath, tail)
		assert.Equal(t, []string{refusal}, o.Refusals)
		assert.Equal(t, request(append(loop(), tail...)), o.Upstream)
	}
	assert.Equal(t, request(append(loop(), tail...)), answers(`{"path":"a.t`).second(chatPath, tail).Upstream)
}

func TestCutArgumentsStayValidJSON(t *testing.T) {
	o := newRig(t, "generic", "shape: {tool_args: [{op: head, max_chars: 6}]}").second(chatPath, chatTurn("c", `{"path":"a.txt","n":1e400,"body":`+quote(prose("x"))+`}`, "Hm.", "ok"))
	assert.Equal(t, `{"path":"a.txt","n":1e400,"body":"x: the"}`, gjson.Get(o.Upstream, "messages.1.tool_calls.0.function.arguments").Str)
}

func TestRedactionMayLengthen(t *testing.T) {
	o := newRig(t, "generic", "shape: {tool_result: [{op: redact, patterns: ['pw\\d']}]}").second(chatPath, chatTurn("c", `{}`, "Hm.", "is pw1"))
	assert.NotContains(t, o.Upstream, "pw1")
}

func TestRequestSignedForAWSIsOnlyObserved(t *testing.T) {
	o := newRig(t, "anthropic", cutResults).second(messagesPath, turn("a"),
		"Authorization", "AWS4-HMAC-SHA256 Credential=MADEUP/x, SignedHeaders=host;x-prefixmesh-workload, Signature=0",
		"X-Prefixmesh-Workload", "signed", "X-Prefixmesh-Other", "1")
	assert.Equal(t, request(loop("a")), o.Upstream)
	assert.Equal(t, []string{"signed_request", "signed_request", "extended"}, []string{o.Refusals[0], o.Bypass, o.Prefix})
	assert.Equal(t, []string{"signed", ""}, []string{o.Header.Get("X-Prefixmesh-Workload"), o.Header.Get("X-Prefixmesh-Other")})
}

func TestDefaultPolicyLeavesWhatTheModelReads(t *testing.T) {
	tail := slices.Concat(chatTurn("c", `{"body":`+quote(prose("file"))+`}`, prose("why"), prose("listing")), chatTurn("d", `{}`, "Again.", "File unchanged."))
	assert.Equal(t, request(append(loop(), tail...)), newRig(t, "deepseek").second(chatPath, tail).Upstream)
}

func TestReadsCanBeExemptAndACutSaysWhatIsMissing(t *testing.T) {
	tail := chatTurn("c", `{}`, "Hm.", prose("file"))
	assert.True(t, newRig(t, "generic", "shape: {tool_result: {exclude_tools: [read], ops: [{op: truncate}]}}").second(chatPath, tail).whole("file"))
	assert.Regexp(t, `\d+ characters omitted`, newRig(t, "generic", cutResults).second(chatPath, tail).Upstream)
}

func TestUneditedBytesAreNotTouched(t *testing.T) {
	odd := "\r\n{ \"seed\" : 9223372036854775807,\n\t\"metadata\":{\"b\":1e400,\"a\":1.0,\"s\":\"x\\ud83d\\/\\u00e9\"}, " +
		`"output_config":{"format":{"properties":{"why":{},"answer":{}}}},`
	body := odd + request(loop("a"))[1:] + " "
	o := newRig(t, "anthropic").acceptAll().post(messagesPath, body)
	require.Equal(t, 1, o.markers())
	assert.Equal(t, body, strings.Replace(o.Upstream, ","+marker, "", 1))
}

func TestCutsKeepCharactersWholeAndAddNoEscapes(t *testing.T) {
	for _, c := range []struct{ op, sent, want string }{
		{"head, max_chars: 2", `x\ud83d\ude80yz`, "x🚀"},
		{"head, max_chars: 2", `x\ud83dyz`, `x\ud83d`},
		{"tail, max_chars: 2", `abc\udc00\n`, `\udc00\n`},
		{"squeeze", `{\n  \"city\": \"\u6771\u4eac\",\n  \"expr\": \"a<b && c\",\n  \"n\": 1.0\n}`, `{\"city\":\"東京\",\"expr\":\"a<b && c\",\"n\":1.0}`},
	} {
		tail := chatTurn("c", `{}`, "Hm.", "RESULT")
		tail[1] = strings.Replace(tail[1], "RESULT", c.sent, 1)
		o := newRig(t, "generic", "shape: {tool_result: [{op: "+c.op+"}]}").second(chatPath, tail)
		assert.Equal(t, `"`+c.want+`"`, gjson.Get(o.Upstream, "messages.2.content").Raw)
	}
}

func TestWhatCannotBeReadIsForwardedWithAReason(t *testing.T) {
	for bypass, bodies := range map[string][]string{
		"invalid_json":  {`{"messages":[{"role":"user"}`, `[]`, "\ufeff" + request(loop()), request(loop()) + "x"},
		"unknown_shape": {`{"prompt":"x"}`, `{"messages":[1]}`, `{"messages":[{}],"messages":[{}]}`},
		"too_complex":   {request(loop(), `"a":`+strings.Repeat("[", 100_000)), `{"messages":[` + strings.Repeat("{},", 300_000) + `{}]}`},
		"too_large":     {request([]string{say("user", strings.Repeat("x", 32<<20))})},
	} {
		for _, body := range bodies {
			o := newRig(t, "anthropic").acceptAll().post(messagesPath, body)
			assert.Equal(t, bypass, o.Bypass)
			assert.True(t, body == o.Upstream, bypass)
		}
	}
}
