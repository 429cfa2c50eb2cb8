package replay

import (
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/prefixmesh/prefixmesh/internal/agents"
	"github.com/prefixmesh/prefixmesh/internal/dialect"
	"github.com/prefixmesh/prefixmesh/policy"
	"github.com/prefixmesh/prefixmesh/telemetry"
)

func parsePolicy(t testing.TB, routes ...string) *policy.Policy {
	t.Helper()
	p, err := policy.Parse("policy.yaml", []byte("version: 1\nroutes: ["+strings.Join(routes, ", ")+"]"), policy.Options{})
	require.NoError(t, err)
	return p
}

// A testLane is a Lane whose policy can be changed, and whose records are kept.
type testLane struct {
	*Lane
	t *testing.T

	mu      sync.Mutex
	policy  *policy.Policy
	records []telemetry.Record
}

func newTestLane(t *testing.T, config LaneConfig, routes ...string) *testLane {
	l := &testLane{t: t, policy: parsePolicy(t, routes...)}
	config.Policy, config.Sinks = l, []telemetry.Sink{l}
	var err error
	l.Lane, err = NewLane(config)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, l.Close()) })
	return l
}

// bothWays runs the same traffic directly and through the mesh.
func bothWays(t *testing.T, provider string, traffic func(*testLane), routes ...string) (direct, mesh *testLane) {
	direct, mesh = newTestLane(t, LaneConfig{Provider: provider, Direct: true}, routes...), newTestLane(t, LaneConfig{Provider: provider}, routes...)
	for _, lane := range []*testLane{direct, mesh} {
		traffic(lane)
		lane.Drain()
		require.Zero(t, lane.Totals().Rejected)
		require.Zero(t, lane.Totals().MeshBreaks)
	}
	t.Logf("simulated: %.4f of the direct cost", mesh.Totals().Cost/direct.Totals().Cost)
	return direct, mesh
}

func (*testLane) LastError() error { return nil }

func (l *testLane) Policy() *policy.Policy {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.policy
}

func (l *testLane) setRoutes(routes ...string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.policy = parsePolicy(l.t, routes...)
}

func (l *testLane) Record(r *telemetry.Record) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.records = append(l.records, *r)
}

func (l *testLane) last() telemetry.Record { return l.records[len(l.records)-1] }

func (l *testLane) agent(config agents.Config) *agents.Agent {
	config.BaseURL, config.Attempts = "http://127.0.0.1", 1
	if config.Client == nil {
		config.Client = &http.Client{Transport: l}
	}
	return agents.New(config)
}

// steps has an agent take some, each followed by a gap.
func (l *testLane) steps(agent *agents.Agent, n int, gap time.Duration) {
	l.t.Helper()
	for range n {
		_, err := agent.Step(l.t.Context())
		require.NoError(l.t, err)
		l.Wait(gap)
	}
}

func (l *testLane) post(path string, body []byte) {
	l.t.Helper()
	require.NoError(l.t, l.send(l.t.Context(), recorded(path, body)))
}

func TestTrafficFindsItsProvider(t *testing.T) {
	const custom = `{match: {path_prefix: /team}, upstream: "https://api.deepseek.com"}`
	for name, c := range map[string]struct {
		route, host, path, asked string
		want                     Destination
		wantRoute                string
	}{
		"by a built-in prefix":   {path: "/bailian/compatible-mode/v1/chat/completions", asked: "kimi", want: Destination{"bailian", fromPolicy, false}, wantRoute: "bailian"},
		"by the policy's prefix": {route: custom, path: "/team/v1/chat/completions", want: Destination{"deepseek", fromPolicy, false}, wantRoute: "route-1"},
		"by host, not by a path that looks like a prefix": {
			host: "api.deepseek.com", path: "/anthropic/v1/messages", want: Destination{"deepseek", fromPolicy, false}, wantRoute: "deepseek",
		},
		"by a route with no upstream": {route: "{provider: kimi}", path: "/v1/chat/completions", want: Destination{"kimi", fromPolicy, false}, wantRoute: "route-1"},
		"by the wire format":          {path: "/v1/messages", want: Destination{"anthropic", fromFormat, false}, wantRoute: "anthropic"},
		"by the flag, to a route for its prefix": {
			route: "{match: {path_prefix: /deepseek}}", path: "/v1/chat/completions", asked: "deepseek", want: Destination{"deepseek", fromFlag, false}, wantRoute: "route-1",
		},
		"by the flag, to a route for its host": {
			route: "{match: {host: api.deepseek.com}}", path: "/v1/chat/completions", asked: "deepseek", want: Destination{"deepseek", fromFlag, false}, wantRoute: "route-1",
		},
		"by the flag, with no public address": {path: "/v1/messages", asked: "vertex", want: Destination{"vertex", fromFlag, false}, wantRoute: "vertex"},
		"for the simulator alone, behind an unknown upstream": {
			route: `{upstream: "https://gateway.example"}`, path: "/v1/messages", want: Destination{"anthropic", fromFormat, true}, wantRoute: "route-1",
		},
	} {
		t.Run(name, func(t *testing.T) {
			lane := newTestLane(t, LaneConfig{Provider: c.asked}, c.route)
			config := agents.Config{}
			if endpoint, _ := dialect.Detect(c.path); endpoint.Dialect == dialect.Chat {
				config.Dialect = agents.Chat
			}
			request := recorded(c.path, agents.New(config).Body())
			request.Header.Set("Host", c.host)
			require.NoError(t, lane.send(t.Context(), request))

			assert.Equal(t, []Destination{c.want}, lane.Accounts()["unknown"].Destinations)
			assert.Equal(t, c.wantRoute, lane.last().Route)
			assert.Equal(t, http.StatusOK, lane.last().Status)
			assert.Equal(t, c.want.Unnamed, lane.last().Provider != c.want.Provider, "the engine takes it for %s", lane.last().Provider)
		})
	}
}

func TestALostStoreShowsAsABreakByTheMesh(t *testing.T) {
	lane := newTestLane(t, LaneConfig{Provider: "deepseek"}, cutResults)
	agent := lane.agent(agents.Config{Dialect: agents.Chat})
	lane.steps(agent, 4, time.Second)
	require.Zero(t, lane.Totals().MeshBreaks)

	require.NoError(t, lane.Close())
	require.NoError(t, lane.Start(nil))
	lane.steps(agent, 2, time.Second)
	assert.Equal(t, []Break{{Request: 5, By: "mesh", At: "messages.3"}}, lane.Accounts()["generated-agent"].Breaks)
}

func TestTheDirectLaneChangesNoByte(t *testing.T) {
	lane := newTestLane(t, LaneConfig{Direct: true}, cutResults)
	agent := lane.agent(agents.Config{Dialect: agents.Chat, Stream: true})
	for range 3 {
		turn, err := agent.Step(t.Context())
		require.NoError(t, err)
		assert.Equal(t, string(turn.Body), string(lane.Received()))
	}
}
