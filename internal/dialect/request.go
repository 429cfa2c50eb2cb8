package dialect

import (
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/prefixmesh/prefixmesh/internal/jsonspan"
)

// An Item is an element at its place in one body.
type Item struct {
	*Element
	Offset int32
	// weight is that of the rendered items up to and with this one.
	weight int32
}

// Span returns where the item lies in the body.
func (it Item) Span() jsonspan.Span { return jsonspan.Span{Start: it.Offset, End: it.Offset + it.size} }

// A Request is a parsed body.
type Request struct {
	Dialect *Dialect
	Body    []byte

	// Items are the elements in the order that the provider renders them.
	Items []Item
	// Head is the number of items that are tools or the system prompt.
	Head int
	// Tail is the index of the last run of model-written items. What precedes it is history.
	Tail int
	// Prefill is the index of the model-written items that end the request, which are not a turn.
	Prefill int
	// Delta is set if the provider holds history that the request leaves out.
	Delta bool
	// Markers counts those on the items.
	Markers int

	parser   *Parser
	seed     uint64
	scanner  jsonspan.Scanner
	builder  builder
	root     jsonspan.Span
	fields   []field
	sections [sections]section
	heads    [Catalog + 1]jsonspan.Hash
	traits   Traits
	chain    []jsonspan.Hash
	texts    []PlacedText
}

type field struct {
	name       jsonspan.Hash
	key, value jsonspan.Span
	nested     bool
}

type section struct {
	items      []Item
	path       string // of the object that holds it
	key, value jsonspan.Span
	isArray    bool
	lists      int
}

// Release gives the Request back for reuse.
func (r *Request) Release() {
	r.scanner.Release()
	clear(r.Items)
	clear(r.texts)
	for i := range r.sections {
		clear(r.sections[i].items)
		r.sections[i] = section{items: r.sections[i].items[:0]}
	}
	r.Body, r.Items, r.fields, r.chain, r.texts = nil, r.Items[:0], r.fields[:0], r.chain[:0], r.texts[:0]
	r.parser.pool.Put(r)
}

func (r *Request) arrange() {
	for i := range r.sections {
		r.Items = append(r.Items, r.sections[i].items...)
	}
	r.Head = r.Start(Messages)
	for r.Head < len(r.Items) && r.Items[r.Head].Role >= BySystem {
		r.Head++
	}
	clear(r.heads[:])
	for _, it := range r.Items[:r.Head] {
		if !it.Has(Unrendered | Attribution) {
			r.heads[it.Role] = r.heads[it.Role].Then(it.Identity)
		}
	}
	// One pass gathers all that is asked of the items as a whole.
	var weight int32
	r.traits, r.Markers, r.chain = 0, 0, append(r.chain, jsonspan.Hash{})
	for i := range r.Items {
		it := &r.Items[i]
		if !it.Has(Unrendered) {
			weight += it.Weight
		}
		it.weight, r.traits, r.Markers = weight, r.traits|it.Traits, r.Markers+len(it.Markers)
		if i >= r.Head {
			r.chain = append(r.chain, r.chain[i-r.Head].Then(it.Identity))
		}
	}
	r.Prefill = len(r.Items)
	for r.Prefill > r.Head && r.Items[r.Prefill-1].Role == ByModel {
		r.Prefill--
	}
	r.Delta = r.Dialect.isDelta != nil && r.Dialect.isDelta(r)
	r.Tail = r.TurnBefore(r.Prefill)
	if r.Tail < 0 {
		if r.Tail = r.Prefill; r.Delta {
			r.Tail = r.Head
		}
	}
}

// Start returns the index of the first item of a section.
func (r *Request) Start(s Section) (index int) {
	for i := range s {
		index += len(r.sections[i].items)
	}
	return index
}

