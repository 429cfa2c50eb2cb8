package jsonspan

import (
	"cmp"
	"slices"

	"github.com/prefixmesh/prefixmesh/internal/buffer"
)

// An Edit puts Text in the place of a span.
type Edit struct {
	Span
	Text string
}

// Insert returns the edit that adds text before the byte at offset.
func Insert(offset int32, text string) Edit { return Edit{Span{offset, offset}, text} }

// Splice returns a pooled copy of data with the edits made, which must not overlap. Insertions at
// one place keep their order. It sorts edits in place.
func Splice(data []byte, edits []Edit) *[]byte {
	slices.SortStableFunc(edits, func(a, b Edit) int {
		return cmp.Or(int(a.Start-b.Start), int(a.End-b.End))
	})
	size := len(data)
	for _, e := range edits {
		size += len(e.Text) - e.Len()
	}
	out := buffer.Get(size)
	written, from := (*out)[:0], int32(0)
	for _, e := range edits {
		written = append(append(written, data[from:e.Start]...), e.Text...)
		from = e.End
	}
	*out = append(written, data[from:]...)
	return out
}

// Append returns the edit that adds a member at the end of the object or array at container.
func Append(data []byte, container Span, member string) Edit {
	if SkipSpace(data, int(container.Start)+1) < int(container.End)-1 {
		member = "," + member
	}
	return Insert(container.End-1, member)
}

// Remove returns the edit that takes a member, with one of its commas, out of its object or array.
func Remove(data []byte, member Span) Edit {
	if after := SkipSpace(data, int(member.End)); data[after] == ',' {
		return Edit{Span: Span{member.Start, int32(after + 1)}}
	}
	before := member.Start - 1
	for data[before] <= ' ' {
		before--
	}
	if data[before] == ',' {
		member.Start = before
	}
	return Edit{Span: member}
}
