package prefixmesh_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
	"github.com/tidwall/sjson"

	"github.com/prefixmesh/prefixmesh/internal/agents"
	"github.com/prefixmesh/prefixmesh/internal/simulator"
)

// A format says where things are in the bodies of the generated agents.
type format struct {
	provider, tools, messages, setting, value string
}

var formats = map[agents.Dialect]format{
	agents.Anthropic: {"anthropic", "tools", "messages", "tool_choice", `{"type":"any"}`},
	agents.Chat:      {"deepseek", "tools", "messages", "reasoning_effort", `"high"`},
	agents.Responses: {"openai", "tools", "input", "service_tier", `"flex"`},
	agents.Gemini:    {"gemini", "tools.0.functionDeclarations", "contents", "toolConfig", `{"functionCallingConfig":{"mode":"ANY"}}`},
	agents.Converse:  {"bedrock", "toolConfig.tools", "messages", "additionalModelRequestFields.thinking", `{"type":"disabled"}`},
}

func entries(body, path string) (raw []string) {
	for _, entry := range gjson.Get(body, path).Array() {
		raw = append(raw, entry.Raw)
	}
	return raw
}

func replaced(body, path string, value string) string {
	body, _ = sjson.SetRaw(body, path, value)
	return body
}

// longestString returns the longest string literal in a value.
func longestString(v gjson.Result) (longest string) {
	if v.Type == gjson.String {
		return v.Raw
	}
	if v.IsObject() || v.IsArray() {
		for child := range v.Values() {
			if s := longestString(child); len(s) > len(longest) {
				longest = s
			}
		}
	}
	return longest
}

// withWords adds words to the longest string of a JSON value.
func withWords(value, words string) string {
	longest := longestString(gjson.Parse(value))
	return strings.Replace(value, longest, longest[:len(longest)-1]+words+`"`, 1)
}

// plant changes the two requests of a conversation so that the second differs from the first in one
// place, and returns the diagnosis to expect.
func plant(random *rand.Rand, f format, before, after *string) (prefix, at, change string) {
	list := entries(*after, f.tools)
	i := random.IntN(len(list) - 1)
	setTools := func(change string) (string, string, string) {
		*after = replaced(*after, f.tools, array(list...))
		return "tools_changed", fmt.Sprintf("%s[%d]", strings.Replace(f.tools, ".0", "[0]", 1), i), change
	}
	messages, sent := entries(*after, f.messages), len(entries(*before, f.messages))
	first := 0
	if role := gjson.Get(messages[0], "role").Str; role == "system" || role == "developer" {
		first = 1
	}
	j := first + random.IntN(sent-first)
	setMessages := func(change string) (string, string, string) {
		*after = replaced(*after, f.messages, array(messages...))
		return "history_changed", fmt.Sprintf("%s[%d]", f.messages, j), change
	}
	setSystem := func(was, is, change string) (string, string, string) {
		*before, *after = withWords(*before, was), withWords(*after, is)
		for _, path := range []string{"system.0.text", "system", "instructions", "systemInstruction.parts.0", f.messages + ".0"} {
			if gjson.Get(*after, path).Exists() {
				return "system_changed", strings.Replace(strings.TrimSuffix(path, ".text"), ".0", "[0]", 1), change
			}
		}
		panic("no system prompt")
	}

	switch random.IntN(12) {
	case 0:
		other := i + 1 + random.IntN(len(list)-i-1)
		list[i], list[other] = list[other], list[i]
		return setTools("tools_reordered")
	case 1:
		list = slices.Insert(list, i, strings.Replace(list[i], `"name":"`, `"name":"new_`, 1))
		return setTools("tools_added")
	case 2:
		list = slices.Delete(list, i, i+1)
		return setTools("tools_removed")
	case 3:
		list[i] = withWords(list[i], " Careful.")
		return setTools("tools_edited")
	case 4:
		list[i] = gjson.Get(list[i], `@pretty:{"sortKeys":true}`).Raw
		return setTools("key_order")
	case 5:
		return setSystem(` Now: Mon Jan 4 09:59, 3fa85f64.`, fmt.Sprintf(` Now: Tuesday February 5 10:%02d, %x.`, j, random.Uint64()), "volatile_text")
	case 6:
		return setSystem("", " Never push.", "system_edited")
	case 7:
		*after = replaced(*after, f.setting, f.value)
		return "settings_changed", f.setting, "setting"
	case 8:
		j = min(j, sent-2)
		messages = slices.Insert(messages, j, withWords(messages[first], " Really."))
		return setMessages("message_added")
	case 9:
		for j = range sent {
			for _, path := range []string{"reasoning_content", `content.#(type=="thinking")`, "content.#(reasoningContent)", "parts.#(thought==true)"} {
				if reasoning := gjson.Get(messages[j], path); reasoning.Exists() {
					if messages[j] = strings.Replace(messages[j], reasoning.Raw+",", "", 1); path == "reasoning_content" {
						messages[j], _ = sjson.Delete(entries(*after, f.messages)[j], path)
					}
					return setMessages("reasoning_dropped")
				}
			}
			if gjson.Get(messages[j], "type").Str == "reasoning" {
				messages = slices.Delete(messages, j, j+1)
				return setMessages("reasoning_dropped")
			}
		}
	}
	// A user's message or a result, whose longest string is neither reasoning nor an id.
	for ; j > first && !strings.Contains(messages[j][:min(len(messages[j]), 60)], `"user"`) &&
		!strings.Contains(messages[j], `"role":"tool"`) && !strings.Contains(messages[j], "function_call_output"); j-- {
		continue
	}
	messages[j] = withWords(messages[j], " Edited.")
	return setMessages("message_edited")
}

func TestPlantedChangesAreNamed(t *testing.T) {
	for dialect, f := range formats {
		t.Run(string(dialect), func(t *testing.T) {
			r := newRig(t, f.provider).acceptAll()
			for seed := range uint64(240) {
				random := rand.New(rand.NewPCG(seed, 2))
				agent := agents.New(agents.Config{Dialect: dialect, Seed: seed, SystemBytes: 6000, ResultBytes: 400, Markers: seed%2 == 1 && dialect == agents.Anthropic})
				for range 2 + random.IntN(4) {
					agent.Advance()
				}
				before := string(agent.Body())
				agent.Advance()
				after := string(agent.Body())
				prefix, at, change := plant(random, f, &before, &after)
				require.Equal(t, "first", r.post(agent.Path(), before).Prefix, "seed %d", seed)
				if seed%4 == 0 && prefix != "history_changed" {
					r.restart()
				}
				o := r.post(agent.Path(), after)
				require.Equal(t, []string{prefix, at, change}, []string{o.Prefix, o.ChangedAt, o.Change}, "seed %d", seed)
			}
		})
	}
}

func TestWhatProvidersIgnoreIsNoChange(t *testing.T) {
	r := newRig(t, "anthropic")
	r.post(messagesPath, request([]string{blocks("user", textBlock(prose("q"), marker)), blocks("system", textBlock("env"))}, `"temperature":1`))
	next := request(append([]string{say("user", prose("q")), say("system", "env")}, turn("a")...), `"metadata":{"user_id":"u"}`)
	o := r.post(messagesPath, gjson.Get(strings.ReplaceAll(next, "quick", `q\u0075ick`), `@pretty:{"sortKeys":true}`).Raw)
	assert.Equal(t, []string{"extended", "", "hit"}, []string{o.Prefix, o.Change, o.Cache})
}

func TestChangeInALongSystemPromptIsPlaced(t *testing.T) {
	r := newRig(t, "anthropic").acceptAll()
	block := func(day string) string {
		return textBlock(prose("rules") + "Today is 2027-01-" + day + "." + prose("more"))
	}
	r.post(messagesPath, request(loop("a"), system(textBlock("Be brief."), block("02"))))
	o := r.post(messagesPath, request(loop("a", "b"), system(textBlock("Be brief."), block("03"))))
	assert.Equal(t, []string{"system_changed", "system[1]", "volatile_text"}, []string{o.Prefix, o.ChangedAt, o.Change})
	assert.Equal(t, strings.Index(block("03"), "3.")/256*256, o.ChangedOffset)
	assert.Positive(t, o.ChangedOffset)
}

func TestChangeOfShapeIsNamedOnlyWhenUsageShowsAMiss(t *testing.T) {
	r := newRig(t, "anthropic")
	r.post(messagesPath, request([]string{say("user", prose("q")), blocks("system", textBlock("env"))}))
	r.simulate(simulator.Config{})
	o := r.post(messagesPath, request(append([]string{say("user", prose("q")), say("system", "env")}, turn("a")...)))
	assert.Equal(t, []string{"extended", "provider_miss", "messages[1]", "content_shape"}, []string{o.Prefix, o.Cache, o.ChangedAt, o.Change})
}

func TestForksRetriesAndSubAgentsAreNoBreaks(t *testing.T) {
	r := newRig(t, "anthropic").acceptAll()
	sub := func(task string, more ...string) []string { return append([]string{say("user", task)}, more...) }
	aborted := append(loop("a"), turn("b")[0], blocks("user", toolResult("b", "aborted")))
	for i, step := range []struct {
		messages []string
		want     string
	}{
		{loop(), "first"}, {loop("a"), "extended"}, {loop("a"), "repeated"}, {loop("a", "b"), "extended"},
		{sub("One."), "first"}, {sub("Two."), "first"},
		{sub("One.", append(turn("x"), say("system", "A reminder."))...), "extended"}, {sub("Two.", turn("y")...), "extended"},
		{aborted, "forked"}, {loop("a", "b", "c"), "extended"}, {append(aborted, turn("z")...), "extended"},
		{loop("a", "other"), "forked"}, {append(loop("a", "b", "c"), say("user", "Stop.")), "extended"},
	} {
		o := r.post(messagesPath, request(step.messages, dated("Monday")), "x-claude-code-session-id", "shared")
		assert.Equal(t, step.want, o.Prefix, "step %d", i)
	}
}

