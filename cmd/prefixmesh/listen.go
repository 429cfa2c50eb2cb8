package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"net/http"
	"net/http/pprof"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/prefixmesh/prefixmesh"
	"github.com/prefixmesh/prefixmesh/extproc"
	"github.com/prefixmesh/prefixmesh/internal/engine"
	"github.com/prefixmesh/prefixmesh/internal/proxy"
	"github.com/prefixmesh/prefixmesh/telemetry/dashboard"
)

type listenFlags struct {
	proxy, extproc, admin string
	cert, key, clientCA   string
	drain                 time.Duration
	pprof                 bool
}

// listeners are opened before anything else, so that a port in use costs nothing. One that is off is nil.
type listeners struct {
	proxy, extproc, admin net.Listener
	grpcOptions           []grpc.ServerOption
}

func (l *listeners) close() {
	for _, listener := range []net.Listener{l.proxy, l.extproc, l.admin} {
		if listener != nil {
			_ = listener.Close() // its server may have done so
		}
	}
}

func (f *listenFlags) listen() (*listeners, error) {
	if f.proxy == "off" && f.extproc == "off" {
		return nil, usagef("--proxy and --extproc are both off, so there is nothing to serve")
	}
	if f.clientCA != "" && f.cert == "" {
		return nil, usagef("--extproc-client-ca needs --extproc-cert and --extproc-key")
	}
	l := &listeners{}
	if f.cert != "" {
		if _, err := f.tlsConfig(nil); err != nil {
			return nil, err
		}
		l.grpcOptions = append(l.grpcOptions, grpc.Creds(credentials.NewTLS(&tls.Config{GetConfigForClient: f.tlsConfig})))
	}
	var failures []error
	open := func(flag, address string) net.Listener {
		listener, err := listenOn(address)
		if err != nil {
			failures = append(failures, fmt.Errorf("--%s: %w; give it a free HOST:PORT, or off", flag, err))
		}
		return listener
	}
	l.proxy, l.extproc, l.admin = open("proxy", f.proxy), open("extproc", f.extproc), open("admin", f.admin)
	if len(failures) > 0 {
		l.close()
	}
	return l, errors.Join(failures...)
}

func listenOn(address string) (net.Listener, error) {
	path, isUnix := strings.CutPrefix(address, "unix:")
	switch {
	case address == "off":
		return nil, nil
	case !isUnix:
		return net.Listen("tcp", address)
	}
	// A process that was killed leaves its socket behind.
	if info, err := os.Stat(path); err == nil && info.Mode().Type() == fs.ModeSocket {
		if conn, err := net.Dial("unix", path); err == nil {
			_ = conn.Close() // it is in use, which Listen will say
		} else if err := os.Remove(path); err != nil {
			return nil, err
		}
	}
	return net.Listen("unix", path)
}

// tlsConfig reads the files for each connection, so that renewed certificates need no restart.
func (f *listenFlags) tlsConfig(*tls.ClientHelloInfo) (*tls.Config, error) {
	pair, err := tls.LoadX509KeyPair(f.cert, f.key)
	if err != nil {
		return nil, fmt.Errorf("--extproc-cert and --extproc-key: %w", err)
	}
	config := &tls.Config{Certificates: []tls.Certificate{pair}, MinVersion: tls.VersionTLS12}
	if f.clientCA != "" {
		pem, err := os.ReadFile(f.clientCA)
		if err != nil {
			return nil, fmt.Errorf("--extproc-client-ca: %w", err)
		}
		config.ClientAuth, config.ClientCAs = tls.RequireAndVerifyClientCert, x509.NewCertPool()
		if !config.ClientCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("--extproc-client-ca: %s holds no PEM certificate", f.clientCA)
		}
	}
	return config, nil
}

// doors is what the listeners serve.
type doors struct {
	engine          *prefixmesh.Engine
	upstreams       http.RoundTripper
	report, metrics http.Handler
	logger          *slog.Logger
}

// run serves until the context ends or a server fails, and then lets open requests finish.
func (f *listenFlags) run(ctx context.Context, l *listeners, d doors) (err error) {
	failed := make(chan error, 3)
	var stops []func(context.Context)
	var stopping atomic.Bool
	start := func(name string, listener net.Listener, serve func(net.Listener) error) {
		d.logger.Info("listening", "door", name, "address", listener.Addr().String())
		go func() { failed <- fmt.Errorf("the %s port stopped: %w", name, serve(listener)) }()
	}
	if l.proxy != nil {
		server := newHTTPServer(proxy.New((*engine.Engine)(d.engine), d.upstreams, d.logger), d.logger)
		start("proxy", l.proxy, server.Serve)
		stops = append(stops, func(ctx context.Context) {
			if server.Shutdown(ctx) != nil {
				_ = server.Close() // time is up for the requests that are left
			}
		})
	}
	if l.extproc != nil {
		server := extproc.NewServer(d.engine, l.grpcOptions...)
		start("extproc", l.extproc, server.Serve)
		stops = append(stops, server.Shutdown)
	}
	if l.admin != nil {
		ready := func() bool { return !stopping.Load() && (*engine.Engine)(d.engine).Ready() }
		server := newHTTPServer(f.adminHandler(d, ready), d.logger)
		start("admin", l.admin, server.Serve)
		defer server.Close()
	}

	select {
	case <-ctx.Done():
	case err = <-failed:
	}
	stopping.Store(true)
	d.logger.Info("stopping once open requests have finished", "timeout", f.drain)
	ctx, cancel := context.WithTimeout(context.Background(), f.drain)
	defer cancel()
	var stopped sync.WaitGroup
	for _, stop := range stops {
		stopped.Go(func() { stop(ctx) })
	}
	stopped.Wait()
	return err
}

func newHTTPServer(handler http.Handler, logger *slog.Logger) *http.Server {
	protocols := new(http.Protocols)
	protocols.SetHTTP1(true)
	protocols.SetUnencryptedHTTP2(true)
	return &http.Server{
		Handler: handler, Protocols: protocols, ReadHeaderTimeout: 30 * time.Second,
		IdleTimeout: 15 * time.Minute, // longer than any client keeps a connection, so that it is the one to close
		ErrorLog:    slog.NewLogLogger(logger.Handler(), slog.LevelWarn),
	}
}

func (f *listenFlags) adminHandler(d doors, ready func() bool) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /", dashboard.Handler(d.report))
	mux.Handle("GET /metrics", d.metrics)
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if ready() {
			fmt.Fprintln(w, "ok")
		} else {
			http.Error(w, "stopping, or the store has not answered yet", http.StatusServiceUnavailable)
		}
	})
	if f.pprof {
		mux.HandleFunc("GET /debug/pprof/", pprof.Index)
		mux.HandleFunc("GET /debug/pprof/profile", pprof.Profile)
	}
	return mux
}
