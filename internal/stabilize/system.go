package stabilize

import (
	"strings"
	"unicode/utf8"

	"github.com/aymanbagabas/go-udiff"

	"github.com/prefixmesh/prefixmesh/internal/dialect"
	"github.com/prefixmesh/prefixmesh/internal/jsonspan"
)

const (
	// A change of this size is always worth delivering. A larger one must be under half of the prompt.
	smallChange = 1024
	// How much of a long line is quoted on each side of a change.
	quotedContext = 60
)

func (d *decision) absorbSystem(_, seen headCopy) bool {
	from, to, _ := d.doc.Run(dialect.BySystem)
	before, after := proseOf(seen.elements), proseOf(elementsOf(d.doc, dialect.BySystem, from, to))
	update := describeChange(before, after)
	if update == "" || len(update) > max(smallChange, len(after)/2) {
		return false
	}
	return d.tell("system", "<system-update>\nThe system prompt has changed. From here on it reads as follows.\n"+update+"</system-update>")
}

func proseOf(elements []element) string {
	var text strings.Builder
	for _, e := range elements {
		text.WriteString(jsonspan.UnquoteString(e.label))
		text.WriteByte('\n')
	}
	return text.String()
}

// describeChange says, passage by passage, how to get from one text to the other.
func describeChange(before, after string) string {
	var update strings.Builder
	say := func(heading, passage string) {
		update.WriteString("\n" + heading + "\n" + strings.TrimSuffix(passage, "\n") + "\n")
	}
	for _, edit := range merged(udiff.Lines(before, after)) {
		old, replacement := narrow(before[edit.Start:edit.End], edit.New)
		switch preceding := strings.TrimSpace(before[:edit.Start]); {
		case replacement == "":
			say("This no longer applies:", old)
		case old != "":
			say("In place of:", old)
			say("It now says:", replacement)
		case preceding == "":
			say("It now begins with:", replacement)
		default:
			line := preceding[strings.LastIndexByte(preceding, '\n')+1:]
			say("After:", line[runeStart(line, max(len(line)-2*quotedContext, 0)):])
			say("It now also says:", replacement)
		}
	}
	return update.String()
}

// merged joins edits that touch, so that a replaced line is one edit.
func merged(edits []udiff.Edit) (joined []udiff.Edit) {
	for _, e := range edits {
		if n := len(joined) - 1; n >= 0 && joined[n].End == e.Start {
			joined[n].End, joined[n].New = e.End, joined[n].New+e.New
		} else {
			joined = append(joined, e)
		}
	}
	return joined
}

// narrow cuts most of what two long passages begin and end with in common.
func narrow(old, replacement string) (string, string) {
	limit := min(len(old), len(replacement))
	start, end := 0, 0
	for start < limit && old[start] == replacement[start] {
		start++
	}
	for end < limit-start && old[len(old)-1-end] == replacement[len(replacement)-1-end] {
		end++
	}
	if start+end < smallChange/4 {
		return old, replacement
	}
	cut := func(s string) string {
		from, to := runeStart(s, max(start-quotedContext, 0)), runeStart(s, len(s)-max(end-quotedContext, 0))
		return strings.Repeat("…", min(from, 1)) + s[from:to] + strings.Repeat("…", min(len(s)-to, 1))
	}
	return cut(old), cut(replacement)
}

func runeStart(s string, i int) int {
	for i > 0 && i < len(s) && !utf8.RuneStart(s[i]) {
		i--
	}
	return i
}
