// Package demo runs generated agents against the simulator, directly and through the engine, with a
// policy change and a restart on the way, and prints the two bills side by side.
package demo

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/prefixmesh/prefixmesh/guard/filestore"
	"github.com/prefixmesh/prefixmesh/internal/replay"
	"github.com/prefixmesh/prefixmesh/policy"
	"github.com/prefixmesh/prefixmesh/telemetry"
	"github.com/prefixmesh/prefixmesh/telemetry/dashboard"
	"github.com/prefixmesh/prefixmesh/telemetry/report"
)

// A Result is the outcome of one run.
type Result struct {
	Rows []Row
	// Length is the simulated time that the run took.
	Length time.Duration
	// Dashboard serves the report of what went through the mesh.
	Dashboard http.Handler
}

// A Row is one workload, run both ways.
type Row struct {
	Name         string
	Direct, Mesh replay.Totals
}

// Run plays the demo. It opens no socket, and removes the folder that it makes for the store.
func Run(ctx context.Context) (*Result, error) {
	dir, err := os.MkdirTemp("", "prefixmesh-demo-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)

	live := &report.Live{Simulated: true}
	var direct, mesh *replay.Lane
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		if direct, err = replay.NewLane(replay.LaneConfig{Policy: policy.Default(), Direct: true}); err != nil {
			return err
		}
		return errors.Join(play(ctx, direct, nil), direct.Close())
	})
	group.Go(func() (err error) {
		mesh, err = playThroughMesh(ctx, dir, live)
		return err
	})
	if err := group.Wait(); err != nil {
		return nil, err
	}

	live.Now = mesh.Now
	result := &Result{Length: mesh.Elapsed(), Dashboard: dashboard.Handler(live)}
	for _, w := range workloads() {
		result.Rows = append(result.Rows, Row{w.name, direct.Accounts()[w.name].Totals, mesh.Accounts()[w.name].Totals})
	}
	return result, nil
}

func playThroughMesh(ctx context.Context, dir string, sink telemetry.Sink) (_ *replay.Lane, err error) {
	var current changingPolicy
	if err := current.set(firstCut); err != nil {
		return nil, err
	}
	store, err := filestore.Open(dir)
	if err != nil {
		return nil, err
	}
	defer func() {
		if store != nil {
			err = errors.Join(err, store.Close())
		}
	}()
	lane, err := replay.NewLane(replay.LaneConfig{Policy: &current, Store: store, Sinks: []telemetry.Sink{sink}})
	if err != nil {
		return nil, err
	}
	restart := func() (err error) {
		err, store = errors.Join(lane.Close(), store.Close()), nil
		if err != nil {
			return err
		}
		if store, err = filestore.Open(dir); err != nil {
			return err
		}
		return lane.Start(store)
	}
	err = play(ctx, lane, []event{
		{policyChangeAt, func() error { return current.set(secondCut) }},
		{restartAt, restart},
	})
	return lane, errors.Join(err, lane.Close())
}

// changingPolicy stands in for a policy file that is edited.
type changingPolicy struct{ current atomic.Pointer[policy.Policy] }

func (c *changingPolicy) Policy() *policy.Policy { return c.current.Load() }
func (*changingPolicy) LastError() error         { return nil }

func (c *changingPolicy) set(maxChars int) error {
	p, err := policy.Parse("demo", fmt.Appendf(nil, policyFile, maxChars), policy.Options{})
	if err == nil {
		c.current.Store(p)
	}
	return err
}
