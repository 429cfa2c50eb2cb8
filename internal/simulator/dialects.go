package simulator

import (
	"cmp"
	"strings"

	"github.com/tidwall/gjson"
)

// This file turns the messages of each wire format into blocks.

func (p *prompt) addAnthropicMessage(message fields) {
	p.open(message, "content")
	if message["clear_at"].Str == "next_user_message" {
		p.next.unmarkable = "cleared_message"
	}
	p.addContent(message["content"], p.addAnthropicBlock)
}

func (p *prompt) addAnthropicBlock(part fields) {
	switch part["type"].Str {
	case "thinking":
		p.addReasoning(part["thinking"].Str, part["signature"].Str, part)
	case "redacted_thinking":
		p.addReasoning("", part["data"].Str, part)
	case "tool_use":
		b := p.add(kindCall, fieldsDigest(part), part)
		b.call = callKey(part["id"].Str)
		if strings.HasPrefix(part["caller"].Get("type").Str, "code_execution") {
			b.unmarkable = "programmatic_call"
		}
	case "tool_result":
		result := p.addResult(part, "tool_use_id", "content")
		if call := p.recentCall(result.call); call != nil {
			result.unmarkable = call.unmarkable
		}
	case "tool_addition", "tool_removal":
		p.add(kindToolChange, fieldsDigest(part), part)
	case "fallback", "mcp_tool_listing":
		p.add(kindOther, fieldsDigest(part), part).unmarkable = "unsupported_block"
	default:
		p.addPart(part)
	}
}

// recentCall finds a call in the previous message.
func (p *prompt) recentCall(call uint64) *block {
	for i := len(p.blocks) - 1; i >= 0 && p.blocks[i].index >= p.next.index-1; i-- {
		if p.blocks[i].kind == kindCall && p.blocks[i].call == call {
			return &p.blocks[i]
		}
	}
	return nil
}

func (p *prompt) addChatMessage(message fields) {
	p.open(message, "content", "reasoning_content", "reasoning", "tool_calls")
	if p.next.role == roleTool {
		p.addResult(fields{"id": message["tool_call_id"], "content": message["content"]}, "id", "content")
		return
	}
	if text := cmp.Or(message["reasoning_content"].Str, message["reasoning"].Str); text != "" {
		p.addReasoning(text, "", nil)
	}
	if content := message["content"]; content.Raw != `""` {
		p.addContent(content, p.addPart)
	}
	for _, item := range message["tool_calls"].Array() {
		call := item.Map()
		d := fieldsDigest(call, "function", "index").then(fieldsDigest(call["function"].Map()))
		p.add(kindCall, d, call).call = callKey(call["id"].Str)
	}
}

// addItem adds an input item of the Responses API. Item ids and metadata are not rendered.
func (p *prompt) addItem(item fields) {
	unrendered := []string{"id", "status", "internal_chat_message_metadata_passthrough"}
	p.open(fields{"role": item["role"], "phase": item["phase"]})
	switch itemType := item["type"].Str; {
	case itemType == "" || itemType == "message":
		if p.next.role == roleAssistant {
			p.next.unmarkable = "output_text"
		}
		p.addContent(item["content"], p.addPart)
	case itemType == "reasoning":
		p.next.role = roleAssistant
		var text strings.Builder
		for _, key := range [...]string{"summary", "content"} {
			p.addContent(item[key], func(part fields) { text.WriteString(part["text"].Str) })
		}
		p.addReasoning(text.String(), item["encrypted_content"].Str, item)
	case strings.HasSuffix(itemType, "_call_output"):
		p.next.role = roleTool
		if b := p.addResult(item, "call_id", "output"); len(markersIn(item, false)) > 0 {
			b.unmarkable = "item"
		}
	case strings.HasSuffix(itemType, "_call"):
		p.next.role, p.next.unmarkable = roleAssistant, "item"
		p.add(kindCall, fieldsDigest(item, unrendered...), item).call = callKey(item["call_id"].Str)
	default:
		p.add(kindOther, fieldsDigest(item, unrendered...), item).unmarkable = "item"
		p.addToolNames(item["tools"])
	}
}

func (p *prompt) addToolNames(tools gjson.Result) {
	for _, tool := range tools.Array() {
		if members := tool.Get("tools"); members.IsArray() {
			p.addToolNames(members)
		} else if name := tool.Get("name").Str; name != "" {
			p.toolNames = append(p.toolNames, name)
		}
	}
}

func (p *prompt) addGeminiHead() {
	p.addTools(p.root["tools"])
	for _, tool := range p.root["tools"].Array() {
		p.addToolNames(tool.Get("functionDeclarations"))
	}
	for _, key := range [...]string{"systemInstruction", "system_instruction"} {
		p.addSystem(p.root[key].Get("parts"), p.addGeminiPart)
	}
}

func (p *prompt) addGeminiPart(part fields) {
	d := fieldsDigest(part)
	switch {
	case part["functionCall"].Exists():
		b := p.add(kindCall, d, part)
		b.call, b.signature = callKey(part["functionCall"].Get("id").Str), part["thoughtSignature"].Str
	case part["functionResponse"].Exists():
		p.add(kindResult, d, part).call = callKey(part["functionResponse"].Get("id").Str)
	case part["thought"].Bool():
		p.add(kindReasoning, d, part)
	default:
		p.add(kindText, d, part)
	}
}

func (p *prompt) addConverseBlock(part fields) {
	switch {
	case p.addCachePoint(part):
	case part["reasoningContent"].Exists():
		reasoning := part["reasoningContent"].Get("reasoningText")
		signature := cmp.Or(reasoning.Get("signature").Str, part["reasoningContent"].Get("redactedContent").Str)
		p.addReasoning(reasoning.Get("text").Str, signature, part)
	case part["toolUse"].Exists():
		call := part["toolUse"].Map()
		p.add(kindCall, fieldsDigest(call), part).call = callKey(call["toolUseId"].Str)
	case part["toolResult"].Exists():
		result := part["toolResult"].Map()
		p.add(kindResult, fieldsDigest(result), part).call = callKey(result["toolUseId"].Str)
	default:
		p.add(kindText, fieldsDigest(part), part)
	}
}

// addCachePoint moves Converse's marker, which is an element of its own, onto the block before it.
func (p *prompt) addCachePoint(element fields) bool {
	point := element[cachePoint]
	if point.Exists() && len(p.blocks) > 0 {
		last := &p.blocks[len(p.blocks)-1]
		last.markers = append(last.markers, marker{field: cachePoint, ttl: point.Get("ttl").String()})
	}
	return point.Exists()
}
