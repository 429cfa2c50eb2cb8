package filestore

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"time"

	"github.com/prefixmesh/prefixmesh/guard"
)

// Format 1. Keys are random, so each write rewrites a page of the records bucket. Large values live
// apart, in order of arrival, to keep those pages small.
const (
	formatVersion = 1

	recordsBucket = "records" // key → record; its sequence is the bytes in use
	blobsBucket   = "blobs"   // number → checksum, value
	queueBucket   = "queue"   // number → a chunk of expendable records' keys, oldest chunk first
	journalBucket = "journal" // number → checksum, the entries of one commit
	metaBucket    = "meta"
	formatKey     = "format"
	mergedKey     = "merged" // the number of the last row that has left the journal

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

// An entry of the journal is a key, its expiry (8 bytes), whether it is expendable (1), the size of
// its value (4) and the value. With no value, it removes the key.
type entry []byte

const entryHeader = keyBytes + 8 + 1 + 4

func appendEntry(row []byte, key guard.Key, value []byte, expires uint64, expendable bool) []byte {
	row = append(binary.BigEndian.AppendUint64(append(row, key[:]...), expires), 0)
	if expendable {
		row[len(row)-1] = 1
	}
	return append(binary.BigEndian.AppendUint32(row, uint32(len(value))), value...)
}

func nextEntry(row []byte) (e entry, rest []byte) {
	end := entryHeader + int(binary.BigEndian.Uint32(row[entryHeader-4:]))
	return row[:end], row[end:]
}

func (e entry) key() guard.Key  { return guard.Key(e) }
func (e entry) expires() uint64 { return binary.BigEndian.Uint64(e[keyBytes:]) }
func (e entry) value() []byte   { return e[entryHeader:] }

// live returns the value, or nil if the key is removed or has expired.
func (e entry) live(now uint64) []byte {
	if len(e) == entryHeader || (record{expires: e.expires()}).expired(now) {
		return nil
	}
	return e.value()
}

// write returns the write that puts the entry in its place.
func (e entry) write(now uint64) guard.Write {
	w := guard.Write{Op: guard.Replace, Key: e.key(), Value: e.live(now), Expendable: e[keyBytes+8] == 1}
	if w.Value == nil {
		w.Op = guard.Remove
	} else if e.expires() != 0 {
		w.TTL = max(time.Duration(e.expires()-now)*time.Millisecond-1, 1)
	}
	return w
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

// fromNumber takes anything but a number for 0.
func fromNumber(b []byte) uint64 {
	if len(b) != 8 {
		return 0
	}
	return binary.BigEndian.Uint64(b)
}
