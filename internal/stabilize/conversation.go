// Package stabilize holds the head of a running conversation still when the client changes it, and
// gives a conversation the settings that it took on at its first turn.
//
// Every request leaves a checkpoint in the ledger: it says that the mesh saw the request, and holds
// what was decided for the conversation so far. The next request finds it by the history that it
// repeats, so a decision follows a conversation through forks, restarts and replicas.
package stabilize

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/prefixmesh/prefixmesh/guard"
	"github.com/prefixmesh/prefixmesh/internal/dialect"
	"github.com/prefixmesh/prefixmesh/internal/jsonspan"
	"github.com/prefixmesh/prefixmesh/internal/provider"
	"github.com/prefixmesh/prefixmesh/policy"
)

// A checkpoint that holds no decision is worth one shaped turn, and is not kept for long.
const bareCheckpointTTL = 7 * 24 * time.Hour

// state is what a checkpoint holds. Its JSON is part of the ledger's format.
type state struct {
	Tools           held      `json:"tools,omitzero"`
	System          held      `json:"system,omitzero"`
	Notes           []note    `json:"notes,omitempty"`
	Defaults        []setting `json:"defaults,omitempty"`
	DropAttribution bool      `json:"drop_attribution,omitempty"`
}

// held is one part of the head, by the identity of its elements.
type held struct {
	Sent jsonspan.Hash `json:"sent"` // what goes upstream
	Seen jsonspan.Hash `json:"seen"` // what the client sent last, which Sent and the notes add up to
}

func (s *state) encode() string {
	if s.Tools == (held{}) && s.System == (held{}) && len(s.Notes)+len(s.Defaults) == 0 && !s.DropAttribution {
		return ""
	}
	encoded, _ := json.Marshal(s) // of plain fields
	return string(encoded)
}

func decode(checkpoint string) (s state) {
	if checkpoint != "" && json.Unmarshal([]byte(checkpoint), &s) != nil {
		return state{}
	}
	return s
}

// A Conversation follows one request through the ledger's session: Open it before Recall, then
// Resume, Decide, and after Commit ask for its Edits.
type Conversation struct {
	session *guard.Session
	doc     *dialect.Request
	head    jsonspan.Hash
	// ends are where earlier requests of the conversation may have ended, the latest first.
	ends []int

	found bool
	// One of these is set if what was found is a checkpoint of these very messages.
	ownExact, ownLoose bool
	// answersKnown is set if the mesh saw the request that the tail answers.
	answersKnown bool
	inherit      string
	state        state
	// stuck is set if a change goes through only because the store cannot be used.
	stuck    bool
	absorbed bool
}

// Open lists the checkpoints that a request may continue.
func Open(session *guard.Session, doc *dialect.Request, route *policy.Route) Conversation {
	c := Conversation{session: session, doc: doc}
	c.head = doc.HeadIdentity(dialect.Catalog).Then(doc.HeadIdentity(dialect.BySystem))
	if doc.Delta {
		session.Want(answerID(doc.Continues()))
		return c
	}
	end := doc.Prefill
	// Nearly always this process saw the last turn, and it left nothing to carry on.
	if bare := c.bareID(doc.Tail); !holds(route) && !doc.Opening() {
		if checkpoint, ok := session.Known(bare); ok && checkpoint == "" {
			c.ends = []int{doc.Tail}
			session.Want(bare)
			session.Want(c.exactID(doc.Tail))
			return c
		}
	}
	c.ends = append(make([]int, 0, 5), end)
	// A request without a new answer adds what the user said since.
	for at := end - 1; at > max(doc.Tail, end-3) && doc.Items[at-1].Role != dialect.ByModel && !doc.Items[at].Has(dialect.ResultOnly); at-- {
		c.ends = append(c.ends, at)
	}
	for at, turns := doc.Tail, 0; at > doc.Head && at < end && turns < 2; at, turns = doc.TurnBefore(at), turns+1 {
		c.ends = append(c.ends, at)
	}
	for _, at := range c.ends {
		session.Want(c.exactID(at))
		session.Want(c.looseID(at))
	}
	return c
}

