package prefixmesh_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/prefixmesh/prefixmesh/internal/agents"
	"github.com/prefixmesh/prefixmesh/internal/simulator"
)

const (
	holdEverything = "stabilize: {tools: hold, system: append}"
	olderModel     = `"model":"claude-sonnet-4-6"`
)

func dated(day string) string {
	return system(textBlock(prose("rules") + "\nToday is " + day + ".\nBe brief."))
}

// held sends a request that must extend its predecessor and be read from the cache.
func (r *rig) held(body string) outcome {
	r.t.Helper()
	o := r.post(messagesPath, body)
	require.Equal(r.t, http.StatusOK, o.Status, o.Response)
	require.Equal(r.t, []string{"extended", "hit"}, []string{o.Prefix, o.Cache})
	return o
}

func TestChangedSystemPromptIsDeliveredAtTheTailAndStaysThere(t *testing.T) {
	for name, c := range map[string]struct{ model, path string }{
		"as a system message": {model(boundModel), "messages.3.content.0.text"},
		"in the user's turn":  {olderModel, "messages.2.content.1.text"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, "anthropic", holdEverything)
			r.simulate(simulator.Config{BindAllModels: true})
			r.post(messagesPath, request(loop(), c.model, dated("Monday")))
			o := r.held(request(loop("a"), c.model, dated("Tuesday")))
			update := gjson.Get(o.Upstream, c.path).Str
			assert.Contains(t, update, "Today is Tuesday.")
			assert.Less(t, len(update), 250)
			assert.Contains(t, gjson.Get(o.Upstream, "system").Raw, "Monday")

			r.restart()
			o = r.held(request(loop("a", "b"), c.model, dated("Monday")))
			assert.Equal(t, update, gjson.Get(o.Upstream, c.path).Str)
			assert.Equal(t, 2, strings.Count(o.Upstream, "<system-update>"), "going back is a change too")

			r.setPolicy()
			r.held(request(loop("a", "b", "c"), c.model, dated("Monday")))
			assert.Equal(t, http.StatusOK, r.post(messagesPath+"/count_tokens", request(loop("a", "b", "c", "d"), c.model, dated("Monday"))).Status)
			o = r.acceptAll().post(messagesPath, request(loop("a", "b", "c", "d"), c.model, dated("Friday")))
			assert.Equal(t, "system_changed", o.Prefix, "with the rule gone, a new change goes through")
			assert.NotContains(t, o.Upstream, "Monday")
		})
	}
}

func TestSystemPromptIsHeldInEveryDialect(t *testing.T) {
	for dialect, provider := range map[agents.Dialect]string{
		agents.Anthropic: "anthropic", agents.Chat: "bailian", agents.Responses: "openai", agents.Gemini: "gemini", agents.Converse: "bedrock",
	} {
		for _, markers := range []bool{false, true} {
			r := newRig(t, provider, holdEverything, cutResults)
			config := agents.Config{Dialect: dialect, Markers: markers, SystemBytes: 24_000, BaseURL: baseURL, Attempts: 1}
			day := 0
			config.Client = &http.Client{Transport: roundTripper(func(request *http.Request) (*http.Response, error) {
				return r.RoundTrip(rewritten(request, func(body string) string { return withWords(body, fmt.Sprintf(`\nDay %d.`, day)) }))
			})}
			agent := agents.New(config)
			for step := range 6 {
				day = step / 2
				r.run(agent, 1)
			}
			assert.Equal(t, []any{"extended", "hit", []string{"system"}}, []any{r.last().Prefix, r.last().Cache, r.last().Stabilized}, dialect)
			assert.Contains(t, string(r.received), "Day 2.", dialect)
			assert.Zero(t, r.sim.Bill().DroppedReasoning, dialect)
		}
	}
}

func TestLargeChangeGoesThroughAndIsReported(t *testing.T) {
	r := newRig(t, "anthropic", holdEverything).acceptAll()
	r.post(messagesPath, request(loop("a"), dated("Monday")))
	o := r.post(messagesPath, request(loop("a", "b"), system(textBlock(strings.ToUpper(prose("other"))))))
	assert.Equal(t, "system_changed", o.Prefix)
	assert.NotContains(t, o.Upstream, "Monday")
}

