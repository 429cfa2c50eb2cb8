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

const always = "markers: {inject: always}"

func TestMarkersNeverCauseARejection(t *testing.T) {
	long := textBlock(prose("system"))
	markedText := func(label, m string) string { return textBlock(prose(label), m) }
	ask := []string{say("user", prose("q"))}
	image := `{"type":"image","source":{"type":"base64","media_type":"image/png","data":"` + strings.Repeat("AAAA", 2000) + `"}}`
	endingIn := func(block string) []string {
		return []string{ask[0], blocks("assistant", textBlock("Hm."), block)}
	}
	programmatic := []string{
		ask[0],
		blocks("assistant", `{"type":"tool_use","id":"t1","name":"a","input":{},"caller":{"type":"code_execution_20250825","tool_id":"s1"}}`),
		blocks("user", toolResult("t1", "ok")),
	}
	for name, c := range map[string]struct {
		body string
		// want lists the paths that get a marker.
		want []string
	}{
		"four of the client's":       {request(ask, tools(tool("a", marker)), system(markedText("1", marker), markedText("2", marker), markedText("3", marker))), nil},
		"three and a top-level one":  {request(ask, marker, system(markedText("1", marker), markedText("2", marker), markedText("3", marker))), nil},
		"one free slot":              {request(ask, system(markedText("1", marker), markedText("2", marker), markedText("3", marker))), []string{"messages.0.content.0"}},
		"an empty text after image":  {request([]string{blocks("user", image, textBlock(""))}), []string{"messages.0.content.0"}},
		"an empty string":            {request([]string{say("user", "")}, system(long)), []string{"system.0"}},
		"a blank text":               {request([]string{blocks("user", textBlock(prose("q")), textBlock(" \n"))}), []string{"messages.0.content.0"}},
		"thinking last":              {request(endingIn(thinking("a"))), []string{"messages.0.content.0"}},
		"redacted thinking last":     {request(endingIn(`{"type":"redacted_thinking","data":"x"}`)), []string{"messages.0.content.0"}},
		"an unknown block last":      {request([]string{blocks("user", textBlock(prose("q")), `{"type":"invented"}`)}), []string{"messages.0.content.0"}},
		"a null marker":              {request([]string{blocks("user", textBlock(prose("q"), `"cache_control":null`))}, system(long)), []string{"system.0"}},
		"a programmatic call":        {request(programmatic), []string{"messages.0.content.0"}},
		"a deferred tool last":       {request(ask, tools(tool("a"), tool("b"), tool("c", `"defer_loading":true`))), []string{"tools.1", "messages.0.content.0"}},
		"only deferred tools":        {request(ask, tools(tool("a", `"defer_loading":true`))), []string{"messages.0.content.0"}},
		"a system message to clear":  {request([]string{ask[0], `{"role":"system","clear_at":"next_user_message","content":"Now."}`}), []string{"messages.0.content.0"}},
		"a system prompt as string":  {request(ask, `"system":`+quote(prose("system"))), []string{"system.0", "messages.0.content.0"}},
		"a prompt below the minimum": {request(loop()), nil},
		"a result of blocks": {
			request([]string{ask[0], turn("a")[0], blocks("user", `{"type":"tool_result","tool_use_id":"a","content":[`+textBlock("ok")+`]}`)}),
			[]string{"messages.2.content.0"},
		},
		"markers nested in a result": {
			request(slices.Concat(ask, turn("a")[:1], []string{
				blocks("user", `{"type":"tool_result","tool_use_id":"a","content":[`+textBlock("1", marker)+","+textBlock("2", marker)+`]}`),
			}, turn("b")), system(markedText("1", marker), markedText("2", marker))), nil,
		},
	} {
		for _, ttl := range []string{"5m", "1h"} {
			t.Run(name+"/"+ttl, func(t *testing.T) {
				direct := newRig(t, "anthropic", "mode: off").post(messagesPath, c.body)
				o := newRig(t, "anthropic", "markers: {inject: always, ttl: "+ttl+"}").post(messagesPath, c.body)
				require.Equal(t, direct.Status, o.Status, o.Response)
				assert.Empty(t, o.Healed)
				assert.NoError(t, simulator.OnlyHintsDiffer([]byte(c.body), []byte(o.Upstream)))
				assert.Equal(t, direct.markers()+len(c.want), o.markers())
				for _, path := range c.want {
					assert.True(t, gjson.Get(o.Upstream, path+".cache_control").Exists(), path)
				}
			})
		}
	}
}

