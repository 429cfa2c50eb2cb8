package dialect

import (
	"github.com/prefixmesh/prefixmesh/internal/jsonspan"
	"github.com/prefixmesh/prefixmesh/internal/usage"
)

// Gemini is Google's generateContent format, whose names may be in camel or snake case.
var Gemini = &Dialect{
	Name:      "gemini",
	Operation: "generate_content",
	Usage:     usage.Gemini,
	Settings:  []string{"cachedContent", "toolConfig"},
	MaxTokens: []string{"generation_config.max_output_tokens", "generationConfig.maxOutputTokens"},

	endpoint: func(path string) (Endpoint, bool) {
		model, action := modelIn(path, "/models/", ':')
		if action == "countTokens" {
			return Endpoint{Model: model, Purpose: CountTokens}, true
		}
		stream := action == "streamGenerateContent"
		return Endpoint{Model: model, Stream: stream}, stream || action == "generateContent"
	},
	layout:   geminiLayout(),
	message:  geminiContent,
	spelling: spelling{textBlocks: `[{"text":`},

	unavailable: `{"error":{"code":503,"message":%s,"status":"UNAVAILABLE"}}`,
}

func geminiLayout() layout {
	request := func() layout {
		parts := place{inside: layout{"parts": {section: System}}}
		return layout{
			"tools":             {inside: layout{"functionDeclarations": {section: Tools}, "function_declarations": {section: Tools}}},
			"systemInstruction": parts, "system_instruction": parts,
			"contents": {section: Messages},
		}
	}
	whole := request()
	whole["generateContentRequest"] = place{inside: request()} // how countTokens wraps one
	return whole
}

func geminiContent(b *builder, content jsonspan.Value) {
	b.Role = roleOf(content)
	b.blocks(content.Get("parts"), b.prose, b.geminiPart)
	b.identify(content)
}

func (b *builder) geminiPart(part jsonspan.Value) (markable bool) {
	signed := first(part.Get("thoughtSignature"), part.Get("thought_signature")).Filled()
	call := first(part.Get("functionCall"), part.Get("function_call"))
	result := first(part.Get("functionResponse"), part.Get("function_response"))
	before := len(b.Texts)
	switch {
	case part.Get("thought").IsTrue():
		b.thoughtBlock(part.Get("text"), signed)
	case call.Exists():
		b.call(first(call.Get("id"), call.Get("name")), call.Get("name"), call.Get("args"), false)
	case result.Exists():
		b.Traits |= Distinct
		if response := result.Get("response"); response.IsObject() {
			for member := range response.Children() {
				b.resultText(first(result.Get("id"), result.Get("name")), member, string(member.Name()) == "error")
			}
		}
	case part.Get("text").Exists():
		b.prose(part.Get("text"))
	default:
		b.attachment(part)
	}
	for i := before; signed && i < len(b.Texts); i++ {
		b.Texts[i].Protected = true
	}
	return false
}
