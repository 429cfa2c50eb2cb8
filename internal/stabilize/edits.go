package stabilize

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/prefixmesh/prefixmesh/internal/dialect"
	"github.com/prefixmesh/prefixmesh/internal/jsonspan"
	"github.com/prefixmesh/prefixmesh/internal/provider"
)

// Applied says what a conversation's state does to one request.
type Applied struct {
	// Tools and System are set if that part goes out as it was first sent, though the client changed it.
	Tools, System bool
	Attribution   bool
	Defaults      bool
	FirstTurn     bool
	// Betas are the features of Anthropic's API that the notes need.
	Betas []string

	// displaced are the client's markers on a head that was replaced.
	displaced []displacedMarker
}

type displacedMarker struct {
	role    dialect.Role
	ordinal int // among the rendered items of that role
	kind    provider.Marker
	object  string
}

// Edits adds the edits that the state calls for. Parameters are set only if generates is.
func (c *Conversation) Edits(ctx context.Context, edits []jsonspan.Edit, generates bool) ([]jsonspan.Edit, Applied) {
	var a Applied
	doc := c.doc
	line := doc.Start(dialect.System)
	if _, inList := doc.InList(min(line, len(doc.Items)-1)); inList && line < doc.Head {
		a.Attribution = c.state.DropAttribution && doc.Items[line].Has(dialect.Attribution)
	}
	edits, a.Tools = c.restore(ctx, edits, dialect.Catalog, c.state.Tools, &a)
	edits, a.System = c.restore(ctx, edits, dialect.BySystem, c.state.System, &a)
	if a.Attribution && !a.System {
		edits = append(edits, doc.Drop(line))
	}
	for _, s := range c.state.Defaults {
		if generates && !doc.Param(s.Name).Exists() {
			edits, a.Defaults = doc.Set(edits, s.Name, s.Value), true
		}
	}
	return c.insertNotes(edits, &a), a
}

func (c *Conversation) restore(ctx context.Context, edits []jsonspan.Edit, role dialect.Role, h held, a *Applied) ([]jsonspan.Edit, bool) {
	doc := c.doc
	if h == (held{}) || h.Sent == doc.HeadIdentity(role) {
		return edits, false
	}
	sent, ok := c.copyOf(ctx, role, h.Sent)
	from, to, replaceable := doc.Run(role)
	if !ok || !replaceable {
		return edits, false
	}
	var before, after []string
	ordinal := -1
	for i := from; i < to; i++ {
		switch it := doc.Items[i]; {
		case it.Has(dialect.Attribution):
			if !a.Attribution {
				before = append(before, doc.Unmarked(i))
			}
			continue
		case it.Has(dialect.Deferred):
			after = append(after, doc.Unmarked(i))
		case !it.Has(dialect.MarkerOnly):
			ordinal++
		}
		for _, m := range doc.Items[i].Markers {
			kind, object := doc.Spelled(i, m)
			a.displaced = append(a.displaced, displacedMarker{role, ordinal, kind, object})
		}
	}
	for i := range a.displaced {
		// A marker at the end stays at the end.
		if m := &a.displaced[i]; m.role == role && (m.ordinal == ordinal || m.ordinal >= len(sent.elements)) {
			m.ordinal = len(sent.elements) - 1
		}
	}
	for _, e := range sent.elements {
		before = append(before, e.json)
	}
	return append(edits, doc.Replace(from, to, append(before, after...), sent.inList)), true
}

// Remark returns the edits that put the client's markers on the restored head, given the request as it now is.
func (a *Applied) Remark(doc *dialect.Request) (edits []jsonspan.Edit) {
	last := -1
	for _, m := range a.displaced {
		from, to, _ := doc.Run(m.role)
		if from < to && doc.Items[from].Has(dialect.Attribution) {
			from++
		}
		if at := from + m.ordinal; at > last && at >= from && at < to && doc.CanMark(at) {
			edits, last = doc.Mark(edits, at, m.kind, m.object), at
		}
	}
	return edits
}

func (c *Conversation) insertNotes(edits []jsonspan.Edit, a *Applied) []jsonspan.Edit {
	if len(c.state.Notes) == 0 {
		return edits
	}
	doc := c.doc
	inside := map[int][]string{}
	for _, n := range c.state.Notes {
		if n.Text != "" {
			inside[doc.Head+n.At] = append(inside[doc.Head+n.At], n.Text)
			a.FirstTurn = a.FirstTurn || n.About == ""
		}
	}
	for _, at := range slices.Sorted(maps.Keys(inside)) {
		edits = doc.AddInside(edits, at, strings.Join(inside[at], "\n\n"))
	}
	for _, n := range c.state.Notes {
		if n.Message == "" {
			continue
		}
		// If the user went on without an answer, a system message must wait for the end of that turn.
		at := doc.Head + n.At
		for at+1 < len(doc.Items) && doc.Items[at+1].Role == dialect.ByUser {
			at++
		}
		edits, a.Betas = doc.AddAfter(edits, at, n.Message), append(a.Betas, n.Betas...)
	}
	return edits
}

// LimitFirstTurn returns the edit that lowers the output budget of a conversation's first request, if it needs one.
func LimitFirstTurn(doc *dialect.Request, limit int) []jsonspan.Edit {
	if limit <= 0 || !doc.Opening() {
		return nil
	}
	budget, path := doc.MaxTokens()
	// Anthropic rejects an output budget that leaves no room beyond the one for thinking.
	thinking := max(doc.Param("thinking.budget_tokens").Int(), doc.Param("additionalModelRequestFields.thinking.budget_tokens").Int())
	if doc.Has(path) && budget <= int64(limit) || thinking >= int64(limit) {
		return nil
	}
	return doc.Set(nil, path, strconv.Itoa(limit))
}
