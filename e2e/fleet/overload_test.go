package fleet_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/prefixmesh/prefixmesh/e2e/fleet"
	"github.com/prefixmesh/prefixmesh/e2e/harness"
)

func TestPastTheBudgetARequestPassesUnlessItDependsOnEdits(t *testing.T) {
	t.Parallel()
	for name, settings := range map[string][]string{"hints": nil, "shaping": {truncate}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := startProvider(t)
			mesh := harness.StartMesh(t, harness.MeshOptions{Policy: p.policy(settings...), Args: []string{"--body-memory", "1"}})
			agent := p.agent(startEnvoy(t, p, mesh).URL, 1)
			require.NoError(t, agent.Run(t.Context(), 3))

			slow, err := net.Dial("tcp", strings.TrimPrefix(mesh.ProxyURL, "http://"))
			require.NoError(t, err)
			_, err = fmt.Fprintf(slow, "POST /anthropic/v1/messages HTTP/1.1\r\nHost: mesh\r\nContent-Length: %d\r\n\r\n{", 1<<20)
			require.NoError(t, err)
			fleet.Await(t, "a slow upload to take the budget", func() bool { return metric(t, mesh, "prefixmesh_held_bodies_bytes") == 1<<20 })
			if settings == nil {
				require.NoError(t, agent.Run(t.Context(), 1))
				assert.Zero(t, p.Last().Markers)
			} else {
				requireUnavailable(t, agent)
			}
			assert.Equal(t, "overloaded", mesh.Log(4)[3].Get("bypass").Str)

			require.NoError(t, slow.Close())
			require.NoError(t, agent.Run(t.Context(), 2))
			assert.Positive(t, p.Last().Read)
			p.assertUnbroken()
		})
	}
}

func TestABodyPastTheLimitPassesUnlessItMayDependOnEdits(t *testing.T) {
	t.Parallel()
	p := startProvider(t)
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.ContentLength < 1<<20 {
			p.ServeHTTP(w, r)
		}
		_, _ = io.Copy(io.Discard, r.Body) // Envoy may give up on it
	}))
	defer upstream.Close()
	mesh := harness.StartMesh(t, harness.MeshOptions{Policy: harness.Policy("anthropic", upstream.URL, truncate)})
	envoy := harness.StartEnvoy(t, harness.EnvoyOptions{Upstream: upstream.URL, Processors: []string{mesh.Extproc}})
	// The answer may come, and the connection close, before the body has been sent.
	post := func(length, mib int) int {
		request, err := http.NewRequest(http.MethodPost, envoy.URL+"/anthropic/v1/messages", strings.NewReader(strings.Repeat(" ", mib<<20)))
		require.NoError(t, err)
		request.ContentLength = int64(length)
		conn, err := net.Dial("tcp", request.Host)
		require.NoError(t, err)
		defer conn.Close()
		go func() { _ = request.Write(conn) }() // fails if it is refused
		response, err := http.ReadResponse(bufio.NewReader(conn), request)
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
		return response.StatusCode
	}
	assert.Equal(t, http.StatusOK, post(33<<20, 33), "nothing has been shaped yet")
	assert.Equal(t, "too_large", mesh.Log(1)[0].Get("bypass").Str)
	assert.Equal(t, http.StatusRequestEntityTooLarge, post(-1, 41))
	require.NoError(t, p.agent(envoy.URL, 1).Run(t.Context(), 3))
	assert.Equal(t, http.StatusServiceUnavailable, post(33<<20, 33))
}
