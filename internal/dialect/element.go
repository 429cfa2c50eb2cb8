package dialect

import (
	"crypto/sha256"
	"sync/atomic"

	"github.com/prefixmesh/prefixmesh/internal/jsonspan"
	"github.com/prefixmesh/prefixmesh/shaping"
)

// Section is the part of a body that an element sits in. Providers render them in this order.
type Section uint8

// The sections.
const (
	Tools Section = iota
	System
	Messages
	sections
)

// Role says who wrote an element.
type Role uint8

// The roles.
const (
	ByUser   Role = iota // or by a tool
	ByModel              // reasoning, calls and answers
	BySystem             // instructions
	Catalog              // tool definitions
)

// Traits are facts about an element.
type Traits uint16

// The traits.
const (
	// Unrendered elements are no part of the prefix: a deferred tool, or a marker on its own.
	Unrendered Traits = 1 << iota
	// Attribution is the line that Claude Code puts first in its system prompt.
	Attribution
	// Signed elements hold reasoning that is signed or encrypted.
	Signed
	// Distinct elements hold reasoning, a call or a result, so other conversations are unlikely to have them.
	Distinct
	// Reasoned elements hold reasoning.
	Reasoned
	// Compaction elements stand for history that was summarised.
	Compaction
	// ResultOnly elements are a tool's result, with no room for what a user says.
	ResultOnly
	// MarkerOnly elements are a cache marker and nothing else.
	MarkerOnly
	// Deferred is a tool that the model sees only after a search.
	Deferred
	// Plain content is a string, not blocks.
	Plain
)

// An Element is one tool, system block or message. It holds no text, and is shared by
// every request that has the same bytes. Its spans count from its own start.
type Element struct {
	next atomic.Pointer[Element]
	facts
}

type facts struct {
	raw       jsonspan.Hash
	size      int32
	footprint int32 // in memory
	// Weight is about the number of bytes that the model reads.
	Weight int32
	// Identity ignores what providers ignore: markers, spelling, and a string against a lone text block.
	Identity jsonspan.Hash
	// Essence ignores one more thing, to name a change: a tool's key order, the dates and ids of a
	// system text, or the reasoning of a message.
	Essence uint32
	// Name fingerprints the name of a tool.
	Name   uint32
	Traits Traits
	Role   Role
	// Blocks is the number of positions that it takes in a marker's lookback.
	Blocks int32

	Texts   []Text
	Calls   []Call
	Markers []Marker
	slot    slot
	// content is the string or array that holds a message's blocks.
	content jsonspan.Span
}

// Has reports whether the element has any of the traits.
func (e *Element) Has(t Traits) bool { return e.Traits&t != 0 }

// Digest is a truncated SHA-256.
type Digest [16]byte

func digest(b []byte) Digest {
	sum := sha256.Sum256(b)
	return Digest(sum[:16])
}

// A Text is a part of an element that may be shaped.
type Text struct {
	jsonspan.Span
	// Digest ignores spelling and trailing whitespace. It is zero for signed reasoning.
	Digest Digest
	// CallID fingerprints the id of the call that a result answers.
	CallID jsonspan.Hash
	// Call is the index in Calls of the call that any other text belongs to, if there is one.
	Call      int32
	Kind      shaping.Kind
	Protected bool
	IsError   bool
	// Verbatim texts are JSON values, shaped as they stand; the others are the content of a string.
	Verbatim bool
	// Memo is the ledger's, to spare it a lookup. It is read and written atomically.
	Memo uint64
}

// A Call is a model's request to run a tool.
type Call struct {
	ID jsonspan.Hash
	// Digest covers the id, the name and the arguments.
	Digest Digest
	Name   jsonspan.Span
	// Hidden calls were made by code that the provider ran, outside the model's context.
	Hidden bool
}

// A Marker is a cache marker of the client's.
type Marker struct {
	Member jsonspan.Span // all that must go to remove it
	Object jsonspan.Span
	TTL    TTL
}

// TTL is the lifetime that a marker states.
type TTL uint8

// The lifetimes.
const (
	Unstated TTL = iota
	ShortTTL
	LongTTL
)

func ttlOf(marker jsonspan.Value) TTL {
	switch ttl := marker.Get("ttl"); {
	case !ttl.Exists():
		return Unstated
	case ttl.Is("1h") || ttl.Is("12h"):
		return LongTTL
	}
	return ShortTTL
}

// slot is the last block or string of an element that can take a marker.
type slot struct {
	jsonspan.Span
	// answers is the call that the block is the result of, if it is one.
	answers jsonspan.Hash
}
