package report

import (
	"cmp"
	"strings"
	"time"

	"github.com/prefixmesh/prefixmesh/telemetry"
)

// idleGaps end at the TTLs that providers offer.
var idleGaps = [...]struct {
	label string
	below time.Duration
}{
	{"under 1 min", time.Minute},
	{"1-5 min", 5 * time.Minute},
	{"5-30 min", 30 * time.Minute},
	{"30-60 min", time.Hour},
	{"over 1 h", 1<<63 - 1},
}

// A tally holds the sums over one stretch of time. Tallies add up.
type tally struct {
	maxNames    int // of each dimension; later ones are summed under telemetry.Other
	first, last time.Time
	groups      [len(dimensions)]map[string]*Totals
	findings    map[findingKey]*Finding
	idle        [len(idleGaps)]IdleGap
}

type findingKey struct{ kind, detail, workload, owner string }

func newTally(maxNames int) *tally {
	t := &tally{maxNames: maxNames, findings: map[findingKey]*Finding{}}
	for d := range t.groups {
		t.groups[d] = map[string]*Totals{}
	}
	return t
}

func (t *Totals) add(o *Totals) {
	t.Requests += o.Requests
	t.Failed += o.Failed
	t.UnknownUsage += o.UnknownUsage
	t.Priced += o.Priced
	t.Unpriced += o.Unpriced
	t.Breaks += o.Breaks
	t.Input += o.Input
	t.CacheRead += o.CacheRead
	t.CacheWrite += o.CacheWrite
	t.Output += o.Output
	t.Reasoning += o.Reasoning
	t.SplitOutput += o.SplitOutput
	t.Measured += o.Measured
	t.Hit += o.Hit
	t.Cost += o.Cost
	t.Saving += o.Saving
	t.Tax += o.Tax
	t.TaxTokens += o.TaxTokens
}

func totalsOf(r *telemetry.Record) Totals {
	t := Totals{Requests: 1}
	if r.Failed() {
		t.Failed = 1
	}
	if r.Purpose == telemetry.CountTokens {
		return t
	}
	n := r.Tokens
	t.Input, t.CacheRead, t.CacheWrite = n.Input.OrZero(), n.CacheRead.OrZero(), n.CacheWrite.OrZero()
	t.Output, t.Reasoning, t.TaxTokens = n.Output.OrZero(), n.Reasoning.OrZero(), r.TaxTokens
	if n.Reasoning.Known() {
		t.SplitOutput = max(t.Output, t.Reasoning)
	}
	if r.TaxTokens > 0 {
		t.Breaks = 1
	}
	if r.Priced {
		t.Priced, t.Cost, t.Saving, t.Tax = 1, r.Cost, r.Saving, r.Tax
	} else if n.Input.Known() {
		t.Unpriced = 1
	}
	if r.Generates() && r.UnknownUsage() == "" {
		t.Hits = Hits{Measured: t.Input, Hit: t.CacheRead}
	} else if r.Generates() {
		t.UnknownUsage = 1
	}
	return t
}

func (t *tally) record(r *telemetry.Record) {
	t.widen(r.Start)
	totals := totalsOf(r)
	for d, name := range [...]string{r.Workload, r.Model, r.Route} {
		t.addGroup(d, telemetry.Label(name), &totals)
	}
	if r.Generates() && r.Idle > 0 {
		gap := 0
		for gap < len(idleGaps)-1 && r.Idle >= idleGaps[gap].below {
			gap++
		}
		t.addIdle(gap, IdleGap{Requests: 1, Hits: totals.Hits})
	}
	t.findCause(r, &totals)
	t.findLeaks(r, &totals)
}

func (t *tally) widen(at time.Time) {
	if !at.IsZero() && (t.first.IsZero() || at.Before(t.first)) {
		t.first = at
	}
	if at.After(t.last) {
		t.last = at
	}
}

func (t *tally) addGroup(dimension int, name string, totals *Totals) {
	groups := t.groups[dimension]
	group := groups[name]
	if group == nil && len(groups) >= t.maxNames {
		name, group = telemetry.Other, groups[telemetry.Other]
	}
	if group == nil {
		group = new(Totals)
		groups[strings.Clone(name)] = group
	}
	group.add(totals)
}

func (t *tally) addIdle(gap int, o IdleGap) {
	t.idle[gap].Requests += o.Requests
	t.idle[gap].Measured += o.Measured
	t.idle[gap].Hit += o.Hit
}

func (t *tally) addFinding(f Finding) {
	const findingsPerName = 3
	key := findingKey{f.Kind, telemetry.Label(f.Detail), telemetry.Label(f.Workload), telemetry.Label(f.Owner)}
	sum := t.findings[key]
	if sum == nil && len(t.findings) >= findingsPerName*t.maxNames {
		key = findingKey{kind: f.Kind, workload: telemetry.Other}
		sum = t.findings[key]
	}
	if sum == nil {
		key = findingKey{own(key.kind), own(key.detail), own(key.workload), own(key.owner)}
		sum = &Finding{Kind: key.kind, Detail: key.detail, Workload: key.workload, Owner: key.owner}
		t.findings[key] = sum
	}
	if sum.At == "" {
		sum.At = own(f.At)
	}
	sum.Requests += cmp.Or(f.Requests, 1)
	sum.Tokens += f.Tokens
	sum.Calls += f.Calls
	sum.Tax += f.Tax
}

// own returns a bounded copy of s, which may be a slice of a log line or a request body.
func own(s string) string { return strings.Clone(telemetry.Label(s)) }

func (t *tally) add(o *tally) {
	t.widen(o.first)
	t.widen(o.last)
	for d, groups := range o.groups {
		for name, totals := range groups {
			t.addGroup(d, name, totals)
		}
	}
	for _, f := range o.findings {
		t.addFinding(*f)
	}
	for gap, idle := range o.idle {
		t.addIdle(gap, idle)
	}
}
