package main

import (
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/prefixmesh/prefixmesh/internal/simulator"
)

func TestProbeStatesItsSizeAndKeepsTheKeyToItself(t *testing.T) {
	const key = "made-up-key-for-probe"
	provider := simulator.New(simulator.Config{Provider: "bailian", KeepBodies: true})
	server := httptest.NewServer(provider)
	defer server.Close()
	t.Setenv("TEAM_KEY", key)
	args := []string{"probe", server.URL, "--model", "qwen3.7-plus", "--provider", "bailian", "--pause", "0", "--key-env"}

	code, stdout, stderr := invoke(t, append(args, key)...)
	assert.Equal(t, exitUsage, code)
	assert.NotContains(t, stdout+stderr, key)

	code, _, stderr = invoke(t, append(args, "TEAM_KEY", "--dry-run")...)
	assert.Zero(t, code)
	assert.Contains(t, stderr, "6 paid requests")
	require.Zero(t, provider.Bill().Requests)

	code, stdout, stderr = invoke(t, append(args, "TEAM_KEY", "--json")...)
	require.Zero(t, code, stderr)
	assert.JSONEq(t, `["works","works",4]`, gjson.Get(stdout, "[implicit.verdict,explicit.verdict,break_even]").Raw)
	assert.Equal(t, "Bearer "+key, provider.Last().Header.Get("Authorization"))
	assert.NotContains(t, stdout+stderr, key)
}
