// Package engine is the pipeline behind every door. A door calls Begin for each request, and takes
// the Exchange that it gets through Rewrite, Respond, Observe and Finish.
package engine

import (
	"context"
	"log/slog"
	"net/http"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/prefixmesh/prefixmesh/guard"
	"github.com/prefixmesh/prefixmesh/internal/dialect"
	"github.com/prefixmesh/prefixmesh/internal/hints"
	"github.com/prefixmesh/prefixmesh/internal/keepalive"
	"github.com/prefixmesh/prefixmesh/internal/lineage"
	"github.com/prefixmesh/prefixmesh/internal/planner"
	"github.com/prefixmesh/prefixmesh/policy"
	"github.com/prefixmesh/prefixmesh/telemetry"
)

// MaxBody is the size of the largest request body that is read, after any decoding.
const MaxBody = 32 << 20

// PeekSize is how much of a body that is not read is searched for the model.
const PeekSize = 16 << 10

// Config is what an Engine is made of. Only Workload and Tap may be left out.
type Config struct {
	Policy   policy.Source
	Store    guard.Store
	Recorder *telemetry.Recorder
	Logger   *slog.Logger
	Now      func() time.Time
	// Workload names the requests that do not name themselves.
	Workload string
	// BodyBudget bounds the bytes of the request bodies that are in memory at once.
	BodyBudget int64
	// CacheBudget bounds what is remembered of earlier requests, all of which can be worked out or fetched again.
	CacheBudget int
	// KeepAlive sends the reads that keep caches warm.
	KeepAlive http.RoundTripper
	// Tap is shown each model request as the client sent it, decoded. It must not keep the body.
	Tap func(method, path string, header http.Header, body []byte)
}

// An Engine is safe for concurrent use.
type Engine struct {
	config   Config
	parser   *dialect.Parser
	ledger   *guard.Ledger
	tracker  *lineage.Tracker
	planner  *planner.Planner
	refusals *hints.Refusals
	keeper   *keepalive.Keeper

	budget, overdraft *semaphore.Weighted
	reserved          atomic.Int64
}

// New returns an Engine, which must be closed.
func New(config Config) *Engine {
	e := &Engine{
		config:    config,
		parser:    dialect.NewParser(config.CacheBudget * 5 / 8),
		ledger:    guard.New(config.Store, config.CacheBudget/4, config.Now, config.Logger),
		tracker:   lineage.NewTracker(config.CacheBudget / 8),
		planner:   planner.New(),
		refusals:  hints.NewRefusals(),
		keeper:    keepalive.New(config.KeepAlive, config.Now),
		overdraft: semaphore.NewWeighted(1),
		budget:    semaphore.NewWeighted(config.BodyBudget),
	}
	config.Recorder.Observe(e.state)
	return e
}

// Close stops the background work, and writes what the store does not have yet.
func (e *Engine) Close(ctx context.Context) error {
	e.keeper.Close()
	return e.ledger.Close(ctx)
}

// Keeper returns what sends keep-alive reads, for those who drive it on a clock of their own.
func (e *Engine) Keeper() *keepalive.Keeper { return e.keeper }

// Ready reports whether requests can be served. A policy that edits needs to have reached its store
// once; after that an outage is no reason to take every replica out of service.
func (e *Engine) Ready() bool {
	return e.ledger.Health().Connected || !e.config.Policy.Policy().Edits()
}

func (e *Engine) state() telemetry.State {
	p, health := e.config.Policy.Policy(), e.ledger.Health()
	state := telemetry.State{
		PolicyHash: p.Hash, TargetHitRatio: p.TargetHitRatio, BodyBytes: e.reserved.Load(),
		StoreHealthy: health.Up, StoreErrors: health.Errors, StoreEmptied: health.Emptied, DroppedWrites: health.Dropped,
	}
	if err := e.config.Policy.LastError(); err != nil {
		state.PolicyError = err.Error()
	}
	for _, route := range p.Routes {
		for _, rule := range route.Rules() {
			state.Rules = append(state.Rules, telemetry.Rule{Route: route.Name, Name: rule})
		}
	}
	return state
}
