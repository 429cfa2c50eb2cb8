package harness_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	sdk "go.opentelemetry.io/otel/sdk/trace"

	"github.com/prefixmesh/prefixmesh/e2e/harness"
)

func TestReceiverTakesSpansByBothProtocols(t *testing.T) {
	for protocol, client := range map[string]func() otlptrace.Client{
		"grpc":          func() otlptrace.Client { return otlptracegrpc.NewClient() },
		"http/protobuf": func() otlptrace.Client { return otlptracehttp.NewClient() },
	} {
		receiver := harness.StartReceiver(t)
		for _, variable := range receiver.Env(protocol) {
			name, value, _ := strings.Cut(variable, "=")
			t.Setenv(name, value)
		}
		exporter, err := otlptrace.New(t.Context(), client())
		require.NoError(t, err)
		provider := sdk.NewTracerProvider(sdk.WithSyncer(exporter))
		_, span := provider.Tracer("test").Start(t.Context(), "chat m")
		span.SetAttributes(attribute.Int("tokens", 7), attribute.StringSlice("reasons", []string{"stop"}))
		span.End()
		require.NoError(t, provider.Shutdown(t.Context()))

		got := receiver.Spans(1)[0]
		assert.Equal(t, span.SpanContext().TraceID().String(), got.TraceID)
		assert.Equal(t, map[string]any{"tokens": int64(7), "reasons": []any{"stop"}}, got.Attributes)
	}
}
