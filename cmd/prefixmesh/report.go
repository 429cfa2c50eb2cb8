package main

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/prefixmesh/prefixmesh/telemetry/report"
)

func newReportCommand() *cobra.Command {
	const localAdmin = "http://127.0.0.1:9464"
	var (
		by, since, until, formatName string
		asJSON                       bool
		target                       float64
	)
	cmd := &cobra.Command{
		Use:   "report [LOG | ADMIN_URL]...",
		Short: "Show which agent lost how much money, why, and what to change",
		Long: `Show hit ratio against target, spend, and the costliest causes with a fix for each.

A source is a request log written by "serve --log" (it may end in .gz; - is standard
input), or the URL of a running mesh's admin port. Several sources are summed.
With none, it asks ` + localAdmin + `.`,
		Example: `  prefixmesh report
  prefixmesh report --by model --since 7d logs/*.jsonl
  prefixmesh report --format csv http://mesh-0:9464 http://mesh-1:9464`,
		RunE: func(cmd *cobra.Command, sources []string) error {
			query, err := report.ParseQuery(by, since, until, time.Now())
			if err != nil {
				return usageError{err}
			}
			if query.Target = target; cmd.Flags().Changed("target") && !isRatio(target) {
				return usagef("--target: %v is not a ratio above 0 and at most 1, such as 0.95", target)
			}
			if asJSON {
				formatName = string(report.JSON)
			}
			format, err := report.ParseFormat(formatName)
			if err != nil {
				return usageError{err}
			}
			if len(sources) == 0 {
				sources = []string{localAdmin}
			}
			r, err := report.Read(cmd.Context(), query, cmd.InOrStdin(), sources...)
			if err != nil {
				return err
			}
			return r.Write(cmd.OutOrStdout(), format)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&by, "by", "workload", "group by workload, model or route")
	flags.StringVar(&since, "since", "", "start of the range: an age (90m, 7d), a date or an RFC 3339 time")
	flags.StringVar(&until, "until", "", "end of the range, in the same forms")
	flags.StringVar(&formatName, "format", string(report.Table), "table, json or csv")
	flags.BoolVar(&asJSON, "json", false, "the same as --format json")
	flags.Float64Var(&target, "target", 0, "hit ratio to report against (default: the policy's)")
	return cmd
}

func isRatio(f float64) bool { return f > 0 && f <= 1 }
