package doors

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	health "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/prefixmesh/prefixmesh/e2e/harness"
)

func TestGRPCHealthFollowsShutdown(t *testing.T) {
	eachDoor(t, []door{{kind: "proxy"}, {kind: "proxy", unix: true}}, func(t *testing.T, d door) {
		mesh := d.open(t, newUpstream(t)).mesh
		conn, err := grpc.NewClient(mesh.Extproc, grpc.WithTransportCredentials(insecure.NewCredentials()))
		require.NoError(t, err)
		defer conn.Close()
		client := health.NewHealthClient(conn)
		for _, service := range []string{"", "envoy.service.ext_proc.v3.ExternalProcessor"} {
			answer, err := client.Check(t.Context(), &health.HealthCheckRequest{Service: service})
			require.NoError(t, err)
			assert.Equal(t, health.HealthCheckResponse_SERVING, answer.GetStatus())
		}

		watch, err := client.Watch(t.Context(), &health.HealthCheckRequest{})
		require.NoError(t, err)
		_, err = watch.Recv()
		require.NoError(t, err)
		mesh.Signal(syscall.SIGTERM)
		answer, err := watch.Recv()
		require.NoError(t, err)
		assert.Equal(t, health.HealthCheckResponse_NOT_SERVING, answer.GetStatus())
		require.NoError(t, conn.Close())
		assert.Zero(t, mesh.Wait())
	})
}

// stopInMidStream opens a stream, and has the mesh begin to shut down. The stream goes on when release is closed.
func (c caller) stopInMidStream() (body io.Reader, release chan struct{}) {
	release = make(chan struct{})
	c.upstream.answer(heldStream(release))
	body = c.begin(messagesPath, messages(small))
	c.expect(body, messageEvents[0])
	c.mesh.Signal(syscall.SIGTERM)
	harness.WaitFor(c.t, "the shutdown to begin", func() bool { return strings.Contains(c.mesh.Output(), "stopping") })
	return body, release
}

func TestShutdownLetsAnOpenStreamFinish(t *testing.T) {
	doors := []door{proxyDoor, {kind: "proxy", http2: true}, shippedDoor, {kind: "extproc", request: duplex, response: duplex, unix: true}}
	eachDoor(t, doors, func(t *testing.T, d door) {
		c := d.open(t, newUpstream(t)).caller(t, "draining")
		body, release := c.stopInMidStream()
		ready, err := http.Get(c.mesh.AdminURL + "/readyz")
		require.NoError(t, err)
		require.NoError(t, ready.Body.Close())
		assert.Equal(t, http.StatusServiceUnavailable, ready.StatusCode)

		close(release)
		assert.Equal(t, strings.Join(messageEvents[1:], ""), c.readAll(body))
		assert.Zero(t, c.mesh.Wait())
		c.hasUsage(c.record(), bothUsage)
	})
}

func shortDrain(mesh *harness.MeshOptions, _ *harness.EnvoyOptions) {
	mesh.Args = []string{"--shutdown-timeout", "100ms"}
}

func TestShutdownIsBounded(t *testing.T) {
	eachDoor(t, []door{proxyDoor, shippedDoor}, func(t *testing.T, d door) {
		c := d.open(t, newUpstream(t), shortDrain).caller(t, "draining")
		body, _ := c.stopInMidStream()
		assert.Zero(t, c.mesh.Wait())
		assert.Equal(t, "cancelled", c.record().Get("error").Str)
		if d.kind == "proxy" {
			_, err := io.ReadAll(body)
			assert.Error(t, err, "a cut response must not look whole")
		}
	})
}

