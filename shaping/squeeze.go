package shaping

import (
	"bytes"
	"encoding/json"
	"strconv"
	"strings"
)

func squeezeOp(p *params) step {
	var passes []func(string) string
	for _, pass := range []struct {
		key  string
		edit func(string) string
	}{{"ansi", stripEscapes}, {"progress", dropOverwritten}, {"json", compactJSON}, {"repeats", foldRepeats}} {
		if p.flag(pass.key, true) {
			passes = append(passes, pass.edit)
		}
	}
	return step{edit: func(s string) string {
		for _, pass := range passes {
			s = pass(s)
		}
		return s
	}}
}

// stripEscapes removes terminal control sequences.
func stripEscapes(s string) string {
	if !strings.Contains(s, "\x1b") {
		return s
	}
	var out strings.Builder
	out.Grow(len(s))
	for {
		before, after, found := strings.Cut(s, "\x1b")
		if out.WriteString(before); !found {
			return out.String()
		}
		sequence := after[:escapeLength(after)]
		if sequence == "[G" || sequence == "[1G" || sequence == "[0G" {
			out.WriteByte('\r') // Progress bars use "go to column 1" as a carriage return.
		}
		s = after[len(sequence):]
	}
}

// escapeLength returns how much of s belongs to the ECMA-48 sequence whose ESC came just before it.
func escapeLength(s string) int {
	i, lastInner := 0, byte('/')
	switch {
	case strings.HasPrefix(s, "]"): // A title or link runs to BEL, or to ESC \, which is a sequence itself.
		i = strings.IndexAny(s, "\a\x1b\n")
		if i < 0 || s[i] == '\n' {
			return 1
		}
		if s[i] == '\a' {
			i++
		}
		return i
	case strings.HasPrefix(s, "["):
		i, lastInner = 1, '?'
	}
	for i < len(s) && s[i] >= ' ' && s[i] <= lastInner {
		i++
	}
	if i < len(s) && s[i] >= '0' && s[i] <= '~' {
		return i + 1
	}
	return 0
}

// dropOverwritten keeps, of each line, what was written after its last carriage return.
func dropOverwritten(s string) string {
	if !strings.Contains(s, "\r") {
		return s
	}
	var out strings.Builder
	out.Grow(len(s))
	for line := range strings.Lines(s) {
		out.WriteString(line[strings.LastIndexByte(strings.TrimRight(line, "\r\n "), '\r')+1:])
	}
	return out.String()
}

func compactJSON(s string) string {
	if start := strings.TrimLeft(s, " \t\r\n"); start == "" || start[0] != '{' && start[0] != '[' {
		return s
	}
	var out bytes.Buffer
	if json.Compact(&out, []byte(s)) != nil {
		return s
	}
	return out.String()
}

// foldRepeats replaces a run of equal lines by one line and a count, where that is shorter.
func foldRepeats(s string) string {
	var out strings.Builder
	copied := 0
	for at := 0; ; {
		line := s[at : at+strings.IndexByte(s[at:], '\n')+1]
		if line == "" {
			break
		}
		at += len(line)
		first, repeats := at, 0
		for ; strings.HasPrefix(s[at:], line); at += len(line) {
			repeats++
		}
		if s[at:] == line[:len(line)-1] && at < len(s) {
			at, repeats = len(s), repeats+1
		}
		if repeats < 2 {
			continue
		}
		notice := "[previous line repeated " + strconv.Itoa(repeats) + " more times]"
		if s[at-1] == '\n' {
			notice += "\n"
		}
		if len(notice) < countChars(s[first:at]) {
			out.WriteString(s[copied:first])
			out.WriteString(notice)
			copied = at
		}
	}
	if copied == 0 {
		return s
	}
	out.WriteString(s[copied:])
	return out.String()
}
