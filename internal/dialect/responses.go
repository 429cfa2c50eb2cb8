package dialect

import (
	"bytes"
	"strings"

	"github.com/prefixmesh/prefixmesh/internal/jsonspan"
	"github.com/prefixmesh/prefixmesh/internal/usage"
)

// Responses is OpenAI's Responses format.
var Responses = &Dialect{
	Name:      "responses",
	Operation: "chat",
	Usage:     usage.Responses,
	Settings: []string{
		"parallel_tool_calls", "text.format", "text.verbosity", "reasoning.effort", "service_tier", "prompt_cache_key",
	},
	MaxTokens: []string{"max_output_tokens"},
	Deltas:    true,

	endpoint: func(path string) (Endpoint, bool) {
		switch {
		case strings.HasSuffix(path, "/responses/compact"):
			return Endpoint{Purpose: Compact}, true
		case strings.HasSuffix(path, "/responses/input_tokens"):
			return Endpoint{Purpose: CountTokens}, true
		}
		return Endpoint{}, strings.HasSuffix(path, "/responses")
	},
	layout:      layout{"tools": {section: Tools}, "instructions": {section: System}, "input": {section: Messages}},
	message:     responsesItem,
	isDelta:     func(r *Request) bool { return r.Has("previous_response_id") || r.Has("conversation") },
	toolChanges: responsesToolChanges,
	spelling:    spelling{textBlocks: `[{"type":"input_text","text":`, systemRole: "developer", keepStrings: true, onlyMessageBlocks: true},

	unavailable: openAIUnavailable,
}

// Bookkeeping that the model never reads, and that differs between sessions with the same items.
var responsesIgnored = []string{"id", "type", "status", "internal_chat_message_metadata_passthrough"}

func responsesItem(b *builder, item jsonspan.Value) {
	ignored := responsesIgnored
	switch kind := item.Get("type").Text(); string(kind) {
	case "", "message":
		b.Role = roleOf(item)
		b.blocks(item.Get("content"), b.prose, func(part jsonspan.Value) bool {
			if part.Get("annotations").Filled() {
				return false // annotations point into the text
			}
			if text := part.Get("text"); text.IsString() {
				return b.prose(text)
			}
			b.attachment(part)
			return false
		})
		if b.Role == ByModel {
			b.slot = slot{}
		}
	case "reasoning":
		b.Role, ignored = ByModel, ignored[1:]
		if item.Get("encrypted_content").Filled() || !item.Get("content").Filled() {
			b.thought(item.Get("summary"), true)
			break
		}
		for part := range item.Get("content").Children() {
			b.thought(part.Get("text"), false)
		}
	case "function_call", "custom_tool_call":
		b.Role = ByModel
		b.call(item.Get("call_id"), item.Get("name"), first(item.Get("arguments"), item.Get("input")), item.Get("input").Exists())
	case "function_call_output", "custom_tool_call_output":
		b.Traits |= ResultOnly
		b.result(item.Get("call_id"), item.Get("output"), false)
	case "additional_tools":
		b.Role = Catalog
	case "compaction":
		b.Traits |= Compaction
	case "item_reference":
		b.Role, ignored = ByModel, ignored[1:]
	default:
		ignored = ignored[2:]
		if bytes.HasSuffix(kind, []byte("_call")) {
			b.Role, b.Traits = ByModel, Distinct
		}
	}
	b.Blocks = max(b.Blocks, 1)
	b.identify(item, ignored...)
	if b.Role == Catalog {
		b.Essence = uint32(item.Get("tools").LooseHash().Lo)
	}
}

func responsesToolChanges(changes []ToolChange) (message string, _ []string, rest []ToolChange) {
	var tools []string
	for _, c := range changes {
		if c.Definition == "" {
			rest = append(rest, c)
		} else {
			tools = append(tools, c.Definition)
		}
	}
	if len(tools) > 0 {
		message = `{"type":"additional_tools","role":"developer","tools":[` + strings.Join(tools, ",") + `]}`
	}
	return message, nil, rest
}
