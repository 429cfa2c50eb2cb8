package guard

import (
	"context"
	"encoding/binary"
	"slices"
	"sync/atomic"
	"time"

	"github.com/prefixmesh/prefixmesh/shaping"
)

// A Request is what the ledger needs to know about a request as a whole.
type Request struct {
	Upstream, Tenant string
	Retention        time.Duration
	// Edits is set if the route asks for any change to what the model reads.
	Edits bool
	// ReadOnly requests replay forms and write none.
	ReadOnly bool
	// Signed requests have a signature over their body.
	Signed bool
}

// A Text is one text of a request, without its content.
type Text struct {
	Kind    shaping.Kind
	Content Digest
	// Call identifies the tool call that the text belongs to, if any.
	Call Digest
	// BareCall, unless zero, is what Call was if the text first came in a delta, without its call.
	BareCall  Digest
	InTail    bool
	Protected bool
	// Memo is a word that comes back whenever the text does, and that only the ledger writes.
	Memo *uint64
}

// A Session is one request's use of the ledger: Add and Want, Recall, Propose, Commit, then Close.
// It is not safe for concurrent use.
type Session struct {
	ledger  *Ledger
	scope   *scope
	request Request
	keys    *keyring
	now     uint32

	texts  []text
	notes  []note
	writes []write
	plans  []planned
	firsts map[recordID]int32
	// strict is set if the scope has or may get edited forms, so that the store must be asked and
	// written before the request goes on.
	strict bool
	// blind is set if the store should have been asked and could not be.
	blind bool
	// doubtful is set if the absence of a record proves nothing.
	doubtful bool
	// tailIsNew is set if the mesh saw the request that the tail answers.
	tailIsNew bool
}

// slot is a record that a session looks for.
type slot struct {
	id     recordID
	record record
	found  bool
	// unwritten is set if the record is known, but must yet be put in the store.
	unwritten bool
	// foreign is set if the record came from the store, not from a copy.
	foreign bool
	run     uint64
}

type text struct {
	Text
	slot
	// settled is set if the memo says that the text goes unchanged, and that nothing is due for it.
	settled bool
	// twin is the index of an earlier text with the same key and no form, or -1.
	twin     int32
	admitted bool
}

// Open starts a session.
func (l *Ledger) Open(r Request) *Session {
	s, ok := l.sessions.Get().(*Session)
	if !ok {
		s = &Session{firsts: map[recordID]int32{}}
	}
	*s = Session{
		ledger: l, request: r, scope: l.scope(scopeName{r.Upstream, r.Tenant}), keys: l.keys.Load(),
		now: uint32(l.now().Unix()), texts: s.texts, notes: s.notes, writes: s.writes, plans: s.plans, firsts: s.firsts,
	}
	s.strict = r.Edits || s.scope.state.Load() == edited
	return s
}

// Close ends the session.
func (s *Session) Close() {
	clear(s.texts)
	clear(s.notes)
	clear(s.writes)
	if len(s.firsts) > 64 {
		s.firsts = map[recordID]int32{} // clearing a large map is slow
	}
	s.texts, s.notes, s.writes = s.texts[:0], s.notes[:0], s.writes[:0]
	s.ledger.sessions.Put(s)
}

// Add lists the next text of the request. Texts are known by the order in which they were added.
// One with no Content is protected wherever it appears, and needs no form.
func (s *Session) Add(t Text) {
	s.texts = append(s.texts, text{})
	added := &s.texts[len(s.texts)-1]
	added.Text, added.twin, added.id = t, -1, s.scope.formID(t.Kind, t.Call, t.Content)
}

// Most of a history went unchanged, and looking each text up again would be most of the ledger's
// work. A memo says so instead. It holds the time of the record's last write, and a check that it
// was made for this form, under this salt, and with the store's word for it if that is needed now.
func (s *Session) memoCheck(t *text) uint32 {
	check := binary.LittleEndian.Uint32(t.id.context[:])
	if s.keys != nil {
		check += uint32(s.keys.epoch) << 2
	}
	if s.strict {
		check ^= 2
	}
	return check | 1
}

func (s *Session) recallMemo(t *text) bool {
	memo := atomic.LoadUint64(t.Memo)
	t.found = !t.InTail && uint32(memo>>32) == s.memoCheck(t) && !s.aged(uint32(memo))
	if t.settled = t.found; t.settled {
		t.record.written = uint32(memo)
		if s.keys != nil {
			t.record.epoch = s.keys.epoch
		}
	}
	return t.settled
}

func (s *Session) keepMemo(t *text) {
	if !t.InTail && t.record.value == "" && (!s.strict || !t.record.deferred) && !s.due(&t.slot) {
		atomic.StoreUint64(t.Memo, uint64(s.memoCheck(t))<<32|uint64(t.record.written))
	}
}

func (t *text) formless() bool { return t.Content == Digest{} }

