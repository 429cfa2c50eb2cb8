package telemetry

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"unicode/utf8"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"
)

const scopeName = "github.com/prefixmesh/prefixmesh"

// Options says where a Recorder sends what it records.
type Options struct {
	TracerProvider trace.TracerProvider // nil means OpenTelemetry's global one
	MeterProvider  metric.MeterProvider // nil means OpenTelemetry's global one
	Sinks          []Sink
}

// A Sink gets every Record, from many goroutines at once. It must not block, nor keep or change
// the Record. One that has an Observe method like the Recorder's is given the State too.
type Sink interface{ Record(*Record) }

// State is what the mesh knows apart from any one request.
type State struct {
	PolicyHash     string
	PolicyError    string // why the latest version of the policy file was refused
	TargetHitRatio float64
	Rules          []Rule // every configured rule
	StoreHealthy   bool
	StoreErrors    int64
	StoreEmptied   int64 // times the store was found to have lost its content
	DroppedWrites  int64
	BodyBytes      int64 // of request bodies held in memory
}

// A Rule is one rule of a route, named as in Record.Rules.
type Rule struct{ Route, Name string }

// A Recorder turns Records into spans and metrics, and hands them to its sinks.
// It is safe for concurrent use.
type Recorder struct {
	tracer  trace.Tracer
	metrics *metrics
	sinks   []Sink
	state   atomic.Pointer[func() State]
}

// New returns a Recorder.
func New(o Options) (*Recorder, error) {
	if o.TracerProvider == nil {
		o.TracerProvider = otel.GetTracerProvider()
	}
	if o.MeterProvider == nil {
		o.MeterProvider = otel.GetMeterProvider()
	}
	r := &Recorder{tracer: o.TracerProvider.Tracer(scopeName), sinks: o.Sinks}
	meter := o.MeterProvider.Meter(scopeName)
	var err error
	if r.metrics, err = newMetrics(meter); err == nil {
		err = r.registerGauges(meter)
	}
	if err != nil {
		return nil, fmt.Errorf("create metrics: %w", err)
	}
	return r, nil
}

// Record reports one finished request, whose span becomes a child of the one in ctx.
// A Record without a Dialect is not a model request, and is only counted by its Bypass reason.
func (r *Recorder) Record(ctx context.Context, rec *Record) {
	if rec.Dialect != "" {
		ctx = r.span(ctx, rec)
	}
	r.metrics.record(ctx, rec)
	for _, sink := range r.sinks {
		sink.Record(rec)
	}
}

// Observe sets the function that gauges and sinks call, from any goroutine, for the current State.
func (r *Recorder) Observe(state func() State) {
	r.state.Store(&state)
	for _, sink := range r.sinks {
		if observer, ok := sink.(interface{ Observe(func() State) }); ok {
			observer.Observe(state)
		}
	}
}

// maxLabel is the most bytes that Label returns. A Bedrock inference profile's ARN fits.
const maxLabel = 128

// Label makes a name that a client chose fit for telemetry: valid UTF-8, and at most 128 bytes.
func Label(s string) string {
	if len(s) <= maxLabel && utf8.ValidString(s) {
		return s
	}
	s = strings.ToValidUTF8(s[:min(len(s), 2*maxLabel)], "\uFFFD")
	return strings.Clone(strings.ToValidUTF8(s[:min(len(s), maxLabel)], ""))
}
