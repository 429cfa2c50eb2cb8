//go:build realdata

package doors

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"iter"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/prefixmesh/prefixmesh/e2e/harness"
	"github.com/prefixmesh/prefixmesh/internal/recording"
	"github.com/prefixmesh/prefixmesh/internal/simulator"
)

// A source is a recording or a conversation, played to a provider of its own.
type source struct {
	name, provider string
	requests       iter.Seq2[recording.Request, error]
	count          int
}

var recordingProviders = map[string]string{
	"ai-sdk": "anthropic", "claude-code": "anthropic", "opencode-anthropic": "anthropic", "qwen-anthropic": "anthropic",
	"opencode-chat": "deepseek", "pi-chat": "deepseek", "codex": "openai", "codex-ws": "openai", "gemini-cli": "gemini",
}

func sources(t *testing.T, patterns ...string) (all []source) {
	for _, pattern := range patterns {
		files, err := filepath.Glob(dataPath(t, pattern))
		require.NoError(t, err)
		for _, file := range files {
			name, _, _ := strings.Cut(filepath.Base(file), ".")
			s := source{name: name, provider: recordingProviders[name], requests: recording.File(file)}
			if s.provider == "" {
				s.provider = []string{"deepseek", "bailian"}[len(all)%2]
			}
			for _, err := range s.requests {
				require.NoError(t, err)
				s.count++
			}
			all = append(all, s)
		}
	}
	return all
}

// The rules of each stage. Each differs from the last on nearly every text.
var stageRules = []string{
	"",
	"shape: {reasoning: [{op: head, max_chars: 60}], tool_result: [{op: truncate, max_chars: 600}]}",
	"shape: {reasoning: [{op: tail, max_chars: 40}], tool_result: [{op: head, max_chars: 150}], assistant_text: [{op: head, max_chars: 50}]}",
	"shape: {reasoning: [{op: keep}], tool_result: [{op: tail, max_chars: 900}]}",
}

func stagePolicy(upstream string, stage int) string {
	text := "version: 1\nbuiltin_routes: false\ntenant_header: x-prefixmesh-workload\nroutes:\n"
	for _, name := range append(providers, "bailian") {
		text += fmt.Sprintf("  - match: {path_prefix: /%s}\n    provider: %[1]s\n    upstream: %s\n    %s\n", name, upstream, stageRules[stage])
	}
	return text
}

// A player sends one source, and judges what the upstream received.
type player struct {
	source
	next     func() (recording.Request, error, bool)
	played   int
	upstream *simulator.Simulator
	judge    simulator.Judge
	saved    int // bytes that the upstream received fewer than were sent
}

// An outcome is what an upheaval did.
type outcome struct {
	requests, shaped int64
	breaks           []string
	rejected         []string // by the provider, or accepted without their reasoning
}

func newProvider(s source) *simulator.Simulator {
	// The clock stands still. Older models bind their thinking as the newest do, except for the two clients
	// that change their own prefix when they resume, and would be rejected from then on.
	binds := s.name != "opencode-anthropic" && s.name != "qwen-anthropic"
	return simulator.New(simulator.Config{Provider: s.provider, Now: new(simulator.Clock).Now, BindAllModels: binds})
}

func (p *player) play(c caller, key string) {
	recorded, err, _ := p.next()
	require.NoError(c.t, err)
	p.played++
	if recorded.Method == "WS" {
		return // a frame, which Codex never sends once it has been told to use HTTP
	}
	c.workload = p.name
	request := c.newRequest(recorded.Method, "/"+p.provider+recorded.Path, bytes.NewReader(recorded.Body))
	for name, values := range recorded.Header {
		request.Header[name] = values
	}
	request.Header.Set("Authorization", "Bearer "+key)
	request.Header.Set("X-Api-Key", key)
	if recorded.Method == http.MethodGet {
		request.Header["Connection"], request.Header["Upgrade"] = []string{"Upgrade"}, []string{"websocket"}
		require.Equal(c.t, http.StatusUpgradeRequired, c.do(request).StatusCode)
		return
	}
	c.upstream.answer(p.upstream.ServeHTTP)
	c.do(request)
	received := c.arrived().body
	require.NoError(c.t, p.judge.Observe(recorded.Path, recorded.Body, received))
	p.saved += len(recorded.Body) - len(received)
}

