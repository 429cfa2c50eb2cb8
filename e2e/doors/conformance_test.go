package doors

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/prefixmesh/prefixmesh/internal/agents"
	"github.com/prefixmesh/prefixmesh/internal/simulator"
)

// A check is one behaviour that doors must share.
type check struct {
	name    string
	run     func(*testing.T, caller)
	applies func(door) bool // to all if nil
}

func streams(d door) bool  { return d.response != buffered }
func upgrades(d door) bool { return !d.http2 }

var checks = []check{
	{"headers", headersPassButOurs, nil},
	{"errors", errorsPass, nil},
	{"empty-bodies", emptyBodies, nil},
	{"other-paths", otherPathsPassAndAreCounted, nil},
	{"unreadable", unreadableBodiesPass, nil},
	{"compressed-requests", compressedRequests, nil},
	{"chunked-uploads", chunkedUploads, nil},
	{"hints-only-trailers", requestTrailers, nil},
	{"request-trailers", requestTrailersWhereThereAreEdits, door.edits},
	{"signed", signedRequestsAreOnlyObserved, nil},
	{"refused-hint", aRefusedHintHeals, door.edits},
	{"refused-hint-with-edits", healingKeepsTheEdits, door.retries},
	{"hints-only", aPolicyOfHintsAlone, door.edits},
	{"sizes", bodiesUpToTheLimitAreEdited, nil},
	{"hints-only-too-large", largerBodiesPass, nil},
	{"too-large", largerBodiesAreRefusedWhereThereAreEdits, door.edits},
	{"prompt-events", eventsArriveAtOnce, streams},
	{"silence", silenceIsWaitedOut, nil},
	{"usage-chunk", theUsageChunkGoesOnlyToWhoAsked, door.edits},
	{"compressed-responses", compressedResponses, nil},
	{"odd-streams", oddStreams, nil},
	{"response-trailers", responseTrailers, nil},
	{"early-hints", interimResponsesAreNotTheResponse, nil},
	{"hints-only-early-answer", anAnswerMayOvertakeTheUpload, nil},
	{"abandoned-uploads", abandonedUploadsGiveBackTheirRoom, door.edits},
	{"slow-reader", aSlowReaderGetsEverything, nil},
	{"client-leaves-early", aClientLeavesBeforeTheResponse, nil},
	{"client-leaves", aClientLeavesInMidStream, streams},
	{"upstream-dies", aCutResponseDoesNotLookWhole, streams},
	{"refused-upgrade", codexIsToldToUseHTTP, func(d door) bool { return upgrades(d) && !d.observing }},
	{"tunnel", otherUpgradesAreTunnelled, upgrades},
	{"many-agents", manyAgentsAtOnce, nil},
}

func TestConformance(t *testing.T) {
	eachDoor(t, slices.Concat(editingDoors, passiveDoors), func(t *testing.T, d door) {
		b := d.open(t, newUpstream(t))
		var passed []caller
		for _, check := range checks {
			if check.applies == nil || check.applies(d) {
				t.Run(check.name, func(t *testing.T) {
					c := b.caller(t, check.name)
					check.run(t, c)
					passed = append(passed, c)
				})
			}
		}
		b.stop()
		for _, c := range passed {
			c.t = t
			assert.Len(t, c.logged(), *c.seen, "%s: one record for each model request", c.workload)
		}
	})
}

// dialects are the wire formats, each at a provider that speaks it.
var dialects = []struct {
	provider string
	dialect  agents.Dialect
}{
	{"anthropic", agents.Anthropic}, {"openai", agents.Chat}, {"deepseek", agents.Chat},
	{"openai", agents.Responses}, {"gemini", agents.Gemini}, {"bedrock", agents.Converse},
}

func (c caller) agent(provider string, config agents.Config) *agents.Agent {
	config.BaseURL, config.Client, config.Attempts = c.url+"/"+provider, &http.Client{Transport: c.client, Timeout: patience}, 1
	config.Header = http.Header{"X-Prefixmesh-Workload": {c.workload}}
	return agents.New(config)
}

// shapeSomething gives the workload's scope a form, after which a request cannot always go on unread.
func (c caller) shapeSomething() {
	c.upstream.answer(simulator.New(simulator.Config{}).ServeHTTP)
	require.NoError(c.t, c.agent("anthropic", agents.Config{}).Run(c.t.Context(), 2))
	require.NotZero(c.t, c.records(2)[1].Get("shaped").Int())
	c.upstream.answer(plainAnswer)
}

// A transcript is all that is seen of some conversations, request by request.
type transcript struct {
	sent, upstream, answers []string
	records                 []gjson.Result
	billed                  []simulator.Exchange
}

// converse runs a tool loop in every dialect, plain and streamed.
func (c caller) converse() (seen transcript) {
	for i, at := range dialects {
		provider := simulator.New(simulator.Config{Provider: at.provider})
		c.upstream.answer(provider.ServeHTTP)
		for j, stream := range []bool{false, true} {
			agent := c.agent(at.provider, agents.Config{Dialect: at.dialect, Stream: stream, Seed: uint64(2*i + j)})
			for range 4 {
				turn, err := agent.Step(c.t.Context())
				require.NoError(c.t, err)
				got := c.arrived()
				require.Equal(c.t, turn.Path, got.RequestURI)
				seen.sent, seen.upstream = append(seen.sent, string(turn.Body)), append(seen.upstream, string(got.body))
				seen.answers = append(seen.answers, fmt.Sprint(turn.Reply))
			}
		}
		seen.billed = append(seen.billed, provider.Exchanges()...)
	}
	seen.records = c.records(len(seen.sent))
	return seen
}

