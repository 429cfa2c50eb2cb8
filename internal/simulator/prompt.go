package simulator

import (
	"errors"
	"fmt"
	"strings"

	"github.com/tidwall/gjson"
	"github.com/zeebo/xxh3"
)

// The fields that mark the end of a prefix.
const (
	cacheControl = "cache_control"
	cachePoint   = "cachePoint"
	breakpoint   = "prompt_cache_breakpoint"
)

type section uint8

const (
	inTools section = iota
	inSystem
	inMessages
)

type kind uint8

const (
	kindOther kind = iota
	kindText
	kindReasoning
	kindCall
	kindResult
	kindToolChange
)

type role uint8

const (
	roleUser role = iota
	roleAssistant
	roleSystem
	roleTool
)

func roleOf(name string) role {
	switch name {
	case "assistant", "model":
		return roleAssistant
	case "system", "developer":
		return roleSystem
	case "tool":
		return roleTool
	}
	return roleUser
}

// A block is the unit that is rendered, cached and compared.
type block struct {
	digest
	section section
	kind    kind
	role    role
	index   int    // of the tool, system block or message in the body
	opens   uint64 // the message's own fields, on its first block
	call    uint64 // the call that this block is or answers

	signature string // of reasoning, or of a Gemini call
	thought   uint64 // the text of reasoning, without trailing whitespace; zero if there is none

	markers     []marker
	unmarkable  string // why a marker here is an error
	attribution bool   // Claude Code's first system block
	hidden      bool   // received but not rendered
}

// A marker is a cache marker as written.
type marker struct {
	field  string
	ttl    string
	nested bool // inside a tool result's content
}

func (b *block) tokens() int64 {
	if b.hidden {
		return 0
	}
	return tokensIn(b.size) + 1
}

func tokensIn(bytes int) int64 { return int64(bytes+3) / 4 }

func (b *block) path() string {
	return fmt.Sprintf("%s.%d", [...]string{"tools", "system", "messages"}[b.section], b.index)
}

// A prompt is a request body as blocks, in the order that they are rendered.
type prompt struct {
	root          fields
	blocks        []block
	toolNames     []string
	messageMarker bool // a marker sits on a message instead of on its content

	next block // what the next block added inherits
}

func parse(d dialect, body []byte) (*prompt, error) {
	root := gjson.ParseBytes(body)
	if !gjson.ValidBytes(body) || !root.IsObject() {
		return nil, errors.New("the body is not a JSON object")
	}
	p := &prompt{root: root.Map()}
	switch d {
	case chat:
		p.addTools(p.root["tools"])
	case messages:
		p.addTools(p.root["tools"])
		p.addSystem(p.root["system"], p.addAnthropicBlock)
	case responses:
		p.addTools(p.root["tools"])
		p.addSystem(p.root["instructions"], p.addPart)
	case gemini:
		p.addGeminiHead()
	case converse:
		p.addTools(p.root["toolConfig"].Get("tools"))
		p.addSystem(p.root["system"], p.addConverseBlock)
	}
	key := [...]string{chat: "messages", messages: "messages", responses: "input", gemini: "contents", converse: "messages"}[d]
	history := p.root[key]
	if d == responses && history.Type == gjson.String {
		history = gjson.Parse(`[{"role":"user","content":` + history.Raw + `}]`)
	}
	if !history.IsArray() {
		return nil, fmt.Errorf("%s: an array is required", key)
	}
	p.addHistory(d, history)
	return p, nil
}

func (p *prompt) addHistory(d dialect, history gjson.Result) {
	for i, item := range history.Array() {
		message := item.Map()
		p.next = block{section: inMessages, index: i, role: roleOf(message["role"].Str)}
		before := len(p.blocks)
		switch d {
		case chat:
			p.addChatMessage(message)
		case messages:
			p.addAnthropicMessage(message)
		case responses:
			p.addItem(message)
		case gemini:
			p.open(message, "parts")
			p.addContent(message["parts"], p.addGeminiPart)
		case converse:
			p.open(message, "content")
			p.addContent(message["content"], p.addConverseBlock)
		}
		if len(p.blocks) == before {
			p.add(kindOther, digest{}, nil).unmarkable = "empty"
		}
	}
}

// open starts a message. Its fields other than those named are rendered before its first block.
func (p *prompt) open(message fields, content ...string) {
	p.next.opens = fieldsDigest(message, content...).exact | 1
	p.messageMarker = p.messageMarker || message[cacheControl].IsObject()
}

