package export_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	metricpb "go.opentelemetry.io/proto/otlp/collector/metrics/v1"
	tracepb "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/prefixmesh/prefixmesh/telemetry"
	"github.com/prefixmesh/prefixmesh/telemetry/export"
	"github.com/prefixmesh/prefixmesh/telemetry/internal/sample"
	"github.com/prefixmesh/prefixmesh/telemetry/report"
)

// setEnv leaves exactly these OTEL_ variables, given as NAME=value.
func setEnv(t testing.TB, variables ...string) {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "OTEL_") {
			t.Setenv(name, "")
		}
	}
	for _, variable := range variables {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv(name, value)
	}
}

func start(t testing.TB, sinks ...telemetry.Sink) (*export.SDK, *telemetry.Recorder) {
	sdk, err := export.Setup(t.Context(), "test")
	require.NoError(t, err)
	recorder, err := telemetry.New(telemetry.Options{TracerProvider: sdk.TracerProvider, MeterProvider: sdk.MeterProvider, Sinks: sinks})
	require.NoError(t, err)
	return sdk, recorder
}

// A collector keeps the bytes of all that it receives, over HTTP or gRPC.
type collector struct {
	mu       sync.Mutex
	received []byte
}

func (c *collector) keep(p []byte, err error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.received = append(c.received, p...)
	return err
}

type traceService struct {
	tracepb.UnimplementedTraceServiceServer
	*collector
}

func (s traceService) Export(_ context.Context, r *tracepb.ExportTraceServiceRequest) (*tracepb.ExportTraceServiceResponse, error) {
	return new(tracepb.ExportTraceServiceResponse), s.keep(proto.Marshal(r))
}

type metricService struct {
	metricpb.UnimplementedMetricsServiceServer
	*collector
}

func (s metricService) Export(_ context.Context, r *metricpb.ExportMetricsServiceRequest) (*metricpb.ExportMetricsServiceResponse, error) {
	return new(metricpb.ExportMetricsServiceResponse), s.keep(proto.Marshal(r))
}

func (c *collector) listen(t *testing.T) (httpURL, grpcURL string) {
	web := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { _ = c.keep(io.ReadAll(r.Body)) }))
	t.Cleanup(web.Close)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	server := grpc.NewServer()
	tracepb.RegisterTraceServiceServer(server, traceService{collector: c})
	metricpb.RegisterMetricsServiceServer(server, metricService{collector: c})
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return web.URL, "http://" + listener.Addr().String()
}

func scrape(sdk *export.SDK) string {
	w := httptest.NewRecorder()
	sdk.Metrics.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	return w.Body.String()
}

func TestTheEnvironmentChoosesTheExporters(t *testing.T) {
	for env, want := range map[string]struct{ spans, pushed, scraped bool }{
		"":                                  {false, false, true},
		"OTEL_EXPORTER_OTLP_ENDPOINT=$http": {true, true, true},
		"OTEL_EXPORTER_OTLP_ENDPOINT=$grpc OTEL_EXPORTER_OTLP_PROTOCOL=grpc": {true, true, true},
		"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=$http/v1/traces":                 {true, false, true},
		"OTEL_EXPORTER_OTLP_ENDPOINT=$http OTEL_TRACES_EXPORTER=none":        {false, true, true},
		"OTEL_EXPORTER_OTLP_ENDPOINT=$http OTEL_METRICS_EXPORTER=none":       {true, false, true},
		"OTEL_EXPORTER_OTLP_ENDPOINT=$http OTEL_SDK_DISABLED=true":           {false, false, false},
	} {
		t.Run(env, func(t *testing.T) {
			var c collector
			httpURL, grpcURL := c.listen(t)
			setEnv(t, strings.Fields(strings.NewReplacer("$http", httpURL, "$grpc", grpcURL).Replace(env))...)
			sdk, recorder := start(t)
			recorder.Record(t.Context(), sample.Hit())
			require.Equal(t, want.scraped, strings.Contains(scrape(sdk), "gen_ai_client_inference_usage_cache_read_input_tokens_total{"))
			require.NoError(t, sdk.Shutdown(t.Context()))
			c.mu.Lock()
			defer c.mu.Unlock()
			require.Equal(t, want.spans, strings.Contains(string(c.received), "gen_ai.usage.cache_read.input_tokens"))
			require.Equal(t, want.pushed, strings.Contains(string(c.received), "prefixmesh.hit_tokens"))
		})
	}
}

func TestABadVariableIsNamed(t *testing.T) {
	for _, name := range []string{"OTEL_TRACES_EXPORTER", "OTEL_EXPORTER_OTLP_PROTOCOL", "OTEL_RESOURCE_ATTRIBUTES"} {
		setEnv(t, "OTEL_EXPORTER_OTLP_ENDPOINT="+stuckCollector(t), name+"=pigeon")
		_, err := export.Setup(t.Context(), "test")
		require.ErrorContains(t, err, name)
	}
}

// stuckCollector accepts connections and never answers.
func stuckCollector(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	return "http://" + listener.Addr().String()
}

func TestAStuckCollectorHoldsUpNeitherRequestsNorShutdown(t *testing.T) {
	setEnv(t, "OTEL_EXPORTER_OTLP_ENDPOINT="+stuckCollector(t))
	sdk, recorder := start(t)
	for range 5000 { // more than the queue holds
		recorder.Record(t.Context(), sample.Hit())
	}
	require.Regexp(t, `prefixmesh_requests_total\{.*\} 5000`, scrape(sdk))
	require.ErrorIs(t, sdk.Shutdown(t.Context()), context.DeadlineExceeded)
}

// BenchmarkRecord is all the telemetry of one request. Run it with -cpu 1 to count the exporter's time too.
func BenchmarkRecord(b *testing.B) {
	discard := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) }))
	defer discard.Close()
	for name, env := range map[string][]string{"metrics": nil, "metrics+otlp": {"OTEL_EXPORTER_OTLP_ENDPOINT=" + discard.URL}} {
		b.Run(name, func(b *testing.B) {
			setEnv(b, env...)
			log := telemetry.NewLog(io.Discard)
			defer log.Close()
			sdk, recorder := start(b, log, new(report.Live))
			flusher, _ := sdk.TracerProvider.(interface{ ForceFlush(context.Context) error })
			record := sample.Hit()
			b.ReportAllocs()
			for i := 1; b.Loop(); i++ {
				recorder.Record(b.Context(), record)
				if i%512 == 0 && flusher != nil { // or most spans would be dropped, at no cost
					require.NoError(b, flusher.ForceFlush(b.Context()))
				}
			}
			require.NoError(b, sdk.Shutdown(b.Context()))
		})
	}
}
