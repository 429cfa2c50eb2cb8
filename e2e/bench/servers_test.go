//go:build linux

package bench

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"

	extprocv3 "github.com/envoyproxy/go-control-plane/envoy/service/ext_proc/v3"
	"github.com/stretchr/testify/require"
	collector "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	"google.golang.org/grpc"

	"github.com/prefixmesh/prefixmesh"
	"github.com/prefixmesh/prefixmesh/e2e/harness"
	"github.com/prefixmesh/prefixmesh/policy"
	"github.com/prefixmesh/prefixmesh/telemetry"
	"github.com/prefixmesh/prefixmesh/telemetry/export"
	"github.com/prefixmesh/prefixmesh/telemetry/report"
)

// The test binary becomes one of the floors when this variable names it.
const floorVariable = "PREFIXMESH_BENCH_FLOOR"

// shapingRules cut about half of the tool results, by a little.
const shapingRules = "shape: {tool_result: [{op: truncate, max_chars: 6000}]}"

func policyFor(upstream, rules string) string {
	text := "version: 1\nbuiltin_routes: false\nroutes:\n"
	for _, provider := range []string{"openai", "anthropic", "gemini", "bedrock"} {
		text += fmt.Sprintf("  - {name: %s, match: {path_prefix: /%[1]s}, upstream: %q, provider: %[1]s, %[3]s}\n", provider, upstream, rules)
	}
	return text
}

// stock is an ext_proc server as the generated code and grpc-go's defaults make one.
type stock struct {
	extprocv3.UnimplementedExternalProcessorServer
	echo bool
}

func (s stock) Process(stream extprocv3.ExternalProcessor_ProcessServer) error {
	for {
		request, err := stream.Recv()
		if err != nil {
			return nil //nolint:nilerr // the stream has ended
		}
		reply := &extprocv3.ProcessingResponse{}
		switch r := request.GetRequest().(type) {
		case *extprocv3.ProcessingRequest_RequestHeaders:
			reply.Response = &extprocv3.ProcessingResponse_RequestHeaders{}
		case *extprocv3.ProcessingRequest_ResponseHeaders:
			reply.Response = &extprocv3.ProcessingResponse_ResponseHeaders{}
		case *extprocv3.ProcessingRequest_ResponseBody:
			reply.Response = &extprocv3.ProcessingResponse_ResponseBody{}
		case *extprocv3.ProcessingRequest_RequestBody:
			body := &extprocv3.BodyResponse{}
			if s.echo {
				body.Response = &extprocv3.CommonResponse{BodyMutation: &extprocv3.BodyMutation{Mutation: &extprocv3.BodyMutation_Body{Body: r.RequestBody.GetBody()}}}
			}
			reply.Response = &extprocv3.ProcessingResponse_RequestBody{RequestBody: body}
		}
		if err := stream.Send(reply); err != nil {
			return err
		}
	}
}

// serveFloor serves on the listener that the parent passed. kind is echo, acknowledge or a URL to proxy to.
func serveFloor(kind string) {
	listener, err := net.FileListener(os.NewFile(3, "listener"))
	if err != nil {
		log.Fatal(err)
	}
	if target, err := url.Parse(kind); err == nil && target.Host != "" {
		transport := http.DefaultTransport.(*http.Transport).Clone()
		transport.MaxIdleConnsPerHost = 256
		reverse := &httputil.ReverseProxy{Transport: transport, Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(target) }}
		log.Fatal(http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			body := make([]byte, r.ContentLength)
			if _, err := io.ReadFull(r.Body, body); err == nil {
				r.Body = io.NopCloser(bytes.NewReader(body))
				reverse.ServeHTTP(w, r)
			}
		})))
	}
	grpcServer := grpc.NewServer(grpc.MaxRecvMsgSize(64 << 20))
	extprocv3.RegisterExternalProcessorServer(grpcServer, stock{echo: kind == "echo"})
	log.Fatal(grpcServer.Serve(listener))
}

func listen(b *testing.B, address string) *net.TCPListener {
	listener, err := net.Listen("tcp", address)
	require.NoError(b, err)
	b.Cleanup(func() { _ = listener.Close() })
	return listener.(*net.TCPListener)
}

