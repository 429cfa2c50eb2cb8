package dialect

import (
	"bytes"
	"slices"

	"github.com/prefixmesh/prefixmesh/internal/jsonspan"
	"github.com/prefixmesh/prefixmesh/shaping"
)

// An image or document costs about this many bytes of text, whatever its encoded size.
const attachmentWeight = 6000

// builder makes an Element out of a scanned value. Dialects call it for what they recognise.
type builder struct {
	facts
	// reasoning is the index of each block of the content that is reasoning.
	reasoning []int32
}

func (b *builder) build(d *Dialect, section Section, v jsonspan.Value, raw jsonspan.Hash) *Element {
	*b = builder{reasoning: b.reasoning[:0], facts: facts{
		raw: raw, size: v.Span().End, Weight: v.Span().End, Texts: b.Texts[:0], Calls: b.Calls[:0], Markers: b.Markers[:0],
	}}
	switch {
	case v.Get("cachePoint").Exists():
		b.Role = [sections]Role{Catalog, BySystem}[section]
		b.Traits = Unrendered | MarkerOnly
		b.noteMarker(v)
	case section == Tools:
		b.tool(v)
	case section == System:
		b.system(v)
	case v.IsString():
		b.Blocks, b.Identity, b.content = 1, messageIdentity(v), v.Span()
	default:
		d.message(b, v)
	}
	if b.Role == BySystem {
		b.Essence = steadyHash(v.Raw(), b.Markers)
	}
	return b.pack()
}

// pack copies the element out of the builder. Most have their texts and their call in the same
// allocation, since a cache miss for each is much of what a known element costs.
func (b *builder) pack() (e *Element) {
	var texts []Text
	var calls []Call
	switch {
	case len(b.Texts) == 1 && len(b.Calls) == 0:
		packed := &struct {
			Element
			texts [1]Text
		}{}
		e, texts = &packed.Element, packed.texts[:0]
	case len(b.Texts) <= 2 && len(b.Calls) == 1:
		packed := &struct {
			Element
			calls [1]Call
			texts [2]Text
		}{}
		e, texts, calls = &packed.Element, packed.texts[:0], packed.calls[:0]
	default:
		e = &Element{}
	}
	e.facts = b.facts
	texts, calls = append(texts, b.Texts...), append(calls, b.Calls...)
	e.Texts, e.Calls, e.Markers = texts, calls, append([]Marker(nil), b.Markers...)
	e.footprint = int32(176 + 56*cap(e.Texts) + 48*cap(e.Calls) + 24*cap(e.Markers))
	return e
}

func (b *builder) tool(v jsonspan.Value) {
	b.Role, b.Blocks = Catalog, 1
	b.Identity = v.Hash()
	loose := v.LooseHash()
	if v.IsObject() {
		b.Identity, loose = jsonspan.Hash{}, jsonspan.Hash{}
		for member := range v.Children() {
			if !isMarkerName(member.Name()) {
				b.Identity = b.Identity.Then(member.NameHash()).Then(member.Hash())
				loose = loose.With(member.NameHash().Then(member.LooseHash()))
			}
		}
	}
	b.Essence = uint32(loose.Lo)
	b.Name = uint32(toolName(v).Hash().Lo)
	b.noteMarker(v)
	if v.Get("defer_loading").IsTrue() {
		b.Traits |= Unrendered | Deferred
	} else if v.IsObject() && v.Filled() {
		b.slot.Span = v.Span()
	}
}

func toolName(tool jsonspan.Value) jsonspan.Value {
	return first(tool.Get("name"), tool.Get("function").Get("name"), tool.Get("custom").Get("name"),
		tool.Get("toolSpec").Get("name"), tool.Get("mcp_server_name"), tool.Get("type"))
}

func first(values ...jsonspan.Value) jsonspan.Value {
	for _, v := range values {
		if v.Exists() {
			return v
		}
	}
	return jsonspan.Value{}
}

