package filestore

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
)

// Format 1. Keys are random, so each write rewrites a page of the records bucket. Large values live
// apart, in order of arrival, to keep those pages small.
const (
	formatVersion = 1

	recordsBucket = "records" // key → record; its sequence is the bytes in use
	blobsBucket   = "blobs"   // number → checksum, value
	queueBucket   = "queue"   // number → a chunk of expendable records' keys, oldest chunk first
	metaBucket    = "meta"
	formatKey     = "format"

	maxInline      = 128
	checksumBytes  = 4
	recordOverhead = 64
)

// A record is stored as a checksum, its four numbers as varints, and the inline value.
type record struct {
	expires uint64 // Unix milliseconds, or 0 for never
	chunk   uint64 // the queue's chunk that lists it, or 0 if it is not expendable
	blob    uint64 // where the value is, or 0 if it is inline
	size    uint64
	inline  []byte
}

func (r record) cost() int { return recordOverhead + int(r.size) }

func (r record) expired(now uint64) bool { return r.expires != 0 && r.expires < now }

func (r record) encode(key []byte) []byte {
	out := make([]byte, checksumBytes, 24+len(r.inline))
	for _, n := range [...]uint64{r.expires, r.chunk, r.blob, r.size} {
		out = binary.AppendUvarint(out, n)
	}
	return seal(key, append(out, r.inline...))
}

func decode(key, stored []byte) (record, error) {
	var r record
	rest, err := unseal(key, stored)
	if err != nil {
		return r, err
	}
	for _, field := range [...]*uint64{&r.expires, &r.chunk, &r.blob, &r.size} {
		n, size := binary.Uvarint(rest)
		*field, rest = n, rest[size:]
	}
	r.inline = rest
	return r, nil
}

// seal fills in the checksum at the start of stored. bbolt has none for the pages that hold data.
func seal(key, stored []byte) []byte {
	binary.BigEndian.PutUint32(stored, checksum(key, stored[checksumBytes:]))
	return stored
}

func unseal(key, stored []byte) ([]byte, error) {
	if len(stored) < checksumBytes || binary.BigEndian.Uint32(stored) != checksum(key, stored[checksumBytes:]) {
		return nil, fmt.Errorf("%w (a record fails its checksum)", ErrDamaged)
	}
	return stored[checksumBytes:], nil
}

func checksum(key, content []byte) uint32 {
	castagnoli := crc32.MakeTable(crc32.Castagnoli) // Built once by the library.
	return crc32.Update(crc32.Checksum(key, castagnoli), castagnoli, content)
}

func number(n uint64) []byte { return binary.BigEndian.AppendUint64(nil, n) }
