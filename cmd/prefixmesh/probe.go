package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/prefixmesh/prefixmesh/internal/probe"
	"github.com/prefixmesh/prefixmesh/internal/provider"
	"github.com/prefixmesh/prefixmesh/policy"
)

const (
	defaultKeyVariable = "PREFIXMESH_API_KEY"
	minProbeTokens     = 100
	maxProbeTokens     = 200_000
)

// paidFlags are those of the commands that spend money at the user's own endpoint.
type paidFlags struct {
	format, keyVariable string
	dryRun              bool
}

func (f *paidFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&f.format, "api", "", "`FORMAT` of the endpoint: anthropic or chat (default: by its URL)")
	flags.StringVar(&f.keyVariable, "key-env", defaultKeyVariable, "`NAME` of the environment variable that holds the endpoint's key")
	flags.BoolVar(&f.dryRun, "dry-run", false, "state the paid requests, and send none")
}

func (f *paidFlags) endpoint(address string) (*probe.Endpoint, error) {
	key := os.Getenv(f.keyVariable)
	if key == "" && f.keyVariable != defaultKeyVariable {
		return nil, usagef("--key-env takes the name of a variable that is set, not the key itself") // so it is not repeated here
	}
	endpoint, err := probe.NewEndpoint(address, f.format, key)
	if err != nil {
		return nil, usageError{err}
	}
	return endpoint, nil
}

// announce states what is about to be paid for, and reports whether to go on.
func (f *paidFlags) announce(stderr io.Writer, statement string) bool {
	fmt.Fprintln(stderr, statement)
	if os.Getenv(f.keyVariable) == "" {
		fmt.Fprintf(stderr, "%s is not set, so they carry no key.\n", defaultKeyVariable)
	}
	if f.dryRun {
		fmt.Fprintln(stderr, "Nothing was sent.")
	} else {
		fmt.Fprintln(stderr)
	}
	return !f.dryRun
}

func checkProvider(catalog *provider.Catalog, name string) error {
	if name != "" && !catalog.Has(name) {
		return usagef("--provider: %q is not one of %s", name, strings.Join(catalog.Names(), ", "))
	}
	return nil
}

func writeResult(stdout io.Writer, result interface{ Write(io.Writer) error }, asJSON bool) error {
	if !asJSON {
		return result.Write(stdout)
	}
	encoder := json.NewEncoder(stdout)
	encoder.SetIndent("", "  ")
	return encoder.Encode(result)
}

func newProbeCommand() *cobra.Command {
	var (
		p            probe.Probe
		paid         paidFlags
		providerName string
		asJSON       bool
	)
	cmd := &cobra.Command{
		Use:   "probe URL",
		Short: "Find out which kinds of caching work at your endpoint, with six paid requests",
		Long: `Send three identical requests without a cache marker and three with one, and show whether
implicit and explicit caching work there, and from which request markers pay.

The requests cost money. Their size is stated first, on standard error, and nothing is asked;
--dry-run stops there. URL is a base URL, or ends in /messages or /chat/completions. The key is
read from ` + defaultKeyVariable + `, or from the variable that --key-env names.`,
		Example: `  prefixmesh probe https://api.anthropic.com --model claude-sonnet-5-5 --key-env ANTHROPIC_API_KEY
  prefixmesh probe http://127.0.0.1:8000/v1 --model my-model --json`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			catalog := policy.Default().Catalog()
			if err := checkProvider(catalog, providerName); err != nil {
				return err
			}
			if p.Tokens < minProbeTokens || p.Tokens > maxProbeTokens {
				return usagef("--tokens must be from %d to %d", minProbeTokens, maxProbeTokens)
			}
			if p.Endpoint, err = paid.endpoint(args[0]); err != nil {
				return err
			}
			p.Profile = catalog.Lookup(cmp.Or(providerName, catalog.ByHost(p.Endpoint.Host())), p.Endpoint.Dialect.Name, p.Model)
			if !paid.announce(cmd.ErrOrStderr(), p.Statement()) {
				return nil
			}
			result, err := p.Run(cmd.Context())
			if err != nil {
				return err
			}
			return writeResult(cmd.OutOrStdout(), result, asJSON)
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&p.Model, "model", "", "the `MODEL` to ask (required)")
	flags.StringVar(&providerName, "provider", "", "`NAME` of the provider, for its rates and its kind of marker (default: by the URL's host)")
	flags.IntVar(&p.Tokens, "tokens", 5000, "size of each prompt; it must be above the model's minimum for caching")
	flags.DurationVar(&p.Pause, "pause", 3*time.Second, "wait between identical requests, for the cache to be written")
	flags.BoolVar(&asJSON, "json", false, "print JSON")
	paid.register(flags)
	_ = cmd.MarkFlagRequired("model") // it is defined above
	return cmd
}
