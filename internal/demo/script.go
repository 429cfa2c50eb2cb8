package demo

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"time"

	"github.com/tidwall/gjson"
	"github.com/tidwall/sjson"

	"github.com/prefixmesh/prefixmesh/internal/agents"
	"github.com/prefixmesh/prefixmesh/internal/replay"
)

// Two workloads get the default policy. The others ask for an edit each.
const policyFile = `version: 1
routes:
  - name: hold-system
    match: {workload: dated-prompt}
    stabilize: {system: append}
  - name: cut-results
    match: {workload: long-results}
    shape:
      tool_result: [{op: truncate, max_chars: %d}]
`

const (
	conversations = 3 // of each workload
	steps         = 24
	stagger       = 20 * time.Minute // between the starts of a workload's conversations
	stepTime      = 40 * time.Second
	stepsPerPause = 4

	// Both fall in the middle of conversations of every workload.
	policyChangeAt = 25 * time.Minute
	restartAt      = 50 * time.Minute

	firstCut, secondCut = 4000, 2000
)

type workload struct {
	name, provider string
	habit, remedy  string
	agent          agents.Config
	pause          time.Duration // after every few steps
	dated          bool
}

func workloads() []workload {
	return []workload{
		{
			name: "no-markers", provider: "anthropic", habit: "never asks for caching", remedy: "adds cache markers",
		},
		{
			name: "slow-reviews", provider: "anthropic", habit: "idles past the 5m TTL", remedy: "learns to ask for 1h",
			agent: agents.Config{Markers: true, Tools: 8}, pause: 8 * time.Minute,
		},
		{
			name: "dated-prompt", provider: "anthropic", habit: "time in the system prompt", remedy: "moves the change to the tail *",
			// Newer models would refuse the direct run, since they bind their reasoning to the prefix.
			agent: agents.Config{Markers: true, Model: "claude-sonnet-5"}, dated: true,
		},
		{
			name: "long-results", provider: "deepseek", habit: "implicit cache, long results", remedy: "cuts new tool results *",
			agent: agents.Config{Dialect: agents.Chat, Model: "deepseek-v4-pro", ResultBytes: 6000},
		},
	}
}

type event struct {
	at time.Duration
	do func() error
}

// play runs every conversation through a lane, in the order of their steps and of the other events.
func play(ctx context.Context, lane *replay.Lane, events []event) error {
	for i, w := range workloads() {
		config := w.agent
		config.BaseURL, config.Client = "http://mesh.invalid/"+w.provider, &http.Client{Transport: lane}
		config.Header, config.Attempts = http.Header{replay.WorkloadHeader: {w.name}}, 1
		if w.dated {
			config.Client.Transport = stampTime(lane)
		}
		for c := range conversations {
			config.Seed = uint64(i*conversations + c + 1)
			agent := agents.New(config)
			for step := range steps {
				at := time.Duration(c)*stagger + time.Duration(step)*stepTime + time.Duration(step/stepsPerPause)*w.pause
				events = append(events, event{at, func() error {
					if _, err := agent.Step(ctx); err != nil {
						return fmt.Errorf("%s, step %d: %w", w.name, step+1, err)
					}
					return ctx.Err()
				}})
			}
		}
	}
	slices.SortStableFunc(events, func(a, b event) int { return cmp.Compare(a.at, b.at) })
	for _, e := range events {
		lane.Wait(e.at - lane.Elapsed())
		if err := e.do(); err != nil {
			return err
		}
	}
	return nil
}

// stampTime is a client that opens its system prompt with the date and the time, to five minutes.
func stampTime(lane *replay.Lane) replay.RoundTripper {
	const system = "system.0.text"
	return func(r *http.Request) (*http.Response, error) {
		defer r.Body.Close()
		body, err := io.ReadAll(r.Body)
		if err != nil {
			return nil, err
		}
		now := lane.Now().Truncate(5 * time.Minute).Format("It is 2006-01-02 15:04.\n")
		if body, err = sjson.SetBytes(body, system, now+gjson.GetBytes(body, system).Str); err != nil {
			return nil, err
		}
		stamped := r.Clone(r.Context())
		stamped.Body = io.NopCloser(bytes.NewReader(body))
		return lane.RoundTrip(stamped)
	}
}
