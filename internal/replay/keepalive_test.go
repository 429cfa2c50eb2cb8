package replay

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/prefixmesh/prefixmesh"
	"github.com/prefixmesh/prefixmesh/internal/agents"
	"github.com/prefixmesh/prefixmesh/internal/engine"
	"github.com/prefixmesh/prefixmesh/internal/simulator"
	"github.com/prefixmesh/prefixmesh/telemetry"
)

const plainRoute = `{name: warm, provider: anthropic, upstream: "http://127.0.0.1:1/base", markers: {ttl: 5m}}`

func warmRoute(limits string) string {
	return plainRoute[:len(plainRoute)-1] + ", keep_alive: {" + limits + "}}"
}

// idling is a conversation whose gaps one read would bridge.
func idling(steps int) func(*testLane) {
	return conversations(agents.Config{Markers: true, Stream: true, ResultBytes: 600}, 1, steps, 7*time.Minute)
}

func (l *testLane) reads() (reads []telemetry.Record, cost float64) {
	for _, r := range l.records {
		if r.Purpose == telemetry.KeepAlive {
			reads, cost = append(reads, r), cost+r.Cost
		}
	}
	return reads, cost
}

func TestKeepAliveIsOffUnlessAskedFor(t *testing.T) {
	for _, route := range []string{"", plainRoute} {
		_, mesh := bothWays(t, "anthropic", idling(6), route)
		assert.Less(t, mesh.Totals().HitRatio(), mesh.Policy().TargetHitRatio, "a missed target is no reason either")
		assert.Zero(t, mesh.Totals().KeepAliveReads)
	}
}

func TestKeepAliveLowersTheBillAndRecordsEachRead(t *testing.T) {
	direct, mesh := bothWays(t, "anthropic", idling(12), warmRoute("daily_budget: 5"))
	totals := mesh.Totals()
	assert.Less(t, totals.Cost, 0.3*direct.Totals().Cost)
	assert.Equal(t, 12, totals.Requests)

	reads, _ := mesh.reads()
	require.GreaterOrEqual(t, len(reads), 12)
	assert.Len(t, reads, totals.KeepAliveReads)
	for _, r := range reads {
		assert.Equal(t, []any{"warm", "generated-agent", "hit", http.StatusOK}, []any{r.Route, r.Workload, r.Cache, r.Status})
		assert.Positive(t, r.Cost)
		assert.Equal(t, -r.Cost, r.Saving)
	}
	var recorded float64
	for _, r := range mesh.records {
		recorded += r.Cost
	}
	assert.InEpsilon(t, totals.Cost+totals.OutputCost, recorded, 1e-9, "the records add up to the simulator's bill")
}

func TestKeepAliveStopsAtTheDailyBudget(t *testing.T) {
	const budget = 0.002
	lane := newTestLane(t, LaneConfig{}, warmRoute(fmt.Sprint("daily_budget: ", budget)))
	idling(12)(lane)
	reads, cost := lane.reads()
	assert.LessOrEqual(t, cost, budget)
	assert.Greater(t, cost, budget/2)

	lane.Wait(24 * time.Hour)
	idling(2)(lane)
	assert.Greater(t, lane.Totals().KeepAliveReads, len(reads), "a new day has a new budget")
}

func TestKeepAliveHoldsNoMoreThanMaxBytes(t *testing.T) {
	size := len(agents.New(agents.Config{Markers: true}).Body())
	for room := range 3 {
		lane := newTestLane(t, LaneConfig{}, warmRoute(fmt.Sprint("daily_budget: 5, max_bytes: ", room*size+size/2)))
		agent := agents.Config{Markers: true}
		for agent.Seed = 0; agent.Seed < 3; agent.Seed++ {
			lane.steps(lane.agent(agent), 1, 0)
		}
		lane.Wait(5 * time.Minute)
		assert.Equal(t, room, lane.Totals().KeepAliveReads)
	}
}

func TestKeepAliveLeavesABusyConversationAlone(t *testing.T) {
	lane := newTestLane(t, LaneConfig{}, warmRoute("daily_budget: 5"))
	lane.steps(lane.agent(agents.Config{Markers: true}), 10, 4*time.Minute)
	assert.Zero(t, lane.Totals().KeepAliveReads)

	lane.Wait(time.Minute)
	reads, _ := lane.reads()
	require.Len(t, reads, 1)
	assert.Equal(t, 10, reads[0].Turn)

	lane.Drain()
	assert.LessOrEqual(t, lane.Totals().KeepAliveReads, 3, "one that never comes back is given up")
}

func TestKeepAliveStopsWhenItsRuleGoes(t *testing.T) {
	for name, next := range map[string]string{
		"rule deleted":     plainRoute,
		"route deleted":    "",
		"upstream changed": `{name: warm, provider: anthropic, upstream: "http://127.0.0.1:2", keep_alive: {daily_budget: 5}}`,
	} {
		lane := newTestLane(t, LaneConfig{}, warmRoute("daily_budget: 5"))
		agent := lane.agent(agents.Config{Markers: true})
		lane.steps(agent, 1, 7*time.Minute)
		lane.steps(agent, 1, time.Minute)
		require.Equal(t, 1, lane.Totals().KeepAliveReads)

		lane.setRoutes(next)
		lane.Drain()
		assert.Equal(t, 1, lane.Totals().KeepAliveReads, name)
	}
}

func TestKeepAliveReadsGoOnlyToTheRoutesUpstream(t *testing.T) {
	var clock simulator.Clock
	provider := simulator.New(simulator.Config{Now: clock.Now})
	var reads []*http.Request
	mesh, err := prefixmesh.New(prefixmesh.Options{
		Policy: parsePolicy(t, warmRoute("daily_budget: 5")), Now: clock.Now,
		KeepAliveTransport: RoundTripper(func(r *http.Request) (*http.Response, error) {
			reads = append(reads, r)
			return provider.RoundTrip(r)
		}),
	})
	require.NoError(t, err)
	defer mesh.Close(t.Context())
	require.NoError(t, agents.New(agents.Config{
		Markers: true, BaseURL: "http://127.0.0.1:2", Client: &http.Client{Transport: mesh.Transport(provider)},
		Header: http.Header{"Host": {"127.0.0.1:3"}, WorkloadHeader: {"reviews"}},
	}).Run(t.Context(), 1))

	keeper := (*engine.Engine)(mesh).Keeper()
	due, held := keeper.Next()
	require.True(t, held)
	clock.Advance(due.Sub(clock.Now()))
	keeper.SendDue()
	require.Len(t, reads, 1)
	assert.Equal(t, "http://127.0.0.1:1/base/v1/messages", reads[0].URL.String())
	assert.Equal(t, "127.0.0.1:1", reads[0].Host)
	assert.Empty(t, reads[0].Header.Get("Host")+reads[0].Header.Get(WorkloadHeader))
}
