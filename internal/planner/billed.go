package planner

import (
	"time"

	"github.com/prefixmesh/prefixmesh/internal/usage"
)

const (
	failuresToPause = 5
	pauseLength     = 30 * time.Minute
	// writeDelay is how long after a request began its entry may still be unreadable.
	writeDelay = 10 * time.Second
)

// trust pauses a hint that has failed several times in a row. After a pause, one failure renews it.
type trust struct {
	failures    int
	lastFailure time.Time
	// largest is the largest prompt that failed. A far larger one is still tried, since the cause
	// may be a minimum size above the profile's.
	largest int64
}

func (tr *trust) paused(now time.Time, tokens int64) bool {
	return tr.failures >= failuresToPause && tokens <= 2*tr.largest && now.Sub(tr.lastFailure) < pauseLength
}

func (tr *trust) record(t *Turn, worked bool) {
	if worked {
		*tr = trust{}
	} else {
		*tr = trust{tr.failures + 1, t.Now, max(tr.largest, t.Tokens)}
	}
}

func (w *workload) check(t *Turn, plan Plan, billed usage.Tokens) bool {
	read := billed.CacheRead > 0
	// Requests that start together all miss the head, so they count as one.
	if t.Turn == 1 && plan.Head != Unmarked && TermsOf(t.Profile, plan.Head).Lasts(t.SharedIdle) &&
		(read || t.Now.Sub(w.headMarker.lastFailure) >= writeDelay) {
		w.headMarker.record(t, read)
	}

	marked := int64(billed.Input)
	if plan.Choice == Unmarked {
		marked = marked * t.Shared / max(t.Tokens, 1)
	}
	ignored := !read && billed.CacheWrite == 0 && marked > int64(t.Profile.MinTokens)
	missed := !read && plan.Choice != Unmarked && plan.Choice == t.Previous && t.warm() && 2*t.Reused >= t.Tokens &&
		billed.CacheWrite > 0
	if read || ignored || missed {
		w.markers.record(t, read)
	}

	shortened := false
	if plan.Choice == Long && billed.CacheWrite > 0 && billed.CacheWriteLong.Known() {
		shortened = billed.CacheWriteLong == 0
		w.longTTL.record(t, !shortened)
	}
	return !ignored && !missed && !shortened
}
