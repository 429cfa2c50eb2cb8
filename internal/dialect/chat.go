package dialect

import (
	"strings"

	"github.com/prefixmesh/prefixmesh/internal/jsonspan"
	"github.com/prefixmesh/prefixmesh/internal/usage"
)

const openAIUnavailable = `{"error":{"message":%s,"type":"server_error","param":null,"code":"service_unavailable"}}`

// Chat is OpenAI's Chat Completions format.
var Chat = &Dialect{
	Name:      "chat",
	Operation: "chat",
	Usage:     usage.Chat,
	Settings: []string{
		"parallel_tool_calls", "response_format", "verbosity", "reasoning_effort", "reasoning.effort",
		"service_tier", "prompt_cache_key", "user_id", "thinking", "enable_thinking", "preserve_thinking",
	},
	MaxTokens: []string{"max_completion_tokens", "max_tokens"},

	endpoint: func(path string) (Endpoint, bool) {
		deployment, _ := modelIn(strings.TrimSuffix(path, "/completions"), "/openai/deployments/", '/')
		return Endpoint{Model: deployment}, strings.HasSuffix(path, "/chat/completions")
	},
	layout:   layout{"tools": {section: Tools}, "messages": {section: Messages}},
	message:  chatMessage,
	spelling: spelling{textBlocks: `[{"type":"text","text":`, systemRole: "system", keepStrings: true},

	unavailable: openAIUnavailable,
}

func chatMessage(b *builder, message jsonspan.Value) {
	b.Role = roleOf(message)
	// With either of these the text is a summary, or a copy of something signed.
	signed := message.Get("reasoning_details").Filled() || message.Get("encrypted_content").Filled()
	if b.Role == ByModel {
		for _, name := range [...]string{"reasoning_content", "reasoning"} {
			if reasoning := message.Get(name); reasoning.IsString() {
				b.thought(reasoning, signed)
			}
		}
		if signed {
			b.Traits |= Signed | Reasoned
		}
	}

	text := b.prose
	if role := message.Get("role"); role.Is("tool") || role.Is("function") {
		b.Traits |= ResultOnly
		id := first(message.Get("tool_call_id"), message.Get("name"))
		text = func(v jsonspan.Value) bool { return b.resultText(id, v, false) }
	}
	b.blocks(message.Get("content"), text, func(part jsonspan.Value) bool {
		if part.Get("type").Is("text") {
			return text(part.Get("text"))
		}
		b.attachment(part)
		return false
	})
	b.noteMarker(message)

	for call := range message.Get("tool_calls").Children() {
		function, custom := call.Get("function"), call.Get("custom")
		_, arguments := b.call(call.Get("id"), first(function, custom).Get("name"),
			first(function.Get("arguments"), custom.Get("input")), custom.Exists())
		arguments.Protected = call.Get("extra_content").Filled() // Gemini's thought signature
		b.noteMarker(call)
		b.Blocks++
	}
	if legacy := message.Get("function_call"); legacy.IsObject() {
		b.call(legacy.Get("name"), legacy.Get("name"), legacy.Get("arguments"), false)
	}
	b.identify(message)
}
