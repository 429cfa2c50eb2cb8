package telemetry

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"
)

const (
	logDelay     = 100 * time.Millisecond // how long lines gather before one write
	logBatch     = 64 << 10               // a batch of this size is written at once
	logBuffer    = 4 << 20                // lines past this are dropped
	logCloseWait = 3 * time.Second
)

// A Log is a Sink that writes a JSON line for each model request. A slow or failing writer costs
// lines, which are counted, and never holds up a request.
type Log struct {
	w       io.Writer
	dropped atomic.Int64
	timer   *time.Timer
	due     chan struct{} // wakes the writing goroutine
	done    chan error

	mu      sync.Mutex
	pending []byte
	state   func() State
	target  float64
	closed  bool
}

// NewLog returns a Log that writes to w from a goroutine of its own, until Close.
func NewLog(w io.Writer) *Log {
	l := &Log{w: w, due: make(chan struct{}, 1), done: make(chan error, 1)}
	l.timer = time.AfterFunc(logDelay, l.wake)
	go l.run()
	return l
}

// Record queues the line of a model request.
func (l *Log) Record(r *Record) {
	if r.Dialect == "" {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	before := len(l.pending)
	if l.closed || before >= logBuffer {
		l.dropped.Add(1)
		return
	}
	l.pending = appendLine(l.pending, r, l.target)
	if len(l.pending) >= logBatch {
		l.wake()
	} else if before == 0 {
		l.timer.Reset(logDelay)
	}
}

// Observe lets each line carry the policy's target hit ratio, so that a report needs only the log.
func (l *Log) Observe(state func() State) {
	target := state().TargetHitRatio
	l.mu.Lock()
	defer l.mu.Unlock()
	l.state, l.target = state, target
}

// Dropped returns how many lines were lost.
func (l *Log) Dropped() int64 { return l.dropped.Load() }

// Close writes what is queued, waiting a few seconds at most, and returns the first write error.
// It does not close the writer.
func (l *Log) Close() error {
	l.mu.Lock()
	already := l.closed
	l.closed = true
	l.mu.Unlock()
	if already {
		return nil
	}
	l.wake()
	select {
	case err := <-l.done:
		return err
	case <-time.After(logCloseWait):
		return errors.New("write request log: timed out")
	}
}

func (l *Log) wake() {
	select {
	case l.due <- struct{}{}:
	default:
	}
}

func (l *Log) run() {
	var (
		batch    []byte
		midLine  bool // a failed write left part of a line behind
		firstErr error
	)
	for range l.due {
		l.mu.Lock()
		batch, l.pending = l.pending, batch[:0]
		state, closed := l.state, l.closed
		l.mu.Unlock()
		if len(batch) > 0 {
			if err := l.write(batch, &midLine); err != nil && firstErr == nil {
				firstErr = fmt.Errorf("write request log: %w", err)
			}
		}
		if closed {
			l.done <- firstErr
			return
		}
		if cap(batch) > 4*logBatch {
			batch = nil
		}
		if state != nil {
			l.Observe(state)
		}
	}
}

func (l *Log) write(batch []byte, midLine *bool) (err error) {
	written := 0
	if *midLine {
		_, err = l.w.Write([]byte("\n"))
	}
	if err == nil {
		written, err = l.w.Write(batch)
		*midLine = written > 0 && batch[written-1] != '\n'
	}
	l.dropped.Add(int64(bytes.Count(batch[written:], []byte("\n"))))
	return err
}
