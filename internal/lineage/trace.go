// Package lineage finds a request's predecessor, says how the two differ, and judges from usage
// what the cache did. It keeps hashes and counts, never text. Losing it costs only a diagnosis.
package lineage

import (
	"slices"
	"sync"
	"time"

	"github.com/prefixmesh/prefixmesh/internal/dialect"
	"github.com/prefixmesh/prefixmesh/internal/jsonspan"
	"github.com/prefixmesh/prefixmesh/internal/planner"
)

// A Trace is what is remembered of one request.
type Trace struct {
	Conversation uint64
	Turn         int
	At           time.Time
	Tokens       int64 // estimated

	head     *head
	messages int
	chain    jsonspan.Hash
	// amended is set if the request added to its predecessor's last message, as a request for a summary does.
	amended bool

	mu        sync.Mutex
	outcome   Outcome
	successor jsonspan.Hash
}

// An Outcome is what became of a request.
type Outcome struct {
	// Choice is how the mesh planned to cache it.
	Choice planner.Choice
	// TTL is how long the provider keeps what it cached; zero if it was not asked to.
	TTL time.Duration
	// Prompt and Cached are the billed size of the prompt and how much of it a successor can read.
	Prompt, Cached int64
	// KeptAlive is how long after the request the last keep-alive read was made.
	KeptAlive time.Duration
	ServedBy  uint32
	// HeadMarked is set if the mesh marked the end of a shared head.
	HeadMarked bool
	// Degraded is set if the mesh sent it without forms or hints that it may have had.
	Degraded bool
}

// Outcome returns what is known so far.
func (t *Trace) Outcome() Outcome {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.outcome
}

// Update changes the outcome.
func (t *Trace) Update(change func(*Outcome)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	change(&t.outcome)
}

// follow notes a successor, and reports whether it is the first.
func (t *Trace) follow(chain jsonspan.Hash) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.successor == (jsonspan.Hash{}) {
		t.successor = chain
	}
	return t.successor == chain
}

// A mark is an element in brief.
type mark struct {
	identity uint32
	essence  uint16
	// label is a tool's name, and the flags below for anything else.
	label uint16
}

const markSize = 8

const (
	reasoned = 1 << iota
	onlyReasoning
	plain
)

func markOf(it dialect.Item) mark {
	m := mark{uint32(it.Identity.Lo), uint16(it.Essence), uint16(it.Name)}
	if it.Has(dialect.Reasoned) {
		if m.label |= reasoned; len(it.Calls) == 0 && it.Blocks == 1 {
			m.label |= onlyReasoning
		}
	}
	if it.Has(dialect.Plain) {
		m.label |= plain
	}
	return m
}

const maxSettings = 12

// head is all of a request that comes before its messages.
type head struct {
	headKey
	tools, system []mark
	// passages has those of each system element. A head that came from the store has none.
	passages [][]uint16
}

// A system prompt is often one long element, so it is also fingerprinted in passages of this size.
const passageSize = 256

func passagesOf(element []byte) []uint16 {
	passages := make([]uint16, 0, len(element)/passageSize+1)
	for passage := range slices.Chunk(element, passageSize) {
		passages = append(passages, uint16(jsonspan.HashOf(passage).Lo))
	}
	return passages
}

func (h *head) weight() int {
	weight := markSize * (len(h.tools) + len(h.system))
	for _, passages := range h.passages {
		weight += 24 + 2*len(passages)
	}
	return weight
}

type headKey struct {
	toolsID, systemID jsonspan.Hash
	model             uint32
	// attribution is zero where the provider strips that line.
	attribution uint32
	settings    [maxSettings]uint32
}

func (k *headKey) hash() jsonspan.Hash {
	rest := jsonspan.Hash{Hi: uint64(k.model)<<32 | uint64(k.attribution)}
	for _, setting := range k.settings {
		rest.Lo = rest.Lo*0x9e3779b97f4a7c15 + uint64(setting)
	}
	return k.toolsID.Then(k.systemID).Then(rest)
}

// An outline is a trace with its messages. Only the latest request of a branch keeps one.
type outline struct {
	*Trace
	marks   []mark
	anchors [2]jsonspan.Hash
}
