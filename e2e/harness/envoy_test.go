package harness_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/prefixmesh/prefixmesh/e2e/harness"
	"github.com/prefixmesh/prefixmesh/internal/agents"
	"github.com/prefixmesh/prefixmesh/internal/simulator"
)

func serve(t *testing.T, handler http.Handler) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

func TestShippedFilesAreValid(t *testing.T) {
	for _, name := range []string{"sidecar.yaml", "sidecar-fail-closed.yaml"} {
		output, err := exec.Command(harness.Program(t, "envoy"), "--mode", "validate", "-c", filepath.Join(harness.Root(), "envoy", name)).CombinedOutput()
		require.NoError(t, err, "%s", output)
		assert.NotContains(t, strings.ToLower(string(output)), "deprecated")
	}
}

func TestFailOpenForwardsWithoutAProcessor(t *testing.T) {
	provider := simulator.New(simulator.Config{KeepBodies: true})
	envoy := harness.StartEnvoy(t, harness.EnvoyOptions{Upstream: serve(t, provider)})
	agent := agents.New(agents.Config{
		Dialect: agents.Gemini, Stream: true, BaseURL: envoy.URL + "/gemini", APIKey: "made-up-secret", SystemBytes: 6 << 20,
		Header: http.Header{"X-Prefixmesh-Workload": {"ci"}, "X-Prefixmesh-Other": {"x"}},
	})
	turn, err := agent.Step(t.Context())
	require.NoError(t, err)

	got := provider.Last()
	assert.Equal(t, turn.Path, got.Path)
	assert.True(t, string(turn.Body) == string(got.Body), "the body changed")
	var names []string
	for name := range got.Header {
		names = append(names, name)
	}
	assert.ElementsMatch(t, []string{"Accept-Encoding", "Content-Length", "Content-Type", "User-Agent", "X-Goog-Api-Key"}, names)
	assert.Equal(t, 1, envoy.Stat("http.agents.ext_proc.failure_mode_allowed"))

	line := envoy.AccessLog(1)[0]
	assert.EqualValues(t, http.StatusOK, line.Get("status").Int())
	assert.NotContains(t, line.Raw, "alt=sse")
	assert.NotContains(t, line.Raw, "made-up-secret")
}

func TestFailClosedRefusesWithoutAProcessor(t *testing.T) {
	provider := simulator.New(simulator.Config{})
	envoy := harness.StartEnvoy(t, harness.EnvoyOptions{FailClosed: true, Upstream: serve(t, provider)})
	_, err := agents.New(agents.Config{BaseURL: envoy.URL + "/anthropic"}).Step(t.Context())
	var refused *agents.StatusError
	require.ErrorAs(t, err, &refused)
	assert.Equal(t, http.StatusServiceUnavailable, refused.Status)
	assert.Zero(t, provider.Bill().Requests)
}

func TestWebSocketsAreTunnelled(t *testing.T) {
	upstream := serve(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		conn, buffered, err := http.NewResponseController(w).Hijack()
		if assert.NoError(t, err) {
			defer conn.Close()
			_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
			_, _ = io.CopyN(conn, buffered.Reader, 4)
		}
	}))
	envoy := harness.StartEnvoy(t, harness.EnvoyOptions{Upstream: upstream})
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, envoy.URL+"/openai/v1/realtime", nil)
	require.NoError(t, err)
	request.Header = http.Header{"Connection": {"Upgrade"}, "Upgrade": {"websocket"}}
	response, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	require.Equal(t, http.StatusSwitchingProtocols, response.StatusCode)
	_, err = io.WriteString(response.Body.(io.Writer), "ping")
	require.NoError(t, err)
	echo := make([]byte, 4)
	_, err = io.ReadFull(response.Body, echo)
	require.NoError(t, err)
	assert.Equal(t, "ping", string(echo))
}

// serveTLS answers with the Host that it was asked for, under a new certificate for one name.
func serveTLS(t *testing.T, name string) (url, caFile string) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	template := &x509.Certificate{DNSNames: []string{name}, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour)}
	template.Subject.CommonName = "test"
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	require.NoError(t, err)
	caFile = filepath.Join(t.TempDir(), "ca.pem")
	require.NoError(t, os.WriteFile(caFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}), 0o600))
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, r.Host) }))
	server.TLS = &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: key}}}
	server.StartTLS()
	t.Cleanup(server.Close)
	return server.URL, caFile
}

func TestProvidersAreVerifiedByIssuerAndName(t *testing.T) {
	upstream, trusted := serveTLS(t, "api.anthropic.com")
	_, unrelated := serveTLS(t, "api.anthropic.com")
	for _, c := range []struct {
		caFile, path string
		status       int
	}{
		{trusted, "/anthropic/", http.StatusOK},
		{trusted, "/openai/", http.StatusServiceUnavailable},
		{unrelated, "/anthropic/", http.StatusServiceUnavailable},
	} {
		envoy := harness.StartEnvoy(t, harness.EnvoyOptions{Upstream: upstream, CAFile: c.caFile})
		response, err := http.Get(envoy.URL + c.path)
		require.NoError(t, err)
		body, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
		assert.Equal(t, c.status, response.StatusCode)
		assert.Equal(t, c.status == http.StatusOK, string(body) == "api.anthropic.com")
	}
}
