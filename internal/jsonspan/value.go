package jsonspan

import "iter"

// A Value is one part of what a Scanner last scanned. The zero Value stands for a missing one.
// Spans count from the start of the scanned data.
type Value struct {
	s     *Scanner
	index int32
}

var missing node

func (v Value) node() *node {
	if v.s == nil {
		return &missing
	}
	return &v.s.nodes[v.index]
}

// Span returns where the value lies.
func (v Value) Span() Span { return v.node().span }

// KeySpan returns where the name of this member of an object lies, quotes included.
func (v Value) KeySpan() Span { return v.node().key }

// Raw returns the value's bytes.
func (v Value) Raw() []byte {
	if v.s == nil {
		return nil
	}
	return v.Span().Of(v.s.data)
}

func (v Value) opensWith(c byte) bool { return v.s != nil && v.s.data[v.Span().Start] == c }

// IsString reports whether the value is a string.
func (v Value) IsString() bool { return v.opensWith('"') }

// IsArray reports whether the value is an array.
func (v Value) IsArray() bool { return v.opensWith('[') }

// IsObject reports whether the value is an object.
func (v Value) IsObject() bool { return v.opensWith('{') }

// IsTrue reports whether the value is true.
func (v Value) IsTrue() bool { return v.opensWith('t') }

// Exists reports whether the value is present and not null.
func (v Value) Exists() bool { return v.s != nil && !v.opensWith('n') }

// Filled reports whether the value exists and is not an empty string, array or object.
func (v Value) Filled() bool {
	if v.IsArray() || v.IsObject() {
		return SkipSpace(v.Raw(), 1) < v.Span().Len()-1
	}
	return v.Exists() && string(v.Raw()) != `""`
}

// Text returns a string's content in canonical spelling, or nil for any other value. It is valid
// until the next call of Text or Name on the same scan.
func (v Value) Text() []byte {
	if !v.IsString() {
		return nil
	}
	literal := v.s.canonical(v.Raw(), v.node().respelled)
	return literal[1 : len(literal)-1]
}

// Is reports whether the value is the string word.
func (v Value) Is(word string) bool { return string(v.Text()) == word }

// Name returns the name of this member of an object, in the manner of Text.
func (v Value) Name() []byte {
	literal := v.KeySpan().Of(v.s.data)
	literal = v.s.canonical(literal, hasEscape(literal))
	return literal[1 : len(literal)-1]
}

// NameHash fingerprints Name.
func (v Value) NameHash() Hash { return v.node().keyHash }

// Hash fingerprints the value, whatever its whitespace and escapes.
func (v Value) Hash() Hash { return v.node().exact }

// LooseHash is like Hash, but ignores the order of keys too.
func (v Value) LooseHash() Hash { return v.node().loose }

// Children yields the members of an object or array.
func (v Value) Children() iter.Seq[Value] {
	return func(yield func(Value) bool) {
		for i := v.index + 1; i < v.node().next; i = v.s.nodes[i].next {
			if !yield(Value{v.s, i}) {
				return
			}
		}
	}
}

// Get returns a member of an object. Of several with one name the last counts, as it does for providers.
func (v Value) Get(name string) (found Value) {
	if !v.IsObject() {
		return found
	}
	for member := range v.Children() {
		if member.KeySpan().Len() >= len(name)+2 && string(member.Name()) == name {
			found = member
		}
	}
	return found
}
