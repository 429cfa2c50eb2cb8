package guard

import (
	"encoding/json"
	"strings"
	"unicode/utf8"

	"github.com/prefixmesh/prefixmesh/shaping"
)

// A Refusal is the guard's reason for not admitting an edit.
type Refusal string

// The refusals.
const (
	AlreadySent   Refusal = "already_sent"
	Protected     Refusal = "protected"
	SignedRequest Refusal = "signed_request"
	NotShorter    Refusal = "not_shorter"
	Invalid       Refusal = "invalid"
)

// TailIsNew says that the mesh saw the request that the tail answers, or that this one is a delta.
// Without it the tail may have reached the provider some other way.
func (s *Session) TailIsNew() { s.tailIsNew = true }

// Writable reports whether a new edit could be made durable before the request goes on.
func (s *Session) Writable() bool {
	return s.strict && !s.request.ReadOnly && !s.blind && !s.ledger.writesDown.Load()
}

// Undecided reports whether this request is the one to decide a text's form.
func (s *Session) Undecided(index int) bool {
	t := &s.texts[index]
	return !t.found && t.twin < 0 && (t.InTail || !t.formless())
}

// Check returns why no edit of a text would be admitted, or "" if one might be.
func (s *Session) Check(index int) Refusal {
	switch t := &s.texts[index]; {
	case s.request.Signed:
		return SignedRequest
	case t.found || t.twin >= 0 || !t.InTail || !s.tailIsNew:
		return AlreadySent
	case t.Protected || t.formless():
		return Protected
	}
	return ""
}

// Propose offers what a chain made of a text. If the edit is admitted, it becomes the text's form
// at Commit, as spell writes it in JSON. An output equal to the original is no edit.
func (s *Session) Propose(index int, original string, shaped shaping.Result, spell func(string) string) Refusal {
	t, output := &s.texts[index], shaped.Text
	if refusal := s.Check(index); refusal != "" || output == original {
		return refusal
	}
	if strings.TrimSpace(output) == "" {
		// Providers reject blank blocks and missing reasoning. What the model wrote gets no
		// marker, since it would learn to write one.
		output = [shaping.Kinds]string{"...", "[omitted]", "{}", "..."}[t.Kind]
	}
	if t.Kind == shaping.ToolArgs && !sameJSONType(original, output) {
		return Invalid
	}
	if !shaped.Redacted && utf8.RuneCountInString(output) >= utf8.RuneCountInString(original) {
		return NotShorter
	}
	t.record.value, t.admitted = spell(output), true
	return ""
}

// sameJSONType reports whether output is valid JSON, and an object or a string if the original is.
func sameJSONType(original, output string) bool {
	opener := func(s string) string {
		s = strings.TrimSpace(s)
		return s[:min(len(s), 1)]
	}
	return utf8.ValidString(output) && json.Valid([]byte(output)) && opener(original) == opener(output)
}
