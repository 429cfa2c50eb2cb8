package filestore

import (
	"bytes"
	"errors"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/prefixmesh/prefixmesh/guard"
)

const (
	// A group takes no more calls once it has this many writes.
	groupWrites = 512
	// A lookup makes up to 64 KiB of the file resident, so a large file is unmapped after so many.
	unmapLookups, unmapSize = 256, 32 << 20
	// One step of the sweep looks at this many records and chunks, and removes at most sweepRemovals.
	sweepRecords, sweepChunks, sweepRemovals = 4096, 64, 1024
)

// write is the only goroutine that changes the file.
func (s *Store) write() {
	defer close(s.closed)
	sweep := time.NewTicker(s.sweepEvery)
	defer sweep.Stop()
	always := make(chan struct{})
	close(always)
	// After a failure a merge waits for the next sweep. Whatever stops either stops Apply too, which reports it.
	mergeFailed := false
	for {
		var merging chan struct{}
		if !mergeFailed && s.mergeIsDue() {
			merging = always
		}
		select {
		case first := <-s.requests:
			s.commit(s.gather(first))
		case <-merging:
			mergeFailed = s.merge() != nil
		case <-sweep.C:
			mergeFailed = false
			_ = s.update(func(t *txn) error {
				s.unmap(t)
				return s.sweep(t)
			})
		case <-s.closing:
			s.closeErr = s.unlessBroken(s.db.Close)
			return
		}
	}
}

// gather returns first and the requests that are already waiting.
func (s *Store) gather(first *request) []*request {
	group := []*request{first}
	for writes := len(first.writes); writes < groupWrites; {
		select {
		case r := <-s.requests:
			group, writes = append(group, r), writes+len(r.writes)
		default:
			return group
		}
	}
	return group
}

func (s *Store) commit(group []*request) {
	err := s.log(group)
	if errors.Is(err, errNoRoom) || errors.Is(err, bolterrors.ErrMaxSizeReached) {
		if err = s.drain(); err == nil {
			err = s.place(func(t *txn) error { return applyGroup(group, t.apply) })
		}
	}
	for _, r := range group {
		if err != nil {
			r.err = explain(err)
		}
		close(r.done)
	}
}

// place is update for writes to the records themselves, which may need room.
func (s *Store) place(fn func(*txn) error) error {
	err := s.update(fn)
	// The records fit, but their pages did not, so free some in a commit of their own.
	for errors.Is(err, bolterrors.ErrMaxSizeReached) && s.shed() {
		err = s.update(fn)
	}
	if errors.Is(err, bolterrors.ErrMaxSizeReached) {
		err = s.update(func(t *txn) error {
			t.makeRoom = func(need int) (bool, error) { return need <= 0, nil }
			return fn(t)
		})
	}
	return err
}

// applyGroup returns only errors that spoil the transaction. A request's own go into its err.
func applyGroup(group []*request, apply func(*guard.Write) ([]byte, error)) error {
	for _, r := range group {
		if r.err = r.ctx.Err(); r.err != nil {
			continue // The caller has gone on without these writes.
		}
		r.values = make([][]byte, len(r.writes))
		for i := range r.writes {
			var err error
			if r.values[i], err = apply(&r.writes[i]); errors.Is(err, ErrFull) {
				r.err = err // Go on, so that a full store still renews what it has.
			} else if err != nil {
				return err
			}
		}
	}
	return nil
}

// shed evicts a little, and reports whether there was anything to evict.
func (s *Store) shed() bool {
	evicted := false
	err := s.update(func(t *txn) error {
		err := t.evictTo(t.used - s.maxBytes/128)
		evicted = t.changed
		return err
	})
	return evicted && err == nil
}

// update runs fn in a transaction, which costs no disk write if fn changes nothing.
func (s *Store) update(fn func(*txn) error) error {
	return s.unlessBroken(func() error {
		tx, err := s.db.Begin(true)
		if err != nil {
			return err
		}
		defer func() { _ = tx.Rollback() }()
		t := s.begin(tx)
		if s.lookups.Load() > unmapLookups && tx.Size() > unmapSize {
			s.unmap(t)
		}
		t.makeRoom = s.roomMaker(t)
		if err := fn(t); err != nil || !t.changed {
			return err
		}
		if err := errors.Join(t.endChunk(), t.records.SetSequence(uint64(t.used))); err != nil {
			return err
		}
		return tx.Commit()
	})
}

func (s *Store) unmap(t *txn) {
	s.lookups.Store(0)
	unmap(s.db.Info().Data, t.records.Tx().Size())
}

// recordLimit leaves the rest of the file for pages that are half full, and for the copies that a commit makes.
func (s *Store) recordLimit() int { return s.maxBytes / 3 }

func (s *Store) roomMaker(t *txn) func(int) (bool, error) {
	limit, swept := s.recordLimit(), false
	return func(need int) (bool, error) {
		if need <= 0 || t.used+need <= limit {
			return true, nil
		}
		if need > limit {
			return false, nil
		}
		if !swept {
			swept = true
			if err := s.sweep(t); err != nil {
				return false, err
			}
		}
		err := t.evictTo(limit - need)
		return t.used+need <= limit, err
	}
}

// sweep removes some expired records, and some chunks of the queue that have no members left.
func (s *Store) sweep(t *txn) error {
	expired, err := scan(t.records, &s.nextRecord, sweepRecords, func(key, stored []byte) (bool, error) {
		r, err := decode(key, stored)
		return r.expired(t.now), err
	})
	for _, key := range expired {
		err = errors.Join(err, t.remove(key))
	}
	if err != nil {
		return err
	}
	stale, err := scan(t.queue, &s.nextChunk, sweepChunks, func(id, keys []byte) (bool, error) {
		members, err := t.members(id, keys)
		return members == nil, err
	})
	for _, id := range stale {
		err = errors.Join(err, t.dropChunk(id))
	}
	return err
}

// scan returns the keys that pick takes among the n entries from *next on, and moves *next past them.
func scan(b *bolt.Bucket, next *[]byte, n int, pick func(key, value []byte) (bool, error)) ([][]byte, error) {
	var picked [][]byte
	cursor := b.Cursor()
	key, value := cursor.Seek(*next)
	for ; key != nil && n > 0 && len(picked) < sweepRemovals; key, value = cursor.Next() {
		take, err := pick(key, value)
		if err != nil {
			return nil, err
		}
		if n--; take {
			picked = append(picked, bytes.Clone(key))
		}
	}
	*next = bytes.Clone(key)
	return picked, nil
}
