package prefixmesh_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/prefixmesh/prefixmesh/internal/agents"
	"github.com/prefixmesh/prefixmesh/shaping"
)

// shaped returns a rig in which a conversation has had its first result cut.
func shaped(t *testing.T) *rig {
	r := newRig(t, "anthropic", cutResults).acceptAll()
	r.post(messagesPath, request(loop()))
	require.False(t, r.post(messagesPath, request(loop("a"))).whole("a"))
	return r
}

func resultAt(o outcome, index int) string {
	return gjson.Get(o.Upstream, fmt.Sprintf("messages.%d.content.0.content", index)).Str
}

func TestFormOutlivesWhateverChangesAroundIt(t *testing.T) {
	amended := loop("a", "b")
	amended[2] = blocks("user", toolResult("a", prose("a")), textBlock("One more thing."))
	respelled := strings.NewReplacer(`"path":"a.go","lines":10`, `"lines": 10, "path": "a.go"`, "quick", `qu\u0069ck`, `End of a"`, `End of a \n"`)
	for name, next := range map[string]func(r *rig) outcome{
		"other rules": func(r *rig) outcome {
			r.setPolicy("shape: {tool_result: [{op: head, max_chars: 9}]}")
			return r.post(messagesPath, request(loop("a", "b")))
		},
		"no rules": func(r *rig) outcome { r.setPolicy(); return r.post(messagesPath, request(loop("a", "b"))) },
		"observe mode": func(r *rig) outcome {
			r.setPolicy("mode: observe")
			return r.post(messagesPath, request(loop("a", "b")))
		},
		"no route": func(r *rig) outcome {
			r.setPolicyFile("version: 1\nbuiltin_routes: false")
			return r.post(messagesPath, request(loop("a", "b")))
		},
		"a crash and no rules": func(r *rig) outcome {
			r.setPolicy()
			r.crash()
			return r.post(messagesPath, request(loop("a", "b")))
		},
		"a new key":     func(r *rig) outcome { return r.post(messagesPath, request(loop("a", "b")), "x-api-key", "made-up-2") },
		"another model": func(r *rig) outcome { return r.post(messagesPath, request(loop("a", "b"), model("claude-opus-5-5"))) },
		"a new tool":    func(r *rig) outcome { return r.post(messagesPath, request(loop("a", "b"), tools(tool("grep")))) },
		"a block added": func(r *rig) outcome { return r.post(messagesPath, request(amended)) },
		"other spelling": func(r *rig) outcome {
			return r.post(messagesPath, respelled.Replace(request(loop("a", "b"))))
		},
		"token counting": func(r *rig) outcome { return r.post(messagesPath+"/count_tokens", request(loop("a", "b"))) },
	} {
		t.Run(name, func(t *testing.T) {
			r := shaped(t)
			first := resultAt(outcome{Upstream: string(r.received)}, 2)
			assert.Equal(t, first, resultAt(next(r), 2))
		})
	}
}

func TestModeOffSendsTheClientsBytes(t *testing.T) {
	r := shaped(t)
	r.setPolicy("mode: off", cutResults)
	o := r.post(messagesPath, request(loop("a", "b")))
	assert.Equal(t, request(loop("a", "b")), o.Upstream)
	assert.Equal(t, "off", o.Bypass)
}

func TestFirstRequestSeenOfARunningConversationPassesAsItIs(t *testing.T) {
	r := newRig(t, "anthropic", cutResults).acceptAll()
	o := r.post(messagesPath, request(loop("a", "b")))
	assert.True(t, o.whole("a") && o.whole("b"))
	assert.Equal(t, []string{"already_sent", "already_sent"}, o.Refusals)

	o = r.post(messagesPath, request(loop("a", "b", "c")))
	assert.Equal(t, []bool{true, true, false}, []bool{o.whole("a"), o.whole("b"), o.whole("c")})

	// A rewind makes history the tail again, after a request that the mesh has since seen.
	r.post(messagesPath, request(loop()))
	assert.True(t, r.post(messagesPath, request(loop("a"))).whole("a"))
}

