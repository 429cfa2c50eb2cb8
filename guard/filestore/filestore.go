// Package filestore keeps the ledger's records in one bbolt file, for one process at a time.
package filestore

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/prefixmesh/prefixmesh/guard"
)

// The errors that callers may want to tell apart, with errors.Is.
var (
	ErrInUse       = errors.New("the store is in use by another process: give each process its own directory, or share a Valkey store")
	ErrNewerFormat = errors.New("the store was written by a newer release of prefixmesh")
	ErrDamaged     = errors.New("the store is damaged: restore a backup, or move the file away to start empty and lose its forms")
	ErrFull        = errors.New("the store has reached its maximum size: raise it, or shorten retention")
	ErrClosed      = errors.New("the store is closed")

	errUnreadable = fmt.Errorf("%w (unreadable page)", ErrDamaged)
	errMissing    = fmt.Errorf("%w (records are missing)", ErrDamaged)
)

const (
	defaultMaxBytes = 1 << 30
	leastMaxBytes   = 4 << 20
	// maxReaders bounds the goroutines that a hung disk can hold.
	maxReaders = 64
	closeWait  = 5 * time.Second
)

// Store is a guard.Store in a file.
type Store struct {
	db         *bolt.DB
	now        func() time.Time
	maxBytes   int
	sweepEvery time.Duration

	journal  journal
	lookups  atomic.Int64 // since the file was last unmapped
	broken   atomic.Bool
	readers  chan struct{}
	requests chan *request
	closing  chan struct{}
	stop     sync.Once
	closed   chan struct{}
	closeErr error

	// Where the sweep goes on in each bucket. Only the writer uses them.
	nextRecord, nextChunk []byte
}

// A request is one call of Get or Apply on its way to another goroutine and back.
type request struct {
	ctx    context.Context
	writes []guard.Write
	values [][]byte
	err    error
	done   chan struct{}
}

func (r *request) wait() ([][]byte, error) {
	select {
	case <-r.done:
		if r.err != nil {
			return nil, r.err
		}
		return r.values, nil
	case <-r.ctx.Done():
		return nil, r.ctx.Err()
	}
}

// An Option changes a default of Open.
type Option func(*Store)

// WithClock sets the clock by which records expire.
func WithClock(now func() time.Time) Option { return func(s *Store) { s.now = now } }

// WithMaxBytes bounds the file, of which records may fill a third. The default is 1 GiB, and the
// least is 4 MiB.
func WithMaxBytes(n int) Option { return func(s *Store) { s.maxBytes = n } }

// Open opens the store in dir, creating both if need be. It reads the whole file, and refuses one
// that is in use, damaged or of a newer format.
func Open(dir string, opts ...Option) (*Store, error) {
	s := &Store{
		now:        time.Now,
		maxBytes:   defaultMaxBytes,
		sweepEvery: 2 * time.Second,
		readers:    make(chan struct{}, maxReaders),
		requests:   make(chan *request),
		closing:    make(chan struct{}),
		closed:     make(chan struct{}),
	}
	for _, opt := range opts {
		opt(s)
	}
	if s.maxBytes < leastMaxBytes {
		return nil, fmt.Errorf("file store %s: the maximum size must be at least %d MiB", dir, leastMaxBytes>>20)
	}
	var err error
	if s.db, err = openFile(dir, s.maxBytes); err != nil {
		return nil, err
	}
	if err := s.view(func(t *txn) error { return s.journal.load(t, s.now()) }); err != nil {
		return nil, errors.Join(err, s.db.Close())
	}
	go s.write()
	return s, nil
}

// Get implements guard.Store. It reads a snapshot, and does not wait for commits.
func (s *Store) Get(ctx context.Context, keys []guard.Key) ([][]byte, error) {
	select {
	case s.readers <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	r := &request{ctx: ctx, values: make([][]byte, len(keys)), done: make(chan struct{})}
	keys = slices.Clone(keys)
	go func() {
		defer close(r.done)
		defer func() { <-s.readers }()
		others := s.journal.get(keys, r.values, s.millis())
		r.err = s.view(func(t *txn) (err error) {
			for _, i := range others {
				if r.values[i], err = t.get(keys[i][:]); err != nil {
					return err
				}
			}
			return nil
		})
	}()
	return r.wait()
}

// Apply implements guard.Store. Calls that arrive during a commit share the next one. When the store
// is full it returns ErrFull, having made those of the writes that needed no room.
func (s *Store) Apply(ctx context.Context, writes []guard.Write) ([][]byte, error) {
	r := &request{ctx: ctx, writes: slices.Clone(writes), done: make(chan struct{})}
	select {
	case s.requests <- r:
		return r.wait()
	case <-s.closing:
		return nil, ErrClosed
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// Shared implements guard.Store.
func (*Store) Shared() bool { return false }

// Close finishes the commit under way and releases the file.
func (s *Store) Close() error {
	s.stop.Do(func() { close(s.closing) })
	select {
	case <-s.closed:
		return s.closeErr
	case <-time.After(closeWait):
		return errors.New("file store: the disk did not answer while closing")
	}
}

func (s *Store) view(fn func(*txn) error) error {
	return explain(s.unlessBroken(func() error {
		return s.db.View(func(tx *bolt.Tx) error { return fn(s.begin(tx)) })
	}))
}

// unlessBroken runs fn until it has panicked once. bbolt may have been holding its locks then, so
// any later use could hang.
func (s *Store) unlessBroken(fn func() error) error {
	if s.broken.Load() {
		return errUnreadable
	}
	err := survive(fn)
	if errors.Is(err, errUnreadable) {
		s.broken.Store(true)
	}
	return err
}

// survive reports as damage the panics and memory faults with which bbolt meets a bad page.
func survive(fn func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if recover() != nil {
			err = errUnreadable
		}
	}()
	return fn()
}
