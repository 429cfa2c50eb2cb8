package shaping

import (
	"encoding/binary"
	"math/bits"
	"unicode/utf8"
)

// A character here is a lead byte and the continuation bytes after it. Unlike package utf8, that
// takes the three WTF-8 bytes of a lone surrogate as one, and it can be counted a word at a time.

// charsInWord counts the characters that start in the first eight bytes of s.
func charsInWord(s string) int {
	w := binary.LittleEndian.Uint64([]byte(s[:8]))
	return 8 - bits.OnesCount64(w&^(w<<1)&0x8080808080808080)
}

func countChars(s string) int {
	n := 0
	for ; len(s) >= 8; s = s[8:] {
		n += charsInWord(s)
	}
	for i := range len(s) {
		if utf8.RuneStart(s[i]) {
			n++
		}
	}
	return n
}

// head returns the first n characters of s.
func head(s string, n int) string {
	if n >= len(s) {
		return s
	}
	i := 0
	for ; n >= 8 && i+8 <= len(s); i += 8 {
		n -= charsInWord(s[i:])
	}
	for ; i < len(s); i++ {
		if utf8.RuneStart(s[i]) {
			if n <= 0 {
				break
			}
			n--
		}
	}
	return s[:i]
}

// tail returns the last n characters of s.
func tail(s string, n int) string {
	if n >= len(s) {
		return s
	}
	i := len(s)
	for ; n > 8 && i >= 8; i -= 8 {
		n -= charsInWord(s[i-8:])
	}
	for n > 0 && i > 0 {
		if i--; utf8.RuneStart(s[i]) {
			n--
		}
	}
	return s[i:]
}

func startsWithSurrogate(s string) bool {
	return len(s) >= 3 && s[0] == 0xED && s[1]&0xE0 == 0xA0 && s[2]&0xC0 == 0x80
}

// dropFragments removes from s the pieces of characters that were cut in two, which providers
// refuse. Lone surrogates stay if the original was ill-formed already.
func dropFragments(s, original string) string {
	if utf8.ValidString(s) {
		return s
	}
	keepSurrogates := !utf8.ValidString(original)
	out := make([]byte, 0, len(s))
	for s != "" {
		r, size := utf8.DecodeRuneInString(s)
		if keepSurrogates && startsWithSurrogate(s) {
			size = 3
		}
		if r != utf8.RuneError || size > 1 {
			out = append(out, s[:size]...)
		}
		s = s[size:]
	}
	return string(out)
}
