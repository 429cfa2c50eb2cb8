package fleet_test

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/prefixmesh/prefixmesh/e2e/harness"
	"github.com/prefixmesh/prefixmesh/internal/agents"
)

// peakMiB returns the most memory that the process has had resident.
func peakMiB(t *testing.T, mesh *harness.Mesh) int {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", mesh.PID()))
	require.NoError(t, err)
	_, rest, _ := strings.Cut(string(text), "VmHWM:")
	var kib int
	_, err = fmt.Sscan(rest, &kib)
	require.NoError(t, err)
	return kib >> 10
}

func TestManyLargeBodiesStayWithinBoundedMemory(t *testing.T) {
	const clients, bodyMiB, budgetMiB, ceilingMiB = 64, 8, 16, 256
	body := agents.New(agents.Config{SystemBytes: bodyMiB << 20}).Body()
	for _, door := range []string{"proxy", "envoy"} {
		for _, framing := range []string{"content-length", "chunked"} {
			t.Run(door+" "+framing, func(t *testing.T) {
				var hinted atomic.Int64
				upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					size, err := io.Copy(io.Discard, r.Body)
					assert.NoError(t, err)
					if assert.GreaterOrEqual(t, int(size), len(body)) && int(size) > len(body) {
						hinted.Add(1)
					}
					_, _ = io.WriteString(w, "{}")
				}))
				defer upstream.Close()
				mesh := harness.StartMesh(t, harness.MeshOptions{
					Policy: harness.Policy("anthropic", upstream.URL), Args: []string{"--body-memory", fmt.Sprint(budgetMiB)},
				})
				url := mesh.ProxyURL
				if door == "envoy" {
					url = harness.StartEnvoy(t, harness.EnvoyOptions{Upstream: upstream.URL, Processors: []string{mesh.Extproc}}).URL
				}

				var running sync.WaitGroup
				for range clients {
					running.Go(func() {
						var reader io.Reader = bytes.NewReader(body)
						if framing == "chunked" {
							reader = io.NopCloser(reader) // hides the length
						}
						response, err := http.Post(url+"/anthropic/v1/messages", "application/json", reader)
						if assert.NoError(t, err) {
							assert.Equal(t, http.StatusOK, response.StatusCode)
							assert.NoError(t, response.Body.Close())
						}
					})
				}
				running.Wait()

				bypassed := 0
				for _, line := range mesh.Log(clients) {
					if line.Get("bypass").Str == "overloaded" {
						bypassed++
					}
				}
				t.Logf("%d MiB at once: peak %d MiB, %d hinted, %d passed unprocessed", clients*bodyMiB, peakMiB(t, mesh), hinted.Load(), bypassed)
				assert.Less(t, peakMiB(t, mesh), ceilingMiB)
				assert.Greater(t, hinted.Load(), int64(budgetMiB/bodyMiB), "the bodies starved each other")
				assert.Zero(t, metric(t, mesh, "prefixmesh_held_bodies_bytes"))
			})
		}
	}
}
