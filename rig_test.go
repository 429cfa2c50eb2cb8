package prefixmesh_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/prefixmesh/prefixmesh"
	"github.com/prefixmesh/prefixmesh/guard"
	"github.com/prefixmesh/prefixmesh/guard/memstore"
	"github.com/prefixmesh/prefixmesh/internal/agents"
	"github.com/prefixmesh/prefixmesh/internal/simulator"
	"github.com/prefixmesh/prefixmesh/policy"
	"github.com/prefixmesh/prefixmesh/shaping"
	"github.com/prefixmesh/prefixmesh/telemetry"
)

const (
	baseURL      = "http://127.0.0.1:1"
	messagesPath = "/v1/messages"
	chatPath     = "/v1/chat/completions"
	cutResults   = "shape: {tool_result: [{op: truncate, max_chars: 200}]}"
)

// A rig is a mesh, with a Transport, in front of a simulated provider. No socket is involved.
type rig struct {
	t        testing.TB
	provider string
	clock    *simulator.Clock
	sim      *simulator.Simulator
	// upstream is the simulator, unless a test puts something else there.
	upstream http.RoundTripper
	store    *flakyStore
	funcs    map[string]shaping.Func
	policy   atomic.Pointer[policy.Policy]
	engine   *prefixmesh.Engine
	judge    *simulator.Judge

	mu       sync.Mutex
	records  []telemetry.Record
	received []byte
	header   http.Header
}

func newRig(t testing.TB, provider string, settings ...string) *rig {
	r := &rig{t: t, provider: provider, clock: &simulator.Clock{}, judge: &simulator.Judge{}}
	r.store = &flakyStore{Store: memstore.New(memstore.WithClock(r.clock.Now))}
	r.simulate(simulator.Config{})
	r.setPolicy(settings...)
	r.start()
	return r
}

func (r *rig) simulate(config simulator.Config) {
	config.Provider, config.Now = r.provider, r.clock.Now
	r.sim = simulator.New(config)
	r.upstream = r.sim
}

// setPolicy gives the one route these lines.
func (r *rig) setPolicy(settings ...string) {
	lines := append([]string{"provider: " + r.provider, "upstream: " + baseURL}, settings...)
	r.setPolicyFile("version: 1\ntenant_header: x-team\nbuiltin_routes: false\nroutes:\n  - " + strings.Join(lines, "\n    "))
}

func (r *rig) setPolicyFile(text string) {
	p, err := policy.Parse("policy.yaml", []byte(text), policy.Options{AllowExec: true, Funcs: r.funcs})
	require.NoError(r.t, err)
	r.policy.Store(p)
}

func (r *rig) Policy() *policy.Policy { return r.policy.Load() }
func (*rig) LastError() error         { return nil }

func (r *rig) Record(record *telemetry.Record) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.records = append(r.records, *record)
}

func (r *rig) start() {
	r.store = r.store.connect()
	engine, err := prefixmesh.New(prefixmesh.Options{
		Policy: r, Store: r.store, Sinks: []telemetry.Sink{r}, Now: r.clock.Now,
		Logger: slog.New(slog.DiscardHandler), KeepAliveTransport: roundTripper(r.forward),
	})
	require.NoError(r.t, err)
	r.engine = engine
	r.t.Cleanup(func() { _ = engine.Close(context.Background()) })
}

// restart ends the process in good order, and starts another on the same store.
func (r *rig) restart() {
	require.NoError(r.t, r.engine.Close(context.Background()))
	r.start()
}

// crash is restart with no chance to write what was waiting.
func (r *rig) crash() {
	r.store.dead.Store(true)
	r.start()
}

// replica returns another process with the same store, provider and policy.
func (r *rig) replica() *rig {
	other := &rig{t: r.t, provider: r.provider, clock: r.clock, sim: r.sim, upstream: r.upstream, store: r.store, judge: r.judge, funcs: r.funcs}
	other.policy.Store(r.Policy())
	other.start()
	return other
}

