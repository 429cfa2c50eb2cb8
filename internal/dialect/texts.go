package dialect

import (
	"github.com/prefixmesh/prefixmesh/internal/jsonspan"
	"github.com/prefixmesh/prefixmesh/shaping"
)

// A PlacedText is a text at its place in one body.
type PlacedText struct {
	*Text
	// Item is the index of its element.
	Item int32
	// Locked texts must not be edited here: they are protected, a prefill, or vouched for by a later signature.
	Locked bool
	call   placedCall
}

type placedCall struct {
	*Call
	offset int32
}

// CallDigest identifies the call that the text belongs to. It is zero if the request has none.
func (t *PlacedText) CallDigest() Digest {
	if t.call.Call == nil {
		return Digest{}
	}
	return t.call.Digest
}

// Texts returns the texts of the conversation, in order.
func (r *Request) Texts() []PlacedText {
	lastSigned := len(r.Items) - 1
	for lastSigned >= r.Tail && !r.Items[lastSigned].Has(Signed) {
		lastSigned--
	}
	r.texts = r.texts[:0]
	finder := callFinder{r: r}
	for i := r.Head; i < len(r.Items); i++ {
		it := r.Items[i]
		for j := range it.Texts {
			t := PlacedText{Text: &it.Texts[j], Item: int32(i)}
			if t.Kind == shaping.ToolResult {
				t.call = finder.find(t.CallID, i)
			} else if len(it.Calls) > 0 {
				t.call = placedCall{&it.Calls[t.Call], it.Offset}
			}
			// A hidden call's result is read by a program, which would not survive a cut.
			t.Locked = t.Protected || i < lastSigned || i >= r.Prefill || t.call.Call != nil && t.call.Hidden
			r.texts = append(r.texts, t)
		}
	}
	return r.texts
}

// callFinder finds the latest call with an id, for results that are asked about in rising order.
type callFinder struct {
	r       *Request
	calls   map[jsonspan.Hash]placedCall
	indexed int // the items before this one are in calls
}

func (f *callFinder) find(id jsonspan.Hash, before int) placedCall {
	// Nearly always the call is a few steps back, and the index is never built.
	steps := 48
	for i := before - 1; i >= 0 && steps > 0; i-- {
		it := f.r.Items[i]
		for j := len(it.Calls) - 1; j >= 0 && steps > 0; j-- {
			if it.Calls[j].ID == id {
				return placedCall{&it.Calls[j], it.Offset}
			}
			steps--
		}
		steps--
	}
	if f.indexed == 0 {
		f.calls = map[jsonspan.Hash]placedCall{}
	}
	for ; f.indexed < before; f.indexed++ {
		it := f.r.Items[f.indexed]
		for j := range it.Calls {
			f.calls[it.Calls[j].ID] = placedCall{&it.Calls[j], it.Offset}
		}
	}
	return f.calls[id]
}

// SpanOf returns where a text lies in the body.
func (r *Request) SpanOf(t *PlacedText) jsonspan.Span { return t.Shift(r.Items[t.Item].Offset) }

// Input returns a text as an op takes it.
func (r *Request) Input(t *PlacedText) shaping.Input {
	in := shaping.Input{Kind: t.Kind, IsError: t.IsError}
	if raw := r.SpanOf(t).Of(r.Body); t.Verbatim {
		in.Text = string(raw)
	} else {
		in.Text = jsonspan.Unquote(raw)
	}
	if call := t.call; call.Call != nil && call.Name.Len() > 0 && (t.Kind == shaping.ToolResult || t.Kind == shaping.ToolArgs) {
		in.Tool = jsonspan.Unquote(call.Name.Shift(call.offset).Of(r.Body))
	}
	return in
}

// Spell returns the JSON that puts text in the place of t.
func (t *PlacedText) Spell(text string) string {
	if t.Verbatim {
		return text
	}
	return jsonspan.Quote(text)
}