// TurnBefore returns where the last run of model-written items before end starts, or -1.
func (r *Request) TurnBefore(end int) int {
	for end > r.Head && r.Items[end-1].Role != ByModel {
		end--
	}
	if end <= r.Head {
		return -1
	}
	for end > r.Head && r.Items[end-1].Role == ByModel {
		end--
	}
	return end
}

// Opening reports whether this is a conversation's first request: the model has not spoken in it.
func (r *Request) Opening() bool { return r.Tail == r.Prefill && !r.Delta }

// Chain returns the running hash of the identities of the items from the head up to end.
func (r *Request) Chain(end int) jsonspan.Hash { return r.chain[end-r.Head] }

// HeadIdentity fingerprints the rendered items of the head that have one role: Catalog or BySystem.
func (r *Request) HeadIdentity(role Role) jsonspan.Hash { return r.heads[role] }

// Has reports whether the request gives a parameter, by its dotted path, a value other than null.
func (r *Request) Has(path string) bool { return r.Param(path).Type != gjson.Null }

// Param returns a parameter by its dotted path.
func (r *Request) Param(path string) gjson.Result {
	name, rest, deeper := strings.Cut(path, ".")
	f := r.field(name)
	switch {
	case f == nil:
		return gjson.Result{}
	case deeper:
		return gjson.GetBytes(f.value.Of(r.Body), rest)
	}
	return gjson.ParseBytes(f.value.Of(r.Body))
}

func (r *Request) field(name string) *field {
	var quoted [64]byte
	hash := jsonspan.HashOf(append(append(append(quoted[:0], '"'), name...), '"'))
	for i := len(r.fields) - 1; i >= 0; i-- {
		if r.fields[i].name == hash {
			return &r.fields[i]
		}
	}
	return nil
}

// Setting fingerprints a parameter, whatever its spelling. It is zero for one that is left out.
func (r *Request) Setting(path string) uint32 {
	param := r.Param(path)
	if param.Type == gjson.Null {
		return 0
	}
	v, _ := r.scanner.Scan([]byte(param.Raw)) // it is part of a body that scanned
	return uint32(v.LooseHash().Lo) | 1
}

// MaxTokens returns the output budget and the path that holds it, or the path to give it.
func (r *Request) MaxTokens() (budget int64, path string) {
	for _, path = range r.Dialect.MaxTokens {
		if param := r.Param(path); param.Exists() {
			return param.Int(), path
		}
	}
	return 0, path
}

// Continuable reports whether the provider keeps the request, so that a delta can follow it.
func (r *Request) Continuable() bool {
	return r.Has("thread") || r.Dialect.Name == "responses" && r.Param("store").Type != gjson.False
}

// Continues returns the id of the response or stored conversation that a delta follows.
func (r *Request) Continues() string {
	for _, path := range [...]string{"thread.previous_message_id", "previous_response_id", "conversation.id", "conversation"} {
		if id := r.Param(path).Str; id != "" {
			return id
		}
	}
	return ""
}

// Path names the item at index as the body has it, such as messages[3].
func (r *Request) Path(index int) string {
	s := r.sectionOf(index)
	return r.PathIn(s, index-r.Start(s))
}

func (r *Request) sectionOf(index int) Section {
	s := Messages
	for index < r.Start(s) {
		s--
	}
	return s
}

// PathIn names a place in a section, which may lie past its end.
func (r *Request) PathIn(s Section, index int) string {
	place := &r.sections[s]
	if place.lists == 0 {
		return [sections]string{"tools", "system"}[s]
	}
	path := place.path + jsonspan.Unquote(place.key.Of(r.Body))
	if !place.isArray {
		return path
	}
	return indexed(path, index)
}

func indexed(path string, index int) string { return path + "[" + strconv.Itoa(index) + "]" }

// Weight returns about the number of bytes that the model reads in the first end items.
func (r *Request) Weight(end int) int64 {
	if end == 0 {
		return 0
	}
	return int64(r.Items[end-1].weight)
}

// Any reports whether an item has one of the traits.
func (r *Request) Any(t Traits) bool { return r.traits&t != 0 }
