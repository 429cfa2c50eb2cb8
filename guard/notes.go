package guard

import (
	"context"
	"time"
)

// A note is a record that is no form, but is kept like one: sealed under an id that only the
// client's request yields. Lasting notes say what was sent, such as that a request was seen or how
// its head was held. Passing notes only explain, and may be lost at any time.
type note struct {
	slot
	name    Digest
	passing bool
	// For a note that this session writes:
	pending bool
	op      Op
	claim   bool
	value   string
	ttl     time.Duration
}

// Want lists a lasting note for Recall, which looks for it only where there are edits.
func (s *Session) Want(id Digest) { s.note(id) }

// Peek lists a passing note for Recall.
func (s *Session) Peek(id Digest) {
	n := s.note(id)
	n.passing = true
	n.record.value, n.found = s.ledger.drafted(n.id)
}

// Known returns a lasting note that is in memory and needs no word from the store.
func (s *Session) Known(id Digest) (string, bool) {
	r, ok := s.ledger.copies.Get(s.scope.noteID(id))
	return r.value, ok && !r.deferred
}

func (s *Session) note(id Digest) *note {
	for i := range s.notes {
		if s.notes[i].name == id {
			return &s.notes[i]
		}
	}
	s.notes = append(s.notes, note{name: id, slot: slot{id: s.scope.noteID(id)}})
	return &s.notes[len(s.notes)-1]
}

// Note returns a note that Recall found, or that Commit settled.
func (s *Session) Note(ctx context.Context, id Digest) (string, bool) {
	n := s.note(id)
	if n.found && n.run != 0 && !s.ledger.complete(ctx, n.run) {
		// Its writer died, perhaps after sending a later request of which nothing was written.
		n.found = false
	}
	return n.record.value, n.found
}

// Fetch returns a lasting note that could not be listed before Recall. It costs a round trip unless
// there is a copy.
func (s *Session) Fetch(ctx context.Context, id Digest) (string, bool) {
	n := s.note(id)
	if !n.found {
		if n.record, n.found = s.ledger.copies.Get(n.id); !n.found {
			s.fetch(ctx, []*slot{&n.slot}, readTimeout)
		}
	}
	return n.record.value, n.found
}

// complete reports whether all the background writes of a run reached the store, or still will.
func (l *Ledger) complete(ctx context.Context, run uint64) bool {
	if closed, _ := l.closedRuns.Get(run); closed || run == l.run.Load() {
		return true
	}
	_, values, err := l.ask(ctx, []recordID{runID(run)}, glanceTimeout)
	closed := err == nil && values[0] != nil
	l.closedRuns.Put(run, closed, 1)
	return closed
}

// A NoteWrite says how a lasting note is written.
type NoteWrite struct {
	// Overwrite replaces a note that is in place. Otherwise the first writer wins.
	Overwrite bool
	// Claim has the note withdrawn with the request's new forms.
	Claim bool
	// TTL is the retention, if it is zero.
	TTL time.Duration
}

// Write has Commit store a lasting note.
func (s *Session) Write(id Digest, value string, how NoteWrite) {
	n := s.note(id)
	n.value, n.ttl, n.claim, n.op = value, how.TTL, how.Claim, Create
	if how.Overwrite || n.run != 0 {
		n.op = Replace
	}
	n.pending = !n.found || n.record.deferred || n.op == Replace && (n.record.value != value || n.run != 0)
}

// Keep has Commit store a lasting note whose id is a hash of its value, unless that has been done.
func (s *Session) Keep(id Digest, value func() string) {
	n := s.note(id)
	if !n.found {
		n.record, n.found = s.ledger.copies.Get(n.id)
	}
	if !n.found {
		n.value, n.op, n.pending = value(), Renew, true
	}
}