func TestLifetimesNeverRiseAndAStatedOneStands(t *testing.T) {
	const shortMarker = `"cache_control":{"type":"ephemeral","ttl":"5m"}`
	ttls := func(ttl, body string) string {
		o := newRig(t, "anthropic", "markers: {inject: always, ttl: "+ttl+"}").post(messagesPath, body)
		require.Equal(t, http.StatusOK, o.Status, o.Response)
		return gjson.Get(o.Upstream, "[system.0.cache_control.ttl,messages.0.content.0.cache_control.ttl]").Raw
	}
	ask := []string{say("user", prose("q"))}
	assert.Equal(t, `["1h","1h"]`, ttls("1h", request(ask, system(textBlock(prose("s"), marker)))))
	assert.Equal(t, `["5m"]`, ttls("1h", request(ask, system(textBlock(prose("s"), shortMarker)))))
	assert.Equal(t, `["1h"]`, ttls("5m", request(ask, system(textBlock(prose("s"), longMarker)))))

	// Markers come from the request at hand, whatever the last one with this history had.
	r := newRig(t, "anthropic", cutResults, "stabilize: {system: append}")
	r.post(messagesPath, request(loop(), system(textBlock(prose("s"), longMarker))))
	o := r.post(messagesPath, request(loop("a"), tools(), system(textBlock(prose("s")+"\nNew.", marker))))
	assert.Equal(t, http.StatusOK, o.Status, o.Response)
	assert.Equal(t, textBlock(prose("s"), marker), gjson.Get(o.Upstream, "system.0").Raw)
}

func TestWideTurnStillReadsItsPredecessor(t *testing.T) {
	var calls, results []string
	for i := range 14 {
		id := fmt.Sprint("t", i)
		calls, results = append(calls, textBlock("Next."), toolUse(id, id)), append(results, toolResult(id, "ok"))
	}
	r := newRig(t, "anthropic")
	r.post(messagesPath, request(loop("a")))
	r.crash()
	o := r.post(messagesPath, request(append(loop("a"), blocks("assistant", calls...), blocks("user", results...))))
	assert.True(t, gjson.Get(o.Upstream, "messages.2.content.0.cache_control").Exists())
	assert.Equal(t, "hit", o.Cache)
}

func TestOnlyAKnownProviderAndModelGetHints(t *testing.T) {
	body := request(loop("a"), `"stream":true`)
	assert.Equal(t, body, newRig(t, "generic", always).acceptAll().post(messagesPath, body).Upstream)
	assert.Equal(t, body, newRig(t, "generic", always).acceptAll().post(chatPath, body).Upstream)
	assert.Equal(t, body, newRig(t, "deepseek", always).acceptAll().post("/anthropic/v1/messages", body).Upstream)
	assert.Equal(t, body, newRig(t, "anthropic", "markers: {inject: never}").post(messagesPath, body).Upstream)
	assert.Equal(t, body, newRig(t, "anthropic", "mode: observe").post(messagesPath, body).Upstream)

	converse := `{"messages":[{"role":"user","content":[{"text":` + quote(prose("q")) + `}]}]}`
	r := newRig(t, "bedrock", always).acceptAll()
	assert.Equal(t, converse, r.post("/model/arn%3Aaws%3Abedrock%3Aus-east-1%3A1%3Aapplication-inference-profile%2Fx/converse", converse).Upstream)
	assert.Contains(t, r.post("/model/us.anthropic.claude-sonnet-5-5-v1%3A0/converse", converse).Upstream, `"},{"cachePoint":{"type":"default"}}]`)
}

func TestRefusedHintIsRetriedOnceWithEditsKeptAndThenLeftOut(t *testing.T) {
	for _, status := range []int{400, 403, 422} {
		r := shaped(t)
		r.simulate(simulator.Config{RefuseHints: status})
		o := r.post(messagesPath, request(loop("a", "b"), system(textBlock(prose("s")))))
		assert.Equal(t, []any{200, "cache_control", 0, false}, []any{o.Status, o.Healed, o.markers(), o.whole("a")})
		assert.Equal(t, 200, r.post(messagesPath, request(loop("a", "b", "c"), system(textBlock(prose("s"))))).Status)
		assert.Len(t, r.sim.Exchanges(), 3)
	}
}

