package simulator

import (
	"cmp"
	"slices"
	"strings"
)

const maxMarkers = 4

// hideUnrendered hides what this provider receives but keeps from the model.
func (q *request) hideUnrendered() {
	ignoresReasoning := q.provider == "deepseek" && len(q.root["tools"].Array()) == 0
	for i := range q.blocks {
		b := &q.blocks[i]
		if b.attribution && q.provider == "anthropic" || b.kind == kindReasoning && ignoresReasoning {
			b.hidden = true
		}
	}
}

func (q *request) validate() *rejection {
	switch {
	case q.rules.scheme == marked:
		return cmp.Or(q.validateMarkers(), q.validateSystemMessages(), q.validateBindingControls())
	case q.provider == "openai" || q.provider == "azure":
		return q.validateBreakpoints()
	case q.rules.scheme == either && q.hasMarker(cacheControl) && q.hasMarker(breakpoint):
		return invalid("mixed_markers", "cache_control and prompt_cache_breakpoint cannot be mixed")
	case q.dialect == gemini && q.firstHint() != "":
		return invalid("unknown_field", "Invalid JSON payload received. Unknown name %q", q.firstHint())
	}
	return nil
}

func (p *prompt) hasMarker(field string) bool {
	return slices.ContainsFunc(p.blocks, func(b block) bool {
		return slices.ContainsFunc(b.markers, func(m marker) bool { return m.field == field })
	})
}

func (q *request) hasBeta(name string) bool {
	return strings.Contains(strings.Join(q.header.Values("Anthropic-Beta"), ",")+q.root["anthropic_beta"].Raw, name)
}

// lastMarkable returns where a top-level marker lands, or -1.
func (p *prompt) lastMarkable() int {
	for i, b := range slices.Backward(p.blocks) {
		if b.unmarkable == "" && !b.hidden {
			return i
		}
	}
	return -1
}

func (q *request) validateMarkers() *rejection {
	if q.messageMarker && q.dialect == messages {
		return invalid("marker_on_message", "messages.cache_control: Extra inputs are not permitted")
	}
	var ttls []string
	for i := range q.blocks {
		b := &q.blocks[i]
		for _, m := range b.markers {
			switch {
			case q.provider != "openrouter" && (m.field == breakpoint || (m.field == cachePoint) != (q.dialect == converse)):
				return invalid("unknown_field", "%s.%s: Extra inputs are not permitted", b.path(), m.field)
			case b.unmarkable != "":
				return invalid("marker_on_"+b.unmarkable, "%s: %s cannot be set here (%s)", b.path(), m.field, b.unmarkable)
			case m.nested && q.dialect == messages:
				return invalid("marker_in_tool_result", "%s: cache_control may not be specified within tool_result.content", b.path())
			case m.field == breakpoint: // translated, without its TTL
				m.ttl = ""
			}
			ttls = append(ttls, cmp.Or(m.ttl, "5m"))
		}
	}
	if top := q.root[cacheControl]; top.IsObject() {
		ttl := cmp.Or(top.Get("ttl").String(), "5m")
		last := q.lastMarkable()
		switch {
		case q.platform == "bedrock":
			return invalid("top_level_marker", "cache_control: Extra inputs are not permitted")
		case last < 0 || len(q.blocks[last].markers) == 0:
			ttls = append(ttls, ttl)
		case cmp.Or(q.blocks[last].markers[0].ttl, "5m") != ttl:
			return invalid("top_level_ttl", "the top-level cache_control has another ttl than that of the last block")
		}
	}
	if len(ttls) > maxMarkers {
		return invalid("too_many_markers", "A maximum of %d blocks with cache_control may be provided. Found %d.", maxMarkers, len(ttls))
	}
	for i, ttl := range ttls {
		if ttl != "5m" && ttl != "1h" {
			return invalid("unknown_ttl", "cache_control.ttl: Input should be '5m' or '1h'")
		}
		if ttl == "1h" && i > 0 && ttls[i-1] == "5m" {
			return invalid("ttl_order", "a ttl='1h' cache_control block must not come after a ttl='5m' cache_control block")
		}
	}
	return nil
}

func (q *request) validateSystemMessages() *rejection {
	if q.dialect != messages {
		return nil
	}
	previous := roleAssistant // the role of the last message that was not a system message
	pending := false          // a system message with content waits for an assistant turn
	for i := range q.blocks {
		b := &q.blocks[i]
		if b.section != inMessages {
			continue
		}
		if b.kind == kindToolChange && (b.role != roleSystem || !q.hasBeta("mid-conversation-tool-changes") && !q.hasBeta("inline-tools")) {
			return invalid("tool_change", "%s: a tool change needs a system message and its beta", b.path())
		}
		if b.role == roleSystem && !q.rules.systemMessages {
			return invalid("system_message_unsupported", `%s: Unexpected role "system"`, b.path())
		}
		hasContent := b.role == roleSystem && b.size > 0
		if hasContent && previous != roleUser || pending && b.role == roleUser {
			return invalid("system_message_position", "%s: a system message must follow a user turn and precede an assistant turn", b.path())
		}
		if pending = pending || hasContent; b.role != roleSystem {
			previous, pending = b.role, false
		}
	}
	return nil
}

func (q *request) validateBindingControls() *rejection {
	thinking := q.root["thinking"]
	mode := thinking.Get("type").Str
	if thinking.Get("block_binding").Exists() && (!q.hasBeta("thinking-binding-controls") || mode == "disabled" || mode == "between_tools") {
		return invalid("block_binding", "thinking.block_binding needs its beta, and thinking turned on")
	}
	return nil
}

func (q *request) validateBreakpoints() *rejection {
	options := q.root["prompt_cache_options"]
	if q.rules.noBreakpoints && q.hasMarker(breakpoint) {
		return invalid("breakpoints_unsupported", "prompt_cache_breakpoint is not supported on this model")
	}
	if q.rules.noBreakpoints && options.Exists() {
		return invalid("breakpoints_unsupported", "prompt_cache_options is not supported on this model")
	}
	if retention := q.root["prompt_cache_retention"].Str; q.rules.onlyLongRetain && retention != "" && retention != "24h" {
		return invalid("unknown_ttl", "prompt_cache_retention: this model supports only '24h'")
	}
	known := func(ttl string) bool { return ttl == "" || ttl == "30m" || ttl == "12h" }
	if ttl := options.Get("ttl").String(); !known(ttl) || ttl == "12h" && q.dialect != responses {
		return invalid("unknown_ttl", "prompt_cache_options.ttl: unsupported value")
	}
	for i := range q.blocks {
		b := &q.blocks[i]
		for _, m := range b.markers {
			switch {
			case m.field != breakpoint:
			case !known(m.ttl):
				return invalid("unknown_ttl", "%s: prompt_cache_breakpoint.ttl: unsupported value", b.path())
			case b.section != inMessages || b.kind == kindCall || b.unmarkable != "" && b.unmarkable != "empty_text":
				return invalid("breakpoint_position", "%s: Unknown parameter: 'prompt_cache_breakpoint'", b.path())
			}
		}
	}
	return nil
}