// add appends a block, with the markers among its fields.
func (p *prompt) add(k kind, d digest, object fields) *block {
	b := p.next
	p.next.opens = 0
	b.kind, b.digest = k, digest{exact: uint64(k), loose: uint64(k)}.then(d)
	b.markers = markersIn(object, false)
	p.blocks = append(p.blocks, b)
	return &p.blocks[len(p.blocks)-1]
}

func markersIn(object fields, nested bool) (markers []marker) {
	for _, field := range [...]string{cacheControl, breakpoint} {
		if value := object[field]; value.IsObject() {
			markers = append(markers, marker{field, strings.Clone(value.Get("ttl").String()), nested})
		}
	}
	return markers
}

// addContent adds an array of blocks, or a string as the lone text block that it stands for.
func (p *prompt) addContent(content gjson.Result, add func(fields)) {
	if content.Type == gjson.String {
		add(fields{"type": {Type: gjson.String, Str: "text"}, "text": content})
		return
	}
	for _, part := range content.Array() {
		add(part.Map())
	}
}

func (p *prompt) addSystem(system gjson.Result, add func(fields)) {
	p.next = block{section: inSystem, role: roleSystem}
	p.addContent(system, func(part fields) {
		add(part)
		if p.next.index == 0 && strings.HasPrefix(part["text"].Str, "x-anthropic-billing-header:") {
			p.blocks[len(p.blocks)-1].attribution = true
		}
		p.next.index++
	})
}

func (p *prompt) addTools(tools gjson.Result) {
	for i, definition := range tools.Array() {
		tool := definition.Map()
		if p.addCachePoint(tool) {
			continue
		}
		p.next = block{section: inTools, index: i}
		b := p.add(kindOther, fieldsDigest(tool), tool)
		if tool["defer_loading"].Bool() {
			b.hidden, b.unmarkable = true, "deferred_tool"
			continue
		}
		for _, name := range [...]gjson.Result{tool["name"], tool["function"].Get("name"), tool["toolSpec"].Get("name")} {
			if name.Str != "" {
				p.toolNames = append(p.toolNames, name.Str)
			}
		}
	}
}

func isText(part fields) bool {
	kind := part["type"].Str
	return kind == "text" || kind == "input_text" || kind == "output_text"
}

func partDigest(part fields) digest {
	if isText(part) {
		return textDigest(part["text"].Str)
	}
	return fieldsDigest(part)
}

// addPart adds a content part that is neither reasoning, a call nor a result.
func (p *prompt) addPart(part fields) {
	if !isText(part) {
		p.add(kindOther, partDigest(part), part)
	} else if b := p.add(kindText, partDigest(part), part); part["text"].Str == "" {
		b.unmarkable = "empty_text"
	}
}

// addResult adds a tool result as one block, however many parts its content has.
func (p *prompt) addResult(result fields, id, content string) *block {
	d := textDigest(result[id].Str).then(digest{exact: xxh3.HashString(result["is_error"].Raw)})
	var nested []marker
	p.addContent(result[content], func(part fields) {
		d = d.then(partDigest(part))
		nested = append(nested, markersIn(part, true)...)
	})
	b := p.add(kindResult, d, result)
	b.call, b.markers = callKey(result[id].Str), append(nested, b.markers...)
	return b
}

func (p *prompt) addReasoning(text, signature string, object fields) {
	b := p.add(kindReasoning, textDigest(text).then(digest{exact: xxh3.HashString(signature)}), object)
	b.signature, b.thought, b.unmarkable = signature, thoughtKey(text), "thinking"
}

func callKey(id string) uint64 {
	if id == "" {
		return 0
	}
	return xxh3.HashString(id)
}

func thoughtKey(text string) uint64 { return callKey(strings.TrimRight(text, " \t\r\n")) }

func (p *prompt) markerCount() int {
	count := len(markersIn(p.root, false))
	for i := range p.blocks {
		count += len(p.blocks[i].markers)
	}
	return count
}

// firstHint returns the field of a cache hint in the request, if there is any.
func (p *prompt) firstHint() string {
	for i := range p.blocks {
		if markers := p.blocks[i].markers; len(markers) > 0 {
			return markers[0].field
		}
	}
	for _, field := range [...]string{cacheControl, "prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"} {
		if p.root[field].Exists() {
			return field
		}
	}
	return ""
}

// steps counts the model's turns so far.
func (p *prompt) steps() (count int) {
	for i := range p.blocks {
		if p.blocks[i].role == roleAssistant && (i == 0 || p.blocks[i-1].role != roleAssistant) {
			count++
		}
	}
	return count
}

func (p *prompt) endsMessage(i int) bool {
	return i == len(p.blocks)-1 || p.blocks[i+1].opens != 0 || p.blocks[i+1].section != p.blocks[i].section
}
