//go:build clients

package clients

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/prefixmesh/prefixmesh/e2e/harness"
	"github.com/prefixmesh/prefixmesh/internal/simulator"
)

const (
	toolCalls = 4
	task      = "Count the numbers."
	answer    = "The numbers are all there."
	key       = "made-up-key"
)

// A session is one agent's way to the simulator, and a home for it.
type session struct {
	t        *testing.T
	url      string // with the provider's prefix
	home     string
	provider *simulator.Simulator
	mesh     *harness.Mesh
}

// shell returns a call of whichever tool runs a command, among those on offer.
func shell(tools []string, command string) (simulator.Call, bool) {
	quoted, _ := json.Marshal(command) // a string always encodes
	for _, call := range []simulator.Call{
		{Name: "Bash", Arguments: fmt.Sprintf(`{"command":%s}`, quoted)},
		{Name: "bash", Arguments: fmt.Sprintf(`{"command":%s,"description":"Count"}`, quoted)},
		{Name: "exec_command", Arguments: fmt.Sprintf(`{"cmd":%s}`, quoted)},
		{Name: "exec", Custom: true, Arguments: fmt.Sprintf(`text((await tools.exec_command({cmd: %s})).output)`, quoted)},
	} {
		if slices.Contains(tools, call.Name) {
			return call, true
		}
	}
	return simulator.Call{}, false
}

func script(turn simulator.Turn) simulator.Reply {
	reply := simulator.Reply{Reasoning: simulator.ToolLoop(turn).Reasoning, Text: answer}
	if call, ok := shell(turn.Tools, fmt.Sprintf("seq %d000 %[1]d900", turn.Step+1)); ok && turn.Step < toolCalls {
		reply.Text, reply.Calls = "", []simulator.Call{call}
	}
	return reply
}

func newSession(t *testing.T, provider string) *session {
	interfaces, err := net.Interfaces()
	require.NoError(t, err)
	for _, i := range interfaces {
		require.True(t, i.Flags&net.FlagLoopback != 0 || i.Flags&net.FlagUp == 0, "these agents must not reach a network: run scripts/test-clients.sh")
	}
	s := &session{t: t, home: t.TempDir(), provider: simulator.New(simulator.Config{Provider: provider, Script: script, KeepBodies: true, Compress: "gzip"})}
	upstream := httptest.NewServer(s.provider)
	t.Cleanup(upstream.Close)
	s.mesh = harness.StartMesh(t, harness.MeshOptions{
		Binary: filepath.Join(harness.Root(), "bin", "clients", "prefixmesh"),
		Policy: harness.Policy(provider, upstream.URL, "shape: {tool_result: [{op: truncate, max_chars: 1000}]}"),
	})
	s.url = harness.StartEnvoy(t, harness.EnvoyOptions{FailClosed: true, Upstream: upstream.URL, Processors: []string{s.mesh.Extproc}}).URL + "/" + provider
	return s
}

// run runs an agent with no environment but env, and requires that it finishes its task.
func (s *session) run(env []string, program string, args ...string) {
	bin, project := filepath.Join(harness.Root(), ".tools", "clients", "node_modules", ".bin"), filepath.Join(s.home, "project")
	require.NoError(s.t, os.MkdirAll(project, 0o700))
	ctx, cancel := context.WithTimeout(s.t.Context(), 2*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, filepath.Join(bin, program), args...)
	cmd.Dir, cmd.WaitDelay = project, time.Second
	cmd.Env = append([]string{"HOME=" + s.home, "TMPDIR=" + s.t.TempDir(), "PATH=" + bin + ":/usr/bin:/bin", "SHELL=/bin/bash"}, env...)
	output, err := cmd.CombinedOutput()
	require.NoError(s.t, err, "%s", output)
	require.Contains(s.t, string(output), answer)
}

// crash is kill -9 and a restart, once the log has its last line.
func (s *session) crash() {
	s.mesh.Log(len(s.provider.Exchanges()))
	s.mesh.Restart()
}

