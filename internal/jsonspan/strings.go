package jsonspan

import (
	"bytes"
	"encoding/binary"
	"math/bits"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
	"unsafe"
)

// A string's canonical spelling escapes only what JSON requires, in the shortest way. Most clients
// write it already, so most strings are hashed where they lie. A lone surrogate, which JSON allows
// and UTF-8 does not, is kept as the three bytes that UTF-8 would give it.

var (
	unescaped = [256]byte{'"': '"', '\\': '\\', 'b': '\b', 'f': '\f', 'n': '\n', 'r': '\r', 't': '\t'}
	escaped   = [256]byte{'"': '"', '\\': '\\', '\b': 'b', '\f': 'f', '\n': 'n', '\r': 'r', '\t': 't'}
)

// stringEnd returns the index past the string that opens at i, and whether it has an escape that
// may not be canonical.
func stringEnd(data []byte, i int) (end int, respelled, ok bool) {
	for i++; i < len(data); {
		if data[i] != '\\' {
			if i = skipOrdinary(data, i); i == len(data) {
				break
			}
		}
		switch c := data[i]; {
		case c == '"':
			return i + 1, respelled, true
		case c < ' ' || i+1 == len(data):
			return 0, false, false
		case c != '\\':
			i++
		case unescaped[data[i+1]] != 0:
			i += 2
		case data[i+1] == '/':
			i, respelled = i+2, true
		case codeUnit(data[i:]) >= 0:
			i, respelled = i+6, true
		default:
			return 0, false, false
		}
	}
	return 0, false, false
}

// skipOrdinary returns an index from i on that is not inside an escape, and before which there is only
// plain text and \n, \t and \". Source code has one of those every few bytes, so they must cost no branch.
func skipOrdinary(data []byte, i int) int {
	const ones, lows, highs = 0x0101010101010101, 0x7f7f7f7f7f7f7f7f, 0x8080808080808080
	var carry uint64
	for ; i+8 <= len(data); i += 8 {
		// Each mask has the high bit of the bytes that it names.
		w := binary.LittleEndian.Uint64(data[i:])
		low, ascii := w&lows, ^w&highs
		backslash := ascii &^ (low ^ ones*'\\' + lows)
		quote := ascii &^ (low ^ ones*'"' + lows)
		letter := ascii &^ ((low ^ ones*'n' + lows) & (low ^ ones*'t' + lows))
		control := ascii &^ (low + ones*(0x80-' '))
		escaped := backslash<<8 | carry
		if stop := escaped&^(quote|letter) | quote&^escaped | control; stop != 0 {
			at := bits.TrailingZeros64(stop)
			return i + at/8 - int(escaped>>at&1)
		}
		carry = backslash >> 56
	}
	return i - int(carry>>7)
}

var hexValue = func() (table [256]int8) {
	for c := range table {
		table[c] = int8(max(bytes.IndexByte([]byte("0123456789abcdef"), byte(c)), bytes.IndexByte([]byte("0123456789ABCDEF"), byte(c))))
	}
	return table
}()

// codeUnit returns the value of the \u escape that b starts with, or a negative number.
func codeUnit(b []byte) rune {
	if len(b) < 6 || b[0] != '\\' || b[1] != 'u' {
		return -1
	}
	return rune(hexValue[b[2]])<<12 | rune(hexValue[b[3]])<<8 | rune(hexValue[b[4]])<<4 | rune(hexValue[b[5]])
}

func hasEscape(literal []byte) bool { return bytes.IndexByte(literal, '\\') >= 0 }

func (s *Scanner) canonical(literal []byte, respelled bool) []byte {
	if !respelled {
		return literal
	}
	s.scratch = appendDecoded(s.scratch[:0], literal, true)
	return s.scratch
}

