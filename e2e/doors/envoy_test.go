package doors

import (
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
	"go.yaml.in/yaml/v3"

	"github.com/prefixmesh/prefixmesh/e2e/harness"
	"github.com/prefixmesh/prefixmesh/internal/agents"
	"github.com/prefixmesh/prefixmesh/internal/simulator"
)

// envoyDoors are the editing doors that are Envoy's.
var envoyDoors = slices.DeleteFunc(slices.Clone(editingDoors), func(d door) bool { return d.kind != "extproc" })

func TestShippedTimeoutsOutlastASilentModel(t *testing.T) {
	for _, name := range []string{"sidecar.yaml", "sidecar-fail-closed.yaml"} {
		text, err := os.ReadFile(filepath.Join(harness.Root(), "envoy", name))
		require.NoError(t, err)
		var bootstrap harness.Object
		require.NoError(t, yaml.Unmarshal(text, &bootstrap))
		manager := harness.Find(bootstrap, "static_resources", "listeners", 0, "filter_chains", 0, "filters", 0, "typed_config")
		assert.Equal(t, "3600s", manager["stream_idle_timeout"])
		assert.NotContains(t, manager, "request_timeout")
		for _, route := range harness.Find(manager, "route_config", "virtual_hosts", 0)["routes"].([]any) {
			action := harness.Find(route.(harness.Object), "route")
			assert.Equal(t, "0s", action["timeout"])
			assert.NotContains(t, action, "idle_timeout")
		}
	}
}

func TestUsageAndVerdictReachEnvoysAccessLog(t *testing.T) {
	const fields = "[status,route,workload,model,prefix,cache,input_tokens,cache_read_tokens,cache_write_tokens,output_tokens]"
	eachDoor(t, envoyDoors, func(t *testing.T, d door) {
		c := d.open(t, newUpstream(t)).caller(t, "logged")
		c.upstream.answer(simulator.New(simulator.Config{}).ServeHTTP)
		agent := c.agent("anthropic", agents.Config{})
		for _, agent.Stream = range []bool{false, true, false} {
			require.NoError(t, agent.Run(t.Context(), 1))
		}
		pick := func(lines []gjson.Result) (picked []string) {
			for _, line := range lines {
				picked = append(picked, line.Get(fields).Raw)
			}
			return picked
		}
		records := c.records(3)
		assert.ElementsMatch(t, pick(records), pick(c.envoy.AccessLog(3)))
		assert.Equal(t, "hit", records[2].Get("cache").Str)
	})
}

func TestEnvoysOwnRepliesPassAndAreRecorded(t *testing.T) {
	eachDoor(t, envoyDoors, func(t *testing.T, d door) {
		c := d.open(t, newUpstream(t), func(_ *harness.MeshOptions, envoy *harness.EnvoyOptions) {
			envoy.Upstream = "http://" + harness.DeadAddr(t)
		}).caller(t, "local")
		unreachable := c.post(messagesPath, messages(small))
		assert.Equal(t, http.StatusServiceUnavailable, unreachable.StatusCode)
		assert.Contains(t, unreachable.body, "upstream connect error")
		assert.Equal(t, http.StatusNotFound, c.post("/nowhere/v1/messages", messages(small)).StatusCode)
		for i, record := range c.records(2) {
			assert.EqualValues(t, []int{503, 404}[i], record.Get("status").Int(), record.Raw)
			c.hasUsage(record, "[null,null,null,null]")
		}
		assert.Zero(t, c.envoy.Stat("http.agents.ext_proc.spurious_msgs_received"))
		assert.Zero(t, c.envoy.Stat("http.agents.ext_proc.streams_failed"))
	})
}

func TestABodyLargerThanEnvoysBuffer(t *testing.T) {
	smallBuffer := func(_ *harness.MeshOptions, envoy *harness.EnvoyOptions) {
		envoy.Edit = func(bootstrap harness.Object) {
			harness.Find(bootstrap, "static_resources", "listeners", 0)["per_connection_buffer_limit_bytes"] = 32 << 10
		}
	}
	doors := []door{shippedDoor, {kind: "extproc", request: partial, response: streamed}, {kind: "extproc", request: duplex, response: duplex}}
	eachDoor(t, doors, func(t *testing.T, d door) {
		c, body := d.open(t, newUpstream(t), smallBuffer).caller(t, "hints-only"), messages(200<<10)
		got := c.post(messagesPath, body)
		switch record := c.record(); d.request {
		case buffered:
			assert.Equal(t, http.StatusRequestEntityTooLarge, got.StatusCode)
			assert.Empty(t, c.upstream.take())
		case partial:
			same(t, body, string(c.arrived().body))
			c.hasBypass(record, "body_mode")
			c.hasUsage(record, bothUsage)
		default:
			c.arrivedMarked(body)
		}
	})
}

func TestKillingTheProcessorLeavesAResponseWholeWhenFailingOpen(t *testing.T) {
	c := shippedDoor.open(t, newUpstream(t), func(_ *harness.MeshOptions, envoy *harness.EnvoyOptions) {
		envoy.FailClosed, envoy.Edit = false, nil
	}).caller(t, "hints-only")
	release := make(chan struct{})
	c.upstream.answer(heldStream(release))
	body := c.begin(messagesPath, messages(small))
	c.expect(body, messageEvents[0])
	c.arrivedMarked(messages(small))

	c.mesh.Kill()
	close(release)
	assert.Equal(t, strings.Join(messageEvents[1:], ""), c.readAll(body))
	assert.Equal(t, messageStream, c.post(messagesPath, messages(small)).body)
	same(t, messages(small), string(c.arrived().body))

	c.mesh.Start()
	harness.WaitFor(t, "Envoy to use the processor again", func() bool {
		c.post(messagesPath, messages(small))
		return len(c.arrived().body) > small
	})
}

// Envoy is pointed at a loopback server here too: the built-in route only lends its name and its provider.
func TestRoutingMetadataLetsAPrefixNameTheProvider(t *testing.T) {
	for _, sent := range []bool{true, false} {
		c := shippedDoor.open(t, newUpstream(t), func(mesh *harness.MeshOptions, envoy *harness.EnvoyOptions) {
			mesh.Policy, mesh.Args = "version: 1\n", []string{"--proxy", "off"}
			if !sent {
				envoy.Filter = harness.Object{"grpc_service": harness.Object{"envoy_grpc": harness.Object{"cluster_name": "prefixmesh"}}}
			}
		}).caller(t, "routed")
		// A client cannot send it in Envoy's place.
		c.post(messagesPath, messages(small), "X-Prefixmesh-Routing", "prefix")
		assert.Equal(t, sent, len(c.arrived().body) > small)
		assert.Equal(t, map[bool]string{true: "anthropic", false: "default"}[sent], c.record().Get("route").Str)
	}
}

func TestAFrozenProcessorIsTimedOut(t *testing.T) {
	c := shippedDoor.open(t, newUpstream(t), func(_ *harness.MeshOptions, envoy *harness.EnvoyOptions) {
		envoy.FailClosed, envoy.Filter = false, harness.Object{"message_timeout": "0.3s"}
	}).caller(t, "hints-only")
	c.mesh.Freeze()
	body, err := io.ReadAll(c.begin(messagesPath, messages(small)))
	require.NoError(t, err)
	assert.Equal(t, plainBody, string(body))
	in := c.arrived()
	same(t, messages(small), string(in.body))
	assert.Empty(t, in.Header.Get("X-Prefixmesh-Workload"))
}
