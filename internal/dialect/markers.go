package dialect

import (
	"github.com/prefixmesh/prefixmesh/internal/jsonspan"
	"github.com/prefixmesh/prefixmesh/internal/provider"
)

// spelling is how a dialect writes what the mesh adds.
type spelling struct {
	// textBlocks opens an array and a block of text in it: the string and a closing brace follow.
	textBlocks string
	// systemRole is the role of instructions inside the conversation, if the dialect has one.
	systemRole string
	// keepStrings is set if some servers take only a string as a message's content.
	keepStrings bool
	// onlyMessageBlocks is set if no marker may go on a system prompt outside the conversation.
	onlyMessageBlocks bool
}

// CanMark reports whether the item at index has a place for a marker.
func (r *Request) CanMark(index int) bool {
	it := r.Items[index]
	if it.slot.Len() == 0 || index < r.Start(Messages) && r.Dialect.onlyMessageBlocks {
		return false
	}
	if it.slot.answers == (jsonspan.Hash{}) {
		return true
	}
	finder := callFinder{r: r}
	call := finder.find(it.slot.answers, index)
	return call.Call == nil || !call.Hidden
}

// IsPlain reports whether the item's content is a string, which must become a block to be marked.
func (r *Request) IsPlain(index int) bool {
	it := r.Items[index]
	return it.slot.Len() > 0 && r.Body[it.Offset+it.slot.Start] == '"'
}

// Promote adds the edits that turn the plain content of an item into a lone text block.
func (r *Request) Promote(edits []jsonspan.Edit, index int) []jsonspan.Edit {
	return r.wrap(edits, r.Items[index].slot.Shift(r.Items[index].Offset), "}]")
}

func (r *Request) wrap(edits []jsonspan.Edit, text jsonspan.Span, closing string) []jsonspan.Edit {
	return append(edits, jsonspan.Insert(text.Start, r.Dialect.textBlocks), jsonspan.Insert(text.End, closing))
}

// Mark adds the edits that put a marker, given as a JSON object, at the end of an item that CanMark.
func (r *Request) Mark(edits []jsonspan.Edit, index int, kind provider.Marker, object string) []jsonspan.Edit {
	at := r.Items[index].slot.Shift(r.Items[index].Offset)
	member := `"` + string(kind) + `":` + object
	switch {
	case kind == provider.CachePoint:
		if r.IsPlain(index) || at == r.sections[r.sectionOf(index)].value {
			return edits // it is an entry of its own, which needs a list
		}
		return append(edits, jsonspan.Insert(at.End, ",{"+member+"}"))
	case r.IsPlain(index):
		return r.wrap(edits, at, ","+member+"}]")
	}
	return append(edits, jsonspan.Append(r.Body, at, member))
}

// Spelled returns the kind and the JSON object of a marker of the item at index.
func (r *Request) Spelled(index int, m Marker) (provider.Marker, string) {
	raw := r.Items[index].Span().Of(r.Body)
	kind := provider.CachePoint
	if key, _, err := jsonspan.Key(raw, int(m.Member.Start)); err == nil {
		kind = provider.Marker(jsonspan.Unquote(key.Of(raw)))
	}
	return kind, string(m.Object.Of(raw))
}

// RootMarker returns the marker that the request asks the provider to place, at its top level.
func (r *Request) RootMarker() (Marker, bool) {
	f := r.field("cache_control")
	if f == nil || r.Body[f.value.Start] != '{' {
		return Marker{}, false
	}
	v, _ := r.scanner.Scan(f.value.Of(r.Body)) // it is part of a body that scanned
	return Marker{Object: f.value, TTL: ttlOf(v)}, true
}