// system reads a system prompt that is a string, a text block, or Gemini's list of parts.
func (b *builder) system(v jsonspan.Value) {
	b.Role, b.Blocks, b.Identity = BySystem, 1, blockIdentity(v)
	b.noteMarker(v)
	text := first(v.Get("text"), v)
	if v.IsString() {
		b.Traits, b.content = Plain, v.Span()
	}
	// Anthropic strips the line only as a block of its own.
	if line := text.Text(); bytes.HasPrefix(line, []byte("x-anthropic-billing-header:")) && !bytes.Contains(jsonspan.TrimEnd(line), []byte(`\n`)) {
		b.Traits |= Attribution
	} else if !isBlank(text) {
		b.slot.Span = v.Span()
	}
}

func isBlank(text jsonspan.Value) bool { return len(jsonspan.TrimEnd(text.Text())) == 0 }

func roleOf(message jsonspan.Value) Role {
	switch string(message.Get("role").Text()) {
	case "assistant", "model":
		return ByModel
	case "system", "developer":
		return BySystem
	}
	return ByUser
}

// blocks reads a message's content: plain is called if it is a string, and block for each entry of
// an array. They report whether what they were given can take a marker.
func (b *builder) blocks(content jsonspan.Value, plain, block func(jsonspan.Value) bool) {
	if content.IsString() {
		b.Traits, b.content = b.Traits|Plain, content.Span()
		b.Blocks++
		if plain(content) {
			b.slot.Span = content.Span()
		}
	}
	if !content.IsArray() {
		return
	}
	b.content = content.Span()
	for v := range content.Children() {
		before := b.slot
		b.slot = slot{Span: v.Span()}
		if !v.IsObject() || !block(v) {
			b.slot = before
		}
		b.noteMarker(v)
		b.Blocks++
	}
}

func isMarkerName(name []byte) bool {
	return string(name) == "cache_control" || string(name) == "prompt_cache_breakpoint" || string(name) == "cachePoint"
}

// noteMarker records the marker on an object, if it has one.
func (b *builder) noteMarker(v jsonspan.Value) {
	if !v.IsObject() {
		return
	}
	for member := range v.Children() {
		if !isMarkerName(member.Name()) {
			continue
		}
		if b.slot.Span == v.Span() || string(member.Name()) == "cachePoint" {
			b.slot = slot{} // a second marker, even after a null one, would be a duplicate
		}
		if member.IsObject() {
			whole := jsonspan.Span{Start: member.KeySpan().Start, End: member.Span().End}
			if string(member.Name()) == "cachePoint" {
				whole = v.Span()
			}
			b.Markers = append(b.Markers, Marker{whole, member.Span(), ttlOf(member)})
		}
	}
}

// noteInnerMarkers records the markers nested in a block, which count towards the limit like any
// other, and reports whether there are any.
func (b *builder) noteInnerMarkers(block jsonspan.Value) bool {
	before := len(b.Markers)
	for child := range block.Children() {
		b.noteInnerMarkers(child)
		b.noteMarker(child)
	}
	return len(b.Markers) > before
}

// text records a string of the given kind. It returns nil if there is nothing to shape.
func (b *builder) text(kind shaping.Kind, v jsonspan.Value) *Text {
	content := jsonspan.TrimEnd(v.Text())
	if len(content) == 0 {
		return nil
	}
	b.Texts = append(b.Texts, Text{Span: v.Span(), Kind: kind, Digest: digest(content)})
	return &b.Texts[len(b.Texts)-1]
}

// prose reads what a message says in words, and reports whether it can take a marker.
func (b *builder) prose(v jsonspan.Value) bool {
	if b.Role == ByModel {
		return b.text(shaping.AssistantText, v) != nil
	}
	text := jsonspan.TrimEnd(v.Text())
	for _, opening := range summaryOpenings {
		if b.Role == ByUser && bytes.HasPrefix(text, opening) {
			b.Traits |= Compaction
		}
	}
	return len(text) > 0
}

// How agents that compact their own history begin the summary.
var summaryOpenings = [][]byte{
	[]byte("This session is being continued from a previous conversation"),
	[]byte("The conversation history before this point was compacted"),
	[]byte("Another language model started to solve this problem"),
}

