//go:build linux

package bench

import (
	"testing"
	"time"

	"github.com/prefixmesh/prefixmesh/internal/agents"
)

func echo(b *testing.B) server { return startFloor(b, "stock echo", "echo") }

func shapingMesh(b *testing.B) mesh { return startMesh(b, "prefixmesh", "memory", "", shapingRules) }

func BenchmarkExtproc(b *testing.B) {
	servers := []server{echo(b), shapingMesh(b).server, startMesh(b, "prefixmesh, defaults", "", "", "").server}
	compare(b, "ext_proc: CPU per request in ms, 16 in flight", reach(b, append(servers, peersOf("extproc", "aigateway")...)...),
		chat(4*kb), chat(100*kb), chat(mb))
}

func BenchmarkUnusualInputs(b *testing.B) {
	roomy := startMesh(b, "prefixmesh, --cache-memory 256", "memory", "", shapingRules, "--cache-memory", "256")
	servers := append([]server{echo(b), shapingMesh(b).server, roomy.server}, peersOf("extproc", "aigateway")...)
	compare(b, "ext_proc, other inputs: CPU per request in ms", reach(b, servers...), unusual()...)
}

func BenchmarkDialects(b *testing.B) {
	var inputs []input
	for _, size := range []int{100 * kb, mb} {
		for _, dialect := range agents.Dialects() {
			inputs = append(inputs, generated(dialect, size))
		}
	}
	compare(b, "ext_proc, each dialect: CPU per request in ms", reach(b, echo(b), shapingMesh(b).server), inputs...)
}

func BenchmarkStreams(b *testing.B) {
	servers := append([]server{startFloor(b, "only acknowledges", "acknowledge"), shapingMesh(b).server}, peersOf("extproc", "aigateway")...)
	compare(b, "ext_proc, a response of 500 events: CPU per request in ms", reach(b, servers...),
		stream("at once", 0), stream("1 ms apart", time.Millisecond))
}

func BenchmarkProxy(b *testing.B) {
	upstream := startUpstream(b)
	floor := startFloor(b, "ReverseProxy", upstream)
	floor.kind = "proxy"
	servers := []server{floor, startMesh(b, "prefixmesh", "memory", upstream, shapingRules).proxy()}
	compare(b, "Proxy: CPU per request in ms, 16 in flight", reach(b, servers...), chat(4*kb), chat(100*kb), chat(mb))
	if slow := peersOf("proxy"); len(slow) > 0 {
		compare(b, "Proxy peers, on fewer requests: CPU per request in ms", reach(b, append(servers[1:], slow...)...),
			fewer(chat(4*kb), 48), fewer(chat(100*kb), 16), fewer(chat(mb), 4))
	}
}

func fewer(in input, conversations int) input {
	all := in.conversations
	in.conversations = func() [][][]byte { return all()[:conversations] }
	return in
}
