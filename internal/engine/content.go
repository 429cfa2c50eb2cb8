package engine

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/prefixmesh/prefixmesh/guard"
	"github.com/prefixmesh/prefixmesh/internal/dialect"
	"github.com/prefixmesh/prefixmesh/internal/jsonspan"
	"github.com/prefixmesh/prefixmesh/internal/lineage"
	"github.com/prefixmesh/prefixmesh/internal/stabilize"
	"github.com/prefixmesh/prefixmesh/policy"
	"github.com/prefixmesh/prefixmesh/shaping"
	"github.com/prefixmesh/prefixmesh/telemetry"
)

const (
	// All the ops of a request share this, which with the store's timeouts stays below Envoy's for a message.
	opDeadline    = 4 * time.Second
	opConcurrency = 16
)

// content is what the mesh changes in what the model reads.
type content struct {
	edits   []jsonspan.Edit
	applied stabilize.Applied
	// restructured is set if the edits do more than replace texts.
	restructured bool
}

// decideContent recalls the request's forms, shapes what is new, and makes the outcome durable.
func (x *Exchange) decideContent(doc *dialect.Request) (content, *Reply) {
	session := x.openSession()
	defer session.Close()
	generates := x.endpoint.Purpose == dialect.Generate
	texts := x.listTexts(session, doc)
	conversation := stabilize.Open(session, doc, x.route)
	search := x.engine.tracker.Start(doc, x.query())
	missing := search.Missing()
	for _, id := range missing {
		session.Peek(id)
	}

	session.Recall(x.ctx)
	conversation.Resume(x.ctx)
	var rules *policy.Route
	if x.edits() {
		if session.Writable() {
			x.shape(session, doc, texts)
		}
		if !x.untouchable() && x.ctx.Err() == nil {
			rules = x.route
		}
	}
	conversation.Decide(x.ctx, rules, x.profile)

	lost := func() bool { return conversation.Lost() || session.Doubtful() && !session.CoversHistory() }
	bound := func() bool { return !x.untouchable() && x.binds() && doc.Any(dialect.Signed) }
	committed := false
	if !lost() || !bound() {
		if x.receipt, committed = session.Commit(x.ctx); !committed {
			conversation.Undo(x.ctx, x.profile)
		}
	}
	degraded := lost()
	if (degraded || !committed) && x.record.Bypass == "" {
		x.record.Bypass = bypassStoreDown
	}
	switch {
	case committed:
		conversation.Adopt(x.ctx)
	case (degraded || session.Contested()) && bound():
		return content{}, x.unavailable("prefixmesh cannot reach its store, and this conversation depends on earlier edits")
	default:
		session.Improvise()
	}

	var c content
	if !x.untouchable() {
		c = x.collectEdits(session, doc, texts, &conversation)
	}
	if generates {
		for i, id := range missing {
			if note, ok := session.Note(x.ctx, id); ok {
				search.Offer(i, note)
			}
		}
		x.desk, x.justHeld = session.Desk(), conversation.Absorbed() && len(x.record.Stabilized) > 0
		if x.mayContinue = doc.Continuable(); x.mayContinue {
			x.legacy = conversation.Legacy()
		}
		x.conclude(&search, c.applied, degraded)
	}
	return c, nil
}

func (x *Exchange) listTexts(session *guard.Session, doc *dialect.Request) []dialect.PlacedText {
	texts := doc.Texts()
	for i := range texts {
		t := &texts[i]
		text := guard.Text{
			Kind: t.Kind, Content: guard.Digest(t.Digest), Call: guard.Digest(t.CallDigest()), InTail: int(t.Item) >= doc.Tail,
			Memo: &t.Memo, Protected: t.Locked || t.Kind == shaping.Reasoning && x.profile.ProtectReasoning,
		}
		if t.Kind == shaping.ToolResult {
			if bare := guard.Digest(t.CallID.Bytes()); text.Call == (guard.Digest{}) {
				text.Call = bare
			} else if doc.Dialect.Deltas {
				text.BareCall = bare
			}
		}
		session.Add(text)
	}
	return texts
}

