package jsonspan

import (
	"encoding/binary"

	"github.com/zeebo/xxh3"
)

// Hash is a fast fingerprint. Stored records are found by it, so how it is computed is part of the
// ledger's format.
type Hash struct{ Hi, Lo uint64 }

// HashOf returns the fingerprint of b.
func HashOf(b []byte) Hash { return Hash(xxh3.Hash128(b)) }

// HashOfString returns the fingerprint of s.
func HashOfString(s string) Hash { return Hash(xxh3.HashString128(s)) }

// Then returns the fingerprint of h followed by next.
func (h Hash) Then(next Hash) Hash {
	var b [32]byte
	binary.LittleEndian.PutUint64(b[0:], h.Hi)
	binary.LittleEndian.PutUint64(b[8:], h.Lo)
	binary.LittleEndian.PutUint64(b[16:], next.Hi)
	binary.LittleEndian.PutUint64(b[24:], next.Lo)
	return HashOf(b[:])
}

// With returns the fingerprint of h and other in either order.
func (h Hash) With(other Hash) Hash { return Hash{h.Hi + other.Hi, h.Lo + other.Lo} }

// Bytes returns the fingerprint in big-endian order.
func (h Hash) Bytes() [16]byte { return xxh3.Uint128(h).Bytes() }
