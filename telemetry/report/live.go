package report

import (
	"cmp"
	"math"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/prefixmesh/prefixmesh/telemetry"
)

const (
	maxPeriods   = 64
	maxLiveNames = 200
	maxRules     = 4096
)

// Live is a telemetry.Sink that can report on what it has seen, and the handler of /api/report.
// The zero value is ready to use.
type Live struct {
	Simulated bool             // marks every report as simulated
	Now       func() time.Time // for ages in a query; nil means time.Now

	mu         sync.Mutex
	periods    []period // in order of time
	details    details
	coldStarts coldStarts
	matches    map[telemetry.Rule]int64
	state      func() telemetry.State
}

// A period is a minute at first, and is joined to its neighbours as it ages.
type period struct {
	start, end time.Time
	*tally
}

// Record counts one request.
func (l *Live) Record(r *telemetry.Record) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.matches == nil {
		l.matches, l.coldStarts = map[telemetry.Rule]int64{}, coldStarts{}
	}
	t := l.tallyAt(r.Start)
	if r.Dialect == "" {
		t.widen(r.Start)
		t.addFinding(Finding{Kind: "bypass", Detail: cmp.Or(r.Bypass, "unknown"), Workload: r.Workload})
		return
	}
	t.record(r)
	l.coldStarts.record(r, t)
	l.details.record(r)
	for _, name := range r.Rules {
		if rule := (telemetry.Rule{Route: r.Route, Name: name}); len(l.matches) < maxRules || l.matches[rule] > 0 {
			l.matches[rule]++
		}
	}
}

func (l *Live) tallyAt(at time.Time) *tally {
	if len(l.periods) > maxPeriods {
		l.joinTwoPeriods()
	}
	i := len(l.periods)
	for i > 0 && at.Before(l.periods[i-1].start) {
		i--
	}
	if i > 0 && at.Before(l.periods[i-1].end) {
		return l.periods[i-1].tally
	}
	start := at.Truncate(time.Minute)
	l.periods = slices.Insert(l.periods, i, period{start, start.Add(time.Minute), newTally(maxLiveNames)})
	return l.periods[i].tally
}

// joinTwoPeriods joins the neighbours that are shortest for their age, so that a range is always
// about equally exact for its length.
func (l *Live) joinTwoPeriods() {
	newest := l.periods[len(l.periods)-1].end
	best, bestShare := 0, math.Inf(1)
	for i, p := range l.periods[:len(l.periods)-1] {
		if share := l.periods[i+1].end.Sub(p.start).Seconds() / newest.Sub(p.start).Seconds(); share < bestShare {
			best, bestShare = i, share
		}
	}
	l.periods[best].add(l.periods[best+1].tally)
	l.periods[best].end = l.periods[best+1].end
	l.periods = slices.Delete(l.periods, best+1, best+2)
}

// Observe sets where the policy's target, rules and state come from. A telemetry.Recorder calls it for its sinks.
func (l *Live) Observe(state func() telemetry.State) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.state = state
}

// Report answers a query. Its range grows to whole periods: From and To say what was counted.
func (l *Live) Report(q Query) *Report {
	b := newBuilder(q)
	b.report.Simulated = l.Simulated
	l.mu.Lock()
	observe := l.state
	l.mu.Unlock()
	var state telemetry.State
	if observe != nil {
		state = observe()
		b.report.Target = state.TargetHitRatio
		b.report.Instances = []Instance{{PolicyHash: state.PolicyHash, PolicyError: state.PolicyError, StoreHealthy: state.StoreHealthy}}
	}
	l.copyTo(b, state.Rules)
	return b.build()
}

func (l *Live) copyTo(b *builder, rules []telemetry.Rule) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, p := range l.periods {
		if b.query.overlaps(p.first, p.last) {
			b.tally.add(p.tally)
		}
	}
	for _, rule := range rules {
		b.rules[rule] = l.matches[rule]
	}
	var conversations []Conversation
	for _, c := range l.details.ranked() {
		if len(conversations) < shownConversations && b.query.overlaps(c.Steps[0].Time, c.lastSeen()) {
			conversations = append(conversations, *c)
		}
	}
	b.details.add(b.query, l.details.recent.newest(maxRecent), l.details.compactions.newest(maxRecent), conversations)
}

// ServeHTTP answers with a report. Its parameters are by, since, until and format, which is json by default.
func (l *Live) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		w.Header().Set("Allow", "GET, HEAD")
		http.Error(w, "use GET", http.StatusMethodNotAllowed)
		return
	}
	now := time.Now
	if l.Now != nil {
		now = l.Now
	}
	params := r.URL.Query()
	q, queryErr := ParseQuery(params.Get("by"), params.Get("since"), params.Get("until"), now())
	format, formatErr := ParseFormat(cmp.Or(params.Get("format"), string(JSON)))
	if err := cmp.Or(queryErr, formatErr); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	w.Header().Set("Content-Type", contentTypes[format])
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
	_ = l.Report(q).Write(w, format) // it fails only when the client has gone
}