// share makes the store one that replicas use.
func (r *rig) share() *rig {
	r.store.shared = true
	r.restart()
	return r
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(request *http.Request) (*http.Response, error) { return f(request) }

func (r *rig) forward(request *http.Request) (*http.Response, error) {
	var body []byte
	if request.Body != nil {
		body, _ = io.ReadAll(request.Body)
		_ = request.Body.Close()
	}
	r.mu.Lock()
	r.received, r.header = body, request.Header
	r.mu.Unlock()
	out := *request
	out.Body = io.NopCloser(bytes.NewReader(body))
	return r.upstream.RoundTrip(&out)
}

// RoundTrip sends a request through the mesh, and shows the judge what arrived.
func (r *rig) RoundTrip(request *http.Request) (*http.Response, error) {
	sent, _ := io.ReadAll(request.Body)
	out := *request.WithContext(context.WithValue(request.Context(), inRequest{}, true))
	out.Body = io.NopCloser(bytes.NewReader(sent))
	return r.engine.Transport(roundTripper(func(next *http.Request) (*http.Response, error) {
		received, _ := io.ReadAll(next.Body)
		forwarded := *next
		forwarded.Body = io.NopCloser(bytes.NewReader(received))
		response, err := r.forward(&forwarded)
		if err == nil && response.StatusCode == http.StatusOK && !strings.Contains(request.URL.Path, "count") {
			_ = r.judge.Observe(request.URL.Path, sent, received) // a body that it cannot read has no prefix
		}
		return response, err
	})).RoundTrip(&out)
}

// An outcome is what became of one request.
type outcome struct {
	telemetry.Record
	// Upstream is the body that the provider received; empty if none.
	Upstream string
	Header   http.Header
	Response string
}

// post sends a body. headers are names and values in turn.
func (r *rig) post(path, body string, headers ...string) outcome {
	r.t.Helper()
	request, err := http.NewRequest(http.MethodPost, baseURL+path, strings.NewReader(body))
	require.NoError(r.t, err)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	r.received = nil
	response, err := r.RoundTrip(request)
	require.NoError(r.t, err)
	answer, err := io.ReadAll(response.Body)
	require.NoError(r.t, err)
	require.NoError(r.t, response.Body.Close())
	return outcome{r.last(), string(r.received), r.header, string(answer)}
}

func (r *rig) last() telemetry.Record {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.records[len(r.records)-1]
}

func (r *rig) agent(config agents.Config) *agents.Agent {
	config.BaseURL, config.Client, config.Attempts = baseURL, &http.Client{Transport: r}, 1
	return agents.New(config)
}

func (r *rig) run(agent *agents.Agent, steps int) {
	r.t.Helper()
	require.NoError(r.t, agent.Run(context.Background(), steps))
}

// answerWith puts a provider that always gives one answer in the simulator's place.
func (r *rig) answerWith(status int, body string) {
	r.upstream = roundTripper(func(*http.Request) (*http.Response, error) {
		return &http.Response{StatusCode: status, Header: http.Header{"Content-Type": {"application/json"}}, Body: io.NopCloser(strings.NewReader(body))}, nil
	})
}

// acceptAll is for requests that the simulator has no rules for.
func (r *rig) acceptAll() *rig {
	r.answerWith(http.StatusOK, "{}")
	return r
}

var errStoreDown = errors.New("connection refused")

// flakyStore is one process's connection to a store that can fail.
type flakyStore struct {
	guard.Store
	*faults
	dead   atomic.Bool
	shared bool
	// awaited counts the round trips that a request waited for.
	awaited, writes atomic.Int64
}

type faults struct {
	down atomic.Bool
	// loseAnswers has writes succeed and report failure.
	loseAnswers atomic.Bool
	// generation is mixed into keys, so that changing it empties the store.
	generation atomic.Uint32
	written    sync.Map
}

func (s *flakyStore) connect() *flakyStore {
	if s.faults == nil {
		s.faults = &faults{}
	}
	return &flakyStore{Store: s.Store, faults: s.faults, shared: s.shared}
}

type inRequest struct{}

func (s *flakyStore) count(ctx context.Context) {
	if ctx.Value(inRequest{}) != nil {
		s.awaited.Add(1)
	}
}

func (s *flakyStore) Shared() bool { return s.shared }

func (s *flakyStore) Get(ctx context.Context, keys []guard.Key) ([][]byte, error) {
	if s.count(ctx); s.down.Load() || s.dead.Load() {
		return nil, errStoreDown
	}
	keys = append([]guard.Key(nil), keys...)
	for i := range keys {
		keys[i][0] += byte(s.generation.Load())
	}
	return s.Store.Get(ctx, keys)
}

func (s *flakyStore) Apply(ctx context.Context, writes []guard.Write) ([][]byte, error) {
	if s.count(ctx); s.down.Load() || s.dead.Load() {
		return nil, errStoreDown
	}
	writes = append([]guard.Write(nil), writes...)
	for i := range writes {
		writes[i].Key[0] += byte(s.generation.Load())
		s.written.Store(writes[i].Key, writes[i].Value)
	}
	held, err := s.Store.Apply(ctx, writes)
	s.writes.Add(1)
	if s.loseAnswers.Load() {
		s.down.Store(true)
		return nil, errStoreDown
	}
	return held, err
}

// rewritten returns a request with an edited body.
func rewritten(request *http.Request, edit func(string) string) *http.Request {
	body, _ := io.ReadAll(request.Body)
	edited, out := edit(string(body)), *request
	out.Body, out.ContentLength = io.NopCloser(strings.NewReader(edited)), int64(len(edited))
	return &out
}