func startFloor(b *testing.B, name, kind string) server {
	listener := listen(b, "127.0.0.1:0")
	file, err := listener.File()
	require.NoError(b, err)
	defer file.Close()
	cmd := exec.Command(os.Args[0])
	cmd.Env, cmd.ExtraFiles, cmd.Stderr = []string{floorVariable + "=" + kind}, []*os.File{file}, os.Stderr
	require.NoError(b, cmd.Start())
	b.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	return server{name: name, kind: "extproc", address: listener.Addr().String(), pid: cmd.Process.Pid}
}

// spanSink takes spans and keeps none.
type spanSink struct {
	collector.UnimplementedTraceServiceServer
	exports *atomic.Int64
}

func (s spanSink) Export(context.Context, *collector.ExportTraceServiceRequest) (*collector.ExportTraceServiceResponse, error) {
	s.exports.Add(1)
	return &collector.ExportTraceServiceResponse{}, nil
}

// exportSpans returns the variables that send spans to a sink, which must get some.
func exportSpans(b *testing.B) []string {
	listener, grpcServer, sink := listen(b, "127.0.0.1:0"), grpc.NewServer(), spanSink{exports: new(atomic.Int64)}
	collector.RegisterTraceServiceServer(grpcServer, sink)
	go func() { _ = grpcServer.Serve(listener) }()
	b.Cleanup(func() {
		grpcServer.Stop()
		require.Positive(b, sink.exports.Load(), "no span was exported")
	})
	return []string{"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=http://" + listener.Addr().String(), "OTEL_EXPORTER_OTLP_PROTOCOL=grpc", "OTEL_BSP_SCHEDULE_DELAY=250"}
}

// A mesh is prefixmesh serve with metrics and span export on.
type mesh struct {
	*harness.Mesh
	server
}

func startMesh(b *testing.B, name, store, upstream, rules string, args ...string) mesh {
	m := harness.StartMesh(b, harness.MeshOptions{
		Policy: policyFor(cmp.Or(upstream, "http://127.0.0.1:1"), rules), Store: store, Binary: *binary,
		Env: exportSpans(b), Args: append([]string{"--log", "", "--pprof"}, args...),
	})
	b.Cleanup(func() {
		bypassed := harness.MetricSum(m.Admin("/metrics"), "prefixmesh_bypassed_total")
		require.Zero(b, bypassed, "%s did not process every request", name)
	})
	return mesh{m, server{name: name, kind: "extproc", address: m.Extproc, pid: m.PID()}}
}

func (m mesh) proxy() server {
	return server{name: m.name, kind: "proxy", address: strings.TrimPrefix(m.ProxyURL, "http://"), pid: m.pid}
}

// newEngine is startMesh in this process.
func newEngine(b *testing.B, rules string) *prefixmesh.Engine {
	for _, variable := range exportSpans(b) {
		name, value, _ := strings.Cut(variable, "=")
		b.Setenv(name, value)
	}
	sdk, err := export.Setup(b.Context(), "bench")
	require.NoError(b, err)
	p, err := policy.Parse("bench", []byte(policyFor("http://127.0.0.1:1", rules)), policy.Options{})
	require.NoError(b, err)
	e, err := prefixmesh.New(prefixmesh.Options{
		Policy: p, TracerProvider: sdk.TracerProvider, MeterProvider: sdk.MeterProvider,
		Sinks: []telemetry.Sink{&report.Live{}}, Logger: slog.New(slog.DiscardHandler),
	})
	require.NoError(b, err)
	b.Cleanup(func() {
		require.NoError(b, e.Close(context.Background()))
		require.NoError(b, sdk.Shutdown(context.Background()))
	})
	return e
}

// startUpstream returns the URL of a provider that reads each request and gives the Chat response.
func startUpstream(b *testing.B) string {
	upstream := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(chatResponse)
	}))
	upstream.Listener = listen(b, *upstreamAddress)
	upstream.Start()
	b.Cleanup(upstream.Close)
	return upstream.URL
}

// startValkey returns the URL of a server that syncs every write, as a fleet's should.
func startValkey(b *testing.B) string {
	address := harness.FreeAddr(b)
	_, port, _ := net.SplitHostPort(address)
	cmd := exec.Command(harness.Program(b, "valkey-server"), "--bind", "127.0.0.1", "--port", port, "--dir", b.TempDir(), "--appendonly", "yes", "--appendfsync", "always")
	require.NoError(b, cmd.Start())
	b.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	harness.WaitFor(b, "valkey", func() bool {
		conn, err := net.Dial("tcp", address)
		return err == nil && conn.Close() == nil
	})
	return "redis://" + address
}
