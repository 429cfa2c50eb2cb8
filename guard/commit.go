package guard

import (
	"context"
	"time"
)

// A record is renewed once this share of the retention has passed, and is stored for that much
// longer, so that it lives for the whole retention after any use.
const renewalShare = 8

// A Receipt lists the records that a request was the first to send.
type Receipt struct {
	ledger *Ledger
	keys   *keyring
	claims []write
}

// Commit makes the request's forms and notes durable, and adopts those of any request that was
// first. If it returns false nothing new was admitted, and a request that is sent all the same must
// call Improvise. In a scope without edits it writes in the background and never fails.
func (s *Session) Commit(ctx context.Context) (Receipt, bool) {
	if s.request.ReadOnly {
		s.keepCopies()
		return Receipt{}, true
	}
	if !s.strict {
		return s.commitLater(), true
	}
	if s.Writable() {
		if receipt, ok := s.commitNow(context.WithoutCancel(ctx)); ok {
			return receipt, true
		}
	}
	for i := range s.texts {
		if t := &s.texts[i]; t.admitted {
			t.record.value, t.admitted = "", false
		}
	}
	for i := range s.notes {
		s.notes[i].pending = false
	}
	return Receipt{}, false
}

func (s *Session) ttl(own time.Duration) time.Duration {
	if own == 0 {
		own = s.request.Retention
	}
	return own + own/renewalShare
}

// stamp returns a record as it will be once written now.
func (s *Session) stamp(r record) record {
	r.written, r.deferred = s.now, !s.strict
	if s.keys != nil {
		r.epoch = s.keys.epoch
	}
	return r
}

// planned is what a write is for.
type planned struct {
	*slot
	admitted *bool
	claim    bool
}

func (s *Session) commitNow(ctx context.Context) (Receipt, bool) {
	plans := s.plans[:0]
	s.writes = s.writes[:0]
	plan := func(op Op, r record, ttl time.Duration, p planned) {
		s.writes = append(s.writes, write{op: op, id: p.id, record: s.stamp(r), ttl: s.ttl(ttl)})
		plans = append(plans, p)
	}
	// The flag goes first: no replica may see an edited form in a scope that seems to have none.
	flag := slot{id: s.scope.flag}
	if flag.record, flag.found = s.ledger.copies.Get(flag.id); !flag.found || s.due(&flag) {
		plan(Renew, record{}, 2*s.request.Retention, planned{slot: &flag})
	}
	for i := range s.texts {
		switch t := &s.texts[i]; {
		case t.formless() || t.twin >= 0:
		case !t.found && !t.InTail && s.doubtful:
		case !t.found || t.unwritten || t.admitted:
			plan(Create, t.record, 0, planned{&t.slot, &t.admitted, t.InTail && !t.found})
		case t.record.epoch != s.keys.epoch:
			plan(Replace, t.record, 0, planned{slot: &t.slot})
		case t.InTail && t.foreign && !t.record.pinned && s.ledger.shared:
			t.record.pinned = true
			plan(Replace, t.record, 0, planned{slot: &t.slot})
		}
	}
	for i := range s.notes {
		switch n := &s.notes[i]; {
		case n.pending:
			plan(n.op, record{value: n.value}, n.ttl, planned{slot: &n.slot, claim: n.claim && !n.found})
		case n.found && !n.passing && n.record.epoch != s.keys.epoch:
			plan(Replace, n.record, n.ttl, planned{slot: &n.slot})
		}
	}

	s.plans = plans
	receipt := Receipt{ledger: s.ledger, keys: s.keys}
	if len(plans) > 0 {
		sent, held, err := s.ledger.apply(ctx, s.keys, s.writes)
		if err != nil {
			s.ledger.failed(err, false)
			return Receipt{}, false
		}
		s.scope.learn(true)
		for i, p := range plans {
			if held[i] != nil && p.slot != &flag {
				s.yield(p, s.writes[i], held[i])
				continue
			}
			p.record, p.found, p.foreign, p.run = s.writes[i].record, true, false, 0
			s.ledger.copies.Put(p.id, p.record, p.record.weight())
			if p.claim {
				receipt.claims = append(receipt.claims, write{op: Remove, id: p.id, expected: sent[i].Value})
				p.unwritten = true // keeps keepCopies from pinning it
			}
		}
	}
	s.keepCopies()
	return receipt, true
}

// yield adopts the record of a request that wrote first.
func (s *Session) yield(p planned, w write, held []byte) {
	first, _, err := s.keys.open(p.id, held)
	if err != nil {
		s.ledger.failures.Add(1)
	}
	p.record, p.found, p.foreign, p.unwritten, p.run = first, err == nil, true, false, 0
	if p.admitted != nil {
		*p.admitted = false
	}
	if p.claim && p.found && !first.pinned && s.ledger.shared {
		p.record.pinned = true
		s.ledger.enqueue(write{op: Replace, id: p.id, record: p.record, ttl: w.ttl})
	}
}

