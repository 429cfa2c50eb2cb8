package fleet_test

import (
	"flag"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/prefixmesh/prefixmesh/e2e/fleet"
	"github.com/prefixmesh/prefixmesh/e2e/harness"
)

var full = flag.Bool("full", false, "run the fleet with 200 conversations at once and 20,000 requests")

func TestAFleetLosesNothing(t *testing.T) {
	conversations, requests := 30, int64(2500)
	if *full {
		conversations, requests = 200, 20000
	}
	p := startProvider(t)
	valkey, store := fleet.StartValkey(t)
	var replicas []*harness.Mesh
	var processors []string
	for range 3 {
		mesh := harness.StartMesh(t, harness.MeshOptions{Policy: p.policy(), Store: store})
		replicas, processors = append(replicas, mesh), append(processors, mesh.Extproc)
	}
	envoy := harness.StartEnvoy(t, harness.EnvoyOptions{FailClosed: true, Upstream: p.url, Processors: processors, HealthChecks: true})
	c := startCrowd(p, envoy.URL, conversations)

	// After each event the crowd gets a share of the requests, so that a slow machine meets the same mix.
	const events = 32
	happened := 0
	carryOn := func(event string) {
		t.Helper()
		goal := c.answered.Load() + requests/events + 1
		fleet.Await(t, "requests after "+event, func() bool { return c.answered.Load() >= goal })
		happened++
		t.Logf("%s %-28s answered %5d, retries %5d, breaks %d, rejected %d", time.Now().Format(time.StampMilli), event,
			c.answered.Load(), c.retries.Load(), len(p.judge.Breaks()), p.Bill().Rejected)
	}
	rollOut := func(event string, settings ...string) {
		for _, mesh := range replicas {
			mesh.SetPolicy(p.policy(settings...))
			carryOn(event)
		}
	}
	rollPods := func() {
		for _, mesh := range replicas {
			assert.Zero(t, mesh.Stop())
			mesh.Start()
			carryOn("rolling restart")
		}
	}
	crash := func(mesh *harness.Mesh) {
		mesh.Restart()
		carryOn("kill -9")
	}
	crashStore := func() {
		valkey.End(syscall.SIGKILL)
		time.Sleep(time.Second)
		valkey.Start()
		awaitStore(t, true, replicas...)
		carryOn("store restart")
	}

	carryOn("hints only")
	crash(replicas[2])
	assert.Zero(t, p.shortened.Load())
	rollOut("shaping", truncate)
	crash(replicas[0])
	crashStore()
	const otherRules = "shape: {tool_result: [{op: tail, max_chars: 250}], tool_args: [{op: head, max_chars: 8}], reasoning: [{op: drop}]}"
	rollOut("other rules", otherRules)
	rollPods()

	valkey.Signal(syscall.SIGSTOP)
	awaitStore(t, false, replicas...)
	time.Sleep(time.Second)
	valkey.Signal(syscall.SIGCONT)
	awaitStore(t, true, replicas...)
	carryOn("store freeze")

	rollOut("stabilisers", truncate, "stabilize: {tools: hold, system: append}")
	c.allowDrift(true)
	for range 3 {
		carryOn("system prompts change")
	}
	c.allowDrift(false)
	crash(replicas[1])
	crashStore()
	rollOut("draining")
	crash(replicas[2])
	rollPods()
	for happened < events {
		carryOn("drained")
	}
	c.stop()

	p.assertUnbroken()
	assert.Zero(t, c.lost.Load(), "lost conversations")
	assert.GreaterOrEqual(t, c.answered.Load(), requests)
	assert.Greater(t, p.shortened.Load(), c.answered.Load()/3, "requests that were shaped")
	assert.Positive(t, c.retries.Load(), "no client noticed the failures")
	for i, mesh := range replicas {
		done := map[string]int64{}
		for _, line := range mesh.Log(1) {
			done["shaped"] += line.Get("shaped").Int()
			done["replayed"] += line.Get("replayed").Int()
			done["stabilized"] += line.Get("stabilized.#").Int()
		}
		for work, count := range done {
			assert.Positive(t, count, "replica %d %s nothing", i, work)
		}
	}
	bill := p.Bill()
	t.Logf("%d requests answered, %d shaped, %d retries; %d conversations, %d forks, %d changed system prompts; simulated reuse ratio %.4f",
		c.answered.Load(), p.shortened.Load(), c.retries.Load(), c.finished.Load(), c.forks.Load(), c.drifts.Load(), bill.ReuseRatio())
}
