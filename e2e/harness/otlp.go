package harness

import (
	"context"
	"encoding/hex"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	collector "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	common "go.opentelemetry.io/proto/otlp/common/v1"
	trace "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
)

// A Span is a received span, with ids in hexadecimal and attributes as Go values.
type Span struct {
	Name       string
	TraceID    string
	ParentID   string
	Attributes map[string]any // string, int64, float64, bool or []any
	Resource   map[string]any
	Raw        *trace.Span
}

// A Receiver collects OTLP traces over gRPC and HTTP.
type Receiver struct {
	collector.UnimplementedTraceServiceServer
	t         testing.TB
	endpoints map[string]string // by protocol

	mu    sync.Mutex
	spans []Span
}

// StartReceiver starts a Receiver.
func StartReceiver(t testing.TB) *Receiver {
	t.Helper()
	r := &Receiver{t: t}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	server := grpc.NewServer()
	collector.RegisterTraceServiceServer(server, r)
	go func() { _ = server.Serve(listener) }() // until Stop
	t.Cleanup(server.Stop)

	mux := http.NewServeMux()
	mux.HandleFunc("POST /v1/traces", func(w http.ResponseWriter, request *http.Request) {
		var export collector.ExportTraceServiceRequest
		if body, err := io.ReadAll(request.Body); err == nil && assert.NoError(t, proto.Unmarshal(body, &export)) {
			_, _ = r.Export(request.Context(), &export)
		}
		w.Header().Set("Content-Type", "application/x-protobuf")
	})
	web := httptest.NewServer(mux)
	t.Cleanup(web.Close)
	r.endpoints = map[string]string{"grpc": "http://" + listener.Addr().String(), "http/protobuf": web.URL}
	return r
}

// Env returns the variables that send a process's traces here promptly, by "grpc" or "http/protobuf".
func (r *Receiver) Env(protocol string) []string {
	r.t.Helper()
	require.Contains(r.t, r.endpoints, protocol)
	return []string{
		"OTEL_EXPORTER_OTLP_ENDPOINT=" + r.endpoints[protocol], "OTEL_EXPORTER_OTLP_PROTOCOL=" + protocol,
		"OTEL_METRICS_EXPORTER=none", "OTEL_BSP_SCHEDULE_DELAY=20",
	}
}

// Export implements the OTLP trace service.
func (r *Receiver) Export(_ context.Context, request *collector.ExportTraceServiceRequest) (*collector.ExportTraceServiceResponse, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, resource := range request.GetResourceSpans() {
		for _, scope := range resource.GetScopeSpans() {
			for _, span := range scope.GetSpans() {
				r.spans = append(r.spans, Span{
					Name: span.GetName(), TraceID: hex.EncodeToString(span.GetTraceId()), ParentID: hex.EncodeToString(span.GetParentSpanId()),
					Attributes: attributes(span.GetAttributes()), Resource: attributes(resource.GetResource().GetAttributes()), Raw: span,
				})
			}
		}
	}
	return &collector.ExportTraceServiceResponse{}, nil
}

// Spans waits for at least count spans, and returns all that have arrived.
func (r *Receiver) Spans(count int) (spans []Span) {
	r.t.Helper()
	waitFor(r.t, fmt.Sprintf("%d spans", count), func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		spans = slices.Clone(r.spans)
		return len(spans) >= count
	})
	return spans
}

func attributes(pairs []*common.KeyValue) map[string]any {
	values := map[string]any{}
	for _, pair := range pairs {
		values[pair.GetKey()] = goValue(pair.GetValue())
	}
	return values
}

func goValue(value *common.AnyValue) any {
	switch v := value.GetValue().(type) {
	case *common.AnyValue_IntValue:
		return v.IntValue
	case *common.AnyValue_DoubleValue:
		return v.DoubleValue
	case *common.AnyValue_BoolValue:
		return v.BoolValue
	case *common.AnyValue_ArrayValue:
		var items []any
		for _, item := range v.ArrayValue.GetValues() {
			items = append(items, goValue(item))
		}
		return items
	}
	return value.GetStringValue()
}
