package telemetry_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/prefixmesh/prefixmesh/telemetry"
	"github.com/prefixmesh/prefixmesh/telemetry/internal/sample"
)

type rig struct {
	*telemetry.Recorder
	spans  *tracetest.SpanRecorder
	reader *sdkmetric.ManualReader
}

func newRig(t *testing.T) rig {
	r := rig{spans: tracetest.NewSpanRecorder(), reader: sdkmetric.NewManualReader()}
	var err error
	r.Recorder, err = telemetry.New(telemetry.Options{
		TracerProvider: sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(r.spans)),
		MeterProvider:  sdkmetric.NewMeterProvider(sdkmetric.WithReader(r.reader)),
	})
	require.NoError(t, err)
	return r
}

// sums returns each metric's total, and its total for each value of a label.
func (r rig) sums(t *testing.T, label attribute.Key) (totals map[string]float64, byLabel map[string]map[string]float64) {
	var data metricdata.ResourceMetrics
	require.NoError(t, r.reader.Collect(t.Context(), &data))
	totals, byLabel = map[string]float64{}, map[string]map[string]float64{}
	for _, m := range data.ScopeMetrics[0].Metrics {
		byLabel[m.Name] = map[string]float64{}
		add := func(set attribute.Set, n float64) {
			value, _ := set.Value(label)
			totals[m.Name] += n
			byLabel[m.Name][value.AsString()] += n
		}
		switch d := m.Data.(type) {
		case metricdata.Sum[int64]:
			for _, p := range d.DataPoints {
				add(p.Attributes, float64(p.Value))
			}
		case metricdata.Sum[float64]:
			for _, p := range d.DataPoints {
				add(p.Attributes, p.Value)
			}
		case metricdata.Gauge[float64]:
			add(d.DataPoints[0].Attributes, d.DataPoints[0].Value)
		}
	}
	return totals, byLabel
}

func attributesOf(span sdktrace.ReadOnlySpan) map[string]any {
	all := map[string]any{}
	for _, a := range span.Attributes() {
		all[string(a.Key)] = a.Value.AsInterface()
	}
	return all
}

func TestASpanJoinsTheCallersTrace(t *testing.T) {
	r, rec := newRig(t), sample.Hit()
	parent := trace.NewSpanContext(trace.SpanContextConfig{TraceID: trace.TraceID{1}, SpanID: trace.SpanID{2}, TraceFlags: trace.FlagsSampled, Remote: true})
	ctx, cancel := context.WithCancel(trace.ContextWithSpanContext(t.Context(), parent))
	cancel() // the client has usually gone by now
	r.Record(ctx, rec)

	span := r.spans.Ended()[0]
	require.Equal(t, "chat claude-sonnet-5-5", span.Name())
	require.Equal(t, trace.SpanKindClient, span.SpanKind())
	require.Equal(t, parent, span.Parent())
	require.Equal(t, rec.Start, span.StartTime())
	require.Equal(t, rec.Duration, span.EndTime().Sub(rec.Start))
	require.Subset(t, attributesOf(span), map[string]any{
		"gen_ai.provider.name": "anthropic", "gen_ai.usage.input_tokens": int64(1000), "gen_ai.usage.cache_read.input_tokens": int64(900),
		"gen_ai.usage.cache_write.input_tokens": int64(90), "gen_ai.usage.output_tokens": int64(50), "prefixmesh.cache": "hit",
	})
	totals, _ := r.sums(t, "")
	require.Equal(t, 1.0, totals["prefixmesh.requests"])
}

func TestASpanLeavesOutWhatIsUnknown(t *testing.T) {
	r, rec := newRig(t), sample.Unknown()
	rec.Status, rec.Tokens.Output = 429, 0
	r.Record(t.Context(), rec)
	span := r.spans.Ended()[0]
	require.Equal(t, codes.Error, span.Status().Code)
	require.Subset(t, attributesOf(span), map[string]any{"error.type": "429", "gen_ai.usage.output_tokens": int64(0)})
	require.NotContains(t, attributesOf(span), "gen_ai.usage.input_tokens")
	require.NotContains(t, attributesOf(span), "prefixmesh.cost.usd")
}

func TestMetricsSumTheRecords(t *testing.T) {
	r := newRig(t)
	r.Observe(func() telemetry.State {
		return telemetry.State{TargetHitRatio: 0.9, PolicyError: "bad", StoreHealthy: true, StoreErrors: 3}
	})
	counting, keepAlive, dearer := sample.Hit(), sample.Hit(), sample.Full()
	counting.Purpose, keepAlive.Purpose, dearer.Saving = telemetry.CountTokens, telemetry.KeepAlive, -0.5
	for _, rec := range []*telemetry.Record{sample.Hit(), dearer, sample.Unknown(), counting, keepAlive, {Bypass: "upgrade"}} {
		r.Record(t.Context(), rec)
	}
	require.Len(t, r.spans.Ended(), 5)
	totals, byReason := r.sums(t, "prefixmesh.reason")
	require.Subset(t, totals, map[string]float64{
		"prefixmesh.requests": 5, "gen_ai.client.inference.usage.input_tokens": 3000, "gen_ai.client.inference.usage.cache_read.input_tokens": 2700,
		"prefixmesh.measured_tokens": 2000, "prefixmesh.hit_tokens": 1800, "prefixmesh.unknown_usage": 1,
		"prefixmesh.cost.usd": 0.75, "prefixmesh.saving.usd": 0.25, "prefixmesh.surcharge.usd": 0.5, "prefixmesh.break_tax.usd": 0.0625,
		"prefixmesh.refusals": 2, "prefixmesh.op_failures": 1, "prefixmesh.prefix_changes": 1,
		"prefixmesh.target_hit_ratio": 0.9, "prefixmesh.policy.valid": 0, "prefixmesh.store.healthy": 1, "prefixmesh.store.errors": 3,
	})
	require.Equal(t, map[string]float64{"upgrade": 1, "store_down": 1}, byReason["prefixmesh.bypassed"])
}

func TestClientsCannotInflateLabels(t *testing.T) {
	r := newRig(t)
	for i := range 1000 {
		rec := sample.Hit()
		rec.Model, rec.Status = fmt.Sprint(i, "\xff", strings.Repeat("界", 500)), 404
		r.Record(t.Context(), rec)
	}
	r.Record(t.Context(), sample.Hit())
	totals, byModel := r.sums(t, "gen_ai.request.model")
	require.Equal(t, 1001.0, totals["prefixmesh.requests"])
	require.Len(t, byModel["prefixmesh.requests"], 52)
	require.Contains(t, byModel["prefixmesh.requests"], sample.Hit().Model, "failures leave room for a real model")
	for model := range byModel["prefixmesh.requests"] {
		require.True(t, utf8.ValidString(model) && len(model) <= 128, model)
	}
	require.LessOrEqual(t, len(r.spans.Ended()[0].Name()), len("chat ")+128)
}