// appendDecoded resolves the escapes in a valid string, except the required ones if keep is set.
func appendDecoded(dst, b []byte, keep bool) []byte {
	for len(b) > 0 {
		if b[0] != '\\' {
			plain := bytes.IndexByte(b, '\\')
			if plain < 0 {
				return append(dst, b...)
			}
			dst, b = append(dst, b[:plain]...), b[plain:]
		}
		r, size := rune(unescaped[b[1]]), 2
		switch b[1] {
		case '/':
			r = '/'
		case 'u':
			r, size = codeUnit(b), 6
			if utf16.IsSurrogate(r) {
				if pair := utf16.DecodeRune(r, codeUnit(b[6:])); pair != utf8.RuneError {
					r, size = pair, 12
				}
			}
		}
		switch b = b[size:]; {
		case keep && r < utf8.RuneSelf:
			dst = appendByte(dst, byte(r))
		case utf16.IsSurrogate(r):
			dst = append(dst, 0xed, 0x80|byte(r>>6)&0x3f, 0x80|byte(r)&0x3f)
		default:
			dst = utf8.AppendRune(dst, r)
		}
	}
	return dst
}

func appendByte(dst []byte, c byte) []byte {
	switch {
	case escaped[c] != 0:
		return append(dst, '\\', escaped[c])
	case c < ' ':
		return appendCodeUnit(dst, rune(c))
	}
	return append(dst, c)
}

func appendCodeUnit(dst []byte, r rune) []byte {
	const hex = "0123456789abcdef"
	return append(dst, '\\', 'u', hex[r>>12&15], hex[r>>8&15], hex[r>>4&15], hex[r&15])
}

// Unquote returns the text of a valid string literal. Lone surrogates survive a trip through Quote.
func Unquote(literal []byte) string {
	inner := literal[1 : len(literal)-1]
	if !hasEscape(inner) {
		return string(inner)
	}
	return owned(appendDecoded(make([]byte, 0, len(inner)), inner, false))
}

// UnquoteString is Unquote for a literal in a string.
func UnquoteString(literal string) string {
	if !strings.Contains(literal, `\`) {
		return literal[1 : len(literal)-1]
	}
	return Unquote(unsafe.Slice(unsafe.StringData(literal), len(literal))) // which only reads it
}

// Quote returns text as a string literal with no needless escape.
func Quote(text string) string {
	dst := append(make([]byte, 0, len(text)+len(text)/8+2), '"')
	for i := 0; i < len(text); {
		if text[i] < utf8.RuneSelf {
			dst = appendByte(dst, text[i])
			i++
			continue
		}
		r, size := utf8.DecodeRuneInString(text[i:])
		if rest := text[i:]; size == 1 && len(rest) >= 3 && rest[0] == 0xed && rest[1]&0xe0 == 0xa0 && rest[2]&0xc0 == 0x80 {
			dst, size = appendCodeUnit(dst, 0xd000|rune(rest[1]&0x3f)<<6|rune(rest[2]&0x3f)), 3
		} else {
			dst = utf8.AppendRune(dst, r)
		}
		i += size
	}
	return owned(append(dst, '"'))
}

// owned returns as a string, without a copy, bytes that nothing else refers to.
func owned(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) }

// TrimEnd returns canonically spelled text, without quotes, less its trailing whitespace.
func TrimEnd(text []byte) []byte {
	for {
		text = bytes.TrimRightFunc(text, isSpace)
		n := len(text)
		if n < 2 || !isSpace(rune(unescaped[text[n-1]])) {
			return text
		}
		if slashes := n - 1 - len(bytes.TrimRight(text[:n-1], `\`)); slashes%2 == 0 {
			return text
		}
		text = text[:n-2]
	}
}

// isSpace is a fixed list, because Unicode's may grow and this one decides the ledger's keys.
func isSpace(r rune) bool {
	switch r {
	case ' ', '\t', '\n', '\r', '\f', 0xa0, 0x2028, 0x2029, 0x3000:
		return true
	}
	return false
}