func TestOpeningOfAnotherAgentDoesNotVouchForATail(t *testing.T) {
	r := newRig(t, "anthropic", cutResults).acceptAll()
	r.post(messagesPath, request(loop(), system(textBlock("You review code."))))
	assert.True(t, r.post(messagesPath, request(loop("a"), system(textBlock("You write code.")))).whole("a"))
}

func TestShapingEnabledLateLeavesWhatWasSent(t *testing.T) {
	for name, between := range map[string]func(*rig){"reload": func(*rig) {}, "restart": (*rig).restart, "crash": (*rig).crash} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, "anthropic").acceptAll()
			r.post(messagesPath, request(loop()))
			// The opening reaches the store. In a crash, the request after it does not.
			require.Eventually(t, func() bool { return r.store.writes.Load() > 1 }, 5*time.Second, time.Millisecond)
			r.post(messagesPath, request(loop("a")))
			r.setPolicy(cutResults)
			between(r)
			assert.True(t, r.post(messagesPath, request(loop("a"))).whole("a"), "a retry")
			o := r.post(messagesPath, request(loop("a", "b")))
			assert.Equal(t, []bool{true, false}, []bool{o.whole("a"), o.whole("b")})
		})
	}
}

func TestCountersAsCallIDsAreToldApartByTheirCalls(t *testing.T) {
	r := newRig(t, "deepseek", cutResults).acceptAll()
	task := []string{say("user", "Look.")}
	r.post(chatPath, request(task))
	require.False(t, r.post(chatPath, request(slices.Concat(task, chatTurn("call_0", `{"path":"a"}`, "Hm.", prose("x"))))).whole("x"))
	elsewhere := slices.Concat([]string{say("user", "Other.")}, chatTurn("call_0", `{"path":"b"}`, "Hm.", prose("x")), chatTurn("call_1", `{}`, "So.", "ok"))
	assert.True(t, r.post(chatPath, request(elsewhere)).whole("x"))
}

func TestTextThatRecursInTheTailKeepsTheFormOfItsHistory(t *testing.T) {
	r := newRig(t, "deepseek").acceptAll()
	messages := append([]string{say("user", "Poll.")}, chatTurn("call_0", `{}`, "Wait.", prose("x"))...)
	r.post(chatPath, request(messages))
	r.setPolicy(cutResults)
	o := r.post(chatPath, request(append(messages, messages[1:]...)))
	assert.Equal(t, 2, strings.Count(o.Upstream, prose("x")))
}

func TestTenantsShareNoForm(t *testing.T) {
	assert.True(t, shaped(t).post(messagesPath, request(loop("a", "b")), "x-team", "other").whole("a"))
}

func TestDeltaIsShapedAsItsFullReplayWillBe(t *testing.T) {
	r := newRig(t, "anthropic", cutResults).acceptAll()
	delta := r.post(messagesPath, request(turn("a")[1:], `"thread":{"type":"continue","previous_message_id":"msg_1"}`))
	require.False(t, delta.whole("a"))
	assert.Zero(t, delta.markers())
	r.setPolicy()
	r.crash()
	assert.Equal(t, resultAt(delta, 0), resultAt(r.post(messagesPath, request(loop("a", "b"), `"thread":{"type":"create"}`)), 2))

	r = newRig(t, "openai", cutResults).acceptAll()
	output := `{"type":"custom_tool_call_output","call_id":"c1","output":[{"type":"input_text","text":` + quote(prose("x")) + `}]}`
	delta = r.post("/v1/responses", `{"model":"gpt-6.2-sol","previous_response_id":"resp_1","input":[`+output+`]}`)
	require.False(t, delta.whole("x"))
	full := r.post("/v1/responses/compact", `{"model":"gpt-6.2-sol","input":[`+say("user", "Go.")+`,{"type":"custom_tool_call","call_id":"c1","name":"exec","input":"ls"},`+output+`]}`)
	assert.Equal(t, gjson.Get(delta.Upstream, "input.0").Raw, gjson.Get(full.Upstream, "input.2").Raw)
}

