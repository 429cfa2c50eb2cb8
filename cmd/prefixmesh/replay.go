package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"github.com/prefixmesh/prefixmesh/internal/provider"
	"github.com/prefixmesh/prefixmesh/internal/replay"
	"github.com/prefixmesh/prefixmesh/policy"
)

type replayFlags struct {
	replay.Config
	paidFlags
	gates             replay.Gates
	policyFiles       []string
	trace, diverge    string
	show, maxRequests int
	allowExec, asJSON bool
}

func newReplayCommand() *cobra.Command {
	var f replayFlags
	cmd := &cobra.Command{
		Use:   "replay (FILE | FOLDER)...",
		Short: "Try a policy on recorded traffic, against the simulator",
		Long: `Send recorded traffic through the mesh to a simulated provider, and show bytes, hit ratio,
breaks and cost against sending it directly.

A file is a recording from "serve --record" (it may end in .xz), or a saved conversation: one
Chat Completions body with the whole history. Each starts with a new mesh and cold caches.
Only the policy's own exec and http ops, and --diverge, reach outside this process.`,
		Example: `  prefixmesh replay traffic.jsonl
  prefixmesh replay --policy now.yaml --policy next.yaml traffic.jsonl
  prefixmesh replay --policy next.yaml --show 12 traffic.jsonl
  prefixmesh replay --fail-on-break --fail-below-target recordings/
  prefixmesh replay --trace timing.csv --provider anthropic --model claude-opus-5-5
  prefixmesh replay --policy next.yaml --diverge https://api.deepseek.com traffic.jsonl`,
		RunE: f.run,
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringArrayVar(&f.policyFiles, "policy", nil, "the policy `FILE` to try; give two to compare them (default: built-in routes and cache hints)")
	flags.StringVar(&f.Provider, "provider", "", "`NAME` of the provider for traffic whose route and host name none (default: by the wire format)")
	flags.StringVar(&f.Model, "model", "", "put this `MODEL` in every request")
	flags.StringVar(&f.Workload, "workload", "", "`NAME` for requests with no x-prefixmesh-workload header, as for serve")
	flags.BoolVar(&f.allowExec, "allow-exec", false, allowExecUsage)
	flags.BoolVar(&f.asJSON, "json", false, "print JSON")
	flags.BoolVar(&f.gates.Breaks, "fail-on-break", false, "exit with 1 if an agent's prefix breaks, or the policy gets a request rejected")
	flags.BoolVar(&f.gates.Target, "fail-below-target", false, "exit with 1 if an agent's hit ratio is below the policy's target")
	flags.IntVar(&f.show, "show", 0, "print the file's `N`th model request as the provider would get it")
	flags.StringVar(&f.trace, "trace", "", "price a CSV `FILE` of request times and sizes under each TTL; needs --provider and --model")
	flags.StringVar(&f.diverge, "diverge", "", "pay the endpoint at `URL` to answer histories raw and shaped, and compare its actions")
	flags.IntVar(&f.maxRequests, "max-requests", 30, "the most paid requests that --diverge may make")
	f.register(flags)
	for _, other := range []string{"fail-on-break", "fail-below-target"} {
		cmd.MarkFlagsMutuallyExclusive("show", "trace", "diverge", other)
	}
	return cmd
}

func (f *replayFlags) run(cmd *cobra.Command, paths []string) error {
	show := cmd.Flags().Changed("show")
	switch {
	case len(f.policyFiles) > 2:
		return usagef("--policy can be given once or twice")
	case len(f.policyFiles) > 1 && (show || f.trace != "" || f.diverge != ""):
		return usagef("--show, --trace and --diverge take one --policy")
	case f.trace != "" && (len(paths) > 0 || f.Provider == "" || f.Model == ""):
		return usagef("--trace takes --provider and --model, and no other file")
	case f.trace == "" && len(paths) == 0:
		return usagef(`give a recording, a saved conversation or a folder of them; "serve --record FILE" makes one`)
	case show && f.show < 1:
		return usagef("--show counts requests from 1")
	case f.maxRequests < replay.RequestsPerHistory:
		return usagef("--max-requests must be at least %d, which is one history", replay.RequestsPerHistory)
	}
	if err := f.loadPolicies(cmd); err != nil {
		return err
	}
	if f.trace != "" {
		return f.priceTrace(cmd)
	}
	files, err := replay.Files(paths)
	if err != nil {
		return err
	}
	f.Progress = cmd.ErrOrStderr()
	switch {
	case show && len(files) > 1:
		return usagef("--show takes one file")
	case show:
		return f.Show(cmd.Context(), cmd.OutOrStdout(), files[0], f.show)
	case f.diverge != "":
		return f.compareActions(cmd, files)
	}
	result, err := f.Replay(cmd.Context(), files)
	if err != nil {
		return err
	}
	return errors.Join(writeResult(cmd.OutOrStdout(), result, f.asJSON), result.Check(f.gates))
}

func (f *replayFlags) loadPolicies(cmd *cobra.Command) error {
	for _, file := range f.policyFiles {
		p, err := policy.Load(file, policy.Options{AllowExec: f.allowExec})
		if err != nil {
			return err
		}
		for _, warning := range p.Warnings {
			fmt.Fprintln(cmd.ErrOrStderr(), "warning:", warning)
		}
		f.Policies = append(f.Policies, replay.NamedPolicy{Name: filepath.Base(file), Policy: p})
	}
	switch {
	case len(f.Policies) == 0:
		f.Policies = []replay.NamedPolicy{{Name: "default", Policy: policy.Default()}}
	case len(f.Policies) == 2 && f.Policies[0].Name == f.Policies[1].Name:
		f.Policies[0].Name, f.Policies[1].Name = f.policyFiles[0], f.policyFiles[1]
	}
	return checkProvider(f.Policies[0].Catalog(), f.Provider)
}

func (f *replayFlags) priceTrace(cmd *cobra.Command) error {
	file, err := os.Open(f.trace)
	if err != nil {
		return err
	}
	defer file.Close()
	// A trace has no wire format, so it gets the one with the most ways to cache.
	var profiles []*provider.Profile
	for _, format := range provider.Formats() {
		profiles = append(profiles, f.Policies[0].Catalog().Lookup(f.Provider, format, f.Model))
	}
	cost, err := replay.Trace(file, slices.MaxFunc(profiles, func(a, b *provider.Profile) int {
		return cmp.Or(cmp.Compare(min(len(a.Marker), 1), min(len(b.Marker), 1)), cmp.Compare(a.LongTTL, b.LongTTL))
	}))
	if err != nil {
		return fmt.Errorf("%s: %w", f.trace, err)
	}
	if !cost.Dollars {
		fmt.Fprintf(cmd.ErrOrStderr(), "warning: %s has no listed price for %q, so costs are in input tokens\n", f.Provider, f.Model)
	}
	if f.asJSON {
		return json.NewEncoder(cmd.OutOrStdout()).Encode(map[string]replay.TraceCost{"cost": cost})
	}
	return cost.Write(cmd.OutOrStdout())
}

func (f *replayFlags) compareActions(cmd *cobra.Command, files []string) error {
	endpoint, err := f.endpoint(f.diverge)
	if err != nil {
		return err
	}
	f.Provider = cmp.Or(f.Provider, f.Policies[0].Catalog().ByHost(endpoint.Host()))
	sample, err := f.Sample(cmd.Context(), files, endpoint, f.maxRequests)
	if err != nil || !f.announce(cmd.ErrOrStderr(), sample.Statement()) {
		return err
	}
	divergence, err := sample.Compare(cmd.Context(), cmd.ErrOrStderr())
	if len(divergence.Histories) == 0 {
		return err
	}
	if err == nil && divergence.Compared == 0 {
		err = errors.New("the endpoint refused every history, so nothing was compared")
	}
	return errors.Join(writeResult(cmd.OutOrStdout(), divergence, f.asJSON), err)
}