func TestErrorThatOnlyQuotesAHintDoesNotStopIt(t *testing.T) {
	r := newRig(t, "anthropic")
	r.answerWith(400, `{"error":"bad role in {\"cache_control\":{}}"}`)
	assert.Equal(t, 400, r.post(messagesPath, request(loop("a"))).Status)
	assert.Equal(t, 1, r.acceptAll().post(messagesPath, request(loop("a", "b"))).markers())
}

func TestBailianMessagesKeepTheirShapeAsMarkersMove(t *testing.T) {
	for _, path := range []string{"/compatible-mode/v1/chat/completions", "/apps/anthropic/v1/messages"} {
		r := newRig(t, "bailian", always)
		messages := []string{say("user", prose("q1"))}
		first := r.post(path, request(messages, model("qwen4-max")))
		assert.Equal(t, array(textBlock(prose("q1"), marker)), gjson.Get(first.Upstream, "messages.0.content").Raw)
		next := r.post(path, request(append(messages, say("assistant", "a1"), say("user", "q2")), model("qwen4-max")))
		assert.Equal(t, array(array(textBlock(prose("q1"))), array(textBlock("a1")), array(textBlock("q2", marker))), gjson.Get(next.Upstream, "messages.#.content").Raw)
		assert.Equal(t, "hit", next.Cache)
	}
}

func TestEveryDialectIsCachedAndBilledAsTheProviderSays(t *testing.T) {
	for provider, dialects := range map[string][]agents.Dialect{
		"anthropic": {agents.Anthropic}, "bedrock": {agents.Converse}, "openai": {agents.Chat, agents.Responses}, "gemini": {agents.Gemini},
	} {
		for i, dialect := range slices.Repeat(dialects, 2) {
			r := newRig(t, provider)
			r.run(r.agent(agents.Config{Dialect: dialect, Stream: i >= len(dialects), SystemBytes: 24_000}), 5)
			last := r.sim.Last()
			assert.Equal(t, []string{"extended", "hit"}, []string{r.last().Prefix, r.last().Cache}, dialect)
			assert.EqualValues(t, []int64{last.Input(), last.Read}, []int64{int64(r.last().Tokens.Input), int64(r.last().Tokens.CacheRead)}, dialect)
			if assert.Equal(t, !last.AssumedPrice, r.last().Priced, dialect); !last.AssumedPrice {
				assert.InDelta(t, last.Dollars, r.last().Cost, 1e-9, dialect)
			}
		}
	}
}

func TestOpenAIGetsABreakpointOnlyAtAHeadThatConversationsShare(t *testing.T) {
	r := newRig(t, "openai")
	ask := func(question string, more ...string) outcome {
		return r.post(chatPath, request(append([]string{say("system", prose("s")), say("user", question)}, more...), model("gpt-6.2-sol")))
	}
	assert.Empty(t, ask("first").Hints)
	var last outcome
	for i := range 6 {
		last = ask(fmt.Sprint("question ", i))
	}
	assert.Equal(t, "hit", last.Cache)
	assert.True(t, gjson.Get(last.Upstream, "messages.0.content.0.prompt_cache_breakpoint").Exists())
	assert.Empty(t, ask("first", say("assistant", "a"), say("user", "b")).Hints, "a running conversation keeps its shape")
}

func TestClientsOwnParametersWin(t *testing.T) {
	r := newRig(t, "openai").acceptAll()
	hinted := r.post(chatPath, request(loop(), model("gpt-5.5"), `"stream":true`, `"stream_options":{"include_obfuscation":false}`))
	assert.Equal(t, `{"include_obfuscation":false,"include_usage":true}`, gjson.Get(hinted.Upstream, "stream_options").Raw)
	assert.True(t, gjson.Get(hinted.Upstream, "prompt_cache_key").Exists())

	own := request(loop(), model("gpt-5.5"), `"stream":true`, `"stream_options":{"include_usage":false}`, `"prompt_cache_key":"mine"`)
	assert.Equal(t, own, r.post(chatPath, own).Upstream)
}
