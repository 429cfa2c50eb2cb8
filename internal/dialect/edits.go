package dialect

import (
	"strings"

	"github.com/tidwall/gjson"
	"github.com/tidwall/sjson"

	"github.com/prefixmesh/prefixmesh/internal/jsonspan"
)

// Set adds the edit that gives the parameter at a dotted path a JSON value. Each top-level
// parameter may be set once.
func (r *Request) Set(edits []jsonspan.Edit, path, value string) []jsonspan.Edit {
	name, rest, deeper := strings.Cut(path, ".")
	f := r.field(name)
	if deeper {
		holder := "{}"
		if f != nil && r.Body[f.value.Start] == '{' {
			holder = string(f.value.Of(r.Body))
		}
		value, _ = sjson.SetRaw(holder, rest, value) // fails only on an empty path
	}
	if f != nil && !f.nested {
		return append(edits, jsonspan.Edit{Span: f.value, Text: value})
	}
	return append(edits, jsonspan.Append(r.Body, r.root, jsonspan.Quote(name)+":"+value))
}

// Unmarked returns the JSON of an item without its cache markers.
func (r *Request) Unmarked(index int) string {
	it := r.Items[index]
	raw := it.Span().Of(r.Body)
	for i := len(it.Markers) - 1; i >= 0; i-- {
		// Later markers go first, so the spans of earlier ones still hold.
		cut := jsonspan.Remove(raw, it.Markers[i].Member)
		raw = append(raw[:cut.Start:cut.Start], raw[cut.End:]...)
	}
	return string(raw)
}

// ToolName returns the name of the tool at index.
func (r *Request) ToolName(index int) string {
	v, _ := r.scanner.Scan(r.Items[index].Span().Of(r.Body)) // it is part of a body that scanned
	return string(toolName(v).Text())
}

// Prose returns what a system item says, a line or more for each block.
func (r *Request) Prose(index int) string {
	item := gjson.ParseBytes(r.Items[index].Span().Of(r.Body))
	if content := item.Get("content"); content.Exists() {
		item = content
	}
	var blocks []string
	for _, block := range item.Array() {
		if block.IsObject() {
			block = block.Get("text")
		}
		blocks = append(blocks, block.Str)
	}
	return strings.Join(blocks, "\n")
}

// Run returns the range of the items of the head that have a role, Catalog or BySystem. It fails
// unless they are one list of neighbours in the body, which Replace needs.
func (r *Request) Run(role Role) (from, to int, ok bool) {
	for from < r.Head && r.Items[from].Role != role {
		from++
	}
	for to = from; to < r.Head && r.Items[to].Role == role; {
		to++
	}
	for _, it := range r.Items[to:r.Head] {
		if it.Role == role {
			return 0, 0, false
		}
	}
	s := r.sectionOf(from)
	return from, to, from < to && s == r.sectionOf(to-1) && r.sections[s].lists == 1 && (role != Catalog || s == Tools)
}

// InList reports whether the item at index is an entry of an array, and which section that is.
func (r *Request) InList(index int) (Section, bool) {
	s := r.sectionOf(index)
	return s, r.sections[s].isArray
}

// Replace returns the edit that puts other elements in the place of the items of a Run. If inList
// is not set, there is one, and it is its section's whole value.
func (r *Request) Replace(from, to int, elements []string, inList bool) jsonspan.Edit {
	text := strings.Join(elements, ",")
	s := r.sectionOf(from)
	switch {
	case s == Messages:
		return jsonspan.Edit{Span: jsonspan.Span{Start: r.Items[from].Offset, End: r.Items[to-1].Span().End}, Text: text}
	case inList:
		text = "[" + text + "]"
	}
	return jsonspan.Edit{Span: r.sections[s].value, Text: text}
}

// Drop returns the edit that removes the item at index from its array.
func (r *Request) Drop(index int) jsonspan.Edit {
	return jsonspan.Remove(r.Body, r.Items[index].Span())
}

// HasSystemSection reports whether a system prompt can lie outside the conversation.
func (d *Dialect) HasSystemSection() bool { return d.Name != "chat" }

// TakesSystemMessages reports whether the dialect can spell instructions inside the conversation.
func (d *Dialect) TakesSystemMessages() bool { return d.systemRole != "" }

// SystemMessage returns a message of instructions.
func (d *Dialect) SystemMessage(text string) string {
	content := jsonspan.Quote(text)
	if !d.keepStrings {
		content = d.textBlocks + content + "}]" // so that it keeps its shape when a marker passes over it
	}
	return `{"role":"` + d.systemRole + `","content":` + content + `}`
}

// AddAfter adds the edits that put a message after the item at index.
func (r *Request) AddAfter(edits []jsonspan.Edit, index int, message string) []jsonspan.Edit {
	at := r.Items[index].Span()
	if r.sections[Messages].isArray {
		return append(edits, jsonspan.Insert(at.End, ","+message))
	}
	return append(edits, jsonspan.Insert(at.Start, `[{"role":"user","content":`), jsonspan.Insert(at.End, "},"+message+"]"))
}

// AddInside adds the edits that put text at the end of the user's turn at index.
func (r *Request) AddInside(edits []jsonspan.Edit, index int, text string) []jsonspan.Edit {
	it := r.Items[index]
	content, quoted := it.content.Shift(it.Offset), jsonspan.Quote(text)
	block := r.Dialect.textBlocks[1:] + quoted + "}"
	switch {
	case it.Has(ResultOnly) || content.Len() == 0:
		return r.AddAfter(edits, index, `{"role":"user","content":`+quoted+`}`)
	case r.Body[content.Start] == '[':
		return append(edits, jsonspan.Append(r.Body, content, block))
	case r.Dialect.keepStrings:
		return append(edits, jsonspan.Insert(content.End-1, `\n\n`+quoted[1:len(quoted)-1]))
	}
	return r.wrap(edits, content, "},"+block+"]")
}

// A ToolChange adds a tool to a running conversation or takes one away.
type ToolChange struct {
	Name    string
	Removed bool
	// Definition is the JSON of a tool that the conversation has never had.
	Definition string
}

// ToolChanges returns the message that delivers changes by the provider's own mechanism, and the
// beta features that it needs. Changes that the mechanism cannot express are returned in rest.
func (d *Dialect) ToolChanges(changes []ToolChange) (message string, betas []string, rest []ToolChange) {
	if d.toolChanges == nil {
		return "", nil, changes
	}
	return d.toolChanges(changes)
}
