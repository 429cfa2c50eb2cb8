package report

import (
	"cmp"
	"slices"

	"github.com/prefixmesh/prefixmesh/telemetry"
)

const maxReportNames = 5000

// A builder gathers one Report from any number of sources.
type builder struct {
	query      Query
	tally      *tally
	details    details
	coldStarts coldStarts
	rules      map[telemetry.Rule]int64
	report     Report // what needs no summing
}

func newBuilder(q Query) *builder {
	return &builder{query: q, tally: newTally(maxReportNames), coldStarts: coldStarts{}, rules: map[telemetry.Rule]int64{}}
}

func (b *builder) record(r *telemetry.Record) {
	b.tally.record(r)
	b.coldStarts.record(r, b.tally)
	b.details.record(r)
}

// merge adds the Report of another instance to the same query.
func (b *builder) merge(r *Report) {
	b.tally.widen(r.From)
	b.tally.widen(r.To)
	for _, g := range r.Groups {
		b.tally.addGroup(b.query.dimension(), g.Name, &g.Totals)
	}
	for _, f := range slices.Concat(r.Causes, r.Leaks) {
		if derived := f.Kind == "thinking" || f.Kind == "unused_rule"; !derived {
			b.tally.addFinding(f)
		}
	}
	for gap, idle := range r.Idle[:min(len(r.Idle), len(idleGaps))] {
		b.tally.addIdle(gap, idle)
	}
	b.details.add(b.query, r.Recent, r.Compactions, r.Conversations)
	for _, rule := range r.Rules {
		b.rules[telemetry.Rule{Route: rule.Route, Name: rule.Name}] += rule.Matches
	}
	b.report.Instances = append(b.report.Instances, r.Instances...)
	b.report.Simulated = b.report.Simulated || r.Simulated
	b.report.Target = max(b.report.Target, r.Target)
}

func (b *builder) build() *Report {
	r := &b.report
	r.Version, r.By, r.From, r.To = version, dimensions[b.query.dimension()], b.tally.first, b.tally.last
	r.Target = cmp.Or(b.query.Target, r.Target, defaultTarget)
	r.Instances = append([]Instance{}, r.Instances...)
	b.buildGroups(r)
	b.buildRules(r)
	b.buildFindings(r)
	for gap, idle := range b.tally.idle {
		idle.Label, idle.HitRatio = idleGaps[gap].label, ratio(idle.Hit, idle.Measured)
		r.Idle = append(r.Idle, idle)
	}
	r.Recent, r.Compactions = b.details.recent.newest(shownRecent), b.details.compactions.newest(shownRecent)
	r.Conversations = []Conversation{}
	for _, c := range b.details.ranked()[:min(len(b.details.conversations), shownConversations)] {
		r.Conversations = append(r.Conversations, *c)
	}
	return r
}

func newGroup(name string, t Totals, target float64) Group {
	g := Group{Name: name, Totals: t, HitRatio: ratio(t.Hit, t.Measured), ReasoningShare: ratio(t.Reasoning, t.SplitOutput), Verdict: "unknown"}
	switch {
	case g.HitRatio == nil:
	case *g.HitRatio < target:
		g.Verdict = "missed"
	case t.UnknownUsage == 0:
		g.Verdict = "met"
	}
	return g
}

func (b *builder) buildGroups(r *Report) {
	r.Groups = []Group{}
	for name, totals := range b.tally.groups[b.query.dimension()] {
		r.Groups = append(r.Groups, newGroup(name, *totals, r.Target))
	}
	slices.SortFunc(r.Groups, func(a, b Group) int {
		return cmp.Or(cmp.Compare(b.Cost, a.Cost), cmp.Compare(b.Input, a.Input), cmp.Compare(a.Name, b.Name))
	})
	var total Totals
	for _, g := range r.Groups {
		total.add(&g.Totals)
	}
	r.Total = newGroup("total", total, r.Target)
}

func (b *builder) buildRules(r *Report) {
	r.Rules = []Rule{}
	for rule, matches := range b.rules {
		r.Rules = append(r.Rules, Rule{rule.Route, rule.Name, matches})
	}
	slices.SortFunc(r.Rules, func(a, b Rule) int { return cmp.Or(cmp.Compare(a.Route, b.Route), cmp.Compare(a.Name, b.Name)) })
}

func (b *builder) buildFindings(r *Report) {
	var all []Finding
	for _, f := range b.tally.findings {
		all = append(all, *f)
	}
	for _, g := range r.Groups {
		if g.Reasoning > g.Output/2 {
			f := Finding{Kind: "thinking", Detail: g.Name, Requests: g.Requests, Tokens: g.Reasoning}
			if r.By == "workload" {
				f.Workload, f.Detail = g.Name, ""
			}
			all = append(all, f)
		}
	}
	for _, rule := range r.Rules {
		if rule.Matches == 0 && r.Total.Requests > 0 {
			all = append(all, Finding{Kind: "unused_rule", Detail: rule.Name + " on route " + rule.Route})
		}
	}
	slices.SortFunc(all, func(a, b Finding) int {
		return cmp.Or(cmp.Compare(b.Tax, a.Tax), cmp.Compare(b.Tokens, a.Tokens), cmp.Compare(b.Requests, a.Requests),
			cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Workload, b.Workload), cmp.Compare(a.Detail, b.Detail), cmp.Compare(a.Owner, b.Owner))
	})
	r.Causes, r.Leaks = []Finding{}, []Finding{}
	for _, f := range all {
		list, a := &r.Leaks, leaks[f.Kind]
		if cause, ok := causes[f.Kind]; ok {
			list, a = &r.Causes, cause
		}
		f.Title, f.Fix = cmp.Or(a.title, f.Kind), a.fix
		*list = append(*list, f)
	}
}
