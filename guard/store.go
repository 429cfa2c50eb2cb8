package guard

import (
	"context"
	"time"
)

// Key names one record in a Store. Keys are salted hashes and say nothing about their text.
type Key [20]byte

// A Store keeps the ledger's records. Values are opaque to it, never empty, and hold no readable
// text. Implementations are safe for concurrent use, and return when the context ends.
type Store interface {
	// Get returns the value of each key, or nil where there is none, in one round trip.
	Get(ctx context.Context, keys []Key) ([][]byte, error)

	// Apply performs the writes in order, in one round trip, and returns once they are durable.
	// For each Create or Renew that found a record in place, the result holds that record's
	// value; every other entry is nil. After an error, any of the writes may have happened.
	Apply(ctx context.Context, writes []Write) ([][]byte, error)

	// Shared reports whether other processes write to this store too.
	Shared() bool

	Close() error
}

// A Write is one change to a Store. The store may keep Value: callers never modify it.
type Write struct {
	Op    Op
	Key   Key
	Value []byte
	// TTL is the least time that the record lives. Zero means for ever.
	TTL time.Duration
	// Expendable records may be dropped early, oldest first, by a store that is short of room.
	Expendable bool
}

// Op says what a Write does.
type Op uint8

// The operations of a Write.
const (
	// Create stores Value unless the key has one: the first writer wins.
	Create Op = iota
	// Renew is Create that also gives a record already in place this TTL and expendability.
	Renew
	// Replace stores Value whatever the key holds.
	Replace
	// Remove deletes the record if it equals Value, or in any case if Value is nil.
	Remove
)
