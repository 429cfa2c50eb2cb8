//go:build integration

package valkeystore

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"log/slog"
	"net"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const patience = 30 * time.Second

// A server is a valkey-server process on loopback.
type server struct {
	t    testing.TB
	port string
	dir  string
	args []string
	cmd  *exec.Cmd
}

func freePort(t testing.TB) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	return fmt.Sprint(listener.Addr().(*net.TCPAddr).Port)
}

// newServer prepares a server with these lines of configuration, in which PORT is its port.
func newServer(t testing.TB, config ...string) *server {
	s := &server{t: t, port: freePort(t), dir: t.TempDir(), args: []string{"server.conf"}}
	text := strings.ReplaceAll("bind 127.0.0.1\nport PORT\n"+strings.Join(config, "\n")+"\n", "PORT", s.port)
	require.NoError(t, os.WriteFile(filepath.Join(s.dir, "server.conf"), []byte(text), 0o600))
	if strings.Contains(text, "sentinel monitor") {
		s.args = append(s.args, "--sentinel")
	}
	t.Cleanup(s.kill)
	return s
}

func (s *server) addr() string { return "127.0.0.1:" + s.port }

func (s *server) start() *server {
	s.cmd = exec.Command("valkey-server", s.args...)
	s.cmd.Dir = s.dir
	require.NoError(s.t, s.cmd.Start())
	require.Eventually(s.t, func() bool {
		conn, err := net.Dial("tcp", s.addr())
		return err == nil && conn.Close() == nil
	}, patience, 10*time.Millisecond)
	return s
}

func (s *server) kill() {
	if s.cmd != nil && s.cmd.Process != nil {
		_ = s.cmd.Process.Kill()
		_ = s.cmd.Wait()
		s.cmd = nil
	}
}

// ask sends inline commands, one to a line, and returns the raw replies.
func (s *server) ask(commands string) string {
	conn, err := net.Dial("tcp", s.addr())
	require.NoError(s.t, err)
	defer conn.Close()
	require.NoError(s.t, conn.SetDeadline(time.Now().Add(patience)))
	_, err = fmt.Fprintf(conn, "%s\r\nECHO done.\r\n", commands)
	var replies []byte
	for chunk := make([]byte, 4096); err == nil && !bytes.Contains(replies, []byte("done.")); {
		var n int
		n, err = conn.Read(chunk)
		replies = append(replies, chunk[:n]...)
	}
	require.NoError(s.t, err)
	return string(replies)
}

func (s *server) await(commands, reply string) {
	require.Eventually(s.t, func() bool { return strings.Contains(s.ask(commands), reply) }, patience, 20*time.Millisecond, reply)
}

// certificate writes Go's self-signed test certificate for 127.0.0.1, and its key.
func certificate(t testing.TB) (certFile, keyFile string) {
	source := httptest.NewTLSServer(nil)
	source.Close()
	key, err := x509.MarshalPKCS8PrivateKey(source.TLS.Certificates[0].PrivateKey)
	require.NoError(t, err)
	write := func(kind string, der []byte) string {
		path := filepath.Join(t.TempDir(), "file.pem")
		require.NoError(t, os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600))
		return path
	}
	return write("CERTIFICATE", source.Certificate().Raw), write("PRIVATE KEY", key)
}

func open(t testing.TB, url string, opts ...Option) *Store {
	store, err := Open(url, append([]Option{WithLogger(slog.New(slog.DiscardHandler))}, opts...)...)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, store.Close()) })
	return store
}
