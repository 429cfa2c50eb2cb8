package doors

import (
	"context"
	"encoding/pem"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/prefixmesh/prefixmesh"
	"github.com/prefixmesh/prefixmesh/e2e/harness"
	"github.com/prefixmesh/prefixmesh/policy"
	"github.com/prefixmesh/prefixmesh/telemetry"
	"github.com/prefixmesh/prefixmesh/telemetry/export"
)

const (
	none     = "NONE"
	buffered = "BUFFERED"
	partial  = "BUFFERED_PARTIAL"
	streamed = "STREAMED"
	duplex   = "FULL_DUPLEX_STREAMED"
)

// A door is one way through the mesh.
type door struct {
	kind              string // as in the log
	request, response string // Envoy's body modes
	observing         bool
	unix              bool
	http2             bool // from the client, and to the upstream
}

var (
	proxyDoor   = door{kind: "proxy"}
	shippedDoor = door{kind: "extproc", request: buffered, response: streamed}

	// editingDoors can change a request.
	editingDoors = []door{
		proxyDoor,
		{kind: "proxy", http2: true},
		{kind: "transport"},
		{kind: "middleware"},
		shippedDoor,
		{kind: "extproc", request: buffered, response: streamed, http2: true},
		{kind: "extproc", request: buffered, response: buffered, unix: true},
		{kind: "extproc", request: buffered, response: duplex},
		{kind: "extproc", request: partial, response: streamed},
		{kind: "extproc", request: streamed, response: streamed},
		{kind: "extproc", request: duplex, response: streamed, unix: true},
		{kind: "extproc", request: duplex, response: duplex},
	}
	// passiveDoors cannot.
	passiveDoors = []door{
		{kind: "extproc", request: none, response: none},
		{kind: "extproc", request: none, response: streamed},
		{kind: "extproc", request: streamed, response: streamed, observing: true},
	}
)

func (d door) String() string {
	name := d.kind
	if d.kind == "extproc" {
		name = fmt.Sprintf("envoy-%s-%s", d.request, d.response)
	}
	if d.observing {
		name += "-observing"
	}
	if d.http2 {
		name += "-http2"
	}
	return name
}

func (d door) edits() bool   { return d.request != none && !d.observing }
func (d door) retries() bool { return d.kind == "proxy" || d.kind == "transport" }

// eachDoor runs a test for each door at once: they spend their time waiting.
func eachDoor(t *testing.T, doors []door, test func(*testing.T, door)) {
	var running sync.WaitGroup
	for _, d := range doors {
		running.Go(func() { t.Run(d.String(), func(t *testing.T) { test(t, d) }) })
	}
	running.Wait()
}

var providers = []string{"anthropic", "openai", "deepseek", "gemini", "bedrock"}

// suitePolicy shapes for all workloads but "hints-only". Each workload is a tenant, so that tests share no state.
func suitePolicy(upstream string) string {
	text := "version: 1\nbuiltin_routes: false\ntenant_header: x-prefixmesh-workload\nroutes:\n"
	for _, name := range providers {
		route := fmt.Sprintf("upstream: %q, provider: %s, match: {path_prefix: /%[2]s", upstream, name)
		text += fmt.Sprintf("  - {name: %s-hints, %s, workload: hints-only*}}\n", name, route)
		text += fmt.Sprintf("  - {name: %s, %s}, shape: {tool_result: [{op: truncate, max_chars: 400}]}}\n", name, route)
	}
	return text
}

// A bench is an open door in front of an upstream.
type bench struct {
	door
	upstream *upstream
	url      string // to which a client adds /anthropic and so on
	client   http.RoundTripper
	logFile  string
	metrics  func() string
	stop     func() // leaves the log complete

	mesh  *harness.Mesh  // nil for the library's doors
	envoy *harness.Envoy // nil for all but Envoy's
}

func (d door) open(t *testing.T, up *upstream, edits ...func(*harness.MeshOptions, *harness.EnvoyOptions)) *bench {
	b := &bench{door: d, upstream: up, client: newTransport(t, d.http2)}
	if d.kind == "transport" || d.kind == "middleware" {
		b.openLibrary(t)
		return b
	}
	mesh := harness.MeshOptions{Policy: suitePolicy(up.URL)}
	// Failing closed, so that Envoy hides no failure of ours.
	envoy := harness.EnvoyOptions{
		FailClosed: true, Upstream: up.URL, RequestBody: d.request, ResponseBody: d.response, Observability: d.observing, Edit: d.editEnvoy,
	}
	if d.unix {
		dir, err := os.MkdirTemp("", "doors") // a test's own directory is too long a path for a socket
		require.NoError(t, err)
		t.Cleanup(func() { _ = os.RemoveAll(dir) })
		mesh.Extproc = "unix:" + filepath.Join(dir, "socket")
	}
	if d.kind == "proxy" && d.http2 {
		authority := filepath.Join(t.TempDir(), "ca.pem")
		require.NoError(t, os.WriteFile(authority, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: up.tls.Certificate().Raw}), 0o600))
		mesh.Policy, mesh.Env = suitePolicy(up.tls.URL), []string{"SSL_CERT_FILE=" + authority}
	}
	for _, edit := range edits {
		edit(&mesh, &envoy)
	}
	b.mesh = harness.StartMesh(t, mesh)
	b.url, b.logFile = b.mesh.ProxyURL, b.mesh.LogFile
	b.metrics = func() string { return b.mesh.Admin("/metrics") }
	b.stop = func() { assert.Zero(t, b.mesh.Stop()) }
	if d.kind == "extproc" {
		envoy.Processors = []string{b.mesh.Extproc}
		b.envoy = harness.StartEnvoy(t, envoy)
		b.url = b.envoy.URL
	}
	return b
}

