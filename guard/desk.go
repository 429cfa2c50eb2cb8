package guard

import (
	"sync"
	"time"
)

// In a store of its own, a process needs passing notes only after a restart. So they wait as drafts,
// and one that is superseded meanwhile is never written.
const (
	draftTime = 30 * time.Second
	maxDrafts = 2048
)

type draft struct {
	value func() string
	ttl   time.Duration
}

type desk struct {
	draftMu sync.Mutex
	drafts  map[recordID]draft
}

// A Desk writes notes in a scope, also after the request's session has ended.
type Desk struct {
	ledger *Ledger
	scope  *scope
}

// Desk returns the desk of the session's scope.
func (s *Session) Desk() Desk { return Desk{s.ledger, s.scope} }

// File writes a lasting note in the background.
func (d Desk) File(id Digest, value string, ttl time.Duration) {
	w := write{op: Replace, id: d.scope.noteID(id), record: record{value: value, written: uint32(d.ledger.now().Unix())}, ttl: ttl}
	d.ledger.copies.Put(w.id, w.record, w.record.weight())
	d.ledger.enqueue(w)
}

// Leave writes a passing note in the background. It may call value later, from any goroutine.
func (d Desk) Leave(id Digest, value func() string, ttl time.Duration) {
	l := d.ledger
	l.draftMu.Lock()
	l.drafts[d.scope.noteID(id)] = draft{value, ttl}
	full := len(l.drafts) >= maxDrafts
	l.draftMu.Unlock()
	if l.shared || full {
		l.publishDrafts()
	}
}

// Discard removes a passing note in the background.
func (d Desk) Discard(id Digest) {
	l, name := d.ledger, d.scope.noteID(id)
	l.draftMu.Lock()
	_, unwritten := l.drafts[name]
	delete(l.drafts, name)
	l.draftMu.Unlock()
	if !unwritten {
		l.enqueue(write{op: Remove, id: name, expendable: true, passing: true})
	}
}

func (l *Ledger) drafted(id recordID) (string, bool) {
	l.draftMu.Lock()
	d, ok := l.drafts[id]
	l.draftMu.Unlock()
	if !ok {
		return "", false
	}
	return d.value(), true
}

func (l *Ledger) publishDrafts() {
	l.draftMu.Lock()
	defer l.draftMu.Unlock()
	for id, d := range l.drafts {
		l.enqueue(write{op: Replace, id: id, record: record{value: d.value()}, ttl: d.ttl, expendable: true, passing: true})
		delete(l.drafts, id)
	}
}
