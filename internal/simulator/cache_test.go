package simulator_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/prefixmesh/prefixmesh/internal/simulator"
)

const sonnet = "claude-sonnet-4-6"

func TestClaudeCachesOnlyAtMarkersAndBillsIt(t *testing.T) {
	b := newBench(t, simulator.Config{})
	plain := body(sonnet, "", user(text(words(2000), ""), text(words(100), "")))
	b.ok(messagesPath, plain)
	again := b.ok(messagesPath, plain)
	assert.EqualValues(t, []int64{2100, 0, 2100}, []int64{again.Uncached, again.Read, again.Repeated})

	marked := body(sonnet, "", user(text(words(2000), mark), text(words(100), "")))
	write, read := b.ok(messagesPath, marked), b.ok(messagesPath, marked)
	assert.InDelta(t, (2000*1.25+100)*3/1e6, write.InputDollars, 1e-12)
	assert.InDelta(t, (2000*0.1+100)*3/1e6+float64(read.Output)*15/1e6, read.Dollars, 1e-12)
	assert.EqualValues(t, 2000, read.response.Get("usage.cache_read_input_tokens").Int())
	assert.EqualValues(t, 100, read.response.Get("usage.input_tokens").Int())
	assert.InDelta(t, 2000.0/8400, b.Bill().HitRatio(), 1e-9)
	assert.Equal(t, 4, b.Bill().Requests)
}

func TestMinimumDependsOnTheModel(t *testing.T) {
	for model, minimum := range map[string]int{
		"claude-fable-5-2": 512, "claude-opus-5": 512, "claude-sonnet-5": 1024, "claude-sonnet-4-5-20250929": 1024,
		"claude-opus-4-7": 2048, "us.anthropic.claude-haiku-4-5-v1:0": 4096,
	} {
		b := newBench(t, simulator.Config{})
		assert.Zero(t, b.ok(messagesPath, body(model, "", user(text(words(minimum-1), mark)))).Written, model)
		assert.EqualValues(t, minimum, b.ok(messagesPath, body(model, "", user(text(words(minimum), mark)))).Written, model)
	}
}

func TestEntriesExpireAndReadsRenewThem(t *testing.T) {
	b := newBench(t, simulator.Config{})
	request := body(sonnet, "", user(text(words(2000), markLong), text(words(500), mark)))
	first := b.ok(messagesPath, request)
	assert.Equal(t, []int64{2500, 2000}, []int64{first.Written, first.WrittenLong})
	for _, step := range []struct {
		wait time.Duration
		read int64
	}{{4 * time.Minute, 2500}, {4 * time.Minute, 2500}, {5 * time.Minute, 2000}, {59 * time.Minute, 2000}, {time.Hour, 0}} {
		b.Advance(step.wait)
		assert.Equal(t, step.read, b.ok(messagesPath, request).Read)
	}
}

func TestLookbackIsTwentyPositions(t *testing.T) {
	const filler, call = `{"type":"text","text":"%d"}`, `{"type":"tool_use","id":"t%d","name":"n","input":{}}`
	for _, c := range []struct {
		provider, between string
		read              int64
	}{
		{"anthropic", repeat(18, filler), 2000}, {"anthropic", repeat(19, filler), 0},
		{"anthropic", repeat(30, call), 2000}, {"vertex", repeat(30, call), 0},
	} {
		b := newBench(t, simulator.Config{Provider: c.provider})
		b.ok(messagesPath, body(sonnet, "", user(text(words(2000), mark))))
		next := body(sonnet, "", user(text(words(2000), "")), message("assistant", c.between), user(text("more", mark)))
		assert.Equal(t, c.read, b.ok(messagesPath, next).Read)
	}
}

func TestWhatInvalidatesClaudesCache(t *testing.T) {
	const line = `{"type":"text","text":"x-anthropic-billing-header: 1"},`
	base := body(sonnet, tools+`,"system":[`+line+text(words(2000), mark)+`]`, user(text("é", ""), text("q", mark)))
	for name, c := range map[string]struct{ old, replacement, read string }{
		"spelling":         {`"é"`, ` "\u00e9" `, "all"},
		"block key order":  {`"type":"text","text":"é"`, `"text":"é","type":"text"`, "all"},
		"attribution line": {"header: 1", "header: 2", "all"},
		"deferred tool":    {`"tools":[`, `"tools":[{"name":"late","defer_loading":true},`, "all"},
		"tool choice":      {`"tools"`, `"tool_choice":{"type":"any"},"tools"`, "head"},
		"message":          {`"é"`, `"e"`, "head"},
		"schema key order": {`"a":1,"b":2`, `"b":2,"a":1`, "none"},
		"model":            {sonnet, "claude-sonnet-5", "none"},
	} {
		b := newBench(t, simulator.Config{})
		all := b.ok(messagesPath, base).Written
		want := map[string]int64{"all": all, "head": all - 4}[c.read]
		assert.Equal(t, want, b.ok(messagesPath, strings.Replace(base, c.old, c.replacement, 1)).Read, name)
	}
}

