package simulator_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/prefixmesh/prefixmesh/internal/simulator"
)

func TestJudgeCountsOnlyWhatTheClientDidNotCause(t *testing.T) {
	// request has a system prompt and a step for each result; extra goes at the end.
	request := func(system, extra string, results ...string) string {
		history := []string{user(text("task", ""))}
		for i, result := range results {
			id := string(rune('a' + i))
			history = append(history, message("assistant", `{"type":"tool_use","id":"`+id+`"}`),
				user(`{"type":"tool_result","tool_use_id":"`+id+`","content":`+result+`}`))
			if extra != "" && i == 0 {
				history = append(history, extra)
			}
		}
		return body("m", `"system":`+system, history...)
	}
	const long, short, s = `"long"`, `"short"`, `"s"`
	one, two := request(s, "", long), request(s, "", long, long)
	note := message("system", text("the date changed", ""))
	attributed := `[` + text("x-anthropic-billing-header: 1", "") + `,` + text("s", "") + `]`
	for name, c := range map[string]struct {
		heldHeads bool
		pairs     [][2]string
		at        []string
	}{
		"same form every time": {pairs: [][2]string{{one, request(s, "", short)}, {two, request(s, "", short, long)}}},
		"markers and spelling": {pairs: [][2]string{{one, request(`"\u0073"`, "", `[`+text("long", "")+`]`+mark)}, {two, two}}},
		"the client's change":  {pairs: [][2]string{{one, one}, {request(`"t"`, "", short), request(`"t"`, "", short)}}},
		"a dropped line":       {pairs: [][2]string{{request(attributed, "", long), one}, {two, two}}},
		"form lost, once":      {pairs: [][2]string{{one, request(s, "", short)}, {two, two}, {two, two}}, at: []string{"messages.2"}},
		"history shaped":       {pairs: [][2]string{{one, one}, {two, request(s, "", short, short)}}, at: []string{"messages.2"}},
		"head rewritten":       {pairs: [][2]string{{one, one}, {two, request(`"t"`, "", long, long)}}, at: []string{"system.0"}},
		"form lost behind the client's change": {
			pairs: [][2]string{{one, request(s, "", short)}, {request(`"t"`, "", long), request(`"t"`, "", long)}}, at: []string{"messages.2"},
		},
		"an insertion that stays": {pairs: [][2]string{{one, request(s, note, long)}, {two, request(s, note, long, long)}}},
		"an insertion that goes":  {pairs: [][2]string{{one, request(s, note, long)}, {two, two}}, at: []string{"messages.2"}},
		"a held head": {heldHeads: true, pairs: [][2]string{
			{request(`"t"`, "", long), request(s, note, long)}, {request(`"t"`, ""), request(`"t"`, "")},
		}},
		"a held head let go": {heldHeads: true, at: []string{"messages.1"}, pairs: [][2]string{
			{request(`"t"`, "", long), one}, {request(`"t"`, "", long), request(`"t"`, "", long)},
		}},
	} {
		judge := simulator.Judge{HeldHeads: c.heldHeads}
		for _, pair := range c.pairs {
			require.NoError(t, judge.Observe(messagesPath, []byte(pair[0]), []byte(pair[1])))
		}
		var at []string
		for _, found := range judge.Breaks() {
			at = append(at, found.At)
		}
		assert.Equal(t, c.at, at, name)
	}
}

func TestOnlyHintsDiffer(t *testing.T) {
	for _, c := range []struct{ sent, received, at string }{
		{`{"content":"a"}`, `{"content":[` + text("a", mark) + `],"prompt_cache_key":"k","stream_options":{"include_usage":true}}`, ""},
		{`{"system":[{"text":"a"}]}`, `{"system":[{"text":"\u0061"},{"cachePoint":{"type":"default"}}]}`, ""},
		{text("a", mark), text("a", markLong), ""},
		{text("a", markLong), text("a", mark), "$.cache_control.ttl"},
		{text("a", mark), text("a", ""), "$.cache_control"},
		{`{"content":"a"}`, `{"content":[` + text("b", mark) + `]}`, "$.content"},
		{`{"prompt_cache_key":"mine"}`, `{"prompt_cache_key":"k"}`, "$.prompt_cache_key"},
		{`{"s":{"a":1,"b":2}}`, `{"s":{"b":2,"a":1}}`, "$.s.b"},
		{`{"n":[1,1.0]}`, `{"n":[1,1]}`, "$.n.1"},
		{`{"n":[1]}`, `{"n":[1],"temperature":0}`, "$.temperature"},
	} {
		if err := simulator.OnlyHintsDiffer([]byte(c.sent), []byte(c.received)); c.at == "" {
			assert.NoError(t, err)
		} else {
			assert.EqualError(t, err, "more than hints changed at "+c.at)
		}
	}
}
