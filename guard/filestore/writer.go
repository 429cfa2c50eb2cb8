package filestore

import (
	"bytes"
	"errors"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
)

const (
	// A group takes no more calls once it has this many writes. Each holds about 10 KB until the commit.
	groupWrites = 512
	// One step of the sweep looks at this many records and chunks, and removes at most sweepRemovals.
	sweepRecords, sweepChunks, sweepRemovals = 4096, 64, 1024
)

// write is the only goroutine that changes the file.
func (s *Store) write() {
	defer close(s.closed)
	sweep := time.NewTicker(s.sweepEvery)
	defer sweep.Stop()
	for {
		select {
		case first := <-s.requests:
			s.commit(s.gather(first))
		case <-sweep.C:
			// Whatever stops a sweep stops Apply too, which reports it.
			_ = s.update(func(t *txn) error {
				unmap(s.db.Info().Data, t.records.Tx().Size())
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
	applyAll := func(t *txn) error {
		for _, r := range group {
			if err := r.applyTo(t); err != nil {
				return err
			}
		}
		return nil
	}
	err := s.update(applyAll)
	// The records fit, but their pages did not, so free some in a commit of their own.
	for errors.Is(err, bolterrors.ErrMaxSizeReached) && s.shed() {
		err = s.update(applyAll)
	}
	if errors.Is(err, bolterrors.ErrMaxSizeReached) {
		err = s.update(func(t *txn) error {
			t.makeRoom = func(need int) (bool, error) { return need <= 0, nil }
			return applyAll(t)
		})
	}
	for _, r := range group {
		if err != nil {
			r.err = explain(err)
		}
		close(r.done)
	}
}

// applyTo returns only errors that spoil the transaction. The request's own go into r.err.
func (r *request) applyTo(t *txn) error {
	if r.err = r.ctx.Err(); r.err != nil {
		return nil //nolint:nilerr // The caller has gone on without these writes.
	}
	r.values = make([][]byte, len(r.writes))
	for i := range r.writes {
		var err error
		if r.values[i], err = t.apply(&r.writes[i]); errors.Is(err, ErrFull) {
			r.err = err // Go on, so that a full store still renews what it has.
		} else if err != nil {
			return err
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

func (s *Store) roomMaker(t *txn) func(int) (bool, error) {
	// The rest is for pages that are half full, and for the copies of them that a commit makes.
	limit := s.maxBytes / 3
	swept := false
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
