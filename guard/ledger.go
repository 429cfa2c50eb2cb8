// Package guard keeps the ledger of forms, which says what was sent for each text, and is the only
// code that may admit an edit.
//
// Users of the library need only Store, and the stores in the packages below this one. The rest is
// the engine's: it opens a Session for each request.
package guard

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prefixmesh/prefixmesh/internal/recent"
)

const scopeCount = 4096

// A Ledger reads and writes records in a Store, and keeps copies of them in memory.
type Ledger struct {
	store  Store
	shared bool
	now    func() time.Time
	logger *slog.Logger

	copies   *recent.Cache[recordID, record]
	scopes   *recent.Cache[scopeName, *scope]
	sessions sync.Pool

	keys atomic.Pointer[keyring]
	// run tells this process's background writes from those of one that may have died with some unwritten.
	run        atomic.Uint64
	closedRuns *recent.Cache[uint64, bool]

	health
	queue
	desk
	stop    context.CancelFunc
	stopped chan struct{}
}

// New returns a Ledger that keeps about copyBytes of copies. It does not fail if the store is down,
// but connects later.
func New(store Store, copyBytes int, now func() time.Time, logger *slog.Logger) *Ledger {
	l := &Ledger{
		store: store, shared: store.Shared(), now: now, logger: logger,
		copies:     recent.New[recordID, record](copyBytes),
		scopes:     recent.New[scopeName, *scope](scopeCount),
		closedRuns: recent.New[uint64, bool](1024),
		stopped:    make(chan struct{}),
	}
	l.wake, l.drafts = make(chan struct{}, 1), map[recordID]draft{}
	l.run.Store(rand.Uint64())
	ctx, stop := context.WithCancel(context.Background())
	l.stop = stop
	l.name = strconv.AppendUint(nil, l.run.Load(), 36)
	if err := l.heartbeat(ctx); err != nil {
		l.failed(err, true)
	} else if l.shared {
		l.announce(ctx)
	}
	go l.tend(ctx)
	return l
}

// Close writes what is waiting to be written. It leaves the store open.
func (l *Ledger) Close(ctx context.Context) error {
	l.stop()
	<-l.stopped
	l.publishDrafts()
	l.enqueue(write{op: Replace, id: runID(l.run.Load()), ttl: closedRunTTL, expendable: true})
	return l.flush(ctx)
}

// Shared reports whether other processes use the same store.
func (l *Ledger) Shared() bool { return l.shared }
