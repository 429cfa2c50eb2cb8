//go:build engine

package llama

import (
	"net"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/prefixmesh/prefixmesh/e2e/harness"
	"github.com/prefixmesh/prefixmesh/internal/agents"
)

func startServer(t *testing.T) string {
	address := harness.FreeAddr(t)
	host, port, err := net.SplitHostPort(address)
	require.NoError(t, err)
	harness.StartProcess(t, "http://"+address+"/health", []string{
		harness.Program(t, "llama-server"), "--model", filepath.Join(harness.Root(), ".tools", "tiny.gguf"), "--host", host, "--port", port,
		"--chat-template", "chatml", "--parallel", "1", "--threads", "1", "--n-predict", "8", "--temp", "0", "--cache-ram", "0", "--offline",
	}, nil)
	return "http://" + address
}

// The prefix is one that the shipped Envoy routes.
func policy(upstream, shape string) string {
	return "version: 1\nbuiltin_routes: false\nroutes:\n" +
		"  - {match: {path_prefix: /openai}, provider: llama.cpp, upstream: '" + upstream + "', shape: {tool_result: [" + shape + "]}}\n"
}

func TestRealCacheHitsSurvivePolicyChanges(t *testing.T) {
	for _, door := range []string{"proxy", "envoy"} {
		t.Run(door, func(t *testing.T) {
			upstream, receiver := startServer(t), harness.StartReceiver(t)
			mesh := harness.StartMesh(t, harness.MeshOptions{Policy: policy(upstream, "{op: head, max_chars: 400}"), Env: receiver.Env("grpc")})
			url := mesh.ProxyURL
			if door == "envoy" {
				url = harness.StartEnvoy(t, harness.EnvoyOptions{FailClosed: true, Upstream: upstream, Processors: []string{mesh.Extproc}}).URL
			}
			agent := agents.New(agents.Config{Dialect: agents.Chat, Model: "tiny", BaseURL: url + "/openai", Tools: 1, SystemBytes: 600, ResultBytes: 1000})

			turns, before := 0, int64(0)
			// step sends a turn, and returns the share of the previous prompt that the server says it reused.
			step := func() (reused float64, span map[string]any) {
				agent.Stream = turns%2 == 1
				_, err := agent.Fork(0).Step(t.Context())
				require.NoError(t, err)
				agent.Advance() // the model is too small to call tools
				turns++
				span = receiver.Spans(turns)[turns-1].Attributes
				input, read := span["gen_ai.usage.input_tokens"], span["gen_ai.usage.cache_read.input_tokens"]
				t.Logf("turn %d: %v tokens, %v from the cache, %v", turns, input, read, span["prefixmesh.cache"])
				require.NotNil(t, read)
				reused, before = float64(read.(int64))/float64(max(before, 1)), input.(int64)
				return reused, span
			}
			hits := func(count int) {
				for range count {
					reused, span := step()
					assert.GreaterOrEqual(t, reused, 0.99)
					assert.Subset(t, span, map[string]any{"prefixmesh.cache": "hit", "prefixmesh.shaped": int64(1)})
				}
			}
			reused, _ := step()
			assert.Zero(t, reused)
			hits(3)
			mesh.SetPolicy(policy(upstream, "{op: tail, max_chars: 150}"))
			hits(2)
			mesh.Restart()
			_, span := step()
			assert.EqualValues(t, 5, span["prefixmesh.replayed"])
			hits(1)

			// The control: without its forms the same conversation loses the cache.
			mesh.SetPolicy(policy(upstream, "{op: keep}") + "mode: off\n")
			agent.Stream = false
			_, err := agent.Fork(0).Step(t.Context())
			require.NoError(t, err)
			turns++
			mesh.SetPolicy(policy(upstream, "{op: keep}"))
			reused, _ = step()
			assert.Less(t, reused, 0.5)
		})
	}
}