// thought reads reasoning. What is signed protects the texts before it too, since it vouches for them.
func (b *builder) thought(v jsonspan.Value, signed bool) {
	b.Traits |= Reasoned | Distinct
	if !signed {
		b.text(shaping.Reasoning, v)
		return
	}
	b.Traits |= Signed
	for i := len(b.Texts) - 1; i >= 0 && b.Texts[i].Digest != (Digest{}); i-- {
		b.Texts[i].Protected = true
	}
	b.Texts = append(b.Texts, Text{Span: v.Span(), Kind: shaping.Reasoning, Protected: true})
}

// thoughtBlock is thought for reasoning that is a block of the content.
func (b *builder) thoughtBlock(v jsonspan.Value, signed bool) {
	b.reasoning = append(b.reasoning, b.Blocks)
	b.thought(v, signed)
}

// call reads a tool call. Its arguments are an object, a string of JSON, or free text if verbatim.
func (b *builder) call(id, name, arguments jsonspan.Value, verbatim bool) (*Call, *Text) {
	b.Traits |= Distinct
	// Key order is left out because signatures ignore it: losing a form over it would be a 400.
	args := arguments.LooseHash().Bytes()
	whole := id.Hash().Then(name.Hash()).Bytes()
	call := Call{ID: id.Hash(), Digest: digest(append(whole[:], args[:]...))}
	if name.IsString() {
		call.Name = name.Span()
	}
	b.Calls = append(b.Calls, call)
	text := &Text{}
	if arguments.Filled() && (arguments.IsString() || arguments.IsObject()) {
		b.Texts = append(b.Texts, Text{
			Span: arguments.Span(), Kind: shaping.ToolArgs, Digest: digest(args[:]),
			Call: int32(len(b.Calls) - 1), Verbatim: verbatim || arguments.IsObject(),
		})
		text = &b.Texts[len(b.Texts)-1]
	}
	return &b.Calls[len(b.Calls)-1], text
}

// resultText reads one string of a tool's result, and reports whether it says anything.
func (b *builder) resultText(id, v jsonspan.Value, isError bool) bool {
	b.Traits |= Distinct
	text := b.text(shaping.ToolResult, v)
	if text != nil {
		text.CallID, text.IsError = id.Hash(), isError
	}
	return text != nil
}

// result reads a tool's result that is nested in a block: a string, or blocks of its own.
func (b *builder) result(id, content jsonspan.Value, isError bool) {
	b.resultText(id, content, isError)
	if !content.IsArray() {
		return
	}
	for block := range content.Children() {
		if text := block.Get("text"); text.IsString() {
			b.resultText(id, text, isError)
		} else if !block.Get("json").Exists() {
			b.attachment(block)
			b.noteInnerMarkers(block)
		}
		b.noteMarker(block)
	}
}

func (b *builder) attachment(v jsonspan.Value) {
	if !v.Get("source").Get("type").Is("text") {
		b.Weight -= int32(max(v.Span().Len()-attachmentWeight, 0))
	}
}

// identify sets a message's identity, and its essence, which leaves out the reasoning.
func (b *builder) identify(message jsonspan.Value, ignored ...string) {
	var essence jsonspan.Hash
	if !message.IsObject() {
		b.Identity = message.Hash()
		return
	}
	for member := range message.Children() {
		name := member.Name()
		if !member.Exists() || isMarkerName(name) || slices.Contains(ignored, string(name)) {
			continue
		}
		whole, kept := member.Hash(), member.Hash()
		switch string(name) {
		case "content", "parts", "output":
			whole = contentIdentity(member, nil)
			if kept = whole; len(b.reasoning) > 0 {
				kept = contentIdentity(member, b.reasoning)
			}
		case "reasoning", "reasoning_content", "reasoning_details", "encrypted_content":
			b.Identity = b.Identity.With(member.NameHash().Then(whole))
			continue
		case "tool_calls":
			whole, kept = member.LooseHash(), member.LooseHash()
		}
		b.Identity = b.Identity.With(member.NameHash().Then(whole))
		essence = essence.With(member.NameHash().Then(kept))
	}
	b.Essence = uint32(essence.Lo)
}
