package lineage

import (
	"sync/atomic"
	"time"

	"github.com/prefixmesh/prefixmesh/internal/dialect"
	"github.com/prefixmesh/prefixmesh/internal/jsonspan"
)

// Conversations stop agreeing within this many items after the tools, if they ever agreed.
const sharedSearch = 8

// Shared is the part of a request that another conversation began with too.
type Shared struct {
	// Items is its length; zero if there is none.
	Items  int
	Tokens int64
	// Idle is the time since any conversation sent it.
	Idle time.Duration
}

type sharedHead struct {
	first  uint64 // the conversation that sent it first
	common atomic.Bool
	sent   atomic.Int64 // Unix nanoseconds
}

func (s *Search) share(trace *Trace) (shared Shared) {
	doc := s.doc
	key := s.query.Scope.Then(s.key.toolsID).With(jsonspan.Hash{Lo: uint64(s.key.model)})
	visit := func(end int) {
		h, ok := s.tracker.shared.Get(key)
		if !ok {
			h = &sharedHead{first: trace.Conversation}
			s.tracker.shared.Put(key, h, 64)
		}
		last := h.sent.Swap(trace.At.UnixNano())
		if h.first != trace.Conversation {
			h.common.Store(true)
		}
		if h.common.Load() {
			shared.Items, shared.Idle = end, max(time.Duration(trace.At.UnixNano()-last), 0)
		}
	}
	tools := doc.Start(dialect.System)
	if tools > 0 {
		visit(tools)
	}
	if s.key.attribution != 0 {
		key = key.Then(jsonspan.Hash{Lo: uint64(s.key.attribution)})
	}
	last := min(len(doc.Items), tools+sharedSearch)
	for i := tools; i < last && (i < doc.Head || doc.Items[i].Role != dialect.ByModel); i++ {
		if !doc.Items[i].Has(dialect.Unrendered | dialect.Attribution) {
			key = key.Then(doc.Items[i].Identity)
			visit(i + 1)
		}
	}
	shared.Tokens = doc.Weight(shared.Items) / BytesPerToken
	return shared
}
