package fleet_test

import (
	"io"
	"net"
	"net/http"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/prefixmesh/prefixmesh/e2e/fleet"
	"github.com/prefixmesh/prefixmesh/e2e/harness"
	"github.com/prefixmesh/prefixmesh/internal/agents"
)

func startEnvoy(t *testing.T, p *provider, mesh *harness.Mesh) *harness.Envoy {
	return harness.StartEnvoy(t, harness.EnvoyOptions{Upstream: p.url, Processors: []string{mesh.Extproc}})
}

// startShapingPair starts two replicas that shape, and the store that they share.
func startShapingPair(t *testing.T, p *provider) (valkey *fleet.Daemon, first, second *harness.Mesh) {
	valkey, store := fleet.StartValkey(t)
	options := harness.MeshOptions{Policy: p.policy(truncate), Store: store}
	return valkey, harness.StartMesh(t, options), harness.StartMesh(t, options)
}

func requireUnavailable(t *testing.T, agent *agents.Agent) {
	t.Helper()
	var refused *agents.StatusError
	require.ErrorAs(t, agent.Run(t.Context(), 1), &refused)
	require.Equal(t, http.StatusServiceUnavailable, refused.Status, refused.Body)
}

func TestUnderTheDefaultPolicyNoFailureFailsARequest(t *testing.T) {
	t.Parallel()
	p := startProvider(t)
	valkey, store := fleet.StartValkey(t)
	mesh := harness.StartMesh(t, harness.MeshOptions{Policy: p.policy(), Store: store})
	envoy := startEnvoy(t, p, mesh)
	load := p.startLoad(envoy.URL)

	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM, syscall.SIGKILL} {
		mesh.Signal(signal)
		mesh.Wait()
		load.carryOn()
		assert.Zero(t, p.Last().Markers, "hints without a processor")
		mesh.Start()
		load.carryOn()
	}
	assert.Positive(t, envoy.Stat("http.agents.ext_proc.failure_mode_allowed"))

	valkey.End(syscall.SIGKILL)
	awaitStore(t, false, mesh)
	load.carryOn()
	mesh.Restart() // it must also start without its store
	load.carryOn()
	assert.Positive(t, p.Last().Markers, "hints need no store")
	valkey.Start()
	awaitStore(t, true, mesh)
	load.carryOn()
	load.stop()
	p.assertUnbroken()
}

func TestAFrozenStoreHoldsNoRequestUnderTheDefaultPolicy(t *testing.T) {
	t.Parallel()
	p := startProvider(t)
	valkey, store := fleet.StartValkey(t)
	mesh := harness.StartMesh(t, harness.MeshOptions{Policy: p.policy(), Store: store})
	load := p.startLoad(mesh.ProxyURL, startEnvoy(t, p, mesh).URL)
	valkey.Signal(syscall.SIGSTOP)
	awaitStore(t, false, mesh)
	load.carryOn()
	valkey.Signal(syscall.SIGCONT)
	awaitStore(t, true, mesh)
	load.stop()

	p.assertUnbroken()
	const readTimeoutMillis = 1500
	var longest float64
	for _, line := range mesh.Log(int(load.answered.Load())) {
		longest = max(longest, line.Get("overhead_ms").Float())
	}
	t.Logf("the longest wait was %.0f ms", longest)
	assert.Less(t, longest, float64(readTimeoutMillis), "a request waited for the store to time out")
}

func TestAFrozenProcessorCostsOneMessageTimeout(t *testing.T) {
	t.Parallel()
	p := startProvider(t)
	mesh := harness.StartMesh(t, harness.MeshOptions{Policy: p.policy()})
	start := func(failClosed bool) *harness.Envoy {
		return harness.StartEnvoy(t, harness.EnvoyOptions{
			FailClosed: failClosed, Upstream: p.url, Processors: []string{mesh.Extproc}, Filter: harness.Object{"message_timeout": "1s"},
		})
	}
	open, closed := start(false), start(true)
	lenient, strict := p.agent(open.URL, 2), p.agent(closed.URL, 4)
	require.NoError(t, lenient.Run(t.Context(), 2))
	require.NoError(t, strict.Run(t.Context(), 2))

	mesh.Freeze()
	require.NoError(t, lenient.Run(t.Context(), 1))
	assert.Zero(t, p.Last().Markers)
	assert.Equal(t, 1, open.Stat("http.agents.ext_proc.message_timeouts"))
	var refused *agents.StatusError
	require.ErrorAs(t, strict.Run(t.Context(), 1), &refused)
	assert.Equal(t, http.StatusGatewayTimeout, refused.Status)

	mesh.Thaw()
	for _, agent := range []*agents.Agent{lenient, strict} {
		require.NoError(t, agent.Run(t.Context(), 2))
		assert.Positive(t, p.Last().Read)
	}
	p.assertUnbroken()
}

