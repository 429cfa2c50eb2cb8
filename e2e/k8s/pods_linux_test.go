package k8s_test

import (
	"context"
	"io"
	"net/http"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/prefixmesh/prefixmesh/e2e/fleet"
	"github.com/prefixmesh/prefixmesh/e2e/harness"
	"github.com/prefixmesh/prefixmesh/internal/agents"
	"github.com/prefixmesh/prefixmesh/internal/simulator"
)

// get returns a page, or "" unless its status is 200.
func get(t *testing.T, url string) string {
	response, err := http.Get(url)
	require.NoError(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	if response.StatusCode != http.StatusOK {
		return ""
	}
	return string(body)
}

func (n *node) metrics() string { return get(n.t, "http://"+podIP+":"+n.port("9464")+"/metrics") }

// agentIn returns an agent with the base URL that the workload gives its application.
func (n *node) agentIn(kind string) *agents.Agent {
	url := find(n.t, n.objects, kind, "review-agent").Get(`spec.template.spec.containers.0.env.#(name=="ANTHROPIC_BASE_URL").value`)
	return agents.New(agents.Config{BaseURL: n.localize(url.Str), Stream: true, Attempts: 1})
}

// startShaping changes the ConfigMap, and talks until the provider gets less than the agent sends.
func (n *node) startShaping(agent *agents.Agent, provider *simulator.Simulator) {
	n.setPolicy("shape: {tool_result: [{op: truncate, max_chars: 400}]}")
	fleet.Await(n.t, "shaping", func() bool {
		turn, err := agent.Step(n.t.Context())
		require.NoError(n.t, err)
		return len(provider.Last().Body) < len(turn.Body)
	})
}

func TestTheSidecarCachesAndFailsOpen(t *testing.T) {
	t.Parallel()
	provider := simulator.New(simulator.Config{KeepBodies: true})
	n := newNode(t, provider, manifests("policy"), manifests("example"))
	pod := n.run("Deployment", "review-agent")
	agent := n.agentIn("Deployment")
	require.NoError(t, agent.Run(t.Context(), 4))
	assert.Equal(t, 1.0, provider.Bill().ReuseRatio())
	assert.Contains(t, n.metrics(), `workload="review-agent"`)
	assert.Empty(t, get(t, "http://"+podIP+":"+n.port("9901")+"/config_dump"), "Envoy's admin port shows too much")

	pod["prefixmesh"].stop(t)
	require.NoError(t, agent.Run(t.Context(), 1))
	pod["prefixmesh-envoy"].stop(t)
}

func TestAShapingSidecarOutlivesItsPodAndItsStore(t *testing.T) {
	t.Parallel()
	provider := simulator.New(simulator.Config{KeepBodies: true})
	n := newNode(t, provider, manifests("policy"), manifests("valkey"), team(t, "Deployment", "sidecar", "shaping"))
	valkey := n.run("StatefulSet", "prefixmesh-valkey")["valkey"]
	pod := n.run("Deployment", "review-agent")
	agent := n.agentIn("Deployment")
	n.startShaping(agent, provider)

	pod["prefixmesh"].End(syscall.SIGKILL)
	require.ErrorContains(t, agent.Run(t.Context(), 1), "status 503")
	pod["prefixmesh-envoy"].End(syscall.SIGKILL)
	valkey.End(syscall.SIGKILL)
	valkey.Start()
	n.run("Deployment", "review-agent")
	agent.Attempts, agent.Backoff = 8, 50*time.Millisecond
	require.NoError(t, agent.Run(t.Context(), 2))
	assert.Zero(t, provider.Bill().Rejected)
	assert.Positive(t, provider.Last().Read)
}

func TestAGatewayPodFinishesItsStreamsBeforeItStops(t *testing.T) {
	t.Parallel()
	var slow sync.Mutex // responses stall while it is held
	stalled := make(chan struct{}, 1)
	provider := simulator.New(simulator.Config{KeepBodies: true, Pace: func(_ context.Context, event int) {
		if event == 2 {
			if !slow.TryLock() {
				stalled <- struct{}{}
				slow.Lock()
			}
			slow.Unlock()
		}
	}})
	n := newNode(t, provider, manifests("policy"), manifests("valkey"), manifests("gateway"))
	n.run("StatefulSet", "prefixmesh-valkey")
	pod := n.run("Deployment", "prefixmesh-gateway")
	agent := agents.New(agents.Config{BaseURL: "http://" + pod["prefixmesh-envoy"].Addr + "/anthropic", Stream: true, Attempts: 1})
	n.startShaping(agent, provider)
	assert.Contains(t, n.metrics(), `workload="generated-agent"`)

	slow.Lock()
	answered := make(chan error, 1)
	go func() { answered <- agent.Run(t.Context(), 1) }()
	<-stalled
	time.AfterFunc(7*time.Second, func() { // later than the hook would end if it did not wait
		defer slow.Unlock()
		if response, err := http.Get("http://" + pod["prefixmesh-envoy"].Addr); assert.NoError(t, err) {
			assert.True(t, response.Close, "clients are not asked to reconnect")
			assert.NoError(t, response.Body.Close())
		}
	})
	pod["prefixmesh-envoy"].stop(t)
	pod["prefixmesh"].stop(t)
	require.NoError(t, <-answered)
}

func TestIstiosPatchesWorkInEnvoyWithTheProcessor(t *testing.T) {
	t.Parallel()
	provider := simulator.New(simulator.Config{KeepBodies: true})
	n := newNode(t, provider, manifests("policy"), manifests("valkey"), manifests("processor"))
	n.run("StatefulSet", "prefixmesh-valkey")
	n.run("Deployment", "prefixmesh-processor")

	patches := istioPatches(t)
	service := find(t, n.objects, "Service", "prefixmesh-processor")
	const clusterPath = "typed_config.grpc_service.envoy_grpc.cluster_name"
	cluster := patches["HTTP_FILTER"].Get(clusterPath).Str
	assert.True(t, strings.HasPrefix(cluster, "outbound|"+service.Get("spec.ports.0.port").Raw+"||prefixmesh-processor."), cluster)

	for _, enabled := range []bool{true, false} {
		envoy := harness.StartEnvoy(t, harness.EnvoyOptions{
			Upstream: "https://" + n.provider.host + ":" + n.provider.port, CAFile: n.provider.caFile,
			Processors: []string{podIP + ":" + n.port("9002")},
			Edit: func(bootstrap harness.Object) {
				harness.Find(bootstrap, "static_resources", "clusters", 0)["name"] = cluster
				manager := harness.Find(bootstrap, "static_resources", "listeners", 0, "filter_chains", 0, "filters", 0, "typed_config")
				manager["http_filters"].([]any)[0] = patches["HTTP_FILTER"].Value()
				for key, value := range patches["VIRTUAL_HOST"].Map() {
					if enabled {
						harness.Find(manager, "route_config", "virtual_hosts", 0)[key] = value.Value()
					}
				}
			},
		})
		require.NoError(t, agents.New(agents.Config{BaseURL: envoy.URL + "/anthropic", Stream: true}).Run(t.Context(), 2))
		assert.Equal(t, enabled, provider.Last().Read > 0, "only a patched host goes through the processor")
	}
}