func (s *Session) aged(written uint32) bool {
	return time.Duration(int32(s.now-written))*time.Second > s.request.Retention/renewalShare
}

func (s *Session) due(slot *slot) bool {
	return s.aged(slot.record.written) || s.keys != nil && slot.record.epoch != s.keys.epoch
}

// keepCopies remembers what came from the store, renews what is getting old, and pins the forms
// that this request is not the first to have in its tail.
func (s *Session) keepCopies() {
	s.writes = s.writes[:0]
	keep := func(slot *slot, pin bool) {
		changed := slot.foreign || pin && !slot.record.pinned
		slot.record.pinned = slot.record.pinned || pin
		if s.due(slot) && !s.request.ReadOnly {
			slot.record, changed = s.stamp(slot.record), true
			s.writes = append(s.writes, write{op: Renew, id: slot.id, record: slot.record, ttl: s.ttl(0), expendable: !s.strict})
		}
		if changed {
			s.ledger.copies.Put(slot.id, slot.record, slot.record.weight())
		}
	}
	for i := range s.texts {
		// A copy of a form in the tail is safe only once it is pinned, which a reader cannot do.
		if t := &s.texts[i]; t.found && (!t.settled || s.due(&t.slot)) && (!t.InTail || !s.request.ReadOnly) {
			keep(&t.slot, t.InTail && !t.unwritten)
			s.keepMemo(t)
		}
	}
	for i := range s.notes {
		if n := &s.notes[i]; n.found && !n.passing && n.run == 0 && !n.record.deferred {
			keep(&n.slot, false)
		}
	}
	s.ledger.enqueue(s.writes...)
}

func (s *Session) commitLater() Receipt {
	s.keepCopies()
	s.writes = s.writes[:0]
	receipt := Receipt{ledger: s.ledger}
	later := func(slot *slot, w write) {
		w.id, w.record, w.expendable = slot.id, s.stamp(w.record), true
		s.writes = append(s.writes, w)
		s.ledger.copies.Put(slot.id, w.record, w.record.weight())
	}
	for i := range s.texts {
		if t := &s.texts[i]; !t.found && !t.formless() {
			later(&t.slot, write{ttl: s.ttl(0)})
			if t.InTail {
				receipt.claims = append(receipt.claims, write{op: Remove, id: t.id, record: s.stamp(record{})})
			}
		}
	}
	for i := range s.notes {
		if n := &s.notes[i]; n.pending {
			later(&n.slot, write{record: record{value: n.value}, ttl: s.ttl(n.ttl), run: s.ledger.run.Load()})
		}
	}
	s.ledger.enqueue(s.writes...)
	return receipt
}

// Improvise records what a request sends after Commit failed: its tail as it is, and any notes
// written since. These overwrite the store once it is back, because a write whose answer was lost
// may have left a form there that was never sent.
func (s *Session) Improvise() {
	s.keepCopies()
	s.writes = s.writes[:0]
	later := func(op Op, id recordID, r record, ttl time.Duration) {
		r = s.stamp(r)
		s.writes = append(s.writes, write{op: op, id: id, record: r, ttl: s.ttl(ttl)})
		s.ledger.copies.Put(id, r, r.weight())
	}
	for i := range s.texts {
		switch t := &s.texts[i]; {
		case t.found || t.formless() || t.twin >= 0:
		case t.InTail:
			later(Replace, t.id, record{pinned: true}, 0)
		case !s.Doubtful():
			later(Create, t.id, record{}, 0)
		}
	}
	for i := range s.notes {
		if n := &s.notes[i]; n.pending {
			later(Replace, n.id, record{value: n.value}, n.ttl)
		}
	}
	s.ledger.enqueue(s.writes...)
}

// Withdraw takes back the records of a request that the provider rejected for its content, unless
// another request has used them, so that a corrected policy can decide again.
func (r Receipt) Withdraw(ctx context.Context) {
	var removals []write
	for _, w := range r.claims {
		if held, _ := r.ledger.copies.Get(w.id); held.pinned {
			continue
		}
		r.ledger.copies.Delete(w.id)
		if keys := r.ledger.keys.Load(); w.expected == nil && keys != nil {
			w.expected = keys.seal(w.id, w.record, 0)
		}
		if w.expected != nil {
			removals = append(removals, w)
		}
	}
	if len(removals) == 0 {
		return
	}
	if r.keys == nil {
		r.ledger.enqueue(removals...)
	} else if !r.ledger.writesDown.Load() {
		// A late removal could take away a form that a retry has sent since, so it is now or never.
		if _, _, err := r.ledger.apply(context.WithoutCancel(ctx), r.keys, removals); err != nil {
			r.ledger.failed(err, false)
		}
	}
}
