// Package jsonspan reads JSON as spans of the original bytes, and splices edits into them.
//
// One pass validates a value and fingerprints every part of it without decoding or copying its
// strings, which is what general JSON libraries spend most of their time on.
package jsonspan

import "errors"

// Limits on one scanned value.
const (
	MaxDepth = 512
	maxNodes = 1 << 19
	// Values nested deeper than this are fingerprinted, but get no node of their own.
	nodeDepth = 8
)

// Errors of a scan.
var (
	ErrSyntax     = errors.New("invalid JSON")
	ErrTooComplex = errors.New("JSON is nested too deeply or has too many parts")
)

// Span is a range of bytes.
type Span struct{ Start, End int32 }

// Of returns the bytes of b that s covers.
func (s Span) Of(b []byte) []byte { return b[s.Start:s.End] }

// Len returns the number of bytes in s.
func (s Span) Len() int { return int(s.End - s.Start) }

// Shift returns s moved by offset.
func (s Span) Shift(offset int32) Span { return Span{s.Start + offset, s.End + offset} }

type node struct {
	span, key Span
	next      int32 // the first node after this one's children
	respelled bool  // a string whose escapes are not the canonical ones
	keyHash   Hash
	prints
}

type prints struct{ exact, loose Hash }

// A Scanner scans one value at a time, and reuses its memory. The zero value is ready to use.
type Scanner struct {
	data    []byte
	nodes   []node
	scratch []byte
}

// Scan reads the value at the start of data. The result is valid until the next call.
func (s *Scanner) Scan(data []byte) (Value, error) {
	s.data, s.nodes = data, s.nodes[:0]
	if _, _, err := s.value(0, 0, Span{}, Hash{}); err != nil {
		return Value{}, err
	}
	return Value{s, 0}, nil
}

// Release drops the scanner's hold on the data, and on memory that only a huge value needed.
func (s *Scanner) Release() {
	s.data = nil
	if cap(s.nodes) > 1<<12 || cap(s.scratch) > 1<<20 {
		*s = Scanner{}
	}
}

// SkipSpace returns the first index from i on that holds no JSON whitespace.
func SkipSpace(data []byte, i int) int {
	for i < len(data) && (data[i] == ' ' || data[i] == '\n' || data[i] == '\t' || data[i] == '\r') {
		i++
	}
	return i
}

// Next finds the next member of an object or array that ends with closer. The index i is just past
// the opening bracket if first is set, and past the previous member otherwise. When there is no
// more, the returned index is past the closer.
func Next(data []byte, i int, closer byte, first bool) (at int, more bool, err error) {
	i = SkipSpace(data, i)
	switch {
	case i == len(data):
		return 0, false, ErrSyntax
	case data[i] == closer:
		return i + 1, false, nil
	case first:
		return i, true, nil
	case data[i] == ',':
		return SkipSpace(data, i+1), true, nil
	}
	return 0, false, ErrSyntax
}

// Key reads the member name at i. It returns the name's span, quotes included, and where the value starts.
func Key(data []byte, i int) (key Span, value int, err error) {
	if i >= len(data) || data[i] != '"' {
		return Span{}, 0, ErrSyntax
	}
	end, _, ok := stringEnd(data, i)
	colon := SkipSpace(data, end)
	if !ok || colon == len(data) || data[colon] != ':' {
		return Span{}, 0, ErrSyntax
	}
	return Span{int32(i), int32(end)}, SkipSpace(data, colon+1), nil
}

func (s *Scanner) value(i, depth int, key Span, keyHash Hash) (end int, p prints, err error) {
	if i >= len(s.data) {
		return 0, p, ErrSyntax
	}
	index := len(s.nodes)
	if depth > MaxDepth || index > maxNodes {
		return 0, p, ErrTooComplex
	}
	if depth <= nodeDepth {
		s.nodes = append(s.nodes, node{})
	}
	ok, respelled := true, false
	switch s.data[i] {
	case '{':
		end, p, err = s.object(i, depth)
	case '[':
		end, p, err = s.array(i, depth)
	case '"':
		if end, respelled, ok = stringEnd(s.data, i); ok {
			p.exact = HashOf(s.canonical(s.data[i:end], respelled))
			p.loose = p.exact
		}
	default:
		if end, ok = scalarEnd(s.data, i); ok {
			p.exact = HashOf(s.data[i:end])
			p.loose = p.exact
		}
	}
	if !ok {
		return 0, p, ErrSyntax
	}
	if depth <= nodeDepth {
		s.nodes[index] = node{Span{int32(i), int32(end)}, key, int32(len(s.nodes)), respelled, keyHash, p}
	}
	return end, p, err
}

func (s *Scanner) object(i, depth int) (int, prints, error) {
	p := prints{Hash{Lo: '{'}, Hash{Lo: '{'}}
	i, more, err := Next(s.data, i+1, '}', true)
	for more {
		var key Span
		var child prints
		if key, i, err = Key(s.data, i); err != nil {
			break
		}
		name := key.Of(s.data)
		keyHash := HashOf(s.canonical(name, hasEscape(name)))
		if i, child, err = s.value(i, depth+1, key, keyHash); err != nil {
			break
		}
		member := keyHash.Then(child.exact)
		p.exact = p.exact.Then(member)
		if child.loose != child.exact {
			member = keyHash.Then(child.loose)
		}
		p.loose = p.loose.With(member)
		i, more, err = Next(s.data, i, '}', false)
	}
	return i, p, err
}

func (s *Scanner) array(i, depth int) (int, prints, error) {
	p := prints{Hash{Lo: '['}, Hash{Lo: '['}}
	i, more, err := Next(s.data, i+1, ']', true)
	for more {
		var child prints
		if i, child, err = s.value(i, depth+1, Span{}, Hash{}); err != nil {
			break
		}
		p = prints{p.exact.Then(child.exact), p.loose.Then(child.loose)}
		i, more, err = Next(s.data, i, ']', false)
	}
	return i, p, err
}

func scalarEnd(data []byte, i int) (int, bool) {
	for _, word := range [...]string{"true", "false", "null"} {
		if data[i] == word[0] {
			end := i + len(word)
			return end, end <= len(data) && string(data[i:end]) == word
		}
	}
	skip := func(a, b byte) bool {
		if i < len(data) && (data[i] == a || data[i] == b) {
			i++
			return true
		}
		return false
	}
	digits := func() bool {
		start := i
		for i < len(data) && data[i]-'0' <= 9 {
			i++
		}
		return i > start
	}
	skip('-', '-')
	if !skip('0', '0') && !digits() || skip('.', '.') && !digits() {
		return 0, false
	}
	if skip('e', 'E') {
		skip('+', '-')
		if !digits() {
			return 0, false
		}
	}
	return i, true
}
