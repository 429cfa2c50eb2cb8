package replay

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/tidwall/gjson"

	"github.com/prefixmesh/prefixmesh"
	"github.com/prefixmesh/prefixmesh/guard"
	"github.com/prefixmesh/prefixmesh/internal/dialect"
	"github.com/prefixmesh/prefixmesh/internal/engine"
	"github.com/prefixmesh/prefixmesh/internal/httpdoor"
	"github.com/prefixmesh/prefixmesh/internal/lineage"
	"github.com/prefixmesh/prefixmesh/internal/simulator"
	"github.com/prefixmesh/prefixmesh/policy"
	"github.com/prefixmesh/prefixmesh/telemetry"
)

// WorkloadHeader names the agent that sends a request.
const WorkloadHeader = "X-Prefixmesh-Workload"

// These travel with a request, and so with its keep-alive reads, to say who answers it and who pays.
const (
	providerHeader = "X-Simulated-Provider"
	payerHeader    = "X-Simulated-Payer"
	readHeader     = "X-Simulated-Keep-Alive"
)

// LaneConfig sets up a Lane. Only Policy is needed.
type LaneConfig struct {
	Policy policy.Source
	// Direct sends every body as it came. The policy then only says where it goes.
	Direct bool
	// Provider is for traffic whose route and host name none. If it is empty, the wire format decides.
	Provider string
	Store    guard.Store
	Sinks    []telemetry.Sink
}

// A Lane is one way from clients to simulated providers, on a clock of its own: through the engine
// under a policy, or direct. It opens no socket. It takes one request at a time.
type Lane struct {
	config LaneConfig
	clock  simulator.Clock
	engine *prefixmesh.Engine

	mu        sync.Mutex // keep-alive reads arrive together
	providers map[string]*simulated
	accounts  map[string]*Account
	sent      int
	received  []byte
}

type simulated struct {
	*simulator.Simulator
	judge  simulator.Judge
	breaks int
}

// An Account is what became of some traffic.
type Account struct {
	Totals       Totals         `json:"totals"`
	Destinations []Destination  `json:"destinations,omitempty"`
	Routes       []string       `json:"routes,omitempty"`
	Rejections   map[string]int `json:"rejections,omitempty"` // by reason
	Breaks       []Break        `json:"breaks,omitempty"`     // the first hundred
}

// A Break is a request that changed what the provider had been sent.
type Break struct {
	Request int    `json:"request"` // counts the model requests of a lane from 1
	By      string `json:"by"`      // client or mesh
	At      string `json:"at"`
	Change  string `json:"change,omitempty"`
}

// NewLane returns a Lane with cold caches, which must be closed.
func NewLane(config LaneConfig) (*Lane, error) {
	l := &Lane{config: config, providers: map[string]*simulated{}, accounts: map[string]*Account{}}
	return l, l.Start(config.Store)
}

// Start gives a closed Lane a new engine, which knows only what is in the store.
func (l *Lane) Start(store guard.Store) (err error) {
	options := prefixmesh.Options{
		Policy: l.config.Policy, Store: store, Now: l.clock.Now, Logger: slog.New(slog.DiscardHandler),
		Sinks: append([]telemetry.Sink{(*laneSink)(l)}, l.config.Sinks...),
		KeepAliveTransport: RoundTripper(func(r *http.Request) (*http.Response, error) {
			r = r.Clone(r.Context())
			r.Header.Set(readHeader, "true")
			return l.deliver(r)
		}),
	}
	if l.config.Direct {
		// An engine that only watches names the client's breaks.
		if options.Policy, err = policy.Parse("direct", []byte("version: 1\nmode: observe"), policy.Options{}); err != nil {
			return err
		}
	}
	l.engine, err = prefixmesh.New(options)
	return err
}

// Close stops the engine. The providers keep their caches.
func (l *Lane) Close() error { return l.engine.Close(context.Background()) }

// Now returns the simulated time.
func (l *Lane) Now() time.Time { return l.clock.Now() }

// Elapsed returns the simulated time since the Lane was made.
func (l *Lane) Elapsed() time.Duration { return l.Now().Sub(new(simulator.Clock).Now()) }

// Wait lets simulated time pass, stopping for each keep-alive read that falls due.
func (l *Lane) Wait(d time.Duration) {
	keeper, end := (*engine.Engine)(l.engine).Keeper(), l.Now().Add(max(d, 0))
	for due, ok := keeper.Next(); ok && !due.After(end); due, ok = keeper.Next() {
		l.clock.Advance(max(due.Sub(l.Now()), 0))
		keeper.SendDue()
	}
	l.clock.Advance(end.Sub(l.Now()))
}

// Drain waits for the keep-alive reads that are made in vain after the last request.
func (l *Lane) Drain() {
	keeper := (*engine.Engine)(l.engine).Keeper()
	for due, ok := keeper.Next(); ok; due, ok = keeper.Next() {
		l.Wait(due.Sub(l.Now()))
	}
}

// Accounts returns the traffic so far, by workload. The caller must not change it.
func (l *Lane) Accounts() map[string]*Account { return l.accounts }

// Totals returns the sum of all traffic so far.
func (l *Lane) Totals() (sum Totals) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, account := range l.accounts {
		sum.Add(account.Totals)
	}
	return sum
}