func TestLineThatMovesIsNotLost(t *testing.T) {
	r := newRig(t, "anthropic", holdEverything).acceptAll()
	r.post(messagesPath, request(loop("a"), system(textBlock(prose("s")+"\nAllowed:\nread\ndelete\nForbidden:\npush\nfetch"))))
	o := r.post(messagesPath, request(loop("a", "b"), system(textBlock(prose("s")+"\nAllowed:\nread\nForbidden:\npush\nfetch\ndelete"))))
	assert.Regexp(t, `(?s)no longer applies:\ndelete.*After:\nfetch.*says:\ndelete`, gjson.Get(o.Upstream, "messages.5.content.0.text").Str)
}

func TestHeadsNeverCrossConversations(t *testing.T) {
	r := newRig(t, "anthropic", holdEverything).acceptAll()
	for _, messages := range [][]string{loop(), loop("a"), loop("a", "b")} {
		for _, day := range []string{"Monday", "Tuesday"} {
			o := r.post(messagesPath, request(messages, dated(day)))
			assert.Empty(t, o.Stabilized)
			assert.Contains(t, gjson.Get(o.Upstream, "system").Raw, day)
		}
	}
	assert.Empty(t, r.post(messagesPath, request(loop("c"), dated("Friday"))).Stabilized, "either could be its opening")
}

func TestUserWhoGoesOnWithoutAnAnswerKeepsTheRequestValid(t *testing.T) {
	r := newRig(t, "anthropic", holdEverything)
	r.post(messagesPath, request(loop("a"), dated("Monday")))
	r.held(request(loop("a", "b"), dated("Tuesday")))
	o := r.post(messagesPath, request(append(loop("a", "b"), say("user", "Stop.")), dated("Tuesday")))
	assert.Equal(t, http.StatusOK, o.Status, o.Response)
	assert.Contains(t, gjson.Get(o.Upstream, "messages.6.content").Raw, "Tuesday")
}

func TestHeldHeadWithTheStoreDownIsRefusedRatherThanBroken(t *testing.T) {
	r := newRig(t, "anthropic", holdEverything)
	r.post(messagesPath, request(loop("a"), dated("Monday")))
	r.held(request(loop("a", "b"), dated("Tuesday")))
	r.store.down.Store(true)
	r.held(request(loop("a", "b", "c"), dated("Tuesday")))
	assert.Equal(t, http.StatusServiceUnavailable, r.post(messagesPath, request(loop("a", "b", "c", "d"), dated("Friday"))).Status)
	r.store.down.Store(false)
	assert.Contains(t, r.untilServed(request(loop("a", "b", "c", "d"), dated("Friday"))).Upstream, "Friday")
}

func TestToolsGoOutAsFirstSent(t *testing.T) {
	r := newRig(t, "anthropic", "stabilize: {tools: restore}")
	r.post(messagesPath, request(loop(), tools(tool("a"), tool("b"), tool("c", marker))))
	reordered := strings.Replace(tool("a"), `"why":{},"answer":{}`, `"answer":{},"why":{}`, 1)
	deferred := tool("d", `"defer_loading":true`)
	o := r.held(request(loop("a"), tools(tool("c"), deferred, reordered, tool("b", marker))))
	assert.Equal(t, array(tool("a"), tool("b"), tool("c", marker), deferred), gjson.Get(o.Upstream, "tools").Raw)

	o = r.acceptAll().post(messagesPath, request(loop("a", "b"), tools(tool("a"), tool("b"))))
	assert.Equal(t, []string{"tools_changed", "tools_removed"}, []string{o.Prefix, o.Change})
}

func TestToolsThatComeAndGoAreHeld(t *testing.T) {
	first := tools(tool("a"), tool("b"), tool("c"), tool("d"))
	r := newRig(t, "anthropic", holdEverything)
	r.post(messagesPath, request(loop(), first, dated("Monday")))
	o := r.held(request(loop("a"), tools(tool("a"), tool("e"), tool("c"), tool("d")), dated("Tuesday")))
	assert.Equal(t, `[["tool_removal","b"],["tool_addition","e"]]`, gjson.Get(o.Upstream, "messages.3.content.#.[type,tool.name,tool.definition.name]").Raw)
	o = r.post(messagesPath, request(loop("a", "b"), first, dated("Tuesday")), "anthropic-beta", "mine")
	assert.Equal(t, "hit", o.Cache, o.Response)
	assert.Equal(t, "mine,mid-conversation-tool-changes-2026-07-01,inline-tools-2026-09-15", o.Header.Get("anthropic-beta"))

	r = newRig(t, "anthropic", holdEverything)
	r.post(messagesPath, request(loop(), first, olderModel))
	o = r.held(request(loop("a"), tools(tool("a"), tool("c"), tool("d")), olderModel))
	assert.Equal(t, `The tool "b" is no longer available. Do not call it.`, gjson.Get(o.Upstream, "messages.2.content.1.text").Str)
	o = r.post(messagesPath, request(loop("a", "b"), tools(tool("a"), tool("c"), tool("d"), tool("e")), olderModel))
	assert.Equal(t, "tools_changed", o.Prefix, "this model has no way to append a tool")
	assert.Equal(t, `["a","c","d","e"]`, gjson.Get(o.Upstream, "tools.#.name").Raw)
}

