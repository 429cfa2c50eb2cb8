package harness

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
)

// sharedBinary is built into an ignored directory, one per test package, and left there for the next run.
var sharedBinary = sync.OnceValues(func() (string, error) {
	return build(filepath.Join(Root(), "bin", filepath.Base(os.Args[0])))
})

func build(dir string, flags ...string) (string, error) {
	path := filepath.Join(dir, "prefixmesh")
	cmd := exec.Command("go", slices.Concat([]string{"build", "-buildvcs=false", "-o", path}, flags, []string{"./cmd/prefixmesh"})...)
	cmd.Dir = Root()
	if output, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building prefixmesh: %w\n%s", err, output)
	}
	return path, nil
}

// Binary returns the path of prefixmesh, which is built on first use.
func Binary(t testing.TB) string {
	t.Helper()
	path, err := sharedBinary()
	require.NoError(t, err)
	return path
}

// BuildVariant builds prefixmesh with more flags for go build, such as -overlay, for MeshOptions.Binary.
func BuildVariant(t testing.TB, flags ...string) string {
	t.Helper()
	path, err := build(t.TempDir(), flags...)
	require.NoError(t, err)
	return path
}

// Policy returns a policy with no built-in routes and one route, under /PROVIDER, so that the same paths work
// through the proxy and through Envoy. Each of settings is one more line of that route, such as "mode: observe".
func Policy(provider, upstream string, settings ...string) string {
	lines := append([]string{"match: {path_prefix: /" + provider + "}", "upstream: " + upstream, "provider: " + provider}, settings...)
	return "version: 1\nbuiltin_routes: false\nroutes:\n  - name: " + provider + "\n    " + strings.Join(lines, "\n    ") + "\n"
}

// MeshOptions are the settings of prefixmesh serve.
type MeshOptions struct {
	Policy  string   // the text of the policy file; one with no routes if empty
	Store   string   // a new directory if empty
	Extproc string   // a free port if empty
	Args    []string // more flags
	Env     []string // nothing is inherited but PATH
	Binary  string   // Binary(t) if empty
}

// A Mesh is a running prefixmesh serve.
type Mesh struct {
	*Process
	ProxyURL   string
	AdminURL   string
	Extproc    string // the address for EnvoyOptions.Processors
	Store      string
	PolicyFile string
	LogFile    string
}

// StartMesh starts prefixmesh on free ports and waits until it is ready.
func StartMesh(t testing.TB, options MeshOptions) *Mesh {
	t.Helper()
	if options.Binary == "" {
		options.Binary = Binary(t)
	}
	dir, proxy, admin := t.TempDir(), FreeAddr(t), FreeAddr(t)
	m := &Mesh{
		ProxyURL: "http://" + proxy, AdminURL: "http://" + admin, Extproc: cmp.Or(options.Extproc, FreeAddr(t)),
		Store:      cmp.Or(options.Store, filepath.Join(dir, "store")),
		PolicyFile: filepath.Join(dir, "policy.yaml"), LogFile: filepath.Join(dir, "requests.jsonl"),
	}
	m.Process = newProcess(t, m.AdminURL+"/readyz",
		append([]string{
			options.Binary, "serve", "--policy", m.PolicyFile, "--store", m.Store, "--log", m.LogFile,
			"--proxy", proxy, "--extproc", m.Extproc, "--admin", admin,
		}, options.Args...),
		append([]string{"PATH=" + os.Getenv("PATH"), "HOME=" + dir}, options.Env...))
	m.WritePolicy(cmp.Or(options.Policy, "version: 1\nbuiltin_routes: false\n"))
	m.Start()
	return m
}

// WritePolicy replaces the policy file in one step, and leaves it to the process to notice.
func (m *Mesh) WritePolicy(text string) {
	m.t.Helper()
	require.NoError(m.t, os.WriteFile(m.PolicyFile+".new", []byte(text), 0o600))
	require.NoError(m.t, os.Rename(m.PolicyFile+".new", m.PolicyFile))
}

// SetPolicy replaces the policy with a different one, sends SIGHUP, and waits until the process says
// something about a policy: that it has loaded the new one, or refused it.
func (m *Mesh) SetPolicy(text string) {
	m.t.Helper()
	before := len(m.Output())
	m.WritePolicy(text)
	m.Signal(syscall.SIGHUP)
	waitFor(m.t, "the policy to be reloaded", func() bool { return strings.Contains(m.Output()[before:], "policy") })
}

// Log waits until the request log has at least count lines, and returns all of them.
func (m *Mesh) Log(count int) []gjson.Result {
	m.t.Helper()
	return jsonLines(m.t, count, func() string {
		text, _ := os.ReadFile(m.LogFile) // it may not exist yet
		return string(text)
	})
}

// Admin returns the body of a page of the admin port, such as /metrics.
func (m *Mesh) Admin(path string) string {
	m.t.Helper()
	body, err := get(m.AdminURL + path)
	require.NoError(m.t, err)
	return body
}

// jsonLines waits for count lines that are whole JSON objects.
func jsonLines(t testing.TB, count int, read func() string) (lines []gjson.Result) {
	t.Helper()
	waitFor(t, fmt.Sprintf("%d log lines", count), func() bool {
		lines = nil
		for line := range strings.Lines(read()) {
			if strings.HasPrefix(line, "{") && gjson.Valid(line) {
				lines = append(lines, gjson.Parse(line))
			}
		}
		return len(lines) >= count
	})
	return lines
}
