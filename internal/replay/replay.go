package replay

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/prefixmesh/prefixmesh/policy"
)

// progressEvery is how often a long run says how far it is.
const progressEvery = 2 * time.Second

// Config says how traffic is replayed.
type Config struct {
	// Policies holds at least one. The first also says where the direct run goes.
	Policies []NamedPolicy
	// Provider is for traffic whose route and host name none. If it is empty, the wire format decides.
	Provider string
	// Model, if set, replaces the model of every request.
	Model string
	// Workload names the requests that have no workload header.
	Workload string
	// Progress, if set, gets a line every few seconds.
	Progress io.Writer
}

// A NamedPolicy is a policy and its name in the output.
type NamedPolicy struct {
	Name string
	*policy.Policy
}

// A Result is the outcome of a replay. Each list of runs has the direct one first, then one per policy.
type Result struct {
	Simulated bool    `json:"simulated"`
	Total     []Run   `json:"total"`
	Agents    []Agent `json:"agents"`
	// Skipped counts WebSocket frames and requests to other endpoints than a model's.
	Skipped int `json:"skipped"`
}

// An Agent is one workload in one file.
type Agent struct {
	File     string `json:"file"`
	Workload string `json:"workload"`
	Runs     []Run  `json:"runs"`
}

// A Run is some traffic, sent directly or under one policy.
type Run struct {
	Name   string  `json:"name"`
	Target float64 `json:"target_hit_ratio,omitempty"`
	Account
	// Unmatched, in a total, names the policy's own routes that no request took.
	Unmatched []string `json:"unmatched_routes,omitempty"`
}

// Replay plays each file by itself, to a new mesh and cold caches.
func (c *Config) Replay(ctx context.Context, files []string) (*Result, error) {
	var requests, finished, skipped atomic.Int64
	defer c.showProgress(func() string {
		return fmt.Sprintf("replayed %d requests; %d of %d files done", requests.Load(), finished.Load(), len(files))
	})()
	agents := make([][]Agent, len(files))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(runtime.GOMAXPROCS(0))
	for i, file := range files {
		group.Go(func() (err error) {
			defer finished.Add(1)
			agents[i], err = c.replayFile(ctx, file, &requests, &skipped)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}

	result := &Result{Simulated: true, Total: c.emptyRuns(), Agents: slices.Concat(agents...), Skipped: int(skipped.Load())}
	if len(result.Agents) == 0 {
		return nil, fmt.Errorf("nothing to replay: all %d requests are WebSocket frames or go to other endpoints than a model's", result.Skipped)
	}
	for _, agent := range result.Agents {
		for i, run := range agent.Runs {
			result.Total[i].Totals.Add(run.Totals)
		}
	}
	for i, p := range c.Policies {
		for _, route := range p.Routes {
			took := func(agent Agent) bool { return slices.Contains(agent.Runs[i+1].Routes, route.Name) }
			if total := &result.Total[i+1]; !route.Builtin && !slices.ContainsFunc(result.Agents, took) {
				total.Unmatched = append(total.Unmatched, route.Name)
			}
		}
	}
	return result, nil
}

func (c *Config) emptyRuns() []Run {
	runs := []Run{{Name: "direct"}}
	for _, p := range c.Policies {
		runs = append(runs, Run{Name: p.Name, Target: p.TargetHitRatio})
	}
	return runs
}

func (c *Config) replayFile(ctx context.Context, file string, requests, skipped *atomic.Int64) (agents []Agent, err error) {
	var lanes []*Lane
	for i := range len(c.Policies) + 1 {
		lane, laneErr := NewLane(LaneConfig{Policy: c.Policies[max(i-1, 0)].Policy, Direct: i == 0, Provider: c.Provider})
		if laneErr != nil {
			return nil, laneErr
		}
		defer func() { err = errors.Join(err, lane.Close()) }()
		lanes = append(lanes, lane)
	}
	others, err := c.eachCall(ctx, file, func(call call) error {
		requests.Add(1)
		var group errgroup.Group
		for _, lane := range lanes {
			group.Go(func() error { return lane.send(ctx, call.Request) })
		}
		return group.Wait()
	})
	if err != nil {
		return nil, err
	}
	skipped.Add(int64(others))
	for _, lane := range lanes {
		lane.Drain()
	}
	for _, workload := range slices.Sorted(maps.Keys(lanes[0].accounts)) {
		runs := c.emptyRuns()
		for i, lane := range lanes {
			runs[i].Account = *lane.accounts[workload]
		}
		agents = append(agents, Agent{file, workload, runs})
	}
	return agents, nil
}

func (c *Config) showProgress(describe func() string) (stop func()) {
	if c.Progress == nil {
		return func() {}
	}
	stopped, ticker := make(chan struct{}), time.NewTicker(progressEvery)
	go func() {
		for {
			select {
			case <-stopped:
				return
			case <-ticker.C:
				fmt.Fprintln(c.Progress, describe())
			}
		}
	}()
	return func() {
		ticker.Stop()
		stopped <- struct{}{}
	}
}

// eachShaped visits the model requests of a file, each with the body that the provider gets under the first policy.
func (c *Config) eachShaped(ctx context.Context, file string, visit func(call call, shaped []byte) error) error {
	lane, err := NewLane(LaneConfig{Policy: c.Policies[0].Policy, Provider: c.Provider})
	if err != nil {
		return err
	}
	_, err = c.eachCall(ctx, file, func(call call) error {
		if err := lane.send(ctx, call.Request); err != nil {
			return err
		}
		return visit(call, lane.Received())
	})
	return errors.Join(err, lane.Close())
}

// Gates are the conditions on which a replay fails.
type Gates struct {
	// Breaks fails on a break that reaches the provider, the client's or the mesh's, and on a
	// rejection that the direct run does not get.
	Breaks bool
	// Target fails on an agent whose hit ratio is below its policy's target.
	Target bool
}

// Check returns an error with a line for each agent and policy that fails a gate.
func (r *Result) Check(gates Gates) error {
	var failures []error
	for i, agent := range r.Agents {
		for _, run := range agent.Runs[1:] {
			t, who := run.Totals, r.label(i)+" under "+printable(run.Name)
			if gates.Breaks && len(run.Breaks) > 0 {
				failures = append(failures, fmt.Errorf("%s: the prefix breaks (%d in all), first at %s", who, t.ClientBreaks+t.MeshBreaks, run.Breaks[0]))
			}
			if direct := agent.Runs[0].Totals; gates.Breaks && t.Rejected > direct.Rejected {
				failures = append(failures, fmt.Errorf("%s: %d requests are rejected, against %d sent directly", who, t.Rejected, direct.Rejected))
			}
			if gates.Target && t.Requests > 0 && t.HitRatio() < run.Target {
				failures = append(failures, fmt.Errorf("%s: the hit ratio of %.2f%% is below the target of %.2f%%", who, 100*t.HitRatio(), 100*run.Target))
			}
		}
	}
	return errors.Join(failures...)
}