// shape runs the route's chains on the texts that the guard may admit an edit of, and proposes the results.
func (x *Exchange) shape(session *guard.Session, doc *dialect.Request, texts []dialect.PlacedText) {
	type job struct {
		index  int
		input  shaping.Input
		result shaping.Result
	}
	var jobs []job
	slow := false
	for i := range texts {
		chain := x.route.Shape[texts[i].Kind]
		if chain == nil {
			continue
		}
		switch refusal := session.Check(i); {
		case refusal == "" && !chain.Spares(texts[i].Len()):
			jobs, slow = append(jobs, job{index: i, input: doc.Input(&texts[i])}), slow || chain.Slow()
		case refusal != "" && session.Undecided(i) && (refusal != guard.SignedRequest || x.signed()):
			x.record.Refusals = append(x.record.Refusals, string(refusal))
		}
	}
	run := func(ctx context.Context, j *job) { j.result = x.route.Shape[j.input.Kind].Apply(ctx, j.input) }
	if slow {
		ctx, cancel := context.WithTimeout(x.ctx, opDeadline)
		defer cancel()
		var group errgroup.Group
		group.SetLimit(opConcurrency)
		for i := range jobs {
			group.Go(func() error { run(ctx, &jobs[i]); return nil })
		}
		_ = group.Wait() // no job returns an error
	} else {
		for i := range jobs {
			run(x.ctx, &jobs[i])
		}
	}
	if x.ctx.Err() != nil {
		return // if it is Envoy that gave up, it has sent the original
	}
	for _, j := range jobs {
		for _, failure := range j.result.Failures {
			x.record.OpFailures = append(x.record.OpFailures, telemetry.OpFailure(failure))
		}
		if refusal := session.Propose(j.index, j.input.Text, j.result, texts[j.index].Spell); refusal != "" {
			x.record.Refusals = append(x.record.Refusals, string(refusal))
		}
	}
}

var shapeRules = func() (names [shaping.Kinds]string) {
	for kind := range shaping.Kinds {
		names[kind] = "shape." + kind.String()
	}
	return names
}()

func (x *Exchange) collectEdits(session *guard.Session, doc *dialect.Request, texts []dialect.PlacedText, conversation *stabilize.Conversation) (c content) {
	r := &x.record
	for i := range texts {
		form, fresh := session.Form(i)
		if form == "" {
			continue
		}
		if c.edits == nil {
			c.edits = make([]jsonspan.Edit, 0, (len(texts)-i)/4+4)
		}
		span := doc.SpanOf(&texts[i])
		c.edits, x.removed = append(c.edits, jsonspan.Edit{Span: span, Text: form}), x.removed+int64(span.Len()-len(form))
		if x.credit(fresh, shapeRules[texts[i].Kind]); fresh {
			r.Shaped++
		} else {
			r.Replayed++
		}
	}
	forms, generates := len(c.edits), x.endpoint.Purpose == dialect.Generate
	c.edits, c.applied = conversation.Edits(x.ctx, c.edits, generates)
	c.restructured = len(c.edits) > forms
	x.credit(c.applied.Tools, "stabilize.tools")
	x.credit(c.applied.System, "stabilize.system")
	x.credit(c.applied.Attribution, "stabilize.attribution")
	x.credit(c.applied.Defaults, "request.defaults")
	x.credit(c.applied.FirstTurn, "request.first_turn")
	if c.applied.Tools {
		r.Stabilized = append(r.Stabilized, "tools")
	}
	if c.applied.System {
		r.Stabilized = append(r.Stabilized, "system")
	}
	return c
}

// credit records that a rule changed something.
func (x *Exchange) credit(applies bool, rule string) {
	if applies && !slices.Contains(x.record.Rules, rule) {
		x.record.Rules = append(x.record.Rules, rule)
	}
}

func (x *Exchange) lineageScope() jsonspan.Hash {
	return jsonspan.HashOfString(x.scope).Then(jsonspan.HashOfString(x.tenant))
}

// The headers by which agents label a session. The first names a sub-agent.
var sessionHeaders = [...]string{"x-claude-code-agent-id", "x-claude-code-session-id", "thread-id", "x-session-id"}

func (x *Exchange) query() lineage.Query {
	q := lineage.Query{
		Scope: x.lineageScope(), Workload: x.record.Workload, Model: x.record.Model,
		IgnoresAttribution: x.profile.ReadsAttribution, Now: x.record.Start,
	}
	for i := 0; i < len(sessionHeaders) && q.Session == ""; i++ {
		q.Session = x.head.Header.Get(sessionHeaders[i])
	}
	return q
}

// conclude diagnoses the request. Until its usage is known, it is taken to keep what its predecessor had cached.
func (x *Exchange) conclude(search *lineage.Search, applied stabilize.Applied, degraded bool) {
	x.finding = search.Conclude(lineage.Held{Tools: applied.Tools, System: applied.System, Attribution: applied.Attribution})
	var outcome lineage.Outcome
	if before := x.finding.Predecessor; before != nil && !x.finding.Broken() {
		outcome = before.Outcome()
	}
	outcome.Degraded, outcome.KeptAlive = degraded, 0
	x.finding.Trace.Update(func(o *lineage.Outcome) { *o = outcome })
	if before := x.finding.Predecessor; before != nil {
		x.engine.keeper.Drop(before)
	}
}
