// Package planner chooses how a request is cached, by what each way would have cost its workload.
// It knows nothing of JSON or HTTP: the caller places the markers.
//
// For each model request on a route that may add hints:
//
//	plan := p.Choose(turn)        // once, before forwarding; keep plan.Choice for the successor's Turn.Previous
//	p.Billed(turn, plan, tokens)  // after a successful response, if the plan's markers were sent
//	p.KeepAlive(turn, plan.Choice, reads) // if keep-alive is on: after the response, and after each read
//
// Token-counting requests and keep-alive reads are not turns.
package planner

import (
	"strings"
	"sync"
	"time"

	"github.com/prefixmesh/prefixmesh/internal/provider"
	"github.com/prefixmesh/prefixmesh/internal/usage"
)

// Choice is a way to cache a prefix. A greater one lasts longer.
type Choice uint8

// The choices.
const (
	Unmarked Choice = iota // no marker: the provider's implicit cache, or none
	Short                  // a marker that states no TTL
	Long                   // a marker that asks for the profile's LongTTL
	choices
)

func (c Choice) String() string { return [choices]string{"unmarked", "short", "long"}[c] }

// A Turn is one request. Token counts may be estimates, but all on one scale.
type Turn struct {
	Workload string
	Profile  *provider.Profile
	Now      time.Time
	Tokens   int64 // of the whole prompt

	Turn     int           // 1 if there is no predecessor, else one more than the predecessor's
	Reused   int64         // leading tokens that repeat the predecessor's
	Idle     time.Duration // since the predecessor began
	Previous Choice        // the predecessor's
	// KeptAlive is how long after the predecessor began its last keep-alive read did, or zero.
	KeptAlive time.Duration

	// Shared is the size of a head that another conversation has sent too. Give it on every turn.
	Shared     int64
	SharedIdle time.Duration // since any conversation last sent that head

	// ClientMarked rules out Unmarked: the client placed markers, or the policy says inject: always.
	ClientMarked bool
	// TTL is Short or Long if the policy or the client has fixed it, and else zero.
	TTL Choice
	// KeepAlive says that idle conversations get the reads that Planner.KeepAlive asks for.
	KeepAlive bool
}

// A Plan says which markers a request should carry. The zero Plan is none.
type Plan struct {
	// Choice is for the conversation: the new tail, where the predecessor ended, and the client's
	// bare markers. It is always Unmarked where the profile's marker is a Breakpoint, since the
	// provider's automatic one does that work.
	Choice Choice
	// Head is for the end of the Shared head. With an Unmarked Choice, only the head is worth
	// marking. If there is a head, it is never less than Choice, so TTLs never rise.
	Head Choice
}

// Explicit reports whether the plan has any marker.
func (p Plan) Explicit() bool { return p != Plan{} }

// Terms are the conditions of a Choice: how long an entry lasts, and what a token costs as a
// multiple of the input price.
type Terms struct {
	TTL         time.Duration // zero if nothing is cached
	Read, Write float64
}

// TermsOf returns the terms of c, or of the next lower choice if the profile lacks it.
func TermsOf(p *provider.Profile, c Choice) Terms {
	switch {
	case p.Marker != "" && c == Long && p.LongTTL > 0:
		return Terms{p.LongTTL, p.Rates.Read, p.Rates.WriteLong}
	case p.Marker != "" && c != Unmarked:
		return Terms{p.ShortTTL, p.Rates.Read, p.Rates.Write}
	case p.Implicit:
		return Terms{p.ImplicitTTL, p.Rates.ImplicitRead, p.Rates.ImplicitWrite}
	}
	return Terms{0, 1, 1}
}

// Lasts reports whether an entry is still there after being idle that long.
func (t Terms) Lasts(idle time.Duration) bool { return t.TTL > 0 && idle <= t.TTL }

// Cost prices a prompt of which the first reused tokens were last cached idle ago.
func (t Terms) Cost(tokens, reused int64, idle time.Duration) float64 {
	if !t.Lasts(idle) {
		reused = 0
	}
	return float64(reused)*t.Read + float64(tokens-reused)*t.Write
}