func TestCompactionIsNamedAndWeighed(t *testing.T) {
	askedForSummary := loop("a", "b", "c")
	askedForSummary[6] = blocks("user", toolResult("c", prose("c")), textBlock("Summarise."))
	for name, requests := range map[string][][]string{
		"recent turns kept":     {slices.Concat([]string{say("user", "So far: a, b.")}, turn("c"), turn("d"))},
		"a known opening":       {{say("user", "This session is being continued from a previous conversation. So far: a.")}},
		"after a summary asked": {askedForSummary, {say("user", "So far: a, b, c.")}},
	} {
		r := newRig(t, "anthropic")
		r.simulate(simulator.Config{IgnoreForeign: true})
		var o outcome
		for _, messages := range append([][]string{loop("a", "b"), loop("a", "b", "c")}, requests...) {
			o = r.post(messagesPath, request(messages, dated("Monday")), "x-session-id", "one")
		}
		assert.Equal(t, []string{"compacted", "messages[0]"}, []string{o.Prefix, o.ChangedAt}, name)
		assert.Greater(t, o.CompactedTokens, int64(2000), name)
	}
}

func TestBreakTaxGoesToWhoeverCausedIt(t *testing.T) {
	for name, c := range map[string]struct {
		between      func(*rig)
		day          string
		cache, owner string
	}{
		"nothing":     {func(*rig) {}, "Monday", "hit", ""},
		"a date":      {func(*rig) {}, "Friday", "broken", "client"},
		"a pause":     {func(r *rig) { r.clock.Advance(6 * time.Minute) }, "Monday", "expired", "idle"},
		"an eviction": {func(r *rig) { r.simulate(simulator.Config{}) }, "Monday", "provider_miss", "provider"},
		"no hints":    {func(r *rig) { r.setPolicy("mode: observe") }, "Monday", "broken", "mesh"},
		"no usage":    {func(r *rig) { r.acceptAll() }, "Monday", "unknown", ""},
	} {
		r := newRig(t, "anthropic")
		first := r.post(messagesPath, request(loop("a"), olderModel, dated("Monday")))
		require.Equal(t, "cold", first.Cache)
		c.between(r)
		o := r.post(messagesPath, request(loop("a", "b"), olderModel, dated(c.day)))
		assert.Equal(t, []string{c.cache, c.owner}, []string{o.Cache, o.TaxOwner}, name)
		if c.owner != "" && c.owner != "mesh" {
			assert.EqualValues(t, first.Tokens.CacheWrite, o.TaxTokens, name)
			assert.InEpsilon(t, float64(o.TaxTokens)*(1.25-0.1)*3e-6, o.Tax, 0.01, name)
		}
	}
	assert.Equal(t, "below_minimum", newRig(t, "anthropic").post(messagesPath, request(loop())).Cache)
}

func TestMoveBetweenARoutersHostsIsRecorded(t *testing.T) {
	r := newRig(t, "openrouter")
	answer := func(host string, cached int) {
		r.answerWith(200, fmt.Sprintf(`{"provider":%q,"usage":{"prompt_tokens":5000,"completion_tokens":1,"prompt_tokens_details":{"cached_tokens":%d}}}`, host, cached))
	}
	answer("A", 4000)
	r.post(chatPath, request(loop(), model("qwen/qwen4")))
	answer("B", 0)
	o := r.post(chatPath, request(append(loop(), say("assistant", "Yes."), say("user", "Go.")), model("qwen/qwen4")))
	assert.Equal(t, []any{"extended", "provider_miss", "B", []string{"served_by_changed"}}, []any{o.Prefix, o.Cache, o.ServedBy, o.Warnings})
}

func TestSavingIsWhatTheMeshEarned(t *testing.T) {
	for _, markers := range []bool{false, true} {
		direct, r := newRig(t, "anthropic", "mode: off"), newRig(t, "anthropic")
		for _, each := range []*rig{direct, r} {
			each.run(each.agent(agents.Config{Model: boundModel, Markers: markers}), 8)
		}
		saving := 0.0
		for _, record := range r.records {
			saving += record.Saving
		}
		assert.InDelta(t, direct.sim.Bill().Dollars-r.sim.Bill().Dollars, saving, 1e-6)
	}
}

func TestClaudeCodeWithEveryToolInlineIsWarnedAbout(t *testing.T) {
	var list []string
	for i := range 100 {
		list = append(list, tool(fmt.Sprint("t", i)))
	}
	line := system(textBlock("x-anthropic-billing-header: cc_version=1;"))
	r := newRig(t, "anthropic")
	assert.Equal(t, []string{"tools_not_deferred"}, r.post(messagesPath, request(loop(), line, tools(list...))).Warnings)
	assert.Empty(t, r.post(messagesPath, request(loop(), line, tools(append(list, tool("late", `"defer_loading":true`))...))).Warnings)
}