// upheave plays all the sources side by side, so that each meets every event at the same share of its length.
func upheave(t *testing.T, d door, binary string, all []source) (o outcome) {
	up := newUpstream(t)
	c := d.open(t, up, func(mesh *harness.MeshOptions, envoy *harness.EnvoyOptions) {
		mesh.Binary, mesh.Policy, envoy.Edit = binary, stagePolicy(up.URL, 0), nil
	}).caller(t, "")
	var players []*player
	for _, s := range all {
		next, stop := iter.Pull2(s.requests)
		defer stop()
		players = append(players, &player{source: s, next: next, upstream: newProvider(s)})
	}
	key := "made-up-key"
	events := []func(){
		func() { c.mesh.SetPolicy(stagePolicy(up.URL, 1)) },
		func() { c.mesh.SetPolicy(stagePolicy(up.URL, 2)) },
		func() { key = "another-made-up-key" },
		func() {
			c.mesh.Restart() // kill -9, with no pause after the last response
			harness.WaitFor(t, "the door to be back", func() bool {
				response, err := c.client.RoundTrip(c.newRequest(http.MethodGet, "/anthropic/v1/models", nil))
				return err == nil && response.Body.Close() == nil && response.StatusCode != http.StatusServiceUnavailable
			})
		},
		func() { c.mesh.SetPolicy(stagePolicy(up.URL, 3)) },
		c.stop,
	}
	for i, event := range events {
		for _, p := range players {
			for p.played < p.count*(i+1)/len(events) {
				p.play(c, key)
			}
		}
		event()
	}

	for _, p := range players {
		c.workload = p.name
		exchanges, shaped := p.upstream.Exchanges(), harness.Sum(c.logged(), "shaped")
		o.requests, o.shaped = o.requests+int64(len(exchanges)), o.shaped+shaped
		if len(exchanges) > 0 {
			assert.Positive(t, shaped, "%s: texts shaped", p.name)
			assert.Positive(t, p.saved, "%s: bytes taken out", p.name)
		}
		for _, b := range p.judge.Breaks() {
			o.breaks = append(o.breaks, fmt.Sprint(p.name, ": ", b))
		}
		for i, exchange := range exchanges {
			if exchange.Rejection != "" || exchange.DroppedReasoning > 0 {
				o.rejected = append(o.rejected, fmt.Sprintf("%s: request %d: %s", p.name, i+1, cmp.Or(exchange.Rejection, "reasoning dropped")))
			}
		}
	}
	t.Logf("%d requests, %d texts shaped, %d breaks, %d rejections", o.requests, o.shaped, len(o.breaks), len(o.rejected))
	return o
}

func TestRealTrafficSurvivesPolicyChangesANewKeyAndACrash(t *testing.T) {
	all := sources(t, "recordings/*.xz", "conversations/*.json")
	require.Len(t, all, 9+20)
	eachDoor(t, servedDoors, func(t *testing.T, d door) {
		o := upheave(t, d, "", all)
		assert.Empty(t, o.breaks)
		assert.Empty(t, o.rejected)
	})
}

func TestTheSameTrafficBreaksWithoutTheGuard(t *testing.T) {
	const check = "func (s *Session) Check(index int) Refusal {\n"
	original, dir := filepath.Join(harness.Root(), "guard", "admit.go"), t.TempDir()
	text, err := os.ReadFile(original)
	require.NoError(t, err)
	require.Contains(t, string(text), check)
	overlay, err := json.Marshal(map[string]any{"Replace": map[string]string{original: filepath.Join(dir, "admit.go")}})
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "overlay.json"), overlay, 0o600))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "admit.go"), []byte(strings.Replace(string(text), check, check+"if true { return \"\" }\n", 1)), 0o600))
	binary := harness.BuildVariant(t, "-overlay", filepath.Join(dir, "overlay.json"))

	some := sources(t, "recordings/ai-sdk*", "recordings/pi-chat*", "conversations/gym-qwen3-swe-a*")
	eachDoor(t, servedDoors, func(t *testing.T, d door) {
		o := upheave(t, d, binary, some)
		assert.NotEmpty(t, o.breaks)
		assert.NotEmpty(t, o.rejected)
	})
}
