package guard

import (
	"crypto/sha256"
	"encoding/binary"
	"strconv"
	"sync/atomic"

	"github.com/prefixmesh/prefixmesh/shaping"
)

type scopeName struct{ upstream, tenant string }

// A scope is an upstream and a tenant. Records never pass from one to another.
type scope struct {
	kinds [shaping.Kinds]Digest
	notes Digest
	// flag names the record that tells every replica that the scope may have edited forms.
	flag  recordID
	state atomic.Uint32
}

// What a process knows about a scope.
const (
	unasked = iota
	unedited
	edited
)

func (l *Ledger) scope(name scopeName) *scope {
	if s, ok := l.scopes.Get(name); ok {
		return s
	}
	derive := func(purpose string) Digest {
		sum := sha256.Sum256([]byte(purpose + strconv.Quote(name.upstream) + name.tenant))
		return Digest(sum[:])
	}
	s := &scope{notes: derive("note"), flag: recordID{context: derive("flag")}}
	for kind := range shaping.Kinds {
		s.kinds[kind] = derive(kind.String())
	}
	l.scopes.Put(name, s, 1+len(name.tenant)/256)
	l.watch(s)
	return s
}

func (s *scope) formID(kind shaping.Kind, call, content Digest) recordID {
	id := recordID{content: content}
	for i := 0; i < len(call); i += 8 {
		binary.NativeEndian.PutUint64(id.context[i:], binary.NativeEndian.Uint64(s.kinds[kind][i:])^binary.NativeEndian.Uint64(call[i:]))
	}
	return id
}

func (s *scope) noteID(id Digest) recordID { return recordID{id, s.notes} }

// learn takes in the store's answer about the flag. A scope never goes back to being unedited.
func (s *scope) learn(flagged bool) {
	if flagged {
		s.state.Store(edited)
	} else {
		s.state.CompareAndSwap(unasked, unedited)
	}
}
