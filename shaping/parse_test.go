package shaping

import (
	"context"
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
)

func TestEmptyRulesGiveNoChain(t *testing.T) {
	for _, rule := range []string{"", "null", "[]", "{}", "{ops: [], min_chars: 3}", "ops:"} {
		chain := mustParse(t, ToolResult, rule)
		require.Nil(t, chain, rule)
		assert.Equal(t, Result{Text: "a"}, chain.Apply(t.Context(), Input{Text: "a"}))
		assert.False(t, chain.Slow())
		assert.Empty(t, chain.Warnings())
	}
}

func TestMistakesNameLineAndCause(t *testing.T) {
	for op, cause := range map[string]string{
		"truncate":                                  "an op is a mapping",
		"{max_chars: 1}":                            "op is required",
		"{op: trunc}":                               `unknown op "trunc"`,
		"{op: head, chars: 5}":                      `unknown key "chars" (it takes max_chars, op)`,
		"{op: keep, max_chars: 5}":                  `unknown key "max_chars"`,
		"{op: head, max_chars: 0}":                  "at least 1",
		"{op: head, max_chars: 1.5}":                "whole number",
		"{op: head, max_chars: }":                   "whole number",
		"{op: head, max_chars: 1, max_chars: 2}":    "already defined",
		"{op: regex}":                               "pattern is required",
		"{op: regex, pattern: '('}":                 "missing closing )",
		"{op: regex, pattern: (a), template: $1x}":  `no group "1x"`,
		"{op: redact, patterns: ['a*']}":            "matches the empty text",
		"{op: exec, command: python3 mine.py}":      "a list of strings",
		"{op: exec, command: []}":                   "must name a program",
		"{op: exec, command: [a], timeout: 2}":      "duration",
		"{op: exec, command: [a], protocol: xml}":   "one of json, text, lines, argv",
		"{op: http}":                                "either url or base_url",
		"{op: http, url: a.test}":                   "must begin with http",
		"{op: http, url: 'http://u:p@a.test'}":      "api_key_env",
		"{op: http, url: 'http://a', body: {a: b}}": "{{text}}",
		"{op: script, code: 'x = 1'}":               "must define shape",
		"{op: script, code: 'def shape(:'}":         "code:1:",
		`{op: script, code: "while True: pass"}`:    "step_limit",
		`{op: script, code: "load('a', 'b')"}`:      "load",

		"{op: exec, command: [sh, -c, 'echo {text}'], protocol: argv}": "as code",
		"{op: http, url: 'http://a', headers: {Authorization: x}}":     "api_key_env",
		"{op: http, url: 'http://a', body: {a: {{text}}}}":             "body must be",
	} {
		_, err := parse(t, ToolResult, "- op: keep\n- "+op, Options{AllowExec: true})
		var mistake *Error
		require.ErrorAs(t, err, &mistake, op)
		assert.Equal(t, 2, mistake.Line, op)
		assert.Contains(t, mistake.Cause, cause)
	}
	for rule, cause := range map[string]string{
		"[{op: exec, command: [a]}]":      "--allow-exec",
		"{op: head}":                      "ops go in a list",
		"head":                            "want a list",
		"{min_chars: 5}":                  "ops is required",
		"{ops: [], tool: [a]}":            `unknown key "tool"`,
		"{ops: [{op: head}], tools: [a]}": "only to tool_result and tool_args",
		"[{op: head}]":                    "name of this built-in op",
	} {
		_, err := parse(t, Reasoning, rule, Options{Funcs: map[string]Func{"head": nil}})
		assert.ErrorContains(t, err, cause)
	}
}

func TestAnchorsAndMerges(t *testing.T) {
	assert.Equal(t, "b", apply(t, "&h {op: head, max_chars: 2}, *h, {<<: *h, op: tail, max_chars: 1}", "abcd").Text)
}

func TestFilters(t *testing.T) {
	chain := mustParse(t, ToolResult, "{ops: [{op: drop}], tools: [bash, 'mcp_*'], exclude_tools: ['*_read'], min_chars: 3, skip_errors: true}")
	for in, taken := range map[Input]bool{
		{Text: "一二三", Tool: "bash"}:                true,
		{Text: "abc", Tool: "mcp_a/b"}:             true,
		{Text: "一二", Tool: "bash"}:                 false,
		{Text: "abc", Tool: "mcp_read"}:            false,
		{Text: "abc"}:                              false,
		{Text: "abc", Tool: "bash", IsError: true}: false,
	} {
		assert.Equal(t, taken, chain.Apply(t.Context(), in).Text == "", in)
	}
}

func TestWarnsAboutKnownHarms(t *testing.T) {
	for _, c := range []struct {
		kind       Kind
		rule, want string
	}{
		{Reasoning, "[{op: extract}]", ""},
		{Reasoning, "[{op: drop}]", "need reasoning sent back"},
		{Reasoning, "[{op: stub}]", "copy such markers"},
		{AssistantText, "[{op: truncate}]", "copy such markers"},
		{ToolArgs, "[{op: keep}]", ""},
		{ToolArgs, "[{op: head}]", "real files"},
		{ToolResult, "[{op: redact}]", ""},
		{ToolResult, "[{op: truncate}]", "file reads"},
		{ToolResult, "{ops: [{op: truncate}], tools: [Grep]}", "file reads"},
		{ToolResult, "{ops: [{op: truncate}], exclude_tools: [Read]}", ""},
		{ToolResult, "{ops: [{op: truncate}], tools: [bash]}", ""},
		{ToolResult, "{ops: [{op: head}], tools: [bash]}", "looks complete"},
	} {
		warnings := mustParse(t, c.kind, c.rule).Warnings()
		assert.Len(t, warnings, min(len(c.want), 1), c.rule)
		assert.Contains(t, strings.Join(warnings, ""), c.want)
	}
}

func TestSchemaDescribesEveryOp(t *testing.T) {
	doc, err := json.Marshal(Schema())
	require.NoError(t, err)
	ops := gjson.GetBytes(doc, "oneOf.0.items.oneOf")
	assert.Len(t, ops.Array(), len(builtins()))
	assert.Equal(t, "integer", ops.Get(`#(properties.op.const=="truncate").properties.max_chars.type`).Str)
	assert.JSONEq(t, `["op","command"]`, ops.Get(`#(properties.op.const=="exec").required`).Raw)
	assert.True(t, gjson.GetBytes(doc, "oneOf.1.properties.exclude_tools").Exists())
}

func TestAfterTheDeadlineOnlyPureOpsRun(t *testing.T) {
	chain := mustParse(t, Reasoning, `[{op: script, code: "def shape(text): return 'xyz'"}, {op: head, max_chars: 2}]`)
	assert.True(t, chain.Slow())
	assert.False(t, mustParse(t, Reasoning, "[{op: head}]").Slow())
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	assert.Equal(t, Result{Text: "ab", Failures: []Failure{{"script", "deadline"}}}, chain.Apply(ctx, Input{Text: "abc"}))
}
