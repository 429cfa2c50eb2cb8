package export

import (
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"
)

// A receiver decodes what it is given, as a collector would.
type receiver struct{ got tracepb.TracesData }

func (*receiver) Start(context.Context) error { return nil }
func (*receiver) Stop(context.Context) error  { return nil }

func (r *receiver) UploadTraces(_ context.Context, resources []*tracepb.ResourceSpans) error {
	wire, err := proto.Marshal(&tracepb.TracesData{ResourceSpans: resources})
	if err != nil {
		return err
	}
	return proto.Unmarshal(wire, &r.got)
}

func TestPackedSpansArriveAsStockOnesDo(t *testing.T) {
	spans := tracetest.NewSpanRecorder()
	tracer := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans)).Tracer("test")
	for _, attributes := range [][]attribute.KeyValue{
		{attribute.String("s", "汉字"), attribute.String("empty", ""), attribute.String("long", strings.Repeat("x", 20_000))},
		{attribute.String("bad", "a\xffb")},
		{attribute.Bool("yes", true), attribute.Bool("no", false), attribute.Int("zero", 0), attribute.Int("negative", -7), attribute.Float64("f", 0.25)},
		{attribute.StringSlice("list", []string{"a", "", strings.Repeat("y", 300)}), attribute.StringSlice("none", nil)},
		{attribute.Int("before", 1), attribute.IntSlice("another type", []int{1, 2})},
		nil,
	} {
		_, span := tracer.Start(t.Context(), "span", trace.WithAttributes(attributes...))
		span.End()
	}
	var stock, packed receiver
	require.NoError(t, otlptrace.NewUnstarted(&stock).ExportSpans(t.Context(), spans.Ended()))
	exporter, err := newPackingExporter(t.Context(), &packed)
	require.NoError(t, err)
	require.NoError(t, exporter.ExportSpans(t.Context(), spans.Ended()))
	require.Len(t, stock.got.GetResourceSpans()[0].GetScopeSpans()[0].GetSpans(), 6)
	require.True(t, proto.Equal(&stock.got, &packed.got), "%.2000v\n%.2000v", &stock.got, &packed.got)
}