func TestEditedToolGoesThrough(t *testing.T) {
	r := newRig(t, "anthropic", holdEverything).acceptAll()
	r.post(messagesPath, request(loop("a"), tools(tool("a"))))
	o := r.post(messagesPath, request(loop("a", "b"), tools(tool("a", `"strict":true`))))
	assert.Equal(t, "tools_edited", o.Change)
	assert.Contains(t, o.Upstream, "strict")
}

func TestResponsesGetsANewToolAsAnItem(t *testing.T) {
	r := newRig(t, "openai", holdEverything).acceptAll()
	send := func(input []string, names ...string) outcome {
		for i, name := range names {
			names[i] = `{"type":"function","name":"` + name + `"}`
		}
		return r.post("/v1/responses", object(model("gpt-6.2-sol"), tools(names...), `"input":`+array(input...)))
	}
	send(loop(), "a")
	o := send(append(loop(), say("assistant", "Yes."), say("user", "Go.")), "b", "a")
	assert.Equal(t, `[["a"],"additional_tools","b"]`, gjson.Get(o.Upstream, "[tools.#.name,input.3.type,input.3.tools.0.name]").Raw)
}

func TestAttributionLineIsDroppedOnlyWhereItCostsTheCache(t *testing.T) {
	withLine := func(messages []string, hash string) string {
		return request(messages, system(textBlock("x-anthropic-billing-header: cch="+hash+";"), textBlock(prose("s")+" x-anthropic-billing-header: stays")))
	}
	for _, c := range []struct {
		provider, setting, change string
		lines                     int
	}{{"anthropic", "drop", "", 2}, {"deepseek", "drop", "", 1}, {"deepseek", "keep", "attribution_line", 2}} {
		r := newRig(t, c.provider, "stabilize: {attribution: "+c.setting+"}").acceptAll()
		r.post(messagesPath, withLine(loop(), "00001"))
		o := r.post(messagesPath, withLine(loop("a"), "00002"))
		assert.Equal(t, []any{c.change, 2, c.lines}, []any{o.Change, o.Turn, strings.Count(o.Upstream, "billing-header")}, c)
	}
}

func TestRequestSettingsHoldFromTheFirstTurnAndSpareRunningConversations(t *testing.T) {
	r := newRig(t, "anthropic")
	running := []string{say("user", prose("running"))}
	r.post(messagesPath, request(running))
	r.setPolicy("request: {defaults: {output_config: {effort: low}, speed: fast}, first_turn: {max_tokens: 100, instruction: Plan first.}}")
	o := r.held(request(slices.Concat(running, turn("r"))))
	assert.NotContains(t, o.Upstream, "effort")

	const settings = "[output_config.effort,speed,max_tokens,messages.0.content.1.text]"
	o = r.post(messagesPath, request(loop(), dated("Monday"), `"speed":"standard"`))
	assert.Equal(t, `["low","standard",100,"Plan first."]`, gjson.Get(o.Upstream, settings).Raw)
	r.setPolicy("request: {defaults: {output_config: {effort: high}}}")
	r.restart()
	o = r.held(request(loop("a"), dated("Monday"), `"speed":"standard"`))
	assert.Equal(t, `["low","standard",1000,"Plan first."]`, gjson.Get(o.Upstream, settings).Raw)
}

func TestDeltaInheritsTheDefaultsOfItsConversation(t *testing.T) {
	r := newRig(t, "openai", "request: {defaults: {reasoning: {effort: low}}}")
	first := r.post("/v1/responses", `{"model":"gpt-6.2-sol","input":`+quote(prose("q"))+`}`)
	r.setPolicy("request: {defaults: {reasoning: {effort: high}}}")
	o := r.post("/v1/responses", `{"model":"gpt-6.2-sol","previous_response_id":"`+first.ResponseID+`","input":"Go on."}`)
	assert.Equal(t, []string{"low", "extended", "hit"}, []string{gjson.Get(o.Upstream, "reasoning.effort").Str, o.Prefix, o.Cache})
}