// editEnvoy adds what the shipped files have no use for: Bedrock, trailers in HTTP/1.1, and HTTP/2 to providers.
func (d door) editEnvoy(bootstrap harness.Object) {
	manager := harness.Find(bootstrap, "static_resources", "listeners", 0, "filter_chains", 0, "filters", 0, "typed_config")
	manager["http_protocol_options"] = harness.Object{"enable_trailers": true}
	host := harness.Find(manager, "route_config", "virtual_hosts", 0)
	host["routes"] = append(host["routes"].([]any), harness.Object{
		"match": harness.Object{"prefix": "/bedrock/"}, "route": harness.Object{"cluster": "anthropic", "prefix_rewrite": "/", "timeout": "0s"},
	})
	protocol := harness.Object{"http_protocol_options": harness.Object{"enable_trailers": true}}
	if d.http2 {
		protocol = harness.Object{"http2_protocol_options": harness.Object{}}
	}
	for _, cluster := range harness.Find(bootstrap, "static_resources")["clusters"].([]any)[1:] {
		harness.Find(cluster.(harness.Object), "typed_extension_protocol_options", "envoy.extensions.upstreams.http.v3.HttpProtocolOptions")["explicit_http_config"] = protocol
	}
	if d.observing {
		harness.Find(manager, "http_filters", 0, "typed_config")["deferred_close_timeout"] = "1s"
	}
}

func (b *bench) openLibrary(t *testing.T) {
	rules, err := policy.Parse("policy.yaml", []byte(suitePolicy(b.upstream.URL)), policy.Options{})
	require.NoError(t, err)
	b.logFile = filepath.Join(t.TempDir(), "requests.jsonl")
	file, err := os.Create(b.logFile)
	require.NoError(t, err)
	log := telemetry.NewLog(file)
	sdk, err := export.Setup(t.Context(), "test")
	require.NoError(t, err)
	quiet := slog.New(slog.DiscardHandler)
	engine, err := prefixmesh.New(prefixmesh.Options{Policy: rules, Sinks: []telemetry.Sink{log}, MeterProvider: sdk.MeterProvider, Logger: quiet})
	require.NoError(t, err)
	b.stop = sync.OnceFunc(func() {
		ctx := context.Background()
		for _, err := range []error{engine.Close(ctx), log.Close(), file.Close(), sdk.Shutdown(ctx)} {
			assert.NoError(t, err)
		}
	})
	t.Cleanup(b.stop)
	b.metrics = func() string {
		page := httptest.NewRecorder()
		sdk.Metrics.ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/metrics", nil))
		return page.Body.String()
	}

	// The library leaves paths alone, so what follows it takes off the provider's prefix.
	network := newTransport(t, false)
	next := roundTripper(func(in *http.Request) (*http.Response, error) {
		_, path, _ := strings.Cut(in.URL.RequestURI()[1:], "/")
		out := *in
		out.URL, _ = url.Parse(b.upstream.URL + "/" + path) // made of two valid halves
		return network.RoundTrip(&out)
	})
	if b.kind == "transport" {
		b.url, b.client = b.upstream.URL, engine.Transport(next)
		return
	}
	server := httptest.NewServer(engine.Middleware(&httputil.ReverseProxy{
		Transport: next, Rewrite: func(*httputil.ProxyRequest) {}, ErrorLog: slog.NewLogLogger(quiet.Handler(), slog.LevelDebug),
	}))
	t.Cleanup(server.Close)
	b.url = server.URL
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// newTransport returns a client that leaves bodies as they are.
func newTransport(t *testing.T, http2 bool) *http.Transport {
	transport := &http.Transport{DisableCompression: true, Protocols: new(http.Protocols)}
	transport.Protocols.SetHTTP1(!http2)
	transport.Protocols.SetUnencryptedHTTP2(http2)
	t.Cleanup(transport.CloseIdleConnections)
	return transport
}