func TestTokenCountingWritesNoForm(t *testing.T) {
	r := shaped(t)
	assert.True(t, r.post(messagesPath+"/count_tokens", request(loop("a", "b"))).whole("b"))
	assert.False(t, r.post(messagesPath, request(loop("a", "b"))).whole("b"))
}

func TestFormThatOnlyDrewARejectionIsWithdrawn(t *testing.T) {
	for _, c := range []struct {
		statuses  []int
		withdrawn bool
	}{{[]int{400}, true}, {[]int{413, 422}, true}, {[]int{500}, false}, {[]int{429, 400}, false}, {[]int{200, 400}, false}} {
		for _, first := range []string{"name: none", cutResults} {
			r := newRig(t, "anthropic", first).acceptAll()
			r.post(messagesPath, request(loop()))
			var sent outcome
			for _, status := range c.statuses {
				r.answerWith(status, "{}")
				sent = r.post(messagesPath, request(loop("a")))
			}
			r.setPolicy("shape: {tool_result: [{op: head, max_chars: 4}]}")
			r.restart()
			want := map[bool]string{true: "a: t", false: resultAt(sent, 2)}[c.withdrawn]
			assert.Equal(t, want, resultAt(r.acceptAll().post(messagesPath, request(loop("a"))), 2), "%v after %s", c.statuses, first)
		}
	}
}

func TestFormThatAnotherReplicaSentIsNotWithdrawn(t *testing.T) {
	a := newRig(t, "anthropic", cutResults).share().acceptAll()
	b := a.replica()
	a.post(messagesPath, request(loop()))
	var sent outcome
	a.upstream = roundTripper(func(*http.Request) (*http.Response, error) {
		sent = b.post(messagesPath, request(loop("a")))
		return &http.Response{StatusCode: http.StatusBadRequest, Body: http.NoBody}, nil
	})
	a.post(messagesPath, request(loop("a")))
	assert.Equal(t, resultAt(sent, 2), resultAt(b.replica().post(messagesPath, request(loop("a", "b"))), 2))
}

func TestFirstWriterWinsAcrossReplicas(t *testing.T) {
	var both sync.WaitGroup
	both.Add(2)
	a := newRig(t, "anthropic").share().acceptAll()
	a.funcs = map[string]shaping.Func{"random": func(context.Context, shaping.Input) (string, error) {
		both.Done()
		both.Wait()
		return fmt.Sprint(rand.Int()), nil
	}}
	a.setPolicy("shape: {tool_result: [{op: random}]}")
	b := a.replica()
	a.post(messagesPath, request(loop()))
	other := make(chan outcome)
	go func() { other <- b.post(messagesPath, request(loop("a"))) }()
	mine := a.post(messagesPath, request(loop("a")))
	assert.False(t, mine.whole("a"))
	assert.Equal(t, resultAt(mine, 2), resultAt(<-other, 2))
}

func TestFormsLiveForTheRetentionAfterTheirLastUse(t *testing.T) {
	r := shaped(t)
	for range 4 {
		r.clock.Advance(719 * time.Hour)
		require.False(t, r.post(messagesPath, request(loop("a", "b"))).whole("a"))
		r.restart()
	}
	r.clock.Advance(900 * time.Hour)
	assert.True(t, r.post(messagesPath, request(loop("a", "b"))).whole("a"))
}

func TestStoreHoldsNoReadableText(t *testing.T) {
	r := newRig(t, "anthropic", cutResults, "stabilize: {system: append}").acceptAll()
	r.post(messagesPath, request(loop(), system(textBlock(prose("one")))))
	require.Equal(t, 1, r.post(messagesPath, request(loop("a"), system(textBlock(prose("one"))))).Shaped)
	require.NotEmpty(t, r.post(messagesPath, request(loop("a", "b"), system(textBlock(prose("one")+"\nquick")))).Stabilized)
	r.restart()
	size := 0
	for _, value := range r.store.written.Range {
		size += len(value.([]byte))
		assert.NotContains(t, string(value.([]byte)), "quick")
	}
	assert.Greater(t, size, 2*len(prose("one")))
}

