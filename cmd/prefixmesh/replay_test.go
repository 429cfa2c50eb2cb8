package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/prefixmesh/prefixmesh/internal/agents"
	"github.com/prefixmesh/prefixmesh/internal/simulator"
)

const cuttingPolicy = "version: 1\nroutes: [{shape: {tool_result: [{op: truncate, max_chars: 200}]}}]"

func replayInput(t *testing.T, name, content string) string {
	name = filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(name, []byte(content), 0o600))
	return name
}

func savedConversation(t *testing.T) string {
	agent := agents.New(agents.Config{Dialect: agents.Chat})
	for range 5 {
		agent.Advance()
	}
	return replayInput(t, "saved.json", string(agent.Body()))
}

func TestARecordingReplaysAsItWasServed(t *testing.T) {
	const secret = "made-up-key-for-recording"
	provider := simulator.New(simulator.Config{Provider: "anthropic"})
	upstream := httptest.NewServer(provider)
	defer upstream.Close()
	rules := replayInput(t, "policy.yaml", fmt.Sprintf(`version: 1
builtin_routes: false
routes:
  - match: {path_prefix: /anthropic, workload: reviews}
    upstream: %s
    provider: anthropic
    shape: {tool_result: [{op: truncate, max_chars: 200}]}`, upstream.URL))
	file := filepath.Join(t.TempDir(), "traffic.jsonl")
	url, stop := invokeServer(t, "serve", "--policy", rules, "--record", file, "--workload", "reviews",
		"--store", "memory", "--proxy", "127.0.0.1:0", "--extproc", "off", "--admin", "off")
	require.NoError(t, agents.New(agents.Config{
		BaseURL: url + "/anthropic", Stream: true, APIKey: secret, Header: http.Header{"Cookie": {secret}, "Authorization": {"Bearer " + secret}},
	}).Run(t.Context(), 6))
	require.Zero(t, stop())
	served := provider.Bill()

	info, err := os.Stat(file)
	require.NoError(t, err)
	assert.Equal(t, os.FileMode(0o600), info.Mode().Perm())
	content, err := os.ReadFile(file)
	require.NoError(t, err)
	assert.NotContains(t, string(content), secret)

	code, stdout, stderr := invoke(t, "replay", "--policy", rules, "--workload", "reviews", "--json", "--fail-on-break", file)
	require.Zero(t, code, stderr)
	replayed := gjson.Get(stdout, "total.1.totals")
	assert.Equal(t, served.Input(), replayed.Get("input_tokens").Int())
	assert.Equal(t, served.Read, replayed.Get("cache_read_tokens").Int())
	assert.InEpsilon(t, served.InputDollars, replayed.Get("cost").Float(), 1e-9)
	assert.Equal(t, served.Requests, provider.Bill().Requests, "a replay sends nothing to the route's upstream")

	code, stdout, _ = invoke(t, "replay", file)
	assert.Zero(t, code)
	assert.Contains(t, stdout, "Simulated anthropic, as the route or the host says.")
}

func TestReplayPrintsItsTableBeforeAGateFails(t *testing.T) {
	code, stdout, stderr := invoke(t, "replay", "--fail-below-target", "--provider", "deepseek", filepath.Dir(savedConversation(t)))
	assert.Equal(t, exitFailed, code)
	assert.Contains(t, stdout, "simulated")
	assert.Contains(t, stderr, "below the target of 99.00%")
}

func TestReplayRunsProgramsOnlyWhenAllowed(t *testing.T) {
	rules := replayInput(t, "exec.yaml", "version: 1\nroutes: [{shape: {tool_result: [{op: exec, command: [echo, shortened]}]}}]")
	code, _, stderr := invoke(t, "replay", "--policy", rules, savedConversation(t))
	assert.Equal(t, exitFailed, code)
	assert.Contains(t, stderr, "--allow-exec")

	code, stdout, stderr := invoke(t, "replay", "--policy", rules, "--allow-exec", "--show", "2", savedConversation(t))
	require.Zero(t, code, stderr)
	assert.Equal(t, "shortened", gjson.Get(stdout, "messages.3.content").Str)
}

func TestReplayPricesATrace(t *testing.T) {
	trace := replayInput(t, "trace.csv", "conversation,at_seconds,input_tokens,reused_tokens\na,0,100000,0\na,400,100000,100000\n")
	args := []string{"replay", "--trace", trace, "--provider", "anthropic", "--model", "claude-opus-5-5"}
	code, stdout, stderr := invoke(t, append(args, "--json")...)
	require.Zero(t, code, stderr)
	assert.JSONEq(t, `[["cost"],["5m","1h","auto","keep_alive","floor"]]`, gjson.Get(stdout, "[@keys,cost.@keys]").Raw)
	assert.InDelta(t, 1.00, gjson.Get(stdout, "cost.5m").Float(), 1e-9)
	assert.InDelta(t, 0.82, gjson.Get(stdout, "cost.1h").Float(), 1e-9)

	_, stdout, _ = invoke(t, args...)
	assert.Regexp(t, `always 1h +\$0\.82 +0\.820`, stdout)
}

func TestDivergeStatesItsBoundFirst(t *testing.T) {
	provider := simulator.New(simulator.Config{Script: func(simulator.Turn) simulator.Reply { return simulator.Reply{Text: "Done."} }})
	server := httptest.NewServer(provider)
	defer server.Close()
	t.Setenv(defaultKeyVariable, "made-up-key")
	args := []string{"replay", "--policy", replayInput(t, "cut.yaml", cuttingPolicy), "--diverge", server.URL, "--max-requests", "6", savedConversation(t)}

	code, _, stderr := invoke(t, append(args, "--dry-run")...)
	require.Zero(t, code, stderr)
	require.Zero(t, provider.Bill().Requests)

	code, stdout, stderr := invoke(t, args...)
	require.Zero(t, code, stderr)
	assert.Regexp(t, `(?s)At most 6 paid requests.*history 1 of 2`, stderr)
	assert.Equal(t, 6, provider.Bill().Requests)
	assert.Regexp(t, `shaped +2 of 2 +2 of 2`, stdout)
}

func TestReplayMistakesAreNamed(t *testing.T) {
	file := savedConversation(t)
	for want, args := range map[string][]string{
		"give a recording":         {},
		"once or twice":            {"--policy", "a", "--policy", "b", "--policy", "c", file},
		"is not one of":            {"--provider", "antropic", file},
		"--trace takes":            {"--trace", "trace.csv"},
		"counts requests from 1":   {"--show", "0", file},
		"--show takes one file":    {"--show", "1", file, file},
		"must be at least 3":       {"--diverge", "http://127.0.0.1:1", "--max-requests", "2", file},
		"must begin with https://": {"--diverge", "127.0.0.1", file},
	} {
		code, _, stderr := invoke(t, append([]string{"replay"}, args...)...)
		assert.Equal(t, exitUsage, code, want)
		assert.Contains(t, stderr, want)
	}
	code, _, stderr := invoke(t, "replay", replayInput(t, "cut.jsonl", "{\"path\":\"/v1/models\"}\n{\"path\":"))
	assert.Equal(t, exitFailed, code)
	assert.Contains(t, stderr, "cut.jsonl: line 2")
}
