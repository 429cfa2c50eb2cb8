// Package install_test gets prefixmesh in each way that a user can, outside the checkout, and has it cache a conversation.
package install_test

import (
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/prefixmesh/prefixmesh/e2e/fleet"
	"github.com/prefixmesh/prefixmesh/e2e/harness"
	"github.com/prefixmesh/prefixmesh/internal/agents"
	"github.com/prefixmesh/prefixmesh/internal/simulator"
)

const module = "github.com/prefixmesh/prefixmesh"

func run(t *testing.T, dir string, args ...string) string {
	t.Helper()
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Dir = dir
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%v: %s", args, output)
	return string(output)
}

// clone returns what is committed, so that a file that was never added is missed.
func clone(t *testing.T) string {
	dir := t.TempDir()
	run(t, dir, "git", "clone", "--quiet", "--depth=1", "file://"+harness.Root(), ".")
	return dir
}

// requireCaching has an agent that sets no markers talk through what start puts in front of a provider.
func requireCaching(t *testing.T, start func(upstream string) (baseURL string)) {
	provider := simulator.New(simulator.Config{Provider: "anthropic"})
	server := httptest.NewServer(provider)
	t.Cleanup(server.Close)
	require.NoError(t, agents.New(agents.Config{BaseURL: start(server.URL), Stream: true, Attempts: 1}).Run(t.Context(), 5))
	require.Positive(t, provider.Bill().Read)
	require.Equal(t, 1.0, provider.Bill().ReuseRatio())
}

func requireServing(t *testing.T, binary string) {
	var mesh *harness.Mesh
	requireCaching(t, func(upstream string) string {
		mesh = harness.StartMesh(t, harness.MeshOptions{Binary: binary, Policy: harness.Policy("anthropic", upstream)})
		return mesh.ProxyURL + "/anthropic"
	})
	assert.Contains(t, mesh.Admin("/"), "<html", "the dashboard is built in")
	assert.Zero(t, mesh.Stop())
	assert.Contains(t, run(t, "", binary, "report", mesh.LogFile), "generated-agent")
}

func TestTheReleaseArchive(t *testing.T) {
	dist := t.TempDir()
	t.Setenv("DIST", dist)
	t.Setenv("GOFLAGS", "-trimpath=false") // shares the build cache with other builds that have CGO_ENABLED=0
	run(t, dist, filepath.Join(harness.Root(), "scripts", "release.sh"), "v0.0.0-test", runtime.GOOS+"/"+runtime.GOARCH)
	name := "prefixmesh_v0.0.0-test_" + runtime.GOOS + "_" + runtime.GOARCH
	assert.Equal(t, name+".tar.gz: OK\n", run(t, dist, "shasum", "--check", "SHA256SUMS"))
	run(t, dist, "tar", "-xzf", name+".tar.gz")

	unpacked := filepath.Join(dist, name)
	binary := filepath.Join(unpacked, "prefixmesh")
	assert.Equal(t, "prefixmesh v0.0.0-test\n", run(t, unpacked, binary, "version"))
	assert.Contains(t, run(t, unpacked, "go", "version", "-m", binary), "CGO_ENABLED=0")
	run(t, unpacked, binary, "check", "k8s/policy/policy.yaml")
	assert.FileExists(t, filepath.Join(unpacked, "envoy", "sidecar.yaml"))
	requireServing(t, binary)
}

func TestGoInstallFromAClone(t *testing.T) {
	source, bin := clone(t), t.TempDir()
	t.Setenv("GOBIN", bin)
	run(t, source, "go", "install", "./cmd/prefixmesh")
	require.NoError(t, os.RemoveAll(source))
	requireServing(t, filepath.Join(bin, "prefixmesh"))
}

func TestAModuleThatImportsTheLibrary(t *testing.T) {
	source, dir := clone(t), t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS("testdata")))
	run(t, dir, "go", "mod", "init", "example.com/gateway")
	run(t, dir, "go", "mod", "edit", "-require", module+"@v0.0.0", "-replace", module+"="+source)
	run(t, dir, "go", "build", "-mod=mod", "-o", "gateway", ".")

	assert.NotRegexp(t, "envoyproxy|google.golang.org/grpc|valkey", run(t, dir, "go", "list", "-deps", "."))
	requireCaching(t, func(upstream string) string {
		addr := harness.FreeAddr(t)
		fleet.StartDaemon(t, addr, []string{filepath.Join(dir, "gateway"), addr, upstream}, nil)
		return "http://" + addr
	})
}
