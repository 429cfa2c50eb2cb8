package guard

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// With the deadline of ops, these keep a request below Envoy's message timeout.
	readTimeout  = 1500 * time.Millisecond
	writeTimeout = 2 * time.Second
	// glanceTimeout bounds a read that a request can do without.
	glanceTimeout = 100 * time.Millisecond

	probeInterval     = 100 * time.Millisecond
	heartbeatInterval = time.Second
	// After an outage a replica waits this long before it believes a shared store, so that the
	// others can first write what they sent meanwhile.
	settleTime = 500 * time.Millisecond
	// For this long after the store was emptied, a missing form may still be restored by a replica.
	restoreTime = time.Minute

	// A replica takes itself to be alone after this many heartbeats with no sign of another.
	companyBeats = 10

	closedRunTTL  = 7 * 24 * time.Hour
	watchedScopes = 256
)

var errDown = errors.New("the store is down")

// health keeps requests from waiting for a store that has just failed.
type health struct {
	readsDown, writesDown atomic.Bool
	failures, emptied     atomic.Int64
	slowUntil             atomic.Int64 // Unix nanoseconds
	// name tells this replica from others, and company is positive while there are any.
	name    []byte
	company atomic.Int32

	saltMu sync.Mutex

	watchMu sync.Mutex
	watched []*scope
}

// Health describes the store as the ledger sees it.
type Health struct {
	Up        bool
	Connected bool // it has answered at least once
	Errors    int64
	Emptied   int64 // times that it was found to have lost everything
	Dropped   int64 // background writes given up
}

// Health returns the current state of the store.
func (l *Ledger) Health() Health {
	return Health{
		Up: !l.writesDown.Load() && !l.readsDown.Load(), Connected: l.keys.Load() != nil,
		Errors: l.failures.Load(), Emptied: l.emptied.Load(), Dropped: l.dropped.Load(),
	}
}

func (l *Ledger) failed(err error, reading bool) {
	l.failures.Add(1)
	if reading || l.shared {
		l.readsDown.Store(true)
	}
	if !l.writesDown.Swap(true) {
		l.logger.Warn("the store failed; nothing new is shaped until it is back", "error", err)
		l.signal()
	}
}

