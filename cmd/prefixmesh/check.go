package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/prefixmesh/prefixmesh/policy"
)

const allowExecUsage = "let the policy's exec ops run programs"

func newCheckCommand() *cobra.Command {
	var options policy.Options
	cmd := &cobra.Command{
		Use:   "check FILE",
		Short: "Validate a policy file",
		Long: `Validate a policy file as serve would, and warn about rules that are known to harm agents.
An invalid file gives its line and the cause, and exit code 1. Warnings do not change the exit code.`,
		Example: "  prefixmesh check policy.yaml",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			p, err := policy.Load(args[0], options)
			if err != nil {
				return err
			}
			for _, warning := range p.Warnings {
				fmt.Fprintln(cmd.ErrOrStderr(), "warning:", warning)
			}
			fmt.Fprintf(cmd.OutOrStdout(), "%s: ok (mode %s, hash %s)\n", args[0], p.Mode, p.Hash)
			return nil
		},
	}
	cmd.Flags().BoolVar(&options.AllowExec, "allow-exec", false, allowExecUsage)
	return cmd
}