// Received returns the body of the latest request as the provider got it.
func (l *Lane) Received() []byte { return l.received }

// RoundTrip takes a model request through the lane. Its URL is the one that the client used.
func (l *Lane) RoundTrip(in *http.Request) (*http.Response, error) {
	endpoint, isModel := dialect.Detect(in.URL.EscapedPath())
	if !isModel || in.Body == nil {
		return nil, errors.New("not a model request")
	}
	defer in.Body.Close()
	sent, err := io.ReadAll(in.Body)
	if err != nil {
		return nil, err
	}
	p, workload := l.config.Policy.Policy(), telemetry.Label(workloadOf(in.Header))
	target := policy.Target{
		Host: in.URL.Host, Path: in.URL.RequestURI(), Workload: workload, Model: cmp.Or(endpoint.Model, gjson.GetBytes(sent, "model").Str),
	}
	to := locate(p, target, endpoint.Dialect, l.config.Provider)
	if l.config.Direct {
		to = address{Destination: to.Destination, host: hostOf(p, to.Provider)}
	}
	out := in.Clone(in.Context())
	if out.URL, err = url.ParseRequestURI(to.prefix + target.Path); err != nil {
		return nil, err
	}
	out.URL.Scheme, out.URL.Host, out.Host = "https", to.host, to.host
	out.Body, out.ContentLength = io.NopCloser(bytes.NewReader(sent)), int64(len(sent))
	out.Header.Set(providerHeader, to.Provider)
	out.Header.Set(payerHeader, workload)

	provider := l.admit(workload, to.Destination)
	door := httpdoor.Transport{Engine: (*engine.Engine)(l.engine), Next: RoundTripper(l.deliver), Proxy: to.proxy}
	response, err := door.RoundTrip(out)
	// The judge cannot read what is compressed or malformed, and then has nothing to say.
	if err == nil && !l.config.Direct && response.StatusCode == http.StatusOK && endpoint.Purpose == dialect.Generate &&
		provider.judge.Observe(in.URL.Path, sent, l.received) == nil {
		l.noteMeshBreak(provider, workload)
	}
	return response, err
}

// admit counts a request, and opens its account and its provider if it is their first.
func (l *Lane) admit(workload string, to Destination) *simulated {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.sent, l.received = l.sent+1, nil
	if l.accounts[workload] == nil {
		l.accounts[workload] = &Account{Rejections: map[string]int{}}
	}
	if account := l.accounts[workload]; !slices.Contains(account.Destinations, to) {
		account.Destinations = append(account.Destinations, to)
	}
	if l.providers[to.Provider] == nil {
		l.providers[to.Provider] = &simulated{
			Simulator: simulator.New(simulator.Config{Provider: to.Provider, Now: l.clock.Now, OnExchange: l.bill}),
			judge:     simulator.Judge{HeldHeads: holdsHeads(l.config.Policy.Policy())},
		}
	}
	return l.providers[to.Provider]
}

func holdsHeads(p *policy.Policy) bool {
	return slices.ContainsFunc(p.Routes, func(route *policy.Route) bool {
		return slices.ContainsFunc(route.Rules(), func(rule string) bool { return !strings.HasPrefix(rule, "shape.") })
	})
}

func (l *Lane) deliver(r *http.Request) (*http.Response, error) {
	l.mu.Lock()
	provider := l.providers[r.Header.Get(providerHeader)]
	l.mu.Unlock()
	return provider.RoundTrip(r)
}

func (l *Lane) bill(e simulator.Exchange) {
	l.mu.Lock()
	defer l.mu.Unlock()
	account, keepAlive := l.accounts[e.Header.Get(payerHeader)], e.Header.Get(readHeader) != ""
	account.Totals.Add(totalsOf(e, keepAlive))
	if e.Rejection != "" {
		account.Rejections[e.Rejection]++
	}
	if !keepAlive {
		l.received = e.Body
	}
}

func (l *Lane) noteMeshBreak(provider *simulated, workload string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if breaks := provider.judge.Breaks(); len(breaks) > provider.breaks {
		provider.breaks = len(breaks)
		l.accounts[workload].Totals.MeshBreaks++
		l.accounts[workload].note(Break{Request: l.sent, By: "mesh", At: breaks[len(breaks)-1].At})
	}
}

func (a *Account) note(b Break) {
	const most = 100
	if len(a.Breaks) < most {
		a.Breaks = append(a.Breaks, b)
	}
}

// laneSink takes from the engine's records what the simulator cannot know.
type laneSink Lane

func (l *laneSink) Record(r *telemetry.Record) {
	l.mu.Lock()
	defer l.mu.Unlock()
	account := l.accounts[r.Workload]
	if account == nil {
		return
	}
	if !l.config.Direct && !slices.Contains(account.Routes, r.Route) {
		account.Routes = append(account.Routes, r.Route)
	}
	account.Totals.OpFailures += len(r.OpFailures)
	// A compaction is meant, and is no mistake to fail a job for.
	if r.Changed() && r.Prefix != lineage.Compacted {
		account.Totals.ClientBreaks++
		account.note(Break{Request: l.sent, By: "client", At: r.ChangedAt, Change: r.Change})
	}
}

// RoundTripper makes a function an http.RoundTripper.
type RoundTripper func(*http.Request) (*http.Response, error)

// RoundTrip calls f.
func (f RoundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }
