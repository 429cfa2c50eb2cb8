package prefixmesh

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/prefixmesh/prefixmesh/guard"
	"github.com/prefixmesh/prefixmesh/guard/memstore"
	"github.com/prefixmesh/prefixmesh/internal/engine"
	"github.com/prefixmesh/prefixmesh/internal/httpdoor"
	"github.com/prefixmesh/prefixmesh/policy"
	"github.com/prefixmesh/prefixmesh/telemetry"
)

// The defaults of the budgets in Options.
const (
	DefaultBodyBudget  = 128 << 20
	DefaultCacheBudget = 48 << 20
)

// Options configures an Engine. The zero value is a working default.
type Options struct {
	// Policy is a *policy.Policy, or a *policy.Watcher to follow a file. Nil means policy.Default.
	Policy policy.Source
	// Store keeps what was sent. Nil means memory, which is lost with the process. The caller
	// closes it, after the Engine.
	Store guard.Store
	// Workload names the requests that have no x-prefixmesh-workload header. If it is empty, the
	// product name in User-Agent does.
	Workload string

	// TracerProvider and MeterProvider default to OpenTelemetry's global ones.
	TracerProvider trace.TracerProvider
	MeterProvider  metric.MeterProvider
	// Sinks get the record of every request, such as a telemetry.Log.
	Sinks []telemetry.Sink
	// Logger gets warnings, which never hold prompt text. Nil means slog.Default.
	Logger *slog.Logger

	// BodyBudget bounds the bytes of request bodies being processed at once. A request past it
	// waits briefly, and is then forwarded unprocessed.
	BodyBudget int64
	// CacheBudget bounds the bytes that are kept to recognise running conversations. Past it,
	// requests cost more CPU and more reads of the store, and nothing else.
	CacheBudget int
	// KeepAliveTransport sends the reads of routes that ask for keep_alive. Nil means http.DefaultTransport.
	KeepAliveTransport http.RoundTripper
	// Tap is shown each model request as the client sent it, prompt and credentials included. It
	// must not keep the body.
	Tap func(method, path string, header http.Header, body []byte)
	// Now is the clock by which caches and records age. Nil means time.Now.
	Now func() time.Time
}

// An Engine is the pipeline behind every door. It is safe for concurrent use.
type Engine engine.Engine

// New returns an Engine, which should be closed. A store that is down is no error.
func New(o Options) (*Engine, error) {
	if o.BodyBudget < 0 || o.CacheBudget < 0 {
		return nil, errors.New("prefixmesh: a budget is negative")
	}
	recorder, err := telemetry.New(telemetry.Options{TracerProvider: o.TracerProvider, MeterProvider: o.MeterProvider, Sinks: o.Sinks})
	if err != nil {
		return nil, fmt.Errorf("prefixmesh: setting up telemetry: %w", err)
	}
	config := engine.Config{
		Policy: o.Policy, Store: o.Store, Recorder: recorder, Logger: cmp.Or(o.Logger, slog.Default()), Now: o.Now,
		BodyBudget: cmp.Or(o.BodyBudget, DefaultBodyBudget), CacheBudget: cmp.Or(o.CacheBudget, DefaultCacheBudget),
		Workload: o.Workload, KeepAlive: orDefault(o.KeepAliveTransport), Tap: o.Tap,
	}
	if config.Now == nil {
		config.Now = time.Now
	}
	if config.Policy == nil {
		config.Policy = policy.Default()
	}
	if config.Store == nil {
		config.Store = memstore.New(memstore.WithClock(config.Now))
	}
	return (*Engine)(engine.New(config)), nil
}

func orDefault(transport http.RoundTripper) http.RoundTripper {
	if transport == nil {
		return http.DefaultTransport
	}
	return transport
}

// Transport returns a RoundTripper that takes requests through the engine and then next, or
// http.DefaultTransport if that is nil. A request goes where its URL says, and that host decides the
// provider unless a route does. Its span ends when the response's body is read to the end or closed.
func (e *Engine) Transport(next http.RoundTripper) http.RoundTripper {
	return &httpdoor.Transport{Engine: (*engine.Engine)(e), Next: orDefault(next)}
}

// Middleware returns a handler that takes requests through the engine and then next, which forwards
// them to a provider or is one. The policy's routes must name that provider for it to get hints.
func (e *Engine) Middleware(next http.Handler) http.Handler {
	return httpdoor.Middleware((*engine.Engine)(e), next)
}

// Close stops the engine's background work, and writes what the store does not have yet.
func (e *Engine) Close(ctx context.Context) error { return (*engine.Engine)(e).Close(ctx) }