func TestPrewarmWritesAndCountingDoesNot(t *testing.T) {
	b := newBench(t, simulator.Config{})
	request := body(sonnet, `"max_tokens":0`+mark, `{"role":"user","content":"`+words(2000)+`"}`)
	assert.EqualValues(t, 2000, b.ok(messagesPath+"/count_tokens", request).response.Get("input_tokens").Int())
	assert.Zero(t, b.Bill().Requests)
	warm := b.ok(messagesPath, request)
	assert.Equal(t, []int64{2000, 0}, []int64{warm.Written, warm.Output})
	assert.EqualValues(t, 2000, b.ok(messagesPath, body(sonnet, "", user(text(words(2000), mark)))).Read)
}

func TestBailianCachesExplicitlyOrImplicitly(t *testing.T) {
	b := newBench(t, simulator.Config{Provider: "bailian"})
	plain := body("qwen3-max", "", user(text(words(2000), "")))
	marked := body("qwen3-max", "", user(text(words(2000), mark)))
	assert.Zero(t, b.ok(chatPath, plain).Written)
	assert.InDelta(t, 2000*0.2*1.5/1e6, b.ok(chatPath, plain).InputDollars, 1e-12)
	assert.EqualValues(t, 2000, b.ok(chatPath, marked).response.Get("usage.prompt_tokens_details.cache_creation_input_tokens").Int())
	assert.InDelta(t, 2000*0.1*1.5/1e6, b.ok("/apps/anthropic/v1/messages", marked).InputDollars, 1e-12)

	onMessage := body("qwen3-max", "", `{"role":"user","content":"`+words(3000)+`"`+mark+`}`)
	assert.Zero(t, b.ok(chatPath, onMessage).Written)
	midMessage := user(text(words(4000), mark), text(words(10), ""))
	assert.EqualValues(t, 4010, b.ok(chatPath, body("qwen3.5-plus", "", midMessage)).Written)
	assert.EqualValues(t, 4000, b.ok(chatPath, body("qwen4-max", "", midMessage)).Written)
}

func TestOpenAIBreakpoints(t *testing.T) {
	const point, model = `,"prompt_cache_breakpoint":{"mode":"explicit"}`, "gpt-6.2-sol"
	b := newBench(t, simulator.Config{})
	head := message("developer", text(words(2000), ""))
	question := user(text(words(100), ""))
	assert.EqualValues(t, 2100, b.ok(chatPath, body(model, "", head, question)).Written)
	assert.EqualValues(t, 2100, b.ok(chatPath, body(model, "", head, question, message("assistant", text("a", "")), question)).Read)
	assert.Zero(t, b.ok(chatPath, body(model, "", head, user(text("other", "")))).Read, "nothing was stored at the head")

	head = message("developer", text(words(2000), point))
	b.ok(chatPath, body(model, "", head, user(text("one", ""))))
	assert.EqualValues(t, 2000, b.ok(chatPath, body(model, "", head, user(text("two", "")))).Read)
	assert.Zero(t, b.ok(chatPath, body(model, `"prompt_cache_key":"k"`, head, question)).Read)
	assert.Zero(t, b.ok(chatPath, body(model, `"prompt_cache_options":{"mode":"explicit"}`, user(text(words(3000), "")))).Written)

	long := b.ok(chatPath, body(model, "", head, user(text(words(100), `,"prompt_cache_breakpoint":{"mode":"explicit","ttl":"12h"}`))))
	assert.Equal(t, []int64{0, 2100}, []int64{long.Read, long.WrittenLong})
}

func TestAutomaticCaches(t *testing.T) {
	for _, c := range []struct {
		provider, model string
		read            int64
	}{
		{"openai", "gpt-5.5", 1920}, {"generic", "m", 2000}, {"deepseek", "deepseek-flash", 2000},
		{"openrouter", "deepseek/deepseek-flash", 2000}, {"openrouter", "anthropic/claude-sonnet-4.6", 0},
	} {
		b := newBench(t, simulator.Config{Provider: c.provider})
		question := user(text(words(2000), ""))
		b.ok(chatPath, body(c.model, "", question))
		assert.Equal(t, c.read, b.ok(chatPath, body(c.model, "", question, question)).Read, c.model)
	}
}

func TestDeepSeekStoresItsOutputAndCommonPrefixes(t *testing.T) {
	b := newBench(t, simulator.Config{Provider: "deepseek"})
	head := message("system", text(words(2000), ""))
	ask := func(more ...string) outcome {
		return b.ok(chatPath, body("deepseek-flash", tools, append([]string{head}, more...)...))
	}
	first := ask(user(text("1", "")))
	assert.Greater(t, ask(user(text("1", "")), first.response.Get("choices.0.message").Raw, user(text("2", ""))).Read, first.Input()+first.Output)
	assert.Zero(t, ask(user(text("3", ""))).Read)
	assert.Greater(t, ask(user(text("4", ""))).Read, int64(2000))
}

func TestGemini4StoresOnlyAfterEnoughGrowth(t *testing.T) {
	b := newBench(t, simulator.Config{})
	var parts []string
	add := func(tokens int) int64 {
		parts = append(parts, `{"text":"`+words(tokens)+`"}`)
		return b.ok("/v1/models/gemini-4-argon:generateContent", `{"contents":[{"parts":[`+strings.Join(parts, ",")+`]}]}`).Read
	}
	assert.Equal(t, []int64{0, 5000, 5000, 7200}, []int64{add(5000), add(1100), add(1100), add(10)})
}
