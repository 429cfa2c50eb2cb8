package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/prefixmesh/prefixmesh"
	"github.com/prefixmesh/prefixmesh/guard"
	"github.com/prefixmesh/prefixmesh/guard/filestore"
	"github.com/prefixmesh/prefixmesh/guard/memstore"
	"github.com/prefixmesh/prefixmesh/guard/valkeystore"
	"github.com/prefixmesh/prefixmesh/internal/proxy"
	"github.com/prefixmesh/prefixmesh/internal/recording"
	"github.com/prefixmesh/prefixmesh/policy"
	"github.com/prefixmesh/prefixmesh/telemetry"
	"github.com/prefixmesh/prefixmesh/telemetry/export"
	"github.com/prefixmesh/prefixmesh/telemetry/report"
)

// closeTimeout bounds the last writes to the store.
const closeTimeout = 3 * time.Second

type serveFlags struct {
	policy, store, log, record, workload string
	allowExec                            bool
	bodyMiB, cacheMiB, storeMiB          int
	listenFlags
}

func newServeCommand() *cobra.Command {
	var f serveFlags
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the reverse proxy, the Envoy processor and the admin port",
		Long: `Run the reverse proxy, the Envoy processor and the admin port. Give "off" for an address
to leave that one out.

With no policy, the proxy offers the known providers under /anthropic, /openai, /deepseek and so
on, adds cache hints, and changes nothing that a model reads. A policy file is reloaded when it
changes, and on SIGHUP. Spans and metrics are exported as the standard OTEL_ variables ask.`,
		Example: `  prefixmesh serve
  ANTHROPIC_BASE_URL=http://127.0.0.1:8787/anthropic claude

  prefixmesh serve --policy policy.yaml --proxy off --store redis://valkey:6379 --log -`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if min(f.bodyMiB, f.cacheMiB, f.storeMiB) <= 0 {
				return usagef("--body-memory, --cache-memory and --store-size must be at least 1")
			}
			paceHeap(int64(f.cacheMiB) << 20)
			return f.serve(cmd.Context(), cmd.OutOrStdout(), slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil)))
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&f.policy, "policy", "", "the policy `FILE` (default: built-in routes and cache hints)")
	flags.StringVar(&f.proxy, "proxy", "127.0.0.1:8787", "`ADDR` of the reverse proxy")
	flags.StringVar(&f.extproc, "extproc", "127.0.0.1:9002", "`ADDR` of the Envoy processor, or unix:PATH")
	flags.StringVar(&f.admin, "admin", "127.0.0.1:9464", "`ADDR` of the dashboard, /metrics, /healthz and /readyz")
	flags.StringVar(&f.store, "store", "", "`STORE` of what was sent: memory, a directory, or a redis:// or rediss:// URL\n(default: prefixmesh in $XDG_STATE_HOME or ~/.local/state)")
	flags.StringVar(&f.log, "log", "", "append a JSON line per model request to `FILE`; - is standard output")
	flags.BoolVar(&f.allowExec, "allow-exec", false, allowExecUsage)
	flags.StringVar(&f.workload, "workload", "", "`NAME` for requests with no x-prefixmesh-workload header (default: the client's product name)")
	flags.StringVar(&f.record, "record", "", "write every model request, prompts included, to `FILE` for replay")
	flags.IntVar(&f.bodyMiB, "body-memory", prefixmesh.DefaultBodyBudget>>20, "`MiB` of request bodies to process at once")
	flags.IntVar(&f.cacheMiB, "cache-memory", prefixmesh.DefaultCacheBudget>>20, "`MiB` for recognising running conversations")
	flags.IntVar(&f.storeMiB, "store-size", 1024, "`MiB` that a store in a directory may grow to")
	flags.DurationVar(&f.drain, "shutdown-timeout", 20*time.Second, "how long open requests may take to finish after SIGTERM")
	flags.StringVar(&f.cert, "extproc-cert", "", "serve the processor over TLS with this PEM certificate `FILE`")
	flags.StringVar(&f.key, "extproc-key", "", "the `FILE` with that certificate's key")
	flags.StringVar(&f.clientCA, "extproc-client-ca", "", "require a client certificate signed by an authority in this PEM `FILE`")
	flags.BoolVar(&f.pprof, "pprof", false, "serve Go profiles under /debug/pprof on the admin port")
	cmd.MarkFlagsRequiredTogether("extproc-cert", "extproc-key")
	return cmd
}