const (
	maxWorkloads   = 4096
	maxWorkloadLen = 256
	evictionSample = 8
)

// A Planner learns from the turns of a bounded number of workloads. The zero value is ready, and
// it is safe for concurrent use.
type Planner struct {
	mu        sync.Mutex
	workloads map[workloadKey]*workload
}

// workloadKey holds names, not the profile's address, so that learning outlives a policy reload.
type workloadKey struct{ name, provider, format, model string }

// New returns a Planner that has seen no traffic.
func New() *Planner { return &Planner{} }

// Choose learns from a turn and plans its markers.
func (p *Planner) Choose(t Turn) Plan {
	if t.Profile.Marker == "" {
		return Plan{}
	}
	t.normalize()
	p.mu.Lock()
	defer p.mu.Unlock()
	w := p.workload(&t)
	w.learn(&t)
	return w.plan(&t)
}

// Billed compares a response's usage with what the plan should have brought about, and reports
// false if a marker provably had no effect. A hint that keeps failing is left out for a while.
func (p *Planner) Billed(t Turn, plan Plan, billed usage.Tokens) (effective bool) {
	if !plan.Explicit() || !billed.Input.Known() || !billed.CacheRead.Known() {
		return true
	}
	t.normalize()
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.workload(&t).check(&t, plan, billed)
}

// KeepAlive says whether the conversation whose last request was t, cached as c, is worth one more
// read after those already made. The read is due at t.Now plus after, unless a new turn comes first.
// The answer depends only on the gaps that the workload has shown; the budget is the caller's.
func (p *Planner) KeepAlive(t Turn, c Choice, reads int) (after time.Duration, worth bool) {
	if c == Unmarked || t.Profile.Marker == "" || !t.cacheable() {
		return 0, false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	terms := TermsOf(t.Profile, c)
	if reads >= p.workload(&t).readLimit(&t, c, terms) {
		return 0, false
	}
	return time.Duration(reads+1) * readInterval(terms), true
}

func (t *Turn) cacheable() bool { return t.Tokens >= max(int64(t.Profile.MinTokens), 1) }

// normalize leaves only what a provider could read from its cache in Reused and Shared.
func (t *Turn) normalize() {
	for _, part := range []*int64{&t.Reused, &t.Shared} {
		if *part = min(*part, t.Tokens); *part < int64(t.Profile.MinTokens) {
			*part = 0
		}
	}
	if t.Turn = max(t.Turn, 1); t.Reused > 0 {
		t.Turn = max(t.Turn, 2)
	} else if t.Previous == Unmarked {
		t.Turn = 1 // nothing was cached before, as when a conversation has just outgrown the minimum
	}
	t.Idle = max(t.Idle, 0)
}

// warm reports whether the predecessor's entry should still be there.
func (t *Turn) warm() bool {
	return t.Reused > 0 && TermsOf(t.Profile, t.Previous).Lasts(t.Idle-t.KeptAlive)
}

func (p *Planner) workload(t *Turn) *workload {
	key := workloadKey{t.Workload[:min(len(t.Workload), maxWorkloadLen)], t.Profile.Provider, t.Profile.Format, t.Profile.Model}
	w := p.workloads[key]
	if w == nil {
		if p.workloads == nil {
			p.workloads = map[workloadKey]*workload{}
		}
		if len(p.workloads) >= maxWorkloads {
			p.evict()
		}
		key.name = strings.Clone(key.name)
		w = newWorkload(t)
		p.workloads[key] = w
	}
	w.lastUsed = t.Now
	return w
}

// evict forgets the longest unused of a few workloads, which a map's order picks at random.
func (p *Planner) evict() {
	var victim workloadKey
	var oldest *workload
	sampled := 0
	for key, w := range p.workloads {
		if oldest == nil || w.lastUsed.Before(oldest.lastUsed) {
			victim, oldest = key, w
		}
		if sampled++; sampled == evictionSample {
			break
		}
	}
	delete(p.workloads, victim)
}