// exactID names the checkpoint of a request with this head and these messages.
func (c *Conversation) exactID(end int) guard.Digest { return c.doc.Chain(end).Then(c.head).Bytes() }

// looseID names the checkpoint of a request with these messages. It holds the head's identity and
// then the state, or nothing if there is no state, or ambiguous once different heads have shared it.
func (c *Conversation) looseID(end int) guard.Digest { return c.doc.Chain(end).Bytes() }

// bareID names the one checkpoint of a request that has no state. Many conversations open with the
// same words, and only a model's turn makes messages one's own.
func (c *Conversation) bareID(end int) guard.Digest {
	if c.doc.TurnBefore(end) < 0 {
		return c.exactID(end)
	}
	return c.looseID(end)
}

// holds reports whether a route has rules that give conversations a state.
func holds(route *policy.Route) bool {
	return slices.ContainsFunc(route.Rules(), func(rule string) bool { return !strings.HasPrefix(rule, "shape.") })
}

func answerID(responseID string) guard.Digest {
	return jsonspan.HashOfString("answer " + responseID).Bytes()
}

const (
	headSize  = len(guard.Digest{})
	ambiguous = "?"
)

// Resume takes up the latest checkpoint, and tells the guard whether the tail is new.
func (c *Conversation) Resume(ctx context.Context) {
	doc := c.doc
	if doc.Delta {
		c.session.TailIsNew()
		c.inherit, _ = c.session.Note(ctx, answerID(doc.Continues()))
		c.found, c.state = true, decode(c.inherit)
		return
	}
	if _, c.answersKnown = c.session.Note(ctx, c.bareID(doc.Tail)); c.answersKnown && doc.Tail > doc.Head {
		c.session.TailIsNew()
	}
	// Within a turn, a checkpoint with this very head beats one that may be another conversation's.
	turn := 0
	for turn < len(c.ends) && c.ends[turn] >= doc.Tail {
		turn++
	}
	for _, ends := range [][]int{c.ends[:turn], c.ends[turn:]} {
		for _, end := range ends {
			if checkpoint, ok := c.session.Note(ctx, c.exactID(end)); ok {
				c.found, c.ownExact, c.inherit = true, end == doc.Prefill, checkpoint
				return
			}
		}
		for _, end := range ends {
			if loose, ok := c.session.Note(ctx, c.looseID(end)); ok && loose != ambiguous && !doc.Opening() {
				c.found, c.ownLoose, c.inherit = true, end == doc.Prefill, loose[min(headSize, len(loose)):]
				return
			}
		}
	}
}

// Lost reports whether the conversation may have a held head that cannot be sent now.
func (c *Conversation) Lost() bool {
	return c.stuck || !c.found && !c.answersKnown && !c.doc.Opening() && c.session.Doubtful()
}

// Decide carries the state over to this request, and has Commit store it. If route is nil it makes
// no new edit, and a change goes through.
func (c *Conversation) Decide(ctx context.Context, route *policy.Route, profile *provider.Profile) {
	if c.doc.Delta {
		return
	}
	c.state = decode(c.inherit)
	d := decision{Conversation: c, ctx: ctx, route: route, profile: profile}
	if route != nil && c.doc.Opening() && !c.found {
		d.begin()
	}
	if route != nil || c.inherit != "" {
		d.hold(dialect.Catalog, &c.state.Tools, route != nil && route.Stabilize.Tools != "report", d.absorbTools)
		d.hold(dialect.BySystem, &c.state.System, route != nil && route.Stabilize.System != "report", d.absorbSystem)
	}

	end, checkpoint := c.doc.Prefill, c.state.encode()
	how := guard.NoteWrite{Overwrite: c.ownExact, Claim: checkpoint != c.inherit}
	if checkpoint == "" {
		// It replaces a checkpoint of another conversation's, which is then not offered to this one.
		how.TTL, how.Overwrite = bareCheckpointTTL, how.Overwrite || !c.doc.Opening()
		if c.session.Write(c.bareID(end), "", how); !c.ownExact {
			return
		}
	}
	c.session.Write(c.exactID(end), checkpoint, how)
	head := c.head.Bytes()
	loose := string(head[:]) + checkpoint
	if other, ok := c.session.Note(ctx, c.looseID(end)); ok {
		if how.Overwrite = true; !c.ownLoose && !strings.HasPrefix(other, loose[:headSize]) {
			loose = ambiguous
		}
	}
	c.session.Write(c.looseID(end), loose, how)
}