// essence is a record without its door, its times and its random id.
func essence(record gjson.Result) map[string]any {
	fields := record.Value().(map[string]any)
	for name := range fields {
		if name == "time" || name == "door" || name == "conversation" || strings.HasSuffix(name, "_ms") {
			delete(fields, name)
		}
	}
	return fields
}

func TestEveryDoorSendsTheSameBytesAndKeepsTheSameRecord(t *testing.T) {
	up := newUpstream(t) // one for all, since a cache key depends on the upstream
	want := proxyDoor.open(t, up).caller(t, "same").converse()
	for i, record := range want.records {
		bill := want.billed[i]
		require.Equal(t, []int64{bill.Input(), bill.Read, bill.Output},
			[]int64{record.Get("input_tokens").Int(), record.Get("cache_read_tokens").Int(), record.Get("output_tokens").Int()}, record.Raw)
		require.Equal(t, i%4 > 0, record.Get("shaped").Int() > 0, "each turn after the first has a result to cut: %s", record.Raw)
		require.Equal(t, i%4 > 0, record.Get("prefix").Str == "extended", record.Raw)
	}
	for _, d := range editingDoors[2:] { // the second has an upstream of its own, with TLS
		t.Run(d.String(), func(t *testing.T) {
			got := d.open(t, up).caller(t, "same").converse()
			for i, record := range got.records {
				same(t, want.upstream[i], got.upstream[i])
				require.Equal(t, want.answers[i], got.answers[i])
				require.Equal(t, essence(want.records[i]), essence(record))
				require.Equal(t, d.kind, record.Get("door").Str)
			}
		})
	}
}

func TestDoorsThatCannotEditPassAndCount(t *testing.T) {
	eachDoor(t, passiveDoors, func(t *testing.T, d door) {
		c := d.open(t, newUpstream(t)).caller(t, "passive")
		got, reason := c.converse(), "body_mode"
		if d.observing {
			reason = "observability_mode"
		}
		var billed, reported []int64
		for i, record := range got.records {
			same(t, got.sent[i], got.upstream[i])
			require.Equal(t, reason, record.Get("bypass").Str)
			if input := record.Get("input_tokens"); input.Type != gjson.Null {
				reported = append(reported, input.Int())
			}
			// A Chat stream has no usage unless it is asked for, except at DeepSeek.
			unasked := got.billed[i].Provider == "openai" && gjson.Get(got.sent[i], "messages").Exists() && gjson.Get(got.sent[i], "stream").Bool()
			if d.response != none && !unasked {
				billed = append(billed, got.billed[i].Input())
			}
		}
		require.ElementsMatch(t, billed, reported) // an observer's records come in any order
		c.bypassed(reason, float64(len(got.records)))
	})
}

func manyAgentsAtOnce(t *testing.T, c caller) {
	const count, steps = 12, 4
	provider := simulator.New(simulator.Config{Provider: "anthropic"})
	c.upstream.answer(provider.ServeHTTP)
	var running sync.WaitGroup
	for i := range count {
		agent := c.agent("anthropic", agents.Config{Stream: i%2 == 0, Seed: uint64(i)})
		running.Go(func() { assert.NoError(t, agent.Run(t.Context(), steps)) })
	}
	running.Wait()
	for _, record := range c.records(count * steps) {
		c.hasBypass(record, "")
		require.Empty(t, record.Get("error").Str, record.Raw)
	}
	require.Zero(t, provider.Bill().Rejected)
}

var upgradeHeaders = []string{"Connection", "Upgrade", "Upgrade", "websocket", "Sec-WebSocket-Version", "13", "Sec-WebSocket-Key", "bWFkZS11cC1ub25jZS0xNg=="}

func codexIsToldToUseHTTP(t *testing.T, c caller) {
	got := c.do(c.newRequest(http.MethodGet, "/openai/v1/responses", nil, upgradeHeaders...))
	require.Equal(t, http.StatusUpgradeRequired, got.StatusCode)
	require.Empty(t, c.upstream.take())
	c.bypassed("upgrade_refused", 1)
}

func otherUpgradesAreTunnelled(t *testing.T, c caller) {
	c.upstream.answer(func(w http.ResponseWriter, _ *http.Request) {
		if conn, unread, err := http.NewResponseController(w).Hijack(); assert.NoError(t, err) {
			defer conn.Close()
			_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
			_, _ = io.Copy(conn, unread.Reader)
		}
	})
	response, err := c.client.RoundTrip(c.newRequest(http.MethodGet, "/openai/v1/realtime", nil, upgradeHeaders...))
	require.NoError(t, err)
	defer response.Body.Close()
	require.Equal(t, http.StatusSwitchingProtocols, response.StatusCode)
	for _, frame := range []string{"\x81\x02hi", strings.Repeat("\x00\xff", 10_000)} {
		_, err = io.WriteString(response.Body.(io.Writer), frame)
		require.NoError(t, err)
		c.expect(response.Body, frame)
	}
	require.NoError(t, response.Body.Close())
	require.Empty(t, c.arrived().Header.Get("X-Prefixmesh-Workload"))
	c.bypassed("upgrade", 1)
}
