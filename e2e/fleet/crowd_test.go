package fleet_test

import (
	"bytes"
	"context"
	"io"
	"math/rand/v2"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/prefixmesh/prefixmesh/internal/agents"
)

// A crowd keeps a number of conversations going, with clients that retry as SDKs do.
type crowd struct {
	provider *provider
	door     string
	running  sync.WaitGroup
	stopping atomic.Bool

	seeds                                            atomic.Uint64
	answered, retries, finished, lost, forks, drifts atomic.Int64

	// A client that changes its system prompt ends its own conversation, unless a stabiliser is in force from
	// the first turn until then. So clients do that only while mayDrift is set.
	driftMu  sync.RWMutex
	mayDrift bool
}

func startCrowd(p *provider, door string, conversations int) *crowd {
	c := &crowd{provider: p, door: door}
	for i := range conversations {
		random := rand.New(rand.NewPCG(1, uint64(i)))
		c.running.Go(func() {
			for !c.stopping.Load() {
				agent := p.agent(door, c.seeds.Add(1))
				agent.Attempts, agent.Backoff = 10, 100*time.Millisecond
				if !c.drift(agent) {
					continue
				}
				c.converse(agent, 6+random.IntN(20), random)
			}
		})
	}
	p.t.Cleanup(c.stop)
	return c
}

// stop lets every conversation finish its step.
func (c *crowd) stop() {
	c.stopping.Store(true)
	c.running.Wait()
}

func (c *crowd) allowDrift(allowed bool) {
	c.driftMu.Lock()
	defer c.driftMu.Unlock()
	c.mayDrift = allowed
}

// drift opens a conversation and changes its system prompt, if it may. It reports whether the conversation lives.
func (c *crowd) drift(agent *agents.Agent) bool {
	c.driftMu.RLock()
	defer c.driftMu.RUnlock()
	if !c.mayDrift {
		return true
	}
	if !c.step(agent) {
		return false
	}
	c.drifts.Add(1)
	agent.Client = &http.Client{Transport: newDay{c.provider}}
	return c.step(agent)
}

func (c *crowd) converse(agent *agents.Agent, turns int, random *rand.Rand) {
	var forks sync.WaitGroup
	defer forks.Wait()
	for ; turns > 0 && !c.stopping.Load(); turns-- {
		if random.IntN(20) == 0 {
			// The fork's first request is also its parent's next, and races it or comes later.
			fork, delay := agent.Fork(c.seeds.Add(1)), time.Duration(random.IntN(2)*random.IntN(1000))*time.Millisecond
			c.forks.Add(1)
			forks.Go(func() {
				time.Sleep(delay)
				for range 3 {
					if !c.step(fork) {
						return
					}
				}
			})
		}
		if !c.step(agent) {
			return
		}
	}
	c.finished.Add(1)
}

func (c *crowd) step(agent *agents.Agent) bool {
	turn, err := agent.Step(context.Background())
	c.retries.Add(int64(turn.Attempts - 1))
	if err == nil {
		c.answered.Add(1)
	} else if c.lost.Add(1) <= 5 {
		assert.NoError(c.provider.t, err, "%s: conversation %d was lost", time.Now().Format(time.StampMilli), agent.Seed)
	}
	return err == nil
}

// newDay adds a line to the system prompt of every request.
type newDay struct{ next http.RoundTripper }

func (d newDay) RoundTrip(r *http.Request) (*http.Response, error) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return nil, err
	}
	const opening = `"system":[{"type":"text","text":"`
	body = bytes.Replace(body, []byte(opening), []byte(opening+`Today is Sunday.\n`), 1)
	r = r.Clone(r.Context())
	r.Body, r.GetBody, r.ContentLength = io.NopCloser(bytes.NewReader(body)), nil, int64(len(body))
	return d.next.RoundTrip(r)
}
