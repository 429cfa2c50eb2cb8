package planner

import "time"

// maxReads bounds the keep-alive reads of one gap. At usual prices a rewrite is cheaper long before.
const maxReads = 32

// readInterval leaves a read time to arrive before the entry expires.
func readInterval(t Terms) time.Duration { return max(t.TTL-t.TTL/20, 1) }

func readsWithin(idle time.Duration, t Terms) int {
	return int(min(idle/readInterval(t), maxReads+1))
}

// gaps counts the conversations that came back, by the number of reads that would have bridged
// their gap. The last bin holds all longer gaps.
type gaps struct {
	bins [maxReads + 2]struct {
		returns float64
		rescued float64 // the same, weighted by the share of the prompt that would have expired
	}
	idled float64 // the returns in all bins
}

// assumeReturns is the prior: whoever turns keep-alive on expects some conversations to come back.
// It weighs less than one observed gap.
func (g *gaps) assumeReturns() {
	for reads, weight := range [...]float64{1: 0.5, 2: 0.25, 3: 0.125} {
		g.bins[reads].returns, g.bins[reads].rescued = weight, weight
		g.idled += weight
	}
}

func (g *gaps) add(t *Turn, terms Terms) {
	reads := readsWithin(t.Idle, terms)
	if reads == 0 {
		return
	}
	g.idled++
	g.bins[reads].returns++
	if !terms.Lasts(t.Idle) {
		g.bins[reads].rescued += float64(t.Reused) / float64(t.Tokens)
	}
}

// bestLimit returns the number of reads per gap that would have saved most, given how many
// conversations never came back. It looks past reads that do not pay by themselves, since gaps
// often cluster around a period.
func (g *gaps) bestLimit(ended float64, terms Terms) int {
	waiting := g.idled + ended
	limit, gain, bestGain := 0, 0.0, 0.0
	for reads := 1; reads <= maxReads; reads++ {
		gain += g.bins[reads].rescued*(terms.Write-terms.Read) - waiting*terms.Read
		if gain > bestGain {
			limit, bestGain = reads, gain
		}
		waiting -= g.bins[reads].returns
	}
	return limit
}

func (g *gaps) forget() {
	halve(&g.idled)
	for i := range g.bins {
		halve(&g.bins[i].returns, &g.bins[i].rescued)
	}
}