func (f *serveFlags) serve(ctx context.Context, stdout io.Writer, logger *slog.Logger) (err error) {
	// What is opened is closed in reverse, so that the last request is still stored and reported.
	closing := func(closer func() error) { err = errors.Join(err, closer()) }
	upstreams, live := proxy.NewTransport(), &report.Live{}
	options := prefixmesh.Options{
		Workload: f.workload, Logger: logger, BodyBudget: int64(f.bodyMiB) << 20, CacheBudget: f.cacheMiB << 20,
		KeepAliveTransport: upstreams, Sinks: []telemetry.Sink{live},
	}
	if options.Policy, err = f.watchPolicy(ctx, logger); err != nil {
		return err
	}
	listeners, err := f.listen()
	if err != nil {
		return err
	}
	defer listeners.close()

	sdk, err := export.Setup(ctx, buildVersion())
	if err != nil {
		return err
	}
	defer func() {
		if err := sdk.Shutdown(ctx); err != nil {
			logger.Warn("the last telemetry was not exported", "error", err)
		}
	}()
	options.TracerProvider, options.MeterProvider = sdk.TracerProvider, sdk.MeterProvider

	if options.Store, err = f.openStore(logger); err != nil {
		return err
	}
	defer closing(options.Store.Close)
	if f.log != "" {
		if f.log != "-" {
			file, err := os.OpenFile(f.log, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o640)
			if err != nil {
				return fmt.Errorf("--log: %w", err)
			}
			defer closing(file.Close)
			stdout = file
		}
		log := telemetry.NewLog(stdout)
		defer closing(log.Close)
		options.Sinks = append(options.Sinks, log)
	}
	if f.record != "" {
		writer, err := recording.Create(f.record)
		if err != nil {
			return fmt.Errorf("--record: %w", err)
		}
		defer closing(writer.Close)
		options.Tap = recordTo(writer, logger)
		logger.Warn("prompts are being written to a file", "file", f.record)
	}

	engine, err := prefixmesh.New(options)
	if err != nil {
		return err
	}
	defer func() {
		ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
		defer cancel()
		if err := engine.Close(ctx); err != nil {
			logger.Warn("the last records were not stored", "error", err)
		}
	}()
	return f.run(ctx, listeners, doors{engine, upstreams, live, sdk.Metrics, logger})
}

func (f *serveFlags) watchPolicy(ctx context.Context, logger *slog.Logger) (policy.Source, error) {
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	if f.policy == "" {
		return policy.Default(), nil
	}
	watcher, err := policy.Watch(f.policy, policy.Options{AllowExec: f.allowExec}, logger)
	if err != nil {
		return nil, err
	}
	if f.store == "memory" && watcher.Policy().Edits() {
		logger.Warn("--store memory forgets every edit at a restart, which breaks running conversations; give it a directory or a redis:// URL")
	}
	go watcher.Run(ctx)
	go func() {
		for range hangups {
			watcher.Reload()
		}
	}()
	return watcher, nil
}

func (f *serveFlags) openStore(logger *slog.Logger) (guard.Store, error) {
	dir := f.store
	switch scheme, _, isURL := strings.Cut(dir, "://"); {
	case dir == "memory":
		return memstore.New(), nil
	case isURL && (scheme == "redis" || scheme == "rediss"):
		return valkeystore.Open(dir, valkeystore.WithLogger(logger))
	case isURL:
		return nil, usagef("--store takes redis:// and rediss:// URLs, not %s://", scheme)
	case dir == "":
		state := os.Getenv("XDG_STATE_HOME")
		if state == "" {
			home, err := os.UserHomeDir()
			if err != nil {
				return nil, fmt.Errorf("%w, so there is no default store; give --store a directory, or memory", err)
			}
			state = filepath.Join(home, ".local", "state")
		}
		dir = filepath.Join(state, "prefixmesh")
	}
	return filestore.Open(dir, filestore.WithMaxBytes(f.storeMiB<<20))
}

func recordTo(writer *recording.Writer, logger *slog.Logger) func(method, path string, header http.Header, body []byte) {
	started := time.Now()
	return func(method, path string, header http.Header, body []byte) {
		if err := writer.Write(recording.Request{At: time.Since(started), Method: method, Path: path, Header: header, Body: body}); err != nil {
			logger.Warn("a request was not recorded", "error", err)
		}
	}
}
