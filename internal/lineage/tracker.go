package lineage

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/prefixmesh/prefixmesh/internal/dialect"
	"github.com/prefixmesh/prefixmesh/internal/jsonspan"
	"github.com/prefixmesh/prefixmesh/internal/recent"
)

const (
	traceWeight = 200
	// A predecessor that ends inside the tail is looked for this far back.
	tailSearch = 8
	// BytesPerToken turns an element's weight into an estimate of tokens.
	BytesPerToken = 4
)

// A Tracker remembers recent requests. It is safe for concurrent use.
type Tracker struct {
	traces   *recent.Cache[jsonspan.Hash, *Trace]
	outlines *recent.Cache[jsonspan.Hash, *outline]
	shared   *recent.Cache[jsonspan.Hash, *sharedHead]
}

// NewTracker returns a Tracker that keeps about limit bytes.
func NewTracker(limit int) *Tracker {
	return &Tracker{
		traces:   recent.New[jsonspan.Hash, *Trace](limit * 3 / 8),
		outlines: recent.New[jsonspan.Hash, *outline](limit / 2),
		shared:   recent.New[jsonspan.Hash, *sharedHead](limit / 8),
	}
}

// A Query is what a body does not say about its request.
type Query struct {
	Scope    jsonspan.Hash
	Workload string
	Model    string
	Session  string // a label from the headers, which sub-agents may share
	// IgnoresAttribution is set if the provider strips Claude Code's attribution line.
	IgnoresAttribution bool
	Now                time.Time
}

// A Search looks for one request's predecessor: Start it, Offer it what is Missing, then Conclude.
type Search struct {
	tracker *Tracker
	doc     *dialect.Request
	query   Query
	key     headKey

	// tip is the longest known request that this one begins with.
	tip        *Trace
	candidates []candidate
	missing    []anchor
}

type anchor struct {
	key   jsonspan.Hash
	index int // among the messages
}

type candidate struct {
	*outline
	anchorAt int
}

// Start searches what is in memory.
func (t *Tracker) Start(doc *dialect.Request, q Query) Search {
	s := Search{tracker: t, doc: doc, query: q}
	s.key = headKey{
		toolsID: doc.HeadIdentity(dialect.Catalog), systemID: doc.HeadIdentity(dialect.BySystem),
		model: uint32(jsonspan.HashOfString(q.Model).Lo),
	}
	for i, path := range doc.Dialect.Settings {
		s.key.settings[i] = doc.Setting(path)
	}
	if at := s.attributionAt(); at >= 0 && !q.IgnoresAttribution {
		s.key.attribution = uint32(doc.Items[at].Identity.Lo) | 1
	}
	if doc.Delta {
		s.tip, _ = t.traces.Get(responseKey(q.Scope, doc.Continues()))
		return s
	}

	end := doc.Prefill
	for at := end; at > max(doc.Tail, end-tailSearch) && s.tip == nil; at-- {
		s.tip = s.traceAt(at)
	}
	if s.tip == nil {
		s.tip = s.traceAt(doc.Tail)
	}
	if doc.Opening() || s.tip != nil && s.tip.messages > doc.Tail-doc.Head {
		return s
	}
	// The tail itself may be a known one that was edited.
	s.consider(end)
	if s.tip != nil {
		return s
	}
	s.consider(doc.Tail)
	if earlier := doc.TurnBefore(doc.Tail); earlier >= 0 {
		s.consider(earlier)
		s.tip = s.traceAt(earlier)
	}
	return s
}

func (s *Search) attributionAt() int {
	if at := s.doc.Start(dialect.System); at < s.doc.Head && s.doc.Items[at].Has(dialect.Attribution) {
		return at
	}
	return -1
}

// traceAt returns the request that ended at an index, preferring one with the same head.
func (s *Search) traceAt(end int) *Trace {
	if end <= s.doc.Head {
		return nil
	}
	key := s.query.Scope.Then(s.doc.Chain(end))
	t, ok := s.tracker.traces.Get(key)
	if ok && t.head.headKey != s.key {
		if same, ok := s.tracker.traces.Get(key.Then(s.key.hash())); ok {
			return same
		}
	}
	return t
}

// anchorsAt returns two ways to recognise a request that ended at an index after something earlier
// in it has changed: by its last item, and by the last item that the model wrote.
func (s *Search) anchorsAt(end int) (anchors [2]anchor) {
	doc := s.doc
	of := func(at int) anchor {
		if at < doc.Head {
			return anchor{}
		}
		identity := doc.Items[at].Identity
		if !doc.Items[at].Has(dialect.Distinct) && at > doc.Head {
			identity = identity.Then(doc.Items[at-1].Identity)
		}
		return anchor{s.query.Scope.With(jsonspan.HashOfString(s.query.Workload)).Then(identity), at - doc.Head}
	}
	last := end - 1
	for last >= doc.Head && doc.Items[last].Role != dialect.ByModel {
		last--
	}
	if anchors = [2]anchor{of(end - 1), of(last)}; last >= doc.Head && !doc.Items[end-1].Has(dialect.Distinct) {
		anchors[0], anchors[1] = anchors[1], anchors[0] // the first is the one that is stored
	}
	return anchors
}

func (s *Search) consider(end int) {
	for i, a := range s.anchorsAt(end) {
		if o, ok := s.tracker.outlines.Get(a.key); ok {
			s.candidates = append(s.candidates, candidate{o, a.index})
		} else if i == 0 && s.tip == nil && a.key != (jsonspan.Hash{}) {
			s.missing = append(s.missing, a)
		}
	}
}

