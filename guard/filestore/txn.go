package filestore

import (
	"bytes"
	"slices"
	"sync/atomic"

	bolt "go.etcd.io/bbolt"

	"github.com/prefixmesh/prefixmesh/guard"
)

const (
	keyBytes = len(guard.Key{})
	// A chunk of the queue is evicted as a whole, so it stands for no more than this many bytes.
	chunkCost = 4 << 10
)

// A txn is a transaction, with the operations on records.
type txn struct {
	records, blobs, queue, journal, meta *bolt.Bucket

	now     uint64
	lookups *atomic.Int64
	used    int
	changed bool
	// makeRoom frees what it can, and reports whether that many more bytes now fit.
	makeRoom func(bytes int) (bool, error)

	// The chunk being filled, which will take the queue's next number.
	chunkKeys []byte
	chunkCost int
}

func newTxn(tx *bolt.Tx) *txn {
	t := &txn{
		records: tx.Bucket([]byte(recordsBucket)),
		blobs:   tx.Bucket([]byte(blobsBucket)),
		queue:   tx.Bucket([]byte(queueBucket)),
		journal: tx.Bucket([]byte(journalBucket)),
		meta:    tx.Bucket([]byte(metaBucket)),
	}
	t.blobs.FillPercent, t.queue.FillPercent, t.journal.FillPercent = 1, 1, 1 // They only grow at the end.
	t.used = int(t.records.Sequence())
	return t
}

func (s *Store) begin(tx *bolt.Tx) *txn {
	t := newTxn(tx)
	t.now, t.lookups = s.millis(), &s.lookups
	return t
}

func (s *Store) millis() uint64 { return uint64(max(s.now().UnixMilli(), 0)) }

func (t *txn) expiry(w *guard.Write) uint64 {
	if w.TTL <= 0 {
		return 0
	}
	return t.now + uint64(w.TTL.Milliseconds()) + 1
}

// find returns the record under key, expired or not.
func (t *txn) find(key []byte) (r record, ok bool, err error) {
	t.lookups.Add(1)
	stored := t.records.Get(key)
	if stored == nil {
		return r, false, nil
	}
	r, err = decode(key, stored)
	return r, err == nil, err
}

// value returns a record's value, which is valid only during the transaction.
func (t *txn) value(r record) ([]byte, error) {
	if r.blob == 0 {
		return r.inline, nil
	}
	id := number(r.blob)
	return unseal(id, t.blobs.Get(id))
}

func (t *txn) get(key []byte) ([]byte, error) {
	r, ok, err := t.find(key)
	if !ok || r.expired(t.now) {
		return nil, err
	}
	value, err := t.value(r)
	return bytes.Clone(value), err
}

// outcome says what a write reports, and whether it changes a key that holds held to next.
func outcome(w *guard.Write, held []byte) (found, next []byte, changes bool) {
	switch {
	case w.Op == guard.Remove:
		return nil, nil, w.Value == nil || bytes.Equal(held, w.Value)
	case held == nil || w.Op == guard.Replace:
		return nil, w.Value, true
	}
	return held, held, w.Op == guard.Renew
}

// apply performs one write, and returns the value that a Create or Renew found in place.
func (t *txn) apply(w *guard.Write) ([]byte, error) {
	r, ok, err := t.find(w.Key[:])
	var held []byte
	if ok && !r.expired(t.now) && w.Op != guard.Replace {
		held, err = t.value(r)
	}
	found, next, changes := outcome(w, held)
	switch found = bytes.Clone(found); {
	case err != nil || !changes:
		return found, err
	case found != nil:
		return found, t.put(w, r)
	case next == nil:
		return nil, t.remove(w.Key[:])
	}
	return nil, t.insert(w, int(r.size), ok)
}

// insert stores w's value, in place of one of oldSize bytes if replaces is set.
func (t *txn) insert(w *guard.Write, oldSize int, replaces bool) error {
	r := record{size: uint64(len(w.Value)), inline: w.Value}
	need := r.cost()
	if replaces && !w.Expendable {
		need = len(w.Value) - oldSize
	}
	switch fits, err := t.makeRoom(need); {
	case err != nil:
		return err
	case !fits && w.Expendable:
		return t.remove(w.Key[:]) // As if it had been stored and then evicted.
	case !fits:
		return ErrFull
	}
	if replaces {
		if err := t.remove(w.Key[:]); err != nil {
			return err
		}
	}
	if r.size > maxInline {
		var err error
		if r.blob, err = t.blobs.NextSequence(); err != nil {
			return err
		}
		id := number(r.blob)
		if err := t.blobs.Put(id, seal(id, slices.Concat(make([]byte, checksumBytes), w.Value))); err != nil {
			return err
		}
		r.inline = nil
	}
	t.used += r.cost()
	return t.put(w, r)
}

// put stores r with the lifetime and expendability of w.
func (t *txn) put(w *guard.Write, r record) error {
	r.expires, r.chunk = t.expiry(w), 0
	if w.Expendable {
		if t.chunkCost+r.cost() > chunkCost {
			if err := t.endChunk(); err != nil {
				return err
			}
		}
		r.chunk = t.queue.Sequence() + 1
		t.chunkKeys = append(t.chunkKeys, w.Key[:]...)
		t.chunkCost += r.cost()
		t.used += keyBytes
	}
	t.changed = true
	return t.records.Put(w.Key[:], r.encode(w.Key[:]))
}

func (t *txn) remove(key []byte) error {
	r, ok, err := t.find(key)
	if !ok {
		return err
	}
	t.changed = true
	t.used -= r.cost()
	if r.blob != 0 {
		if err := t.blobs.Delete(number(r.blob)); err != nil {
			return err
		}
	}
	return t.records.Delete(key)
}

func (t *txn) endChunk() error {
	if t.chunkKeys == nil {
		return nil
	}
	id, err := t.queue.NextSequence()
	if err != nil {
		return err
	}
	keys := t.chunkKeys
	t.chunkKeys, t.chunkCost = nil, 0
	return t.queue.Put(number(id), keys)
}

// members returns the keys in a chunk whose records have not since been removed or rewritten.
func (t *txn) members(id, keys []byte) ([][]byte, error) {
	var members [][]byte
	for key := range slices.Chunk(keys, keyBytes) {
		r, _, err := t.find(key)
		if err != nil {
			return nil, err
		}
		if r.chunk == fromNumber(id) {
			members = append(members, key)
		}
	}
	return members, nil
}

// dropChunk removes a chunk of the queue, and its members.
func (t *txn) dropChunk(id []byte) error {
	keys := t.queue.Get(id)
	members, err := t.members(id, keys)
	if err != nil {
		return err
	}
	for _, key := range members {
		if err := t.remove(key); err != nil {
			return err
		}
	}
	t.changed = true
	t.used -= len(keys)
	return t.queue.Delete(id)
}

// evictTo drops the oldest expendable records until at most limit bytes are in use, or none is left.
func (t *txn) evictTo(limit int) error {
	if err := t.endChunk(); err != nil {
		return err
	}
	for t.used > limit {
		id, _ := t.queue.Cursor().First()
		if id == nil {
			break
		}
		if err := t.dropChunk(id); err != nil {
			return err
		}
	}
	return nil
}
