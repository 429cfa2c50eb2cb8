package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"

	"github.com/spf13/cobra"

	"github.com/prefixmesh/prefixmesh/internal/demo"
)

func newDemoCommand() *cobra.Command {
	var address string
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "See it work on generated agents, with no key and no network",
		Long: `Run generated agents against a simulated provider, once directly and once through the mesh, with
a policy change and a restart on the way, and print hit ratio, breaks and cost side by side.`,
		Example: `  prefixmesh demo
  prefixmesh demo --serve 127.0.0.1:9464`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			ctx, stdout := cmd.Context(), cmd.OutOrStdout()
			var listener net.Listener
			if address != "" {
				if listener, err = net.Listen("tcp", address); err != nil {
					return fmt.Errorf("--serve: %w; give it a free HOST:PORT", err)
				}
				defer listener.Close()
			}
			result, err := demo.Run(ctx)
			if err != nil {
				return err
			}
			if err := result.Write(stdout); err != nil {
				return err
			}
			if listener == nil {
				fmt.Fprintln(stdout, "\nSee this run in the dashboard: prefixmesh demo --serve 127.0.0.1:9464")
				return nil
			}
			fmt.Fprintf(stdout, "\nThe dashboard of this run is at http://%s/ until Ctrl-C.\n", listener.Addr())
			server := newHTTPServer(result.Dashboard, slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil)))
			context.AfterFunc(ctx, func() { _ = server.Close() })
			if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
				return err
			}
			return nil
		},
	}
	cmd.Flags().StringVar(&address, "serve", "", "afterwards, serve the filled dashboard on `ADDR`")
	return cmd
}