func TestAStreamThatOutlastsShutdownIsLeftToEnvoyEvenWhenFailingClosed(t *testing.T) {
	c := shippedDoor.open(t, newUpstream(t), shortDrain).caller(t, "draining")
	exited := make(chan struct{})
	c.upstream.answer(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", eventStream)
		for r.Context().Err() == nil {
			select {
			case <-exited:
				flush(w, messageStream)
				return
			case <-time.After(20 * time.Millisecond):
				flush(w, ": ping\n\n")
			}
		}
	})
	body := c.begin(messagesPath, messages(small))
	assert.Zero(t, c.mesh.Stop())
	close(exited)
	assert.Equal(t, messageStream, strings.ReplaceAll(c.readAll(body), ": ping\n\n", ""))
}

func TestOnlyThePolicyChoosesTheUpstream(t *testing.T) {
	intended, other := newUpstream(t), newUpstream(t)
	elsewhere := other.Listener.Addr().String()
	mesh := harness.StartMesh(t, harness.MeshOptions{Policy: harness.Policy("anthropic", intended.URL+"/base")})
	// Written by hand, since a client would tidy these.
	send := func(line string, headers ...string) *http.Response {
		conn, err := net.Dial("tcp", strings.TrimPrefix(mesh.ProxyURL, "http://"))
		require.NoError(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		_, err = fmt.Fprintf(conn, "%s HTTP/1.1\r\n%s\r\n\r\n", line, strings.Join(append(headers, "Host: "+elsewhere, "Content-Length: 0"), "\r\n"))
		require.NoError(t, err)
		response, err := http.ReadResponse(bufio.NewReader(conn), nil)
		require.NoError(t, err)
		return response
	}
	for line, status := range map[string]int{
		"POST /anthropic/v1/messages":                       200,
		"POST " + other.URL + "/anthropic/v1/messages":      200,
		"POST /anthropic//" + elsewhere + "/v1/messages":    200,
		"POST /anthropic/" + other.URL + "/v1/messages":     200,
		"POST /anthropic/v1/messages?upstream=" + other.URL: 200,
		"POST /anthropic@" + elsewhere + "/v1/messages":     404,
		"POST //" + elsewhere + "/anthropic/v1/messages":    404,
		"POST " + other.URL + "/v1/messages":                404,
		"POST /anthropic/../v1/messages":                    400,
		"POST /anthropic/%2e%2e/v1/messages":                400,
		"POST /anthropic/v1%2F..%2F..%2Fmessages":           400,
		"CONNECT " + elsewhere:                              400,
	} {
		response := send(line, "X-Forwarded-Host: "+elsewhere, "Forwarded: host="+elsewhere, "X-Prefixmesh-Upstream: "+other.URL) //nolint:bodyclose // its connection is closed
		assert.Equal(t, status, response.StatusCode, line)
		arrivals := intended.take()
		require.Equal(t, status == http.StatusOK, len(arrivals) == 1, line)
		for _, in := range arrivals {
			assert.Equal(t, intended.Listener.Addr().String(), in.Host, line)
			assert.True(t, strings.HasPrefix(in.RequestURI, "/base/"), line)
		}
	}

	intended.answer(func(w http.ResponseWriter, r *http.Request) {
		http.Redirect(w, r, other.URL, http.StatusTemporaryRedirect)
	})
	response := send("POST /anthropic/v1/messages") //nolint:bodyclose // as above
	assert.Equal(t, http.StatusTemporaryRedirect, response.StatusCode)
	assert.Equal(t, other.URL, response.Header.Get("Location"))
	assert.Empty(t, other.take())
}

func TestTheProxyAnswersForAnUnreachableUpstream(t *testing.T) {
	c := proxyDoor.open(t, newUpstream(t), func(mesh *harness.MeshOptions, _ *harness.EnvoyOptions) {
		mesh.Policy = suitePolicy("http://" + harness.DeadAddr(t))
	}).caller(t, "unreachable")
	got := c.post(messagesPath, messages(small))
	assert.Equal(t, http.StatusBadGateway, got.StatusCode)
	assert.JSONEq(t, `{"type":"error","error":{"type":"api_error","message":"prefixmesh: the upstream could not be reached"}}`, got.body)
	assert.Equal(t, "upstream_error", c.record().Get("error").Str)
}