func TestExecThatNeverAnswersTheSameRunsOncePerText(t *testing.T) {
	runs := filepath.Join(t.TempDir(), "runs")
	script := `echo run >> ` + runs + `; case $(($(wc -l < ` + runs + `) % 3)) in 0) exit 1;; 1) sleep 30;; *) echo answer $$;; esac`
	r := newRig(t, "anthropic", "shape: {tool_result: [{op: exec, command: [sh, -c, "+quote(script)+"], timeout: 300ms}]}")
	agent := r.agent(agents.Config{Model: boundModel})
	r.run(agent, 4)
	r.crash()
	_, err := agent.Retry(t.Context())
	require.NoError(t, err)
	r.run(agent, 3)

	log, err := os.ReadFile(runs)
	require.NoError(t, err)
	assert.Equal(t, strings.Count(string(r.received), `"tool_result"`), strings.Count(string(log), "run"))
	assert.Contains(t, string(r.received), "answer ")
	assert.Empty(t, r.judge.Breaks())
}

// Whatever happens, in any order, what was sent stays sent.
func TestWhatWasSentStaysSent(t *testing.T) {
	rules := []string{
		"name: none", "mode: observe", cutResults,
		"shape: {tool_result: [{op: tail, max_chars: 50}], reasoning: [{op: head, max_chars: 20}]}",
		"shape: {tool_result: [{op: random}], assistant_text: [{op: drop}], tool_args: [{op: head, max_chars: 3}]}",
	}
	providers := map[agents.Dialect]string{
		agents.Anthropic: "anthropic", agents.Chat: "deepseek", agents.Responses: "openai", agents.Gemini: "gemini", agents.Converse: "bedrock",
	}
	for seed := range uint64(20) {
		dialect := agents.Dialects()[seed%5]
		t.Run(fmt.Sprint(dialect, seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 1))
			first := newRig(t, providers[dialect])
			first.funcs = map[string]shaping.Func{"random": func(context.Context, shaping.Input) (string, error) { return fmt.Sprint(rand.Int()), nil }}
			replicas := []*rig{first}
			if seed >= 10 {
				replicas = append(replicas, first.share().replica(), first.replica())
			}
			pick := func() *rig { return replicas[random.IntN(len(replicas))] }
			client := &http.Client{Transport: roundTripper(func(r *http.Request) (*http.Response, error) { return pick().RoundTrip(r) })}
			var running []*agents.Agent
			for step := range uint64(120) {
				if len(running) == 0 || random.IntN(25) == 0 {
					agent := agents.New(agents.Config{
						Dialect: dialect, Seed: seed<<16 | step, Stream: step%2 == 0, Markers: step%3 == 0, ResultBytes: 500, SystemBytes: 3000,
						BaseURL: baseURL, Client: client, Attempts: 1,
					})
					running = append(running, agent)
					require.NoError(t, agent.Run(t.Context(), 1))
				}
				var err error
				switch agent, r := running[random.IntN(len(running))], pick(); random.IntN(16) {
				case 0, 1:
					r.setPolicy(rules[random.IntN(len(rules))])
				case 2:
					r.restart()
				case 3:
					r.crash()
				case 4:
					running = append(running, agent.Fork(step))
				case 5, 6:
					if err = agent.Run(t.Context(), 1); err == nil {
						_, err = agent.Retry(t.Context())
					}
				case 7:
					agent.Say(fmt.Sprint("Also do ", step))
				default:
					err = agent.Run(t.Context(), 1)
				}
				require.NoError(t, err, "step %d", step)
			}
			edits := 0
			for _, r := range replicas {
				for _, record := range r.records {
					edits += record.Shaped
					assert.False(t, record.Changed(), "%s at %s", record.Prefix, record.ChangedAt)
				}
			}
			assert.Positive(t, edits)
			assert.Empty(t, first.judge.Breaks())
			assert.Zero(t, first.sim.Bill().DroppedReasoning)
		})
	}
}
