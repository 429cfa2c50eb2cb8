package jsonspan

import (
	"cmp"
	"io"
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

// Order sorts edits, which must not overlap, and returns the size that data of a size has after them.
// Insertions at one place keep their order.
func Order(edits []Edit, size int) int {
	slices.SortStableFunc(edits, func(a, b Edit) int {
		return cmp.Or(int(a.Start-b.Start), int(a.End-b.End))
	})
	for _, e := range edits {
		size += len(e.Text) - e.Len()
	}
	return size
}

// Splice returns a pooled copy of data with the edits made. It sorts edits in place.
func Splice(data []byte, edits []Edit) *[]byte {
	out := buffer.Get(Order(edits, len(data)))
	_, _ = (&Reader{Data: data, Edits: edits}).Read(*out) // which it fills
	return out
}

// A Reader reads Data with Edits, which are in Order, made on the way.
type Reader struct {
	Data  []byte
	Edits []Edit
	// Of Data, and then of the first edit's text, so much has been read.
	offset, inserted int
}

// Read returns io.EOF with the last bytes.
func (r *Reader) Read(p []byte) (n int, err error) {
	for ; len(r.Edits) > 0; r.Edits = r.Edits[1:] {
		e := &r.Edits[0]
		kept := copy(p[n:], r.Data[r.offset:e.Start])
		added := copy(p[n+kept:], e.Text[r.inserted:])
		n, r.offset, r.inserted = n+kept+added, r.offset+kept, r.inserted+added
		if r.offset < int(e.Start) || r.inserted < len(e.Text) {
			return n, nil
		}
		r.offset, r.inserted = int(e.End), 0
	}
	kept := copy(p[n:], r.Data[r.offset:])
	if r.offset += kept; r.offset == len(r.Data) {
		err = io.EOF
	}
	return n + kept, err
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
