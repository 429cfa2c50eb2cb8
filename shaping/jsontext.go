package shaping

import (
	"strings"

	"github.com/prefixmesh/prefixmesh/internal/jsonspan"
)

// editStringValues applies edit to each string in the valid JSON document doc that is not a key.
// Every other byte, and every string that edit leaves alone, stays as it is: a model reads this JSON.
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
		value := jsonspan.UnquoteString(doc[start-1 : end])
		if edited := edit(value); edited != value {
			out = append(append(out, doc[copied:start-1]...), jsonspan.Quote(edited)...)
			copied = end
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