func TestAForkOnAnotherReplicaWaitsForTheStore(t *testing.T) {
	t.Parallel()
	p := startProvider(t)
	valkey, first, second := startShapingPair(t, p)
	fork := p.agent(first.ProxyURL, 1)
	require.NoError(t, fork.Run(t.Context(), 3))
	parent := fork.Fork(2)
	parent.BaseURL = second.ProxyURL + "/anthropic"
	require.NoError(t, parent.Run(t.Context(), 1))

	// The first replica knows the whole history, but not what the second made of the tail.
	valkey.End(syscall.SIGKILL)
	requireUnavailable(t, fork)
	require.NoError(t, p.agent(first.ProxyURL, 3).Run(t.Context(), 1), "a new conversation depends on nothing")
	unbound := p.agent(first.ProxyURL, 4)
	unbound.Model = "claude-sonnet-4-6"
	require.NoError(t, unbound.Run(t.Context(), 3), "it risks only a cache miss")
	valkey.Start()
	awaitStore(t, true, first, second)
	require.NoError(t, fork.Run(t.Context(), 2))
	require.NoError(t, parent.Run(t.Context(), 2))
	p.assertUnbroken()
}

func TestKeepRulesGuardADrainingRouteThroughAnOutage(t *testing.T) {
	t.Parallel()
	p := startProvider(t)
	valkey, store := fleet.StartValkey(t)
	mesh := harness.StartMesh(t, harness.MeshOptions{Policy: p.policy(truncate), Store: store})
	agent := p.agent(mesh.ProxyURL, 1)
	require.NoError(t, agent.Run(t.Context(), 3))
	mesh.SetPolicy(p.policy("shape: {tool_result: [{op: keep}]}"))

	valkey.End(syscall.SIGKILL)
	mesh.Kill()
	proxy := mesh.ProxyURL[len("http://"):]
	fleet.StartDaemon(t, proxy, mesh.Args, mesh.Env) // the harness would wait until it is ready
	requireUnavailable(t, agent)
	assert.Equal(t, http.StatusServiceUnavailable, status(t, http.MethodGet, mesh.AdminURL+"/readyz"))
	assert.Equal(t, http.StatusOK, status(t, http.MethodGet, mesh.AdminURL+"/healthz"))
	valkey.Start()
	awaitStore(t, true, mesh)
	require.NoError(t, agent.Run(t.Context(), 2))
	p.assertUnbroken()
}

func TestAnEmptiedStoreIsNoticedAndRefilled(t *testing.T) {
	t.Parallel()
	p := startProvider(t)
	valkey, first, second := startShapingPair(t, p)
	agent := p.agent(first.ProxyURL, 1)
	require.NoError(t, agent.Run(t.Context(), 4))
	require.Positive(t, p.shortened.Load())

	conn, err := net.Dial("tcp", valkey.Addr)
	require.NoError(t, err)
	defer conn.Close()
	_, err = io.WriteString(conn, "FLUSHALL\r\n")
	require.NoError(t, err)
	for _, mesh := range []*harness.Mesh{first, second} {
		fleet.Await(t, "the loss to be noticed", func() bool { return metric(t, mesh, "prefixmesh_store_emptied_total") == 1 })
	}
	agent.BaseURL = second.ProxyURL + "/anthropic"
	requireUnavailable(t, agent)
	for _, mesh := range []*harness.Mesh{first, second} { // the one that remembers restores the forms for the other
		agent.BaseURL = mesh.ProxyURL + "/anthropic"
		require.NoError(t, agent.Run(t.Context(), 2))
	}
	p.assertUnbroken()
}
