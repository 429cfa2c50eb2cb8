package guard

import (
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"
)

const (
	queueBytes = 16 << 20
	batchSize  = 512
)

// write is a Write in the clear. It is sealed when it is sent, since the salt may not be known yet.
type write struct {
	op         Op
	id         recordID
	record     record
	run        uint64
	ttl        time.Duration
	expendable bool
	// passing writes say nothing about what was sent, so losing one does not make the run incomplete.
	passing bool
	// expected is what a Remove must find.
	expected []byte
}

func (k *keyring) writes(writes []write) []Write {
	sealed := make([]Write, len(writes))
	for i := range writes {
		w := &writes[i]
		sealed[i] = Write{Op: w.op, Key: k.key(w.id), Value: w.expected, TTL: w.ttl, Expendable: w.expendable}
		if w.op != Remove {
			sealed[i].Value = k.seal(w.id, w.record, w.run)
		}
	}
	return sealed
}

// queue holds the writes that no request waits for.
type queue struct {
	wake    chan struct{}
	dropped atomic.Int64

	queueMu sync.Mutex
	queued  []write
	bytes   int
}

func (l *Ledger) enqueue(writes ...write) {
	l.queueMu.Lock()
	defer l.queueMu.Unlock()
	if len(l.queued) == 0 && len(writes) > 0 {
		l.signal()
	}
	for _, w := range writes {
		// What the ledger can do without gives way while there is still room for the rest.
		if l.bytes > queueBytes || w.expendable && l.bytes > queueBytes/2 {
			if l.dropped.Add(1); !w.passing {
				l.run.Store(rand.Uint64())
			}
			continue
		}
		l.queued = append(l.queued, w)
		l.bytes += w.record.weight()
	}
}

func (l *Ledger) signal() {
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

func (l *Ledger) waiting() int {
	l.queueMu.Lock()
	defer l.queueMu.Unlock()
	return len(l.queued)
}

// flushDelay gathers writes into batches. Another replica may need them for the very next turn.
func (l *Ledger) flushDelay() time.Duration {
	if l.shared {
		return time.Millisecond
	}
	return 200 * time.Millisecond
}

// flush writes what was queued when it was called, and keeps what it could not write. Only one
// goroutine calls it.
func (l *Ledger) flush(ctx context.Context) error {
	for left := l.waiting(); left > 0; {
		l.queueMu.Lock()
		batch := l.queued[:min(left, batchSize)]
		l.queueMu.Unlock()
		if _, _, err := l.apply(ctx, l.keys.Load(), batch); err != nil {
			return err
		}
		l.queueMu.Lock()
		for _, w := range batch {
			l.bytes -= w.record.weight()
		}
		rest := copy(l.queued, l.queued[len(batch):])
		clear(l.queued[rest:])
		l.queued = l.queued[:rest]
		l.queueMu.Unlock()
		if left -= len(batch); left == 0 && rest > 0 {
			l.signal()
		}
	}
	return nil
}

func (l *Ledger) apply(ctx context.Context, keys *keyring, writes []write) (sent []Write, held [][]byte, err error) {
	if keys == nil {
		return nil, nil, errDown
	}
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	sent = keys.writes(writes)
	held, err = l.store.Apply(ctx, sent)
	return sent, held, err
}