// Undo forgets what Decide chose, because it could not be stored.
func (c *Conversation) Undo(ctx context.Context, profile *provider.Profile) {
	wanted := c.state
	c.Decide(ctx, nil, profile)
	dropped := func(wanted, now held) bool { return wanted.Sent != wanted.Seen && now.Sent != wanted.Sent }
	c.stuck = c.stuck || dropped(wanted.Tools, c.state.Tools) || dropped(wanted.System, c.state.System)
}

// Adopt takes the checkpoint that Commit settled, which is another request's if that came first.
func (c *Conversation) Adopt(ctx context.Context) {
	if c.doc.Delta {
		return
	}
	if checkpoint, ok := c.session.Note(ctx, c.exactID(c.doc.Prefill)); ok {
		c.state = decode(checkpoint)
	}
}

// Legacy returns what a delta that continues this request's response must inherit, or "".
func (c *Conversation) Legacy() string { return (&state{Defaults: c.state.Defaults}).encode() }

// Absorbed reports whether the client changed a held head in this request.
func (c *Conversation) Absorbed() bool { return c.absorbed }

// Bequeath files a Legacy under the id of the response.
func Bequeath(desk guard.Desk, responseID, legacy string, retention time.Duration) {
	desk.File(answerID(responseID), legacy, retention)
}

// decision is one run of Decide.
type decision struct {
	*Conversation
	ctx     context.Context
	route   *policy.Route
	profile *provider.Profile
}

// begin takes on the settings that a conversation keeps from its first turn.
func (d *decision) begin() {
	request := d.route.Request
	for _, name := range request.DefaultKeys {
		d.state.Defaults = append(d.state.Defaults, setting{name, string(request.Defaults[name])})
	}
	d.state.DropAttribution = d.route.Stabilize.Attribution == "drop" && !d.profile.ReadsAttribution
	// A thread that expires comes back whole, with no checkpoint to say where the instruction was.
	if at, ok := d.lastUserTurn(); ok && request.FirstTurnInstruction != "" && !d.doc.Has("thread") {
		d.state.Notes = append(d.state.Notes, note{At: at, Text: request.FirstTurnInstruction})
	}
}

// hold updates one part of the head. absorb reports whether it could express the client's change
// from one copy to the other without touching the head.
func (d *decision) hold(role dialect.Role, h *held, enabled bool, absorb func(sent, seen headCopy) bool) {
	now := d.doc.HeadIdentity(role)
	from, to, replaceable := d.doc.Run(role)
	if *h != (held{}) && (now != h.Seen || now != h.Sent) {
		sent, ok := d.copyOf(d.ctx, role, h.Sent)
		seen, known := sent, ok
		if now != h.Seen && enabled {
			seen, known = d.copyOf(d.ctx, role, h.Seen)
		}
		d.stuck = d.stuck || (!ok || !known) && d.session.Doubtful()
		if !ok || !known || !replaceable || !sent.fits(d.doc, from) || now != h.Seen && (!enabled || !absorb(sent, seen)) {
			// The change goes through, and what was said about older ones would only mislead.
			d.state.Notes = slices.DeleteFunc(d.state.Notes, func(n note) bool { return n.About == about(role) })
			*h = held{}
		} else if now != h.Seen {
			d.absorbed = true
		}
	}
	if enabled && replaceable && *h == (held{}) {
		h.Sent = now
	}
	if h.Sent != (jsonspan.Hash{}) {
		h.Seen = now
		d.session.Keep(d.copyID(role, now), func() string { return copyHead(d.doc, role, from, to) })
	}
}
