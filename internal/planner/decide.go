package planner

import "github.com/prefixmesh/prefixmesh/internal/provider"

func (w *workload) plan(t *Turn) Plan {
	var plan Plan
	switch {
	case t.Profile.Marker == provider.Breakpoint:
	case t.Turn == 1:
		plan.Choice = w.open(t)
	default:
		plan.Choice = w.proceed(t)
	}
	if t.Shared > 0 {
		plan.Head = max(plan.Choice, w.markHead(t, plan.Choice))
	}
	return plan
}

// allowed returns the nearest choice that the client, the policy and the provider leave open.
func (w *workload) allowed(t *Turn, c Choice) Choice {
	switch {
	case !t.ClientMarked && (c == Unmarked || w.markers.paused(t.Now, t.Tokens)):
		return Unmarked
	case t.Profile.LongTTL == 0:
		return Short
	case t.TTL != Unmarked:
		return t.TTL
	case w.longTTL.paused(t.Now, 0):
		return Short
	}
	return max(c, Short)
}

// open chooses for a first turn. Leaving it unmarked does not commit its conversation.
func (w *workload) open(t *Turn) Choice {
	comesBack := w.openings <= trialOpenings || w.openingGain >= 0
	if t.ClientMarked || (comesBack && (w.whole.marked || !t.Profile.Implicit)) {
		return w.allowed(t, w.whole.ttl())
	}
	return Unmarked
}

// proceed chooses for a later turn: as before, unless a favourite repays the change.
func (w *workload) proceed(t *Turn) Choice {
	// A conversation that has just shown reuse is worth a cache, whatever its workload has been like.
	least := Unmarked
	if !t.Profile.Implicit && 2*t.Reused >= t.Tokens && TermsOf(t.Profile, Short).Lasts(t.Idle) {
		least = Short
	}
	best := w.allowed(t, max(t.Previous, least))
	if w.laterTokens == 0 {
		return best
	}
	// A conversation is expected to run as long as others have, or for half as long again.
	remaining := max(w.laterTurns/max(w.secondTurns, 1)-1, float64(t.Turn)/2)
	warm := t.warm()
	if warm {
		remaining /= rewriteMargin
	}
	expected := func(c Choice) float64 {
		var reused int64
		if warm && c == t.Previous {
			reused = t.Reused
		}
		return TermsOf(t.Profile, c).Cost(t.Tokens, reused, 0) + remaining*float64(t.Tokens)*w.later.cost[c]/w.laterTokens
	}
	for _, c := range [...]Choice{w.later.favourite(), w.whole.favourite()} {
		if c = w.allowed(t, max(c, least)); expected(c) < expected(best) {
			best = c
		}
	}
	return best
}

// markHead chooses for the shared head, beyond the marker that costs nothing under a marked tail.
func (w *workload) markHead(t *Turn, tail Choice) Choice {
	c := w.head.favourite()
	switch {
	case w.headMarker.paused(t.Now, 0):
		return Unmarked
	case t.Profile.Marker == provider.Breakpoint:
		return min(c, Short)
	case t.ClientMarked:
		return Unmarked // a longer TTL here could follow a shorter one of the client's
	case tail == Unmarked && t.Profile.Implicit:
		// Any marker turns the implicit cache off for the whole request.
		implicit := TermsOf(t.Profile, Unmarked)
		if t.Turn > 1 || w.head.cost[c]+w.secondReused*(implicit.Write-implicit.Read) >= w.head.cost[Unmarked] {
			return Unmarked
		}
	}
	return w.allowed(t, c)
}
