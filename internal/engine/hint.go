package engine

import (
	"github.com/prefixmesh/prefixmesh/internal/dialect"
	"github.com/prefixmesh/prefixmesh/internal/hints"
	"github.com/prefixmesh/prefixmesh/internal/jsonspan"
	"github.com/prefixmesh/prefixmesh/internal/lineage"
	"github.com/prefixmesh/prefixmesh/internal/planner"
	"github.com/prefixmesh/prefixmesh/internal/provider"
	"github.com/prefixmesh/prefixmesh/policy"
)

// From this many tools on, a Claude Code request that defers none is worth a warning.
const manyTools = 50

func (x *Exchange) hintTarget() hints.Target {
	return hints.Target{Upstream: x.scope, Model: x.record.Model}
}

// hint plans how the request is cached, and adds the edits for its hints.
func (x *Exchange) hint(edits []jsonspan.Edit, doc *dialect.Request) []jsonspan.Edit {
	x.survey = hints.SurveyOf(doc)
	p := hints.Placement{Profile: x.profile, Survey: x.survey, Allowed: x.allowedHints(doc), Stream: x.record.Stream}
	if p.Allowed&hints.Markers != 0 {
		x.planMarkers(&p, doc)
	}
	if p.Allowed != 0 {
		// Requests that can share a cache begin alike.
		p.Affinity = x.lineageScope().Then(jsonspan.HashOfString(x.record.Workload))
		if doc.Start(dialect.Messages) > 0 {
			p.Affinity = p.Affinity.Then(doc.Items[0].Identity)
		}
		edits, x.placed = hints.Place(edits, doc, &p)
	}
	x.noteCaching()
	if doc.Start(dialect.System) >= manyTools && doc.Any(dialect.Attribution) && !doc.Any(dialect.Deferred) {
		x.record.Warnings = append(x.record.Warnings, "tools_not_deferred")
	}
	return edits
}

// MayAskUsage reports, before the body is read, whether Rewrite may need the response uncompressed.
func (x *Exchange) MayAskUsage() bool {
	return x.endpoint.Dialect == dialect.Chat && x.route.Mode == policy.Enforce
}

func (x *Exchange) allowedHints(doc *dialect.Request) hints.Kinds {
	if x.route.Mode != policy.Enforce || x.untouchable() {
		return 0
	}
	allowed := hints.AskUsage | hints.CacheKey | hints.Markers | hints.LongTTL
	if x.head.FixedResponse {
		allowed &^= hints.AskUsage
	}
	if x.route.Markers.Inject == "never" {
		allowed &= hints.AskUsage
	}
	// A thread stores markers that we cannot count. Whether a breakpoint unbinds reasoning is not known.
	breakpoint := x.profile.Marker == provider.Breakpoint
	unverified := breakpoint && x.profile.BoundReasoning && x.route.Markers.Inject != "always"
	clientManages := doc.Has("prompt_cache_options") || breakpoint && x.survey.Count > 0
	if x.profile.Marker == "" || doc.Delta || doc.Has("thread") || unverified || clientManages {
		allowed &^= hints.Markers | hints.LongTTL
	}
	return allowed &^ x.engine.refusals.Of(x.hintTarget(), x.record.Start)
}

func (x *Exchange) planMarkers(p *hints.Placement, doc *dialect.Request) {
	f, markers := &x.finding, x.route.Markers
	x.turn = planner.Turn{
		Workload: x.record.Workload, Profile: x.profile, Now: x.record.Start, Tokens: f.Trace.Tokens,
		Turn: f.Trace.Turn, Reused: f.Reused, Idle: f.Idle, Shared: f.Shared.Tokens, SharedIdle: f.Shared.Idle,
		ClientMarked: x.survey.Tail || markers.Inject == "always", KeepAlive: x.keepsAlive(doc),
	}
	var before lineage.Outcome
	if f.Predecessor != nil {
		before = f.Predecessor.Outcome()
		x.turn.Previous, x.turn.KeptAlive = before.Choice, before.KeptAlive
	}
	switch {
	case x.survey.Stated == dialect.LongTTL && x.survey.Tail:
		x.turn.TTL = planner.Long
	case x.survey.Stated == dialect.ShortTTL || markers.TTL == "5m" || p.Allowed&hints.LongTTL == 0:
		x.turn.TTL = planner.Short
	case markers.TTL == "1h":
		x.turn.TTL = planner.Long
	}
	x.plan = x.engine.planner.Choose(x.turn)

	p.PredecessorEnd, p.SharedEnd = doc.Tail, min(f.Shared.Items, len(doc.Items))
	if f.Added >= 0 {
		p.PredecessorEnd = len(doc.Items) - f.Added
	}
	if p.PredecessorEnd >= doc.Prefill {
		p.PredecessorEnd = 0
	}
	if x.profile.Marker == provider.Breakpoint {
		// The breakpoint may turn a string into a block, so a conversation has it throughout or not at all.
		marked := x.plan.Head != planner.Unmarked && p.SharedEnd >= doc.Head
		if !doc.Opening() {
			marked = before.HeadMarked
		}
		if x.plan, p.SharedEnd = (planner.Plan{}), doc.Head; marked || markers.Inject == "always" {
			x.plan.Head = planner.Short
		}
	}
	p.Plan = x.plan
}

// explicit reports whether the request goes out with markers that choose the provider's explicit cache.
func (x *Exchange) explicit() bool {
	return x.profile.Marker != "" && x.profile.Marker != provider.Breakpoint && (x.survey.Count > 0 || x.placed&hints.Markers != 0)
}

// noteCaching records how the request, as it goes out, asks to be cached.
func (x *Exchange) noteCaching() {
	choice, ttl := planner.Unmarked, x.profile.ImplicitTTL
	if !x.profile.Implicit {
		ttl = 0
	}
	if x.explicit() {
		choice, ttl = planner.Short, x.profile.ShortTTL
		if x.plan.Choice == planner.Long && x.placed&hints.LongTTL != 0 || x.survey.Stated == dialect.LongTTL {
			choice, ttl = planner.Long, max(x.profile.LongTTL, ttl)
		}
		if x.survey.Count == 0 && x.plan.Choice == planner.Unmarked {
			choice = planner.Unmarked // only a shared head is marked
		}
	}
	x.finding.Trace.Update(func(o *lineage.Outcome) {
		o.Choice, o.TTL, o.HeadMarked = choice, ttl, x.plan.Head != planner.Unmarked
		if x.survey.Stated == dialect.LongTTL {
			o.Choice = planner.Short // the client chooses anew with each request, and we must not carry its choice on
		}
	})
	r := &x.record
	r.Hints = x.placed.Names(x.profile.Marker)
	if x.turn.Profile != nil {
		r.HintTTL = [...]string{"none", "5m", "1h"}[choice]
		if choice == planner.Unmarked && x.profile.Implicit {
			r.HintTTL = "implicit"
		}
	}
	if x.engine.ledger.Shared() {
		x.leaveNote() // the next turn may reach another replica before this one's response has ended here
	}
}

func (x *Exchange) leaveNote() {
	if id, note := x.finding.Note(); note != nil {
		x.desk.Leave(id, note, lineage.NoteTTL)
	}
}
