// Package hints places cache markers and the other parameters that ask a provider for caching or
// for usage. None of them changes what the model reads.
package hints

import (
	"encoding/hex"
	"slices"
	"strings"
	"time"

	"github.com/prefixmesh/prefixmesh/internal/dialect"
	"github.com/prefixmesh/prefixmesh/internal/jsonspan"
	"github.com/prefixmesh/prefixmesh/internal/planner"
	"github.com/prefixmesh/prefixmesh/internal/provider"
)

// Kinds is a set of hints.
type Kinds uint8

// The hints.
const (
	Markers Kinds = 1 << iota
	LongTTL
	CacheKey
	AskUsage
)

// Names returns the hints' names as the request spells them.
func (k Kinds) Names(marker provider.Marker) (names []string) {
	for i, name := range [...]string{string(marker), "ttl", "prompt_cache_key", "stream_options"} {
		if k&(1<<i) != 0 {
			names = append(names, name)
		}
	}
	return names
}

// A Survey describes the client's own markers.
type Survey struct {
	Count int
	// Stated is the longest lifetime that a marker states.
	Stated dialect.TTL
	// Tail is set if the client marks its newest turn, and so manages the conversation's cache.
	Tail bool
	// root is set if the provider is asked to mark the end itself.
	root bool
}

// SurveyOf looks at the markers of a request.
func SurveyOf(doc *dialect.Request) (s Survey) {
	if m, ok := doc.RootMarker(); ok {
		s = Survey{Count: 1, Stated: m.TTL, Tail: true, root: true}
	}
	if doc.Markers == 0 {
		return s
	}
	newest := min(doc.Tail, len(doc.Items)-1)
	for i, it := range doc.Items {
		for _, m := range it.Markers {
			s.Count++
			s.Stated = max(s.Stated, m.TTL)
			s.Tail = s.Tail || i >= max(newest, doc.Head)
		}
	}
	return s
}

// A Placement says which hints a request should get.
type Placement struct {
	Profile *provider.Profile
	Survey  Survey
	Plan    planner.Plan
	// Allowed leaves out the hints that the policy forbids or the upstream has refused.
	Allowed Kinds
	// PredecessorEnd and SharedEnd are numbers of items, or zero.
	PredecessorEnd, SharedEnd int
	// Affinity is the same for the requests that should reach one cache.
	Affinity jsonspan.Hash
	Stream   bool
}

// Place adds the edits for a request's hints, and says which kinds there are.
func Place(edits []jsonspan.Edit, doc *dialect.Request, p *Placement) ([]jsonspan.Edit, Kinds) {
	var placed Kinds
	if p.Allowed&Markers != 0 && p.Plan.Explicit() {
		m := marking{doc: doc, Placement: p, edits: edits}
		m.place()
		edits, placed = m.edits, m.placed
	}
	if p.Allowed&CacheKey != 0 && p.Profile.CacheKey && !doc.Param("prompt_cache_key").Exists() && !doc.Has("session_id") && !doc.Has("user") {
		key := p.Affinity.Bytes()
		edits, placed = doc.Set(edits, "prompt_cache_key", `"pm-`+hex.EncodeToString(key[:8])+`"`), placed|CacheKey
	}
	if p.Allowed&AskUsage != 0 && p.Profile.AskUsage && p.Stream && doc.Dialect == dialect.Chat && !doc.Has("stream_options.include_usage") {
		edits, placed = doc.Set(edits, "stream_options.include_usage", "true"), placed|AskUsage
	}
	return edits, placed
}

// marking places the markers of one request.
type marking struct {
	*Placement
	doc    *dialect.Request
	edits  []jsonspan.Edit
	placed Kinds
	marked []int
	// A marker of ours before longUntil must be long, and one from shortFrom on must not be.
	longUntil, shortFrom int
}

func (m *marking) place() {
	doc, end := m.doc, len(m.doc.Items)
	m.orderTTLs()
	if m.Plan.Choice != planner.Unmarked {
		if !m.Survey.Tail {
			m.markBefore(end, m.Plan.Choice)
		}
		if m.PredecessorEnd > 0 && m.beyondLookback(m.PredecessorEnd) {
			m.markBefore(m.PredecessorEnd, m.Plan.Choice)
		}
	}
	switch {
	case m.SharedEnd > 0 && m.Plan.Head != planner.Unmarked:
		m.markBefore(m.SharedEnd, max(m.Plan.Head, m.Plan.Choice))
	case m.Plan.Choice != planner.Unmarked && m.Survey.Count == 0:
		// No other conversation has been seen yet. The next is likely to share this much.
		m.markBefore(doc.Head, m.Plan.Choice)
	}

	// Where a provider can tell a string from a block, a message must not change shape as markers move.
	if m.Profile.Promote && m.Plan.Choice != planner.Unmarked && m.Survey.Count == 0 && len(m.marked) > 0 {
		for i := range doc.Items {
			if doc.IsPlain(i) && !slices.Contains(m.marked, i) {
				m.edits = doc.Promote(m.edits, i)
			}
		}
	}
}

