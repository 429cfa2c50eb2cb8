package planner

import (
	"time"

	"github.com/prefixmesh/prefixmesh/internal/provider"
)

const (
	// margin is the share by which another choice must be cheaper to become a workload's favourite.
	margin = 0.02
	// trialOpenings is how many first turns are marked on trust. If all are one-shot requests, their
	// write premium is 0.6% of the bill for a thousand.
	trialOpenings = 24
	// maxOpeningDebt, in prompts, bounds what one-shot requests count against marking first turns,
	// so that a few second turns outweigh any number of them.
	maxOpeningDebt = 4
	// rewriteMargin is how many times over a switch must be expected to repay giving up a warm cache.
	rewriteMargin = 2
)

// An account holds what each choice would have cost on some traffic, in input tokens, and which one
// is in favour.
type account struct {
	cost         [choices]float64
	marked, long bool
}

// review changes the favourite when another is cheaper by the margin and by one prompt, which is
// more than a single lucky gap can bring.
func (a *account) review(prompt float64) {
	prefer := func(current *bool, ifFalse, ifTrue float64) {
		kept, other := ifFalse, ifTrue
		if *current {
			kept, other = other, kept
		}
		if other < kept-max(kept*margin, prompt) {
			*current = !*current
		}
	}
	prefer(&a.long, a.cost[Short], a.cost[Long])
	prefer(&a.marked, a.cost[Unmarked], a.cost[a.ttl()])
}

func (a *account) ttl() Choice {
	if a.long {
		return Long
	}
	return Short
}

func (a *account) favourite() Choice {
	if a.marked {
		return a.ttl()
	}
	return Unmarked
}

// An epoch says when old evidence should count half: once there is enough new evidence, and enough
// time has passed for a burst of conversations to show what became of them.
type epoch struct {
	began time.Time
	turns int
}

func (e *epoch) ends(now time.Time, turns int, length time.Duration) bool {
	if e.turns++; e.turns < turns || now.Sub(e.began) < length {
		return false
	}
	*e = epoch{began: now}
	return true
}

// A workload is what has been learned about one client's use of one model.
type workload struct {
	lastUsed time.Time
	epoch    epoch

	whole account // whole conversations: how a new one should start
	later account // turns after the first: how a running one should go on
	head  account // the shared heads of first turns

	firstTurns, secondTurns, laterTurns  float64
	firstTokens, headTokens, laterTokens float64
	secondReused                         float64 // tokens that second turns repeated, beyond the shared head

	// openingGain is what marking the tails of first turns has lately saved, less its premium.
	openingGain  float64
	openings     int
	openingEpoch epoch

	gaps [choices]gaps

	markers, longTTL, headMarker trust
}

func newWorkload(t *Turn) *workload {
	start := account{marked: !t.Profile.Implicit}
	w := &workload{whole: start, later: start, head: start, epoch: epoch{began: t.Now}, openingEpoch: epoch{began: t.Now}}
	w.gaps[Short].assumeReturns()
	return w
}

func (w *workload) learn(t *Turn) {
	if !t.cacheable() {
		return
	}
	if w.epoch.ends(t.Now, 4096, 2*time.Hour) {
		w.forget()
	}
	if t.Turn == 1 {
		w.learnOpening(t)
	} else {
		w.learnReturn(t)
	}
	w.whole.review((w.firstTokens + w.laterTokens) / (w.firstTurns + w.laterTurns))
}

func (w *workload) learnOpening(t *Turn) {
	own := t.Tokens - t.Shared
	w.firstTurns++
	w.firstTokens += float64(t.Tokens)
	w.headTokens += float64(t.Shared)
	for c := range choices {
		terms := TermsOf(t.Profile, c)
		if c == Unmarked && t.Profile.Marker == provider.Breakpoint {
			terms.TTL = 0 // the automatic breakpoint lies beyond the head
		}
		head := terms.Cost(t.Shared, t.Shared, t.SharedIdle)
		w.head.cost[c] += head
		w.whole.cost[c] += head + w.costOf(t, c, own, 0)
	}
	w.head.review(w.headTokens / w.firstTurns)

	w.openings++
	if w.openingEpoch.ends(t.Now, 32, 10*time.Minute) {
		w.openingGain /= 2
	}
	premium := TermsOf(t.Profile, w.whole.ttl()).Write - TermsOf(t.Profile, Unmarked).Write
	w.openingGain = max(w.openingGain-premium*float64(own), -maxOpeningDebt*w.firstTokens/w.firstTurns)
}

func (w *workload) learnReturn(t *Turn) {
	w.laterTurns++
	w.laterTokens += float64(t.Tokens)
	for c := range choices {
		cost := w.costOf(t, c, t.Tokens, t.Reused)
		w.whole.cost[c] += cost
		w.later.cost[c] += cost
		if c != Unmarked {
			w.gaps[c].add(t, TermsOf(t.Profile, c))
		}
	}
	// This account leaves out the premium of the first write, so it takes a prompt more to convince.
	w.later.review(2 * w.laterTokens / w.laterTurns)
	if t.Turn == 2 {
		own := max(t.Reused-t.Shared, 0)
		w.secondTurns++
		w.secondReused += float64(own)
		c := w.whole.ttl()
		w.openingGain += w.costOf(t, c, own, 0) - w.costOf(t, c, own, own)
	}
}

// costOf is what tokens of this turn would have cost had its conversation always used c.
func (w *workload) costOf(t *Turn, c Choice, tokens, reused int64) float64 {
	terms := TermsOf(t.Profile, c)
	if !t.KeepAlive || c == Unmarked {
		return terms.Cost(tokens, reused, t.Idle)
	}
	limit := w.readLimit(t, c, terms)
	reads := min(readsWithin(t.Idle, terms), limit)
	// Every new token will be read in vain, up to the limit, after its conversation's last turn.
	tokensRead := float64(reads)*float64(reused) + float64(limit)*float64(tokens-reused)
	return terms.Cost(tokens, reused, t.Idle-time.Duration(reads)*readInterval(terms)) + tokensRead*terms.Read
}

func (w *workload) readLimit(t *Turn, c Choice, terms Terms) int {
	// Each conversation ends once. One-shot requests say nothing about those that have come back.
	ended := w.secondTurns
	if t.Turn <= 1 {
		ended = w.firstTurns
	}
	return w.gaps[c].bestLimit(ended, terms)
}

func (w *workload) forget() {
	for c := range choices {
		halve(&w.whole.cost[c], &w.later.cost[c], &w.head.cost[c])
		w.gaps[c].forget()
	}
	halve(&w.firstTurns, &w.secondTurns, &w.laterTurns, &w.firstTokens, &w.headTokens, &w.laterTokens, &w.secondReused)
}

func halve(sums ...*float64) {
	for _, sum := range sums {
		*sum /= 2
	}
}
