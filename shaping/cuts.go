package shaping

import (
	"strconv"
	"strings"
)

const defaultMaxChars = 512

func keepOp(*params) step {
	return step{edit: func(s string) string { return s }, whole: true}
}

func dropOp(*params) step {
	return step{edit: func(string) string { return "" }, whole: true}
}

func stubOp(p *params) step {
	template := p.text("template", "[{chars} characters omitted]")
	return step{marks: true, edit: func(s string) string {
		chars := countChars(s)
		if stub := strings.ReplaceAll(template, "{chars}", strconv.Itoa(chars)); countChars(stub) < chars {
			return stub
		}
		return s
	}}
}

func headOp(p *params) step {
	n := p.count("max_chars", defaultMaxChars, 1)
	return step{silent: true, spares: n, edit: func(s string) string { return head(s, n) }}
}

func tailOp(p *params) step {
	n := p.count("max_chars", defaultMaxChars, 1)
	return step{silent: true, spares: n, edit: func(s string) string { return tail(s, n) }}
}

func truncateOp(p *params) step {
	n := p.count("max_chars", defaultMaxChars, 1)
	return step{marks: true, spares: n, edit: func(s string) string { return truncate(s, n) }}
}

// truncate keeps both ends of s and says what it left out, all within budget characters.
func truncate(s string, budget int) string {
	if len(s) <= budget {
		return s
	}
	total := countChars(s)
	if total <= budget {
		return s
	}
	omission := func(n int) string { return "\n[... " + strconv.Itoa(n) + " characters omitted ...]\n" }
	// No count has more digits than the total, so the notice cannot outgrow the room left for it.
	kept := budget - len(omission(total))
	notice := omission(total - kept)
	if kept < 2 {
		kept, notice = budget-1, "…"
	}
	return head(s, kept-kept/2) + notice + tail(s, kept/2)
}

func firstLinesOp(p *params) step {
	n := p.count("max_lines", 1, 1)
	return step{silent: true, edit: func(s string) string {
		end := 0
		for range n {
			i := strings.IndexByte(s[end:], '\n')
			if end += i + 1; i < 0 || end == len(s) {
				return s
			}
		}
		return strings.TrimSuffix(s[:end-1], "\r")
	}}
}
