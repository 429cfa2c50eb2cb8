// Package memstore keeps the ledger's records in memory, for one process and until it exits.
package memstore

import (
	"bytes"
	"context"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/prefixmesh/prefixmesh/guard"
)

const (
	defaultExpendableBytes = 32 << 20
	// recordOverhead is about what the map and the queue spend on one record.
	recordOverhead = 128
	inlineBytes    = 14
	// Looking at two records for each one written keeps the expired ones to about half at worst.
	sweepEvery, sweepStep = 256, 512
)

// A record holds no pointer, so the garbage collector never scans the map of them.
type record struct {
	expires int64  // Unix nanoseconds
	ticket  uint64 // its place in the queue of expendable records, or 0 if it is not one
	size    uint8  // of the inline value, or 0 if the value is in Store.large
	inline  [inlineBytes]byte
}

type queued struct {
	key    guard.Key
	ticket uint64
}

// Store is a guard.Store in memory.
type Store struct {
	now   func() time.Time
	limit int

	mu      sync.RWMutex
	records map[guard.Key]record
	large   map[guard.Key][]byte

	queue           []queued // oldest first; an entry whose ticket is no longer its record's is stale
	lastTicket      uint64
	expendable      int
	expendableBytes int
	sinceSweep      int
}

// An Option changes a default of New.
type Option func(*Store)

// WithClock sets the clock by which records expire.
func WithClock(now func() time.Time) Option { return func(s *Store) { s.now = now } }

// WithExpendableBytes bounds the memory of expendable records. The default is 32 MiB.
func WithExpendableBytes(n int) Option { return func(s *Store) { s.limit = n } }

// New returns an empty store. It starts no goroutine.
func New(opts ...Option) *Store {
	s := &Store{
		now:     time.Now,
		limit:   defaultExpendableBytes,
		records: map[guard.Key]record{},
		large:   map[guard.Key][]byte{},
	}
	for _, opt := range opts {
		opt(s)
	}
	return s
}

// Get implements guard.Store. It never blocks or fails. Callers must not modify the values.
func (s *Store) Get(_ context.Context, keys []guard.Key) ([][]byte, error) {
	now := s.now().UnixNano()
	values := make([][]byte, len(keys))
	var scratch []byte
	s.mu.RLock()
	defer s.mu.RUnlock()
	for i, key := range keys {
		if r, ok := s.records[key]; ok && r.expires >= now {
			values[i] = s.value(key, r, &scratch)
		}
	}
	return values, nil
}

// Apply implements guard.Store. It never blocks or fails.
func (s *Store) Apply(_ context.Context, writes []guard.Write) ([][]byte, error) {
	now := s.now().UnixNano()
	found := make([][]byte, len(writes))
	var scratch []byte
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, w := range writes {
		var held []byte
		if r, ok := s.records[w.Key]; ok {
			if r.expires >= now {
				held = s.value(w.Key, r, &scratch)
			}
			if held != nil && (w.Op == guard.Create || w.Op == guard.Remove && w.Value != nil && !bytes.Equal(held, w.Value)) {
				if w.Op == guard.Create {
					found[i] = held
				}
				continue
			}
			s.remove(w.Key, r)
		}
		if w.Op == guard.Renew && held != nil {
			found[i], w.Value = held, held
		}
		if w.Op != guard.Remove {
			s.insert(w, now)
		}
	}
	s.evict()
	for s.sinceSweep += len(writes); s.sinceSweep >= sweepEvery; s.sinceSweep -= sweepEvery {
		s.sweep(now)
	}
	return found, nil
}

// Shared implements guard.Store.
func (*Store) Shared() bool { return false }

// Close does nothing, so one store can outlive the engines that use it.
func (*Store) Close() error { return nil }

// value returns a record's value. Inline ones share scratch, to save an allocation each.
func (s *Store) value(key guard.Key, r record, scratch *[]byte) []byte {
	if r.size == 0 {
		return s.large[key]
	}
	start := len(*scratch)
	*scratch = append(*scratch, r.inline[:r.size]...)
	return slices.Clip((*scratch)[start:])
}

func (s *Store) insert(w guard.Write, now int64) {
	r := record{expires: math.MaxInt64}
	if w.TTL > 0 && int64(w.TTL) < math.MaxInt64-now {
		r.expires = now + int64(w.TTL)
	}
	cost := recordOverhead
	if len(w.Value) <= inlineBytes {
		r.size = uint8(copy(r.inline[:], w.Value))
	} else {
		s.large[w.Key] = w.Value
		cost += len(w.Value)
	}
	if w.Expendable {
		s.lastTicket++
		r.ticket = s.lastTicket
		s.queue = append(s.queue, queued{w.Key, r.ticket})
		s.expendable++
		s.expendableBytes += cost
	}
	s.records[w.Key] = r
}

func (s *Store) remove(key guard.Key, r record) {
	cost := recordOverhead
	if r.size == 0 {
		cost += len(s.large[key])
		delete(s.large, key)
	}
	if r.ticket != 0 {
		s.expendable--
		s.expendableBytes -= cost
	}
	delete(s.records, key)
}

func (s *Store) evict() {
	for s.expendableBytes > s.limit && len(s.queue) > 0 {
		oldest := s.queue[0]
		s.queue = s.queue[1:]
		if r := s.records[oldest.key]; r.ticket == oldest.ticket {
			s.remove(oldest.key, r)
		}
	}
	if len(s.queue) > 2*s.expendable+sweepStep {
		s.queue = slices.DeleteFunc(s.queue, func(q queued) bool { return s.records[q.key].ticket != q.ticket })
	}
}

// sweep removes the expired among a few records. Map iteration starts at a random place.
func (s *Store) sweep(now int64) {
	left := sweepStep
	for key, r := range s.records {
		if r.expires < now {
			s.remove(key, r)
		}
		if left--; left == 0 {
			return
		}
	}
}
