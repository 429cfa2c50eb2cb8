package prefixmesh_test

import (
	"encoding/json"
	"flag"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/prefixmesh/prefixmesh/internal/agents"
)

var mutants = flag.Int("mutants", 60, "how many structural mutations of each request FuzzRequest starts from")

// mutated puts odd values, and other parts of the body, in the place of random ones. Changing bytes
// rarely leaves valid JSON, so the fuzzer alone would seldom get past the scanner.
func mutated(random *rand.Rand, body string, changes int) string {
	for range changes {
		var values []gjson.Result
		var walk func(v gjson.Result)
		walk = func(v gjson.Result) {
			if v.IsObject() || v.IsArray() {
				for child := range v.Values() {
					values = append(values, child)
					walk(child)
				}
			}
		}
		walk(gjson.Parse(body))
		at := values[random.IntN(len(values))]
		odd := []string{
			`null`, `""`, `" "`, `[]`, `{}`, `7`, `["a"]`, `"system"`, `"assistant"`, `"tool"`, object(marker), array(object(marker)),
			`{"cachePoint":{}}`, `{"cache_control":{},"cache_control":{}}`, textBlock("x-anthropic-billing-header: a"),
			values[random.IntN(len(values))].Raw, values[random.IntN(len(values))].Raw, array(at.Raw, at.Raw),
		}
		body = body[:at.Index] + odd[random.IntN(len(odd))] + body[at.Index+len(at.Raw):]
	}
	return body
}

// Whatever the body, there is no panic, an unedited one comes out byte for byte, and an edited one is JSON.
func FuzzRequest(f *testing.F) {
	paths := []string{messagesPath, chatPath, "/v1/responses", "/v1/models/m:generateContent", "/model/m/converse"}
	random := rand.New(rand.NewPCG(1, 2))
	for i, dialect := range agents.Dialects() {
		for _, markers := range []bool{false, true} {
			agent := agents.New(agents.Config{Dialect: dialect, Markers: markers, Stream: true, Tools: 2, SystemBytes: 40, ResultBytes: 40})
			agent.Advance()
			before := string(agent.Body())
			agent.Advance()
			f.Add(uint8(i), before, string(agent.Body()))
			changed := strings.Replace(withWords(string(agent.Body()), `\nNew.`), `"name":"`, `"name":"x`, 1)
			f.Add(uint8(i), before, changed)
			for n := range *mutants {
				f.Add(uint8(i+n%2*5), mutated(random, before, n%3/2), mutated(random, changed, 1+n%4))
			}
		}
	}
	f.Add(uint8(0), request(loop(), `"system":"a"`, marker), request(append(loop(), say("assistant", "a"), say("user", "")), system(textBlock("b", marker))))
	f.Add(uint8(2), `{"input":"q","instructions":"a"}`, `{"input":"q","previous_response_id":"r","stream_options":null}`)

	const everyHint = `version: 1
providers:
  every: {marker: MARKER, mark_tools: true, min_tokens: 1, long_ttl: 1h, cache_key: true, ask_usage: true, promote: PROMOTE, system_messages: PROMOTE, tool_changes: true}
routes:
  - provider: every
    markers: {inject: always, ttl: 1h}
    ` + dropEverything + `
    stabilize: {tools: hold, system: append, attribution: drop}
    request: {defaults: {top_k: 1, generationConfig: {}}, first_turn: {max_tokens: 5, instruction: Plan.}}`
	observing := newRig(f, "generic", "mode: observe").acceptAll()
	var editing []*rig
	for i := range 10 {
		r := newRig(f, "generic").acceptAll()
		kind := []string{"cache_control", "cache_control", "prompt_cache_breakpoint", "cache_control", "cachePoint"}[i%5]
		r.setPolicyFile(strings.NewReplacer("MARKER", kind, "PROMOTE", []string{"true", "false"}[i/5]).Replace(everyHint))
		editing = append(editing, r)
	}
	f.Fuzz(func(t *testing.T, choice uint8, first, second string) {
		path, r := paths[choice%5], editing[choice%10]
		observing.t, r.t, observing.records, r.records = t, t, nil, nil
		for _, body := range []string{first, second} {
			o := observing.post(path, body)
			require.Equal(t, body, o.Upstream)
			require.NotEqual(t, "internal_error", o.Bypass)
			o = r.post(path, body)
			require.NotEqual(t, "internal_error", o.Bypass, "%s\n%s", first, second)
			require.True(t, o.Upstream == body || o.Status == 503 || json.Valid([]byte(o.Upstream)), o.Upstream)
		}
	})
}
