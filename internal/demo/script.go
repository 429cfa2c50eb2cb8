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

// Two workloads ask for an edit each, and the others get the defaults. The target suits conversations
// this short, in which every turn adds a twentieth to the prompt.
const policyFile = `version: 1
target_hit_ratio: 0.9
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
	// quirk is what the client does to each request before it sends it.
	quirk func(body []byte, now time.Time) ([]byte, error)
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
			agent: agents.Config{Markers: true, Model: "claude-sonnet-5"}, quirk: stampTime,
		},
		{
			name: "long-results", provider: "deepseek", habit: "implicit cache, long results", remedy: "cuts new tool results *",
			agent: agents.Config{Dialect: agents.Chat, Model: "deepseek-v4-pro", ResultBytes: 6000},
		},
		{
			name: "prunes-history", provider: "anthropic", habit: "clears old tool results", remedy: "cannot help; reports the cost",
			agent: agents.Config{Markers: true, Model: "claude-sonnet-5", Tools: 7}, quirk: clearOldResults,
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
		if w.quirk != nil {
			config.Client.Transport = w.withQuirk(lane)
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

func (w workload) withQuirk(lane *replay.Lane) replay.RoundTripper {
	return func(r *http.Request) (*http.Response, error) {
		defer r.Body.Close()
		body, err := io.ReadAll(r.Body)
		if err != nil {
			return nil, err
		}
		if body, err = w.quirk(body, lane.Now()); err != nil {
			return nil, err
		}
		r = r.Clone(r.Context())
		r.Body = io.NopCloser(bytes.NewReader(body))
		return lane.RoundTrip(r)
	}
}

// stampTime opens the system prompt with the date and the time, to five minutes.
func stampTime(body []byte, now time.Time) ([]byte, error) {
	const system = "system.0.text"
	stamp := now.Truncate(5 * time.Minute).Format("It is 2006-01-02 15:04.\n")
	return sjson.SetBytes(body, system, stamp+gjson.GetBytes(body, system).Str)
}

// clearOldResults empties the oldest tool result that is left, once in every ten steps.
func clearOldResults(body []byte, _ time.Time) (_ []byte, err error) {
	taken := int(gjson.GetBytes(body, "messages.#").Int()) / 2
	for step := 1; step <= taken/10 && err == nil; step++ {
		body, err = sjson.SetBytes(body, fmt.Sprintf("messages.%d.content.0.content", 2*step), "[cleared]")
	}
	return body, err
}
