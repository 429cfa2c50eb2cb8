// Package fleet tests prefixmesh as it is operated: replicas, failures, reloads and overload. It also holds
// what those tests share with the tests of the Kubernetes manifests.
package fleet

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/prefixmesh/prefixmesh/e2e/harness"
)

// Await waits for a condition, generously, because test machines are busy.
func Await(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(20 * time.Millisecond) {
		require.False(t, time.Now().After(deadline), "gave up waiting for %s", what)
	}
}

// A Daemon is any server that runs as a child process until the test ends.
type Daemon struct {
	Addr string

	t         testing.TB
	args, env []string
	output    *os.File
	cmd       *exec.Cmd
}

// StartDaemon runs a command with only the given environment, and waits until it listens at addr.
func StartDaemon(t testing.TB, addr string, args, env []string) *Daemon {
	t.Helper()
	output, err := os.Create(filepath.Join(t.TempDir(), "output"))
	require.NoError(t, err)
	d := &Daemon{Addr: addr, t: t, args: args, env: append([]string{}, env...), output: output}
	t.Cleanup(func() {
		d.End(syscall.SIGKILL)
		_ = output.Close()
		if text, _ := os.ReadFile(output.Name()); t.Failed() {
			t.Logf("%s wrote:\n%s", filepath.Base(args[0]), text[max(0, len(text)-2000):])
		}
	})
	d.Start()
	return d
}

// Start starts the daemon again after End.
func (d *Daemon) Start() {
	d.t.Helper()
	d.cmd = exec.Command(d.args[0], d.args[1:]...)
	d.cmd.Env, d.cmd.Stdout, d.cmd.Stderr = d.env, d.output, d.output
	require.NoError(d.t, d.cmd.Start())
	Await(d.t, d.args[0]+" to listen", func() bool {
		conn, err := net.Dial("tcp", d.Addr)
		return err == nil && conn.Close() == nil
	})
}

// Signal sends a signal.
func (d *Daemon) Signal(signal syscall.Signal) {
	d.t.Helper()
	require.NoError(d.t, d.cmd.Process.Signal(signal))
}

// End sends a signal, waits until the daemon is gone, and returns its exit code.
func (d *Daemon) End(signal syscall.Signal) int {
	if d.cmd.Process != nil && d.cmd.ProcessState == nil {
		_ = d.cmd.Process.Signal(signal) // it may have just exited
		_ = d.cmd.Wait()                 // the outcome is in ProcessState
	}
	return d.cmd.ProcessState.ExitCode()
}

// StartValkey starts a server that syncs every write, and returns it with its URL.
func StartValkey(t testing.TB) (*Daemon, string) {
	t.Helper()
	addr := harness.FreeAddr(t)
	host, port, err := net.SplitHostPort(addr)
	require.NoError(t, err)
	return StartDaemon(t, addr, []string{
		harness.Program(t, "valkey-server"), "--bind", host, "--port", port, "--dir", t.TempDir(), "--save", "",
		"--appendonly", "yes", "--appendfsync", "always", "--maxmemory-policy", "noeviction",
	}, nil), "redis://" + addr
}
