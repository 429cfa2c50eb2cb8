// Package harness runs the real prefixmesh binary, a real Envoy and an OTLP receiver for end-to-end tests.
// Everything listens on loopback, and ends with the test that started it.
//
// The test cache does not see changes to the binary's source, so run these tests with -count=1.
package harness

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// patience bounds every wait. It is generous, because test machines are busy.
const patience = 30 * time.Second

// Root returns the directory of the checkout.
func Root() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "..", "..")
}

// Ports are handed out in turn, since one that was handed out may not be bound yet.
var (
	firstPort  = rand.Int32N(20000)
	portsTaken atomic.Int32
)

// FreeAddr returns an unused loopback address. Its port is below the ephemeral range, so that no outgoing
// connection takes it while a process restarts.
func FreeAddr(t testing.TB) string {
	t.Helper()
	var err error
	for range 100 {
		var listener net.Listener
		if listener, err = net.Listen("tcp", fmt.Sprintf("127.0.0.1:%d", 12000+(firstPort+portsTaken.Add(1))%20000)); err == nil {
			require.NoError(t, listener.Close())
			return listener.Addr().String()
		}
	}
	t.Fatalf("no free port: %v", err)
	return ""
}

// DeadAddr returns a loopback address that refuses connections, and stays reserved until the test ends.
func DeadAddr(t testing.TB) string {
	t.Helper()
	socket, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	require.NoError(t, err)
	syscall.CloseOnExec(socket)
	t.Cleanup(func() { _ = syscall.Close(socket) })
	require.NoError(t, syscall.Bind(socket, &syscall.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}))
	bound, err := syscall.Getsockname(socket)
	require.NoError(t, err)
	return fmt.Sprintf("127.0.0.1:%d", bound.(*syscall.SockaddrInet4).Port)
}

// Program returns the path of a program on PATH, or else of the one that scripts/tools.sh installed.
func Program(t testing.TB, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		path, err = exec.LookPath(filepath.Join(Root(), ".tools", "bin", name))
	}
	require.NoError(t, err, "run scripts/tools.sh %s", name)
	return path
}

// A Process is a child process that can be stopped and started again.
type Process struct {
	Args []string // the program and its arguments; a change takes effect at the next start
	Env  []string // all of its environment, likewise

	t        testing.TB
	readyURL string
	output   string // the file that collects standard output and error, across restarts
	cmd      *exec.Cmd
	exited   chan struct{}
}

// newProcess shows the end of the output if the test fails.
func newProcess(t testing.TB, readyURL string, args, env []string) *Process {
	p := &Process{Args: args, Env: env, t: t, readyURL: readyURL, output: filepath.Join(t.TempDir(), "output")}
	t.Cleanup(func() {
		p.Kill()
		if output := p.Output(); t.Failed() {
			t.Logf("%s wrote:\n%s", filepath.Base(args[0]), output[max(0, len(output)-4000):])
		}
	})
	return p
}

// Start starts the process and waits until it is ready.
func (p *Process) Start() {
	p.t.Helper()
	require.False(p.t, p.Running(), "already running")
	output, err := os.OpenFile(p.output, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	require.NoError(p.t, err)
	defer output.Close()
	cmd, exited := exec.Command(p.Args[0], p.Args[1:]...), make(chan struct{})
	cmd.Env, cmd.Stdout, cmd.Stderr = append([]string{}, p.Env...), output, output
	require.NoError(p.t, cmd.Start())
	p.cmd, p.exited = cmd, exited
	go func() {
		_ = cmd.Wait() // the outcome is in ProcessState
		close(exited)
	}()
	waitFor(p.t, p.readyURL, func() bool {
		require.True(p.t, p.Running(), "%s exited before it was ready", p.Args[0])
		_, err := get(p.readyURL)
		return err == nil
	})
}

// Running reports whether the process has been started and has not exited.
func (p *Process) Running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return p.cmd != nil
	}
}

// PID returns the id of the process last started.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Signal sends a signal.
func (p *Process) Signal(signal syscall.Signal) {
	p.t.Helper()
	require.NoError(p.t, p.cmd.Process.Signal(signal))
}

// Freeze suspends the process with its connections open.
func (p *Process) Freeze() { p.Signal(syscall.SIGSTOP) }

// Thaw undoes Freeze.
func (p *Process) Thaw() { p.Signal(syscall.SIGCONT) }

// Stop asks the process to shut down, waits for that, and returns its exit code.
func (p *Process) Stop() int {
	p.t.Helper()
	p.Signal(syscall.SIGTERM)
	return p.Wait()
}

// Wait waits for the process to exit, and returns its exit code.
func (p *Process) Wait() int {
	p.t.Helper()
	waitFor(p.t, "the process to exit", func() bool { return !p.Running() })
	return p.cmd.ProcessState.ExitCode()
}

// Kill is kill -9, and waits until the process is gone. It may be called from any goroutine.
func (p *Process) Kill() {
	if p.Running() {
		_ = p.cmd.Process.Kill() // it may have just exited
		<-p.exited
	}
}

// Restart kills the process if it is running, and starts it again on the same ports.
func (p *Process) Restart() {
	p.t.Helper()
	p.Kill()
	p.Start()
}

// Output returns all that the process has written to standard output and error.
func (p *Process) Output() string {
	text, _ := os.ReadFile(p.output) // there is no file before the first start
	return string(text)
}

func waitFor(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(10 * time.Millisecond) {
		require.False(t, time.Now().After(deadline), "gave up waiting for %s", what)
	}
}

func get(url string) (string, error) {
	client := http.Client{Timeout: patience, Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Get(url)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s", url, response.Status)
	}
	return string(body), err
}

// StartProcess starts any other server, with no environment but env, and waits until readyURL answers 200.
func StartProcess(t testing.TB, readyURL string, args, env []string) *Process {
	t.Helper()
	p := newProcess(t, readyURL, args, env)
	p.Start()
	return p
}
