package shaping

import (
	"fmt"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// encoding/json would replace lone surrogates and invalid bytes, and escape more than it must.
// Here JSON is text that a model reads, so these functions change as little as they can.

// editStringValues applies edit to each string in the valid JSON document doc that is not a key.
// Every other byte, and every string that edit leaves alone, stays as it is.
func editStringValues(doc string, edit func(string) string) string {
	var out []byte
	copied := 0
	for end := 0; ; {
		i := strings.IndexByte(doc[end:], '"')
		if i < 0 {
			break
		}
		start := end + i + 1
		end = closingQuote(doc, start) + 1
		if strings.HasPrefix(strings.TrimLeft(doc[end:], " \t\r\n"), ":") {
			continue
		}
		value := unescape(doc[start : end-1])
		if edited := edit(value); edited != value {
			out = appendEscaped(append(out, doc[copied:start]...), edited)
			copied = end - 1
		}
	}
	if copied == 0 {
		return doc
	}
	return string(append(out, doc[copied:]...))
}

// closingQuote returns the index of the quote that ends the valid string whose content is at start.
func closingQuote(doc string, start int) int {
	for i := start; ; i++ {
		i += strings.IndexByte(doc[i:], '"')
		if backslashes := i - len(strings.TrimRight(doc[:i], `\`)); backslashes%2 == 0 {
			return i
		}
	}
}

// unescape decodes the content of a valid JSON string. A lone surrogate becomes its WTF-8 bytes.
func unescape(s string) string {
	if !strings.Contains(s, `\`) {
		return s
	}
	unit := func(hex string) rune {
		n, _ := strconv.ParseUint(hex[:4], 16, 16)
		return rune(n)
	}
	out := make([]byte, 0, len(s))
	for {
		before, after, found := strings.Cut(s, `\`)
		if out = append(out, before...); !found {
			return string(out)
		}
		if after[0] != 'u' {
			out, s = append(out, "\"\\/\b\f\n\r\t"[strings.IndexByte(`"\/bfnrt`, after[0])]), after[1:]
			continue
		}
		r := unit(after[1:])
		if s = after[5:]; strings.HasPrefix(s, `\u`) {
			if pair := utf16.DecodeRune(r, unit(s[2:])); pair != utf8.RuneError {
				r, s = pair, s[6:]
			}
		}
		if utf16.IsSurrogate(r) {
			out = append(out, 0xED, 0x80|byte(r>>6)&0x3F, 0x80|byte(r)&0x3F)
		} else {
			out = utf8.AppendRune(out, r)
		}
	}
}

// appendEscaped appends s as the content of a JSON string, escaping only what it must.
func appendEscaped(out []byte, s string) []byte {
	for i := 0; i < len(s); i++ {
		switch c := s[i]; {
		case c == '"' || c == '\\':
			out = append(out, '\\', c)
		case c < ' ':
			if short := strings.IndexByte("\b\f\n\r\t", c); short >= 0 {
				out = append(out, '\\', "bfnrt"[short])
			} else {
				out = fmt.Appendf(out, `\u%04x`, c)
			}
		case startsWithSurrogate(s[i:]):
			out = fmt.Appendf(out, `\u%04x`, 0xD000|int(s[i+1]&0x3F)<<6|int(s[i+2]&0x3F))
			i += 2
		default:
			out = append(out, c)
		}
	}
	return out
}

func quote(s string) string { return string(append(appendEscaped([]byte{'"'}, s), '"')) }