// Missing returns the ids of the notes that may describe the predecessor, if another process saw it.
func (s *Search) Missing() [][16]byte {
	var ids [][16]byte
	for _, a := range s.missing {
		ids = append(ids, a.key.Bytes())
	}
	return ids
}

// Offer gives the search the note for an index of Missing.
func (s *Search) Offer(index int, note string) {
	if o, ok := decodeOutline(note); ok {
		o.anchors[0] = s.missing[index].key
		s.candidates = append(s.candidates, candidate{o, s.missing[index].index})
	}
}

// Held says what a stabiliser kept as it was first sent, so that the provider saw no change.
type Held struct{ Tools, System, Attribution bool }

// A Finding is the result of a Search.
type Finding struct {
	Diagnosis
	Trace *Trace
	// Predecessor is nil if there is none.
	Predecessor *Trace
	Idle        time.Duration
	// Reused is the estimated number of leading tokens that repeat the predecessor.
	Reused int64
	// Added is the number of items after the predecessor's end, or -1 if the prefix broke.
	Added int
	// Hash identifies the request's content, and HeadHash its model, tools and system prompt.
	Hash, HeadHash jsonspan.Hash
	Shared         Shared

	// Superseded is the id of the note that this request's takes the place of, if any.
	Superseded [16]byte
	outline    *outline
}

// Conclude diagnoses the request, and remembers it.
func (s *Search) Conclude(held Held) Finding {
	doc := s.doc
	if held.Attribution {
		s.key.attribution = 0
	}
	marks := make([]mark, doc.Prefill-doc.Head)
	for i, it := range doc.Items[doc.Head:doc.Prefill] {
		marks[i] = markOf(it)
	}
	trace := &Trace{
		Conversation: rand.Uint64(), Turn: 1, At: s.query.Now, Tokens: doc.Weight(doc.Prefill) / BytesPerToken,
		messages: len(marks), chain: doc.Chain(doc.Prefill),
	}
	f := Finding{Trace: trace, Added: -1, outline: &outline{Trace: trace, marks: marks}}
	s.diagnose(&f, held)
	f.Hash = doc.Chain(len(doc.Items)).Then(s.key.hash())
	f.HeadHash = s.key.toolsID.Then(s.key.systemID).With(jsonspan.Hash{Lo: uint64(s.key.model)})
	if p := f.Predecessor; p != nil {
		f.Idle = max(s.query.Now.Sub(p.At), 0)
		// The same question under another head is another conversation.
		if !doc.Opening() || !f.Broken() || f.Prefix == Compacted {
			trace.Conversation, trace.Turn = p.Conversation, p.Turn+1
		}
	}
	if !doc.Delta {
		f.Shared = s.share(trace)
		s.remember(&f)
	}
	return f
}

// headFor returns this request's head, sharing with the predecessor's what is equal or was held.
func (s *Search) headFor(before *head, held Held) *head {
	if before != nil && before.headKey == s.key {
		return before
	}
	h := &head{headKey: s.key}
	for _, it := range s.doc.Items[:s.doc.Head] {
		switch {
		case it.Has(dialect.Unrendered | dialect.Attribution):
		case it.Role == dialect.Catalog:
			h.tools = append(h.tools, markOf(it))
		default:
			h.system, h.passages = append(h.system, markOf(it)), append(h.passages, passagesOf(it.Span().Of(s.doc.Body)))
		}
	}
	if before != nil && held.Tools {
		h.toolsID, h.tools = before.toolsID, before.tools
	}
	if before != nil && held.System {
		h.systemID, h.system, h.passages = before.systemID, before.system, before.passages
	}
	return h
}

func (s *Search) remember(f *Finding) {
	t, trace := s.tracker, f.Trace
	key := s.query.Scope.Then(trace.chain)
	if other, ok := t.traces.Get(key); ok && other.head.headKey != trace.head.headKey {
		t.traces.Put(key.Then(other.head.hash()), other, traceWeight)
	}
	weight := traceWeight
	if f.Predecessor == nil || f.Predecessor.head != trace.head {
		weight += trace.head.weight()
	}
	t.traces.Put(key, trace, weight)
	if s.query.Session != "" && !s.doc.Opening() {
		t.traces.Put(s.sessionKey(), trace, traceWeight)
	}

	for i, a := range s.anchorsAt(s.doc.Prefill) {
		if f.outline.anchors[i] = a.key; a.key != (jsonspan.Hash{}) {
			t.outlines.Put(a.key, f.outline, traceWeight/2+markSize/2*trace.messages)
		}
	}
	// Once extended, a request needs no outline: its successor's begins with it. An opening keeps
	// its own, which is small, since other conversations may begin alike.
	if p := f.Predecessor; f.Prefix == Extended && s.doc.TurnBefore(s.doc.Head+p.messages) >= 0 {
		for i, a := range s.anchorsAt(s.doc.Head + p.messages) {
			if !slices.Contains(f.outline.anchors[:], a.key) {
				if t.outlines.Delete(a.key); i == 0 {
					f.Superseded = a.key.Bytes()
				}
			}
		}
	}
}

func (s *Search) sessionKey() jsonspan.Hash {
	return s.query.Scope.Then(jsonspan.HashOfString(s.query.Session)).Then(s.key.toolsID)
}

func responseKey(scope jsonspan.Hash, id string) jsonspan.Hash {
	return jsonspan.HashOfString(id).Then(scope)
}

// Answered lets a delta that names this response find the request.
func (t *Tracker) Answered(scope jsonspan.Hash, responseID string, trace *Trace) {
	t.traces.Put(responseKey(scope, responseID), trace, traceWeight)
}
