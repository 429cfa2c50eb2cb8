package main

import (
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestExitCodesAndMessages(t *testing.T) {
	file := func(content string) string {
		path := filepath.Join(t.TempDir(), "policy.yaml")
		require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
		return path
	}
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer taken.Close()
	serve := func(more ...string) []string {
		return append([]string{"serve", "--proxy", "127.0.0.1:0", "--extproc", "off", "--admin", "off", "--store", "memory"}, more...)
	}
	exec := file("version: 1\nroutes:\n  - shape: {tool_result: [{op: exec, command: [cat]}]}\n")
	for _, c := range []struct {
		args []string
		code int
		says string
	}{
		{[]string{"version"}, 0, "prefixmesh "},
		{[]string{"check", file("\ufeff{\"version\": 1}\r\n")}, 0, ": ok"},
		{[]string{"check", file("version: 1\nroutes:\n  - shape: {tool_args: [{op: head}]}\n")}, 0, "warning: "},
		{[]string{"check", file("version: 1\nrutes: []\n")}, 1, "policy.yaml:2: "},
		{[]string{"check", exec}, 1, "--allow-exec"},
		{[]string{"check", "--allow-exec", exec}, 0, ": ok"},
		{[]string{"check"}, 2, "prefixmesh check --help"},
		{[]string{"srve"}, 2, "serve"},
		{[]string{"report", "--by", "colour"}, 2, "colour"},
		{serve("--policy", exec), 1, "policy.yaml:3: "},
		{serve("--proxy", "off"), 2, "nothing to serve"},
		{serve("--admin", taken.Addr().String()), 1, "--admin: "},
		{serve("--store", "valkey://secret@host"), 2, "not valkey://\n"},
		{serve("--extproc-cert", "x"), 2, "extproc-key"},
		{serve("--log", filepath.Join(t.TempDir(), "no", "such")), 1, "--log: "},
	} {
		var output strings.Builder
		assert.Equal(t, c.code, run(t.Context(), c.args, &output, &output), c.args)
		assert.Contains(t, output.String(), c.says, c.args)
	}
}

func TestEveryFlagHasAVariable(t *testing.T) {
	var output strings.Builder
	t.Setenv("PREFIXMESH_PROXY", "off")
	t.Setenv("PREFIXMESH_EXTPROC", "off")
	assert.Equal(t, exitUsage, run(t.Context(), []string{"serve"}, &output, &output))
	assert.Contains(t, output.String(), "nothing to serve")

	t.Setenv("PREFIXMESH_BODY_MEMORY", "lots")
	assert.Equal(t, exitUsage, run(t.Context(), []string{"serve"}, &output, &output))
	assert.Contains(t, output.String(), "PREFIXMESH_BODY_MEMORY")
}