// loadSalt takes the store's salt, creating it if need be, unless the keyring is no longer stale.
func (l *Ledger) loadSalt(ctx context.Context, stale *keyring) error {
	l.saltMu.Lock()
	defer l.saltMu.Unlock()
	if l.keys.Load() != stale {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	keys := &keyring{}
	// Reading first lets a store that is full still be opened.
	held, err := l.store.Get(ctx, []Key{saltKey})
	if err == nil && held[0] == nil {
		_, _ = rand.Read(keys.salt[:]) // never fails
		held, err = l.store.Apply(ctx, []Write{{Op: Create, Key: saltKey, Value: append([]byte{formatVersion}, keys.salt[:]...)}})
	}
	switch {
	case err != nil:
		return err
	case held[0] == nil:
	case held[0][0] > formatVersion:
		return errNewerFormat
	case copy(keys.salt[:], held[0][1:]) != len(keys.salt):
		return errDamaged
	}
	if stale != nil && keys.salt != stale.salt {
		keys.epoch, keys.replaced = stale.epoch+1, l.now()
		l.emptied.Add(1)
		l.logger.Error("the store was emptied; forms are restored from memory as conversations go on")
	} else if stale != nil {
		return nil
	}
	l.keys.Store(keys)
	return nil
}

// read gets records in one round trip, in which it also checks that a shared store kept its salt,
// and whether another replica is using it.
func (l *Ledger) read(ctx context.Context, ids []recordID, timeout time.Duration) (*keyring, [][]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	for range 2 {
		keys := l.keys.Load()
		if keys != nil {
			names := make([]Key, len(ids), len(ids)+2)
			for i, id := range ids {
				names[i] = keys.key(id)
			}
			if l.shared {
				names = append(names, saltKey, presenceKey)
			}
			values, err := l.store.Get(ctx, names)
			if err != nil || !l.shared {
				return keys, values, err
			}
			if present := values[len(ids)+1]; present != nil && !bytes.Equal(present, l.name) {
				l.company.Store(companyBeats)
			}
			if bytes.HasSuffix(values[len(ids)], keys.salt[:]) {
				return keys, values, nil
			}
		}
		if err := l.loadSalt(ctx, keys); err != nil {
			return nil, nil, err
		}
	}
	return nil, nil, errDown
}

// ask is read for a request, which neither waits for a store that is down nor, by being cancelled,
// makes it look so.
func (l *Ledger) ask(ctx context.Context, ids []recordID, timeout time.Duration) (*keyring, [][]byte, error) {
	glance := timeout == glanceTimeout
	if l.readsDown.Load() || glance && time.Now().UnixNano() < l.slowUntil.Load() {
		return nil, nil, errDown
	}
	keys, values, err := l.read(context.WithoutCancel(ctx), ids, timeout)
	if err != nil && glance {
		// A store too slow for a glance may still do for the requests that need it.
		l.slowUntil.Store(time.Now().Add(heartbeatInterval + readTimeout).UnixNano())
	} else if err != nil {
		l.failed(err, true)
	}
	return keys, values, err
}

// watch has the heartbeat ask about a scope, so that this replica hears of another's first edit
// even if the store is down by the time a request comes.
func (l *Ledger) watch(s *scope) {
	l.watchMu.Lock()
	defer l.watchMu.Unlock()
	l.watched = append(l.watched[max(len(l.watched)-watchedScopes+1, 0):], s)
}

func (l *Ledger) heartbeat(ctx context.Context) error {
	l.watchMu.Lock()
	scopes := l.watched
	l.watchMu.Unlock()
	ids := make([]recordID, len(scopes))
	for i, s := range scopes {
		ids[i] = s.flag
	}
	_, values, err := l.read(ctx, ids, readTimeout)
	if err != nil {
		return err
	}
	for i, s := range scopes {
		s.learn(values[i] != nil)
	}
	return nil
}

// announce shows other replicas that this one is there. Each overwrites the last one's name.
func (l *Ledger) announce(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	if _, err := l.store.Apply(ctx, []Write{{Op: Replace, Key: presenceKey, Value: l.name, TTL: time.Minute, Expendable: true}}); err == nil {
		if beats := l.company.Load(); beats > 0 {
			l.company.CompareAndSwap(beats, beats-1)
		}
	}
}

// tend makes the background writes, and finds out when a failed store is back.
func (l *Ledger) tend(ctx context.Context) {
	defer close(l.stopped)
	beat := time.NewTicker(draftTime)
	defer beat.Stop()
	if l.shared {
		beat.Reset(heartbeatInterval)
	}
	for ctx.Err() == nil {
		if l.writesDown.Load() || l.readsDown.Load() {
			l.probe(ctx)
			continue
		}
		select {
		case <-ctx.Done():
		case <-beat.C:
			if !l.shared {
				l.publishDrafts()
			} else if err := l.heartbeat(ctx); err == nil {
				l.announce(ctx)
			} else if ctx.Err() == nil {
				l.failed(err, true)
			}
		case <-l.wake:
			if !pause(ctx, l.flushDelay()) {
				return
			}
			if err := l.flush(ctx); err != nil && ctx.Err() == nil {
				l.failed(err, false)
			}
		}
	}
}

func (l *Ledger) probe(ctx context.Context) {
	if !pause(ctx, probeInterval) || l.heartbeat(ctx) != nil {
		return
	}
	if l.waiting() == 0 {
		l.enqueue(write{op: Replace, id: runID(0), ttl: time.Minute, expendable: true})
	}
	writable := l.flush(ctx) == nil
	if l.shared && l.readsDown.Load() && !pause(ctx, settleTime) {
		return
	}
	if l.readsDown.Swap(false) {
		l.slowUntil.Store(0)
	}
	if writable && l.flush(ctx) == nil {
		l.writesDown.Store(false)
		l.logger.Info("the store is back")
	}
}

// pause waits, and reports whether the context is still alive.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
