package policy

import (
	"bytes"
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"
)

const (
	pollInterval = 500 * time.Millisecond
	// settleTime is how long new content must stay the same before it is believed. The first half
	// of a file that is still being written is often a valid policy.
	settleTime = 250 * time.Millisecond
)

// A Watcher holds the last good version of a policy file. It is safe for concurrent use.
//
// It reads the file by path and compares content, so it makes no difference whether a change comes
// from a rename, a swapped symlink or a write in place.
type Watcher struct {
	path   string
	opts   Options
	logger *slog.Logger
	state  atomic.Pointer[watchState]

	reloading sync.Mutex
	seen      reading // what state was made from
	settle    func()
}

type watchState struct {
	policy *Policy
	err    error
}

type reading struct {
	data []byte
	err  error
}

func (r reading) equal(other reading) bool {
	if r.err != nil || other.err != nil {
		return r.err != nil && other.err != nil && r.err.Error() == other.err.Error()
	}
	return bytes.Equal(r.data, other.data)
}

// Watch loads a policy file, and fails if it is missing or invalid. Run then follows its changes.
// Reloads, their errors and each version's warnings go to logger, which may be nil.
func Watch(path string, opts Options, logger *slog.Logger) (*Watcher, error) {
	if logger == nil {
		logger = slog.New(slog.DiscardHandler)
	}
	w := &Watcher{path: path, opts: opts, logger: logger, settle: func() { time.Sleep(settleTime) }}
	if err := w.take(w.read()); err != nil {
		return nil, err
	}
	return w, nil
}

// Policy returns the last good policy. A request should call it once, and keep the result.
func (w *Watcher) Policy() *Policy { return w.state.Load().policy }

// LastError says why the file as last read is not in force, or is nil if it is.
func (w *Watcher) LastError() error { return w.state.Load().err }

// Run polls the file until ctx ends.
func (w *Watcher) Run(ctx context.Context) {
	ticker := time.NewTicker(pollInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			w.reload(false)
		}
	}
}

// Reload reads the file now, as on SIGHUP. It parses it even if it is unchanged, since a file that
// it names may have changed. A file that is still being written is left to the next poll.
func (w *Watcher) Reload() { w.reload(true) }

func (w *Watcher) reload(force bool) {
	w.reloading.Lock()
	defer w.reloading.Unlock()
	now := w.read()
	if !now.equal(w.seen) {
		if w.settle(); !now.equal(w.read()) {
			return
		}
	} else if !force {
		return
	}
	if err := w.take(now); err != nil {
		w.state.Store(&watchState{w.Policy(), err})
		w.logger.Error("policy refused; the last good one stays", "error", err, "hash", w.Policy().Hash)
		return
	}
	w.logger.Info("policy reloaded", "file", w.path, "hash", w.Policy().Hash)
}

func (w *Watcher) read() reading {
	data, err := readFile(w.path)
	return reading{data, err}
}

// take puts a reading in force if it is a valid policy.
func (w *Watcher) take(r reading) error {
	w.seen = r
	if r.err != nil {
		return r.err
	}
	p, err := Parse(w.path, r.data, w.opts)
	if err != nil {
		return err
	}
	w.state.Store(&watchState{policy: p})
	for _, warning := range p.Warnings {
		w.logger.Warn("policy warning", "warning", warning)
	}
	return nil
}