// Recall finds the forms and notes, from copies where it can and otherwise in one round trip.
func (s *Session) Recall(ctx context.Context) {
	if !s.strict {
		s.glance(ctx)
		s.strict = s.scope.state.Load() == edited
	}
	var missing []*slot
	find := func(slot *slot) {
		slot.record, slot.found = s.ledger.copies.Get(slot.id)
		if s.strict && (!slot.found || slot.record.deferred) {
			missing = append(missing, slot)
		}
	}
	var aliases map[int]*slot
	for i := range s.texts {
		t := &s.texts[i]
		if t.formless() || s.recallMemo(t) {
			continue
		}
		if find(&t.slot); s.strict && !t.found && t.BareCall != (Digest{}) {
			if aliases == nil {
				aliases = map[int]*slot{}
			}
			aliases[i] = &slot{id: s.scope.formID(t.Kind, t.BareCall, t.Content)}
			find(aliases[i])
		}
	}
	if !s.strict {
		return
	}
	for i := range s.notes {
		if n := &s.notes[i]; !n.passing {
			find(&n.slot)
		} else if !n.found {
			missing = append(missing, &n.slot)
		}
	}
	s.fetch(ctx, missing, readTimeout)
	for i, alias := range aliases {
		if t := &s.texts[i]; !t.found && alias.found {
			t.record, t.found, t.unwritten = alias.record, true, true
		}
	}
	s.pairTwins()
}

// glance asks the store what a scope without edits can do without: whether it is still one, and
// the passing notes.
func (s *Session) glance(ctx context.Context) {
	var missing []*slot
	for i := range s.notes {
		if s.notes[i].passing && !s.notes[i].found {
			missing = append(missing, &s.notes[i].slot)
		}
	}
	timeout := glanceTimeout
	if s.scope.state.Load() == unasked {
		timeout = readTimeout // nothing says yet that the request can do without
	} else if !s.ledger.shared && len(missing) == 0 {
		return
	}
	s.fetch(ctx, missing, timeout)
}

func (s *Session) fetch(ctx context.Context, missing []*slot, timeout time.Duration) {
	ids := make([]recordID, len(missing), len(missing)+1)
	for i, slot := range missing {
		ids[i] = slot.id
	}
	if s.scope.state.Load() != edited {
		ids = append(ids, s.scope.flag)
	}
	if len(ids) == 0 {
		return
	}
	keys, values, err := s.ledger.ask(ctx, ids, timeout)
	if err != nil {
		s.blind, s.doubtful = true, true
		return
	}
	s.keys = keys
	s.doubtful = s.doubtful || keys.epoch > 0 && s.ledger.now().Sub(keys.replaced) < restoreTime
	if len(ids) > len(missing) {
		s.scope.learn(values[len(missing)] != nil)
	}
	for i, slot := range missing {
		if values[i] == nil {
			slot.unwritten = slot.found // a deferred copy whose write is still on its way
			continue
		}
		record, run, err := keys.open(slot.id, values[i])
		if err != nil {
			s.ledger.failures.Add(1)
			s.doubtful = true
			continue
		}
		slot.record, slot.run, slot.found, slot.foreign = record, run, true, true
	}
}

// pairTwins makes texts with one key share one outcome: that of the first, unless either is protected.
func (s *Session) pairTwins() {
	first := s.firsts
	clear(first)
	for i := range s.texts {
		t := &s.texts[i]
		if t.found || t.formless() {
			continue
		}
		if twin, ok := first[t.id]; ok {
			t.twin = twin
			s.texts[twin].Protected = s.texts[twin].Protected || t.Protected
			continue
		}
		first[t.id] = int32(i)
	}
}

// HasEdits reports whether the scope may have edited forms, which a request must not go without.
func (s *Session) HasEdits() bool {
	state := s.scope.state.Load()
	return state == edited || s.request.Edits && (state == unasked || s.ledger.shared && s.doubtful)
}

// Doubtful reports whether a record that was not found may exist all the same, in a scope that HasEdits.
func (s *Session) Doubtful() bool { return s.doubtful && s.HasEdits() }

// CoversHistory reports whether the form of every text of the history is known.
func (s *Session) CoversHistory() bool {
	for i := range s.texts {
		if t := &s.texts[i]; !t.InTail && !t.found && !t.formless() {
			return false
		}
	}
	return true
}

// Contested reports, after Commit has failed, whether another replica may have sent a text in a form
// that this one does not know: a retry or a fork brings the same tail to both.
func (s *Session) Contested() bool {
	return s.ledger.company.Load() > 0 && s.HasEdits() &&
		slices.ContainsFunc(s.texts, func(t text) bool { return !t.found && !t.formless() })
}

// Form returns the JSON to send in place of a text, or "" if the text goes as it is, and whether
// this request was the first to send it.
func (s *Session) Form(index int) (json string, fresh bool) {
	t := &s.texts[index]
	if t.twin >= 0 {
		t = &s.texts[t.twin]
	}
	if s.request.Signed {
		return "", false
	}
	return t.record.value, t.admitted
}