// check requires that the work was shaped and cached, and measured as it was billed.
func (s *session) check() {
	t, bill := s.t, s.provider.Bill()
	records := s.mesh.Log(len(s.provider.Exchanges()))
	t.Logf("simulated: %d requests, hit ratio %.3f, %.3f of repeated tokens read", bill.Requests, bill.HitRatio(), bill.ReuseRatio())
	assert.Empty(t, bill.Rejections)
	assert.Zero(t, bill.DroppedReasoning)
	assert.GreaterOrEqual(t, bill.ReuseRatio(), 0.98)
	assert.EqualValues(t, toolCalls, harness.Sum(records, "shaped"))
	assert.Equal(t, []int64{bill.Input(), bill.Read, bill.Output},
		[]int64{harness.Sum(records, "input_tokens"), harness.Sum(records, "cache_read_tokens"), harness.Sum(records, "output_tokens")})
	for _, record := range records {
		assert.Empty(t, record.Get("bypass").Str+record.Get("error").Str+record.Get("changed_at").Str, record.Raw)
	}
	last := string(s.provider.Last().Body)
	assert.True(t, strings.Contains(last, `4000\n4001`), "the tool really ran")
	assert.False(t, strings.Contains(last, `1450\n1451`), "its first output is still cut")
}

func TestClaudeCode(t *testing.T) {
	s := newSession(t, "anthropic")
	env := []string{
		"ANTHROPIC_BASE_URL=" + s.url, "ANTHROPIC_API_KEY=" + key, "ENABLE_TOOL_SEARCH=true",
		"DISABLE_AUTOUPDATER=1", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1",
	}
	s.run(env, "claude", "--allowedTools", "Bash", "-p", task)
	s.crash()
	s.run(env, "claude", "--allowedTools", "Bash", "-c", "-p", "Are you sure?")
	s.check()
}

func TestCodex(t *testing.T) {
	// The built-in provider tries a WebSocket first; one of your own does not.
	for name, settings := range map[string]string{
		"own provider":      "model_provider = 'mesh'\n[model_providers.mesh]\nname = 'prefixmesh'\nbase_url = '%s/v1'\nenv_key = 'OPENAI_API_KEY'\nwire_api = 'responses'\n",
		"built-in provider": "openai_base_url = '%s/v1'\n",
	} {
		t.Run(name, func(t *testing.T) {
			s := newSession(t, "openai")
			require.NoError(t, os.Mkdir(filepath.Join(s.home, ".codex"), 0o700))
			config := "check_for_update_on_startup = false\nanalytics.enabled = false\n" + fmt.Sprintf(settings, s.url)
			require.NoError(t, os.WriteFile(filepath.Join(s.home, ".codex", "config.toml"), []byte(config), 0o600))
			env := []string{"OPENAI_API_KEY=" + key, "CODEX_API_KEY=" + key}
			s.run(env, "codex", "exec", "--skip-git-repo-check", task)
			s.crash()
			s.run(env, "codex", "exec", "--skip-git-repo-check", "resume", "--last", "Are you sure?")
			s.check()
			refused := harness.MetricSum(s.mesh.Admin("/metrics"), "prefixmesh_bypassed_total", "upgrade_refused")
			assert.Equal(t, name == "built-in provider", refused > 0)
		})
	}
}

func TestOpenCode(t *testing.T) {
	for provider, model := range map[string]string{"anthropic": "claude-sonnet-4-6", "deepseek": "deepseek-v4-pro", "openai": "gpt-5.5"} {
		t.Run(provider, func(t *testing.T) {
			s := newSession(t, provider)
			s.run([]string{
				fmt.Sprintf(`OPENCODE_CONFIG_CONTENT={"provider":{%q:{"options":{"baseURL":"%s/v1","apiKey":%q}}}}`, provider, s.url, key),
				"OPENCODE_DISABLE_AUTOUPDATE=1", "OPENCODE_DISABLE_MODELS_FETCH=1",
			}, "opencode", "run", "--pure", "--auto", "-m", provider+"/"+model, task)
			s.check()
		})
	}
}
