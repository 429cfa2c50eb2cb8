package dialect

import (
	"strings"

	"github.com/prefixmesh/prefixmesh/internal/jsonspan"
	"github.com/prefixmesh/prefixmesh/internal/usage"
)

// Anthropic is the Messages format, also as Bedrock's InvokeModel and Claude on Vertex take it.
var Anthropic = &Dialect{
	Name:      "anthropic",
	Operation: "chat",
	Usage:     usage.Anthropic,
	Settings:  []string{"speed", "tool_choice", "thinking", "output_config.effort"},
	MaxTokens: []string{"max_tokens"},
	Deltas:    true,

	endpoint:    anthropicEndpoint,
	layout:      layout{"tools": {section: Tools}, "system": {section: System}, "messages": {section: Messages}},
	message:     anthropicMessage,
	isDelta:     func(r *Request) bool { return r.Param("thread.type").Str == "continue" },
	toolChanges: anthropicToolChanges,
	spelling:    spelling{textBlocks: `[{"type":"text","text":`, systemRole: "system"},

	unavailable: `{"type":"error","error":{"type":"api_error","message":%s}}`,
}

func anthropicEndpoint(path string) (Endpoint, bool) {
	switch {
	case strings.HasSuffix(path, "/messages"):
		return Endpoint{}, !strings.Contains(path, "/threads/") // OpenAI's Assistants API
	case strings.HasSuffix(path, "/messages/count_tokens"):
		return Endpoint{Purpose: CountTokens}, true
	}
	if model, action := modelIn(path, "/model/", '/'); action == "invoke" || action == "invoke-with-response-stream" {
		return Endpoint{Model: model, Stream: action != "invoke"}, true
	}
	model, action := modelIn(path, "/publishers/anthropic/models/", ':')
	if model == "count-tokens" {
		return Endpoint{Purpose: CountTokens}, true
	}
	return Endpoint{Model: model, Stream: action == "streamRawPredict"}, action == "rawPredict" || action == "streamRawPredict"
}

func anthropicMessage(b *builder, message jsonspan.Value) {
	b.Role = roleOf(message)
	b.blocks(message.Get("content"), b.prose, b.anthropicBlock)
	if message.Get("clear_at").Exists() {
		b.slot = slot{}
	}
	b.identify(message)
}

func (b *builder) anthropicBlock(block jsonspan.Value) (markable bool) {
	switch string(block.Get("type").Text()) {
	case "text":
		if b.Role == ByModel && block.Get("citations").Filled() {
			return false // citations point into the text
		}
		return b.prose(block.Get("text"))
	case "thinking":
		b.thoughtBlock(block.Get("thinking"), block.Get("signature").Filled() || !block.Get("thinking").Filled())
	case "redacted_thinking":
		b.thoughtBlock(block.Get("data"), true)
	case "tool_use":
		call, arguments := b.call(block.Get("id"), block.Get("name"), block.Get("input"), false)
		caller := block.Get("caller").Get("type")
		call.Hidden = caller.Exists() && !caller.Is("direct")
		arguments.Protected = call.Hidden
		return !call.Hidden
	case "tool_result":
		id, marked := block.Get("tool_use_id"), len(b.Markers)
		b.result(id, block.Get("content"), block.Get("is_error").IsTrue())
		b.slot.answers = id.Hash()
		return len(b.Markers) == marked
	case "image", "document":
		b.attachment(block)
		return !b.noteInnerMarkers(block)
	case "search_result", "tool_addition", "tool_removal":
		return !b.noteInnerMarkers(block)
	case "compaction":
		b.Traits |= Compaction
	default:
		b.noteInnerMarkers(block)
	}
	return false
}

func anthropicToolChanges(changes []ToolChange) (message string, betas []string, rest []ToolChange) {
	betas = []string{"mid-conversation-tool-changes-2026-07-01"}
	var blocks []string
	for _, c := range changes {
		kind, tool := "tool_addition", `{"type":"tool_reference","name":`+jsonspan.Quote(c.Name)+`}`
		if c.Removed {
			kind = "tool_removal"
		} else if c.Definition != "" {
			tool = `{"type":"tool_definition","definition":` + c.Definition + `}`
			betas = append(betas[:1], "inline-tools-2026-09-15")
		}
		blocks = append(blocks, `{"type":"`+kind+`","tool":`+tool+`}`)
	}
	return `{"role":"system","content":[` + strings.Join(blocks, ",") + `]}`, betas, nil
}
