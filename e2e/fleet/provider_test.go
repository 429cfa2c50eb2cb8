package fleet_test

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/prefixmesh/prefixmesh/e2e/fleet"
	"github.com/prefixmesh/prefixmesh/e2e/harness"
	"github.com/prefixmesh/prefixmesh/internal/agents"
	"github.com/prefixmesh/prefixmesh/internal/simulator"
)

const truncate = "shape: {tool_result: [{op: truncate, max_chars: 400}]}"

// A provider is a simulated Anthropic that binds thinking to its prefix, and judges what it receives against
// what clients sent. It is also the transport of those clients.
type provider struct {
	*simulator.Simulator
	t         *testing.T
	url       string
	judge     simulator.Judge
	transport *http.Transport

	tags      atomic.Int64
	sent      sync.Map     // bodies by tag
	shortened atomic.Int64 // requests that arrived with less than was sent
}

func startProvider(t *testing.T) *provider {
	p := &provider{t: t, judge: simulator.Judge{HeldHeads: true}, transport: &http.Transport{MaxIdleConnsPerHost: 1000}}
	p.Simulator = simulator.New(simulator.Config{
		Provider: "anthropic", OnExchange: p.observe,
		Pace: func(context.Context, int) { time.Sleep(time.Millisecond) }, // so that failures meet open streams
	})
	server := httptest.NewServer(p.Simulator)
	t.Cleanup(server.Close)
	t.Cleanup(p.transport.CloseIdleConnections)
	p.url = server.URL
	return p
}

func (p *provider) RoundTrip(r *http.Request) (*http.Response, error) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return nil, err
	}
	tag := strconv.FormatInt(p.tags.Add(1), 10)
	p.sent.Store(tag, body)
	r = r.Clone(r.Context())
	r.Header.Set("X-Tag", tag)
	r.Body = io.NopCloser(bytes.NewReader(body))
	return p.transport.RoundTrip(r)
}

func (p *provider) observe(exchange simulator.Exchange) {
	sent, ok := p.sent.LoadAndDelete(exchange.Header.Get("X-Tag"))
	if exchange.Body == nil || !assert.True(p.t, ok, "a request arrived twice") {
		return // an upload was cut short
	}
	assert.NoError(p.t, p.judge.Observe(exchange.Path, sent.([]byte), exchange.Body))
	if len(exchange.Body) < len(sent.([]byte)) {
		p.shortened.Add(1)
	}
}

func (p *provider) policy(settings ...string) string {
	return harness.Policy("anthropic", p.url, settings...)
}

// agent returns a client that does not retry.
func (p *provider) agent(door string, seed uint64) *agents.Agent {
	return agents.New(agents.Config{
		Seed: seed, Stream: seed%2 == 0, SystemBytes: 6000, Tools: 3, ResultBytes: 1200,
		BaseURL: door + "/anthropic", Client: &http.Client{Transport: p}, Attempts: 1,
	})
}

func (p *provider) assertUnbroken() {
	p.t.Helper()
	assert.Empty(p.t, p.judge.Breaks(), "prefixes that the mesh broke")
	assert.Empty(p.t, p.Bill().Rejections, "requests that the provider rejected")
}

// A load is clients that talk without pause and never retry. Any error fails the test.
type load struct {
	t        *testing.T
	answered atomic.Int64
	stop     func()
}

func (p *provider) startLoad(doors ...string) *load {
	const clients, turns = 4, 8
	l := &load{t: p.t}
	var stopping atomic.Bool
	var running sync.WaitGroup
	for client := range clients {
		running.Go(func() {
			for seed := uint64(client+1) << 32; !stopping.Load(); seed++ {
				agent := p.agent(doors[client%len(doors)], seed)
				for range turns {
					if !assert.NoError(p.t, agent.Run(context.Background(), 1)) {
						return
					}
					l.answered.Add(1)
				}
			}
		})
	}
	l.stop = func() { stopping.Store(true); running.Wait() }
	p.t.Cleanup(l.stop)
	l.carryOn()
	return l
}

// carryOn waits for more requests than can have been under way.
func (l *load) carryOn() {
	l.t.Helper()
	goal := l.answered.Load() + 40
	fleet.Await(l.t, "more answers", func() bool { return l.answered.Load() >= goal || l.t.Failed() })
	require.False(l.t, l.t.Failed())
}

// metric sums the series of a metric that have all the given labels, such as `reason="off"`.
func metric(t *testing.T, mesh *harness.Mesh, name string, labels ...string) (sum float64) {
	t.Helper()
series:
	for line := range strings.Lines(mesh.Admin("/metrics")) {
		if !strings.HasPrefix(line, name+"{") && !strings.HasPrefix(line, name+" ") {
			continue
		}
		for _, label := range labels {
			if !strings.Contains(line, label) {
				continue series
			}
		}
		value, err := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndexByte(line, ' '):]), 64)
		require.NoError(t, err)
		sum += value
	}
	return sum
}

func awaitStore(t *testing.T, healthy bool, meshes ...*harness.Mesh) {
	t.Helper()
	for _, mesh := range meshes {
		fleet.Await(t, "the store's health to change", func() bool { return metric(t, mesh, "prefixmesh_store_healthy") == 1 == healthy })
	}
}
