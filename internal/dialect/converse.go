package dialect

import (
	"github.com/prefixmesh/prefixmesh/internal/jsonspan"
	"github.com/prefixmesh/prefixmesh/internal/usage"
)

// Converse is Amazon Bedrock's own format.
var Converse = &Dialect{
	Name:      "converse",
	Operation: "chat",
	Usage:     usage.Converse,
	Settings:  []string{"toolChoice", "additionalModelRequestFields.thinking", "additionalModelRequestFields.output_config.effort"},
	MaxTokens: []string{"inferenceConfig.maxTokens"},

	endpoint: func(path string) (Endpoint, bool) {
		model, action := modelIn(path, "/model/", '/')
		if action == "count-tokens" {
			return Endpoint{Model: model, Purpose: CountTokens}, true
		}
		stream := action == "converse-stream"
		return Endpoint{Model: model, Stream: stream}, stream || action == "converse"
	},
	layout:   converseLayout(),
	message:  converseMessage,
	spelling: spelling{textBlocks: `[{"text":`},

	unavailable: `{"message":%s}`,
}

func converseLayout() layout {
	request := func() layout {
		return layout{
			"toolConfig": {inside: layout{"tools": {section: Tools}}},
			"system":     {section: System},
			"messages":   {section: Messages},
		}
	}
	whole := request()
	whole["input"] = place{inside: layout{"converse": {inside: request()}}} // how count-tokens wraps one
	return whole
}

func converseMessage(b *builder, message jsonspan.Value) {
	b.Role = roleOf(message)
	b.blocks(message.Get("content"), func(jsonspan.Value) bool { return false }, b.converseBlock)
	b.identify(message)
}

func (b *builder) converseBlock(block jsonspan.Value) (markable bool) {
	if text := block.Get("text"); text.Exists() {
		return b.prose(text)
	}
	if call := block.Get("toolUse"); call.Exists() {
		b.call(call.Get("toolUseId"), call.Get("name"), call.Get("input"), false)
		return true
	}
	if result := block.Get("toolResult"); result.Exists() {
		b.result(result.Get("toolUseId"), result.Get("content"), result.Get("status").Is("error"))
		return true
	}
	if reasoning := block.Get("reasoningContent"); reasoning.Exists() {
		plain := reasoning.Get("reasoningText")
		b.thoughtBlock(plain.Get("text"), !plain.Exists() || plain.Get("signature").Filled())
		return false
	}
	b.attachment(block)
	return block.Get("image").Exists()
}