// orderTTLs lengthens the client's markers if the plan is long and none of them states a lifetime,
// and otherwise finds where ours must be long or short for lifetimes never to rise.
func (m *marking) orderTTLs() {
	doc := m.doc
	lengthen := m.Plan.Choice == planner.Long && m.Survey.Stated == dialect.Unstated && m.canLengthen()
	m.shortFrom = len(doc.Items) + 1
	visit := func(index int, marker dialect.Marker, offset int32) {
		switch {
		case lengthen:
			m.edits = append(m.edits, jsonspan.Append(doc.Body, marker.Object.Shift(offset), ttlMember(m.Profile.LongTTL)))
			m.placed |= LongTTL
			fallthrough
		case marker.TTL == dialect.LongTTL:
			m.longUntil = index
		default:
			m.shortFrom = min(m.shortFrom, index)
		}
	}
	if m.Survey.Count == 0 {
		return
	}
	for i, it := range doc.Items {
		for _, marker := range it.Markers {
			visit(i, marker, it.Offset)
		}
	}
	if root, ok := doc.RootMarker(); ok {
		visit(len(doc.Items), root, 0)
	}
}

func (m *marking) canLengthen() bool { return m.Allowed&LongTTL != 0 && m.Profile.LongTTL > 0 }

func ttlMember(ttl time.Duration) string {
	text := strings.TrimSuffix(ttl.String(), "0s")
	if ttl%time.Hour == 0 {
		text = strings.TrimSuffix(text, "0m")
	}
	return `"ttl":"` + text + `"`
}

// beyondLookback reports whether no marker is near enough after end to find the entry written there.
func (m *marking) beyondLookback(end int) bool {
	blocks := int32(0)
	for i := end; i < len(m.doc.Items); i++ {
		blocks += m.doc.Items[i].Blocks
		if len(m.doc.Items[i].Markers) > 0 || slices.Contains(m.marked, i) {
			break
		}
	}
	// Half, because the predecessor's last marker may have been some blocks before its end.
	return int(blocks) >= m.Profile.Lookback/2
}

// A marker is looked for this many items back from where it is wanted.
const markSearch = 16

// markBefore marks the last item before end that can take a marker, unless one is there already.
func (m *marking) markBefore(end int, choice planner.Choice) {
	doc, profile := m.doc, m.Profile
	if m.Survey.Count+len(m.marked) >= profile.MaxMarkers {
		return
	}
	tools := doc.Start(dialect.System)
	for i := end - 1; i >= 0 && (i >= end-markSearch || i < tools); i-- {
		it := doc.Items[i]
		if len(it.Markers) > 0 && !it.Has(dialect.Deferred) || slices.Contains(m.marked, i) || it.Role == dialect.Catalog && !profile.MarkTools {
			return
		}
		if i >= doc.Prefill || !doc.CanMark(i) || doc.IsPlain(i) && !m.mayWrap(i) {
			continue
		}
		// Even dense text has more than two bytes to a token.
		if doc.Weight(i+1) >= 2*int64(profile.MinTokens) && (!m.Survey.root || i < len(doc.Items)-1) {
			m.mark(i, choice)
		}
		return
	}
}

// mayWrap reports whether a string can become a block in this request. It must not where the next
// request would leave it a string and the provider may notice.
func (m *marking) mayWrap(index int) bool {
	inHead := index < m.doc.Head
	if m.Profile.Promote {
		return m.Survey.Count == 0 && (m.Plan.Choice != planner.Unmarked || inHead)
	}
	return inHead || m.doc.Items[index].Role != dialect.BySystem // some models notice in a system message
}

func (m *marking) mark(index int, choice planner.Choice) {
	long := index < m.longUntil || choice == planner.Long && index < m.shortFrom && m.canLengthen()
	object := markerObjects[m.Profile.Marker]
	if long {
		if !m.canLengthen() {
			return
		}
		object = object[:len(object)-1] + "," + ttlMember(m.Profile.LongTTL) + "}"
		m.placed |= LongTTL
	}
	m.edits = m.doc.Mark(m.edits, index, m.Profile.Marker, object)
	m.marked, m.placed = append(m.marked, index), m.placed|Markers
}

var markerObjects = map[provider.Marker]string{
	provider.CacheControl: `{"type":"ephemeral"}`,
	provider.CachePoint:   `{"type":"default"}`,
	provider.Breakpoint:   `{"mode":"explicit"}`,
}
