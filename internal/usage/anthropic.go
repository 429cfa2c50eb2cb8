package usage

import (
	"bytes"

	"github.com/tidwall/gjson"
)

func mattersToAnthropic(event []byte) bool {
	if bytes.HasPrefix(event, []byte(`{"type":"content_block_delta"`)) {
		return false
	}
	for _, word := range [...]string{`"message_`, `usage"`, `error"`, `compaction"`, `fallback"`} {
		if bytes.Contains(event, []byte(word)) {
			return true
		}
	}
	return false
}

// anthropic reads a message or a stream event. The message and delta inside an event have the same members.
func (c *collector) anthropic(doc gjson.Result) {
	members(doc, func(key string, v gjson.Result) {
		switch key {
		case "message":
			members(v, c.anthropicMember)
			// The opening event's output is a placeholder, and wrong if the stream is then cut.
			c.counts[output], c.counts[reasoning] = absent, absent
		case "delta":
			members(v, c.anthropicMember)
		default:
			c.anthropicMember(key, v)
		}
	})
}

func (c *collector) anthropicMember(key string, v gjson.Result) {
	r := &c.result
	switch key {
	case "type":
		c.ended = c.ended || v.Str == "message_stop"
	case "id":
		keep(&r.ID, v)
	case "model":
		keep(&r.Model, v)
	case "provider":
		c.servedBy(v)
	case "stop_reason":
		c.finishReason(v)
		r.Compacted = r.Compacted || v.Str == "compaction"
	case "content":
		// A compaction block comes first.
		r.Compacted = r.Compacted || v.IsArray() && v.Get("0.type").Str == "compaction"
	case "content_block":
		switch v.Get("type").Str {
		case "compaction":
			r.Compacted = true
		case "fallback": // another model starts over, so zeros that follow are real
			c.counts = noCounts()
		}
	case "usage":
		c.anthropicUsage(v)
	case "amazon-bedrock-invocationMetrics":
		c.fallback = readCounts(v, bedrockLayout)
	case "context_management":
		r.Compacted = r.Compacted || v.Get("applied_edits.0").Exists()
	case "diagnostics":
		keep(&r.MissReason, v.Get("cache_miss_reason.type"))
	case "input_transformations":
		c.transformations(v)
	case "error":
		c.errorMember(v)
	}
}

func (c *collector) anthropicUsage(usage gjson.Result) {
	n := readCounts(usage, anthropicLayout)
	if n == noCounts() {
		return
	}
	raw := []byte(usage.Raw)
	if hasValue(raw, `server_tool_use"`) {
		c.result.ServerToolCalls = 0
		members(usage.Get("server_tool_use"), func(_ string, calls gjson.Result) {
			c.result.ServerToolCalls += int(countOf(calls).OrZero())
		})
	}
	if hasValue(raw, `iterations"`) && usage.Get("iterations.0").IsObject() {
		c.counts = c.sumOfPasses(usage.Get("iterations"), n)
		return
	}
	c.take(n)
}

// sumOfPasses adds up what was billed, since the top-level counts leave out some kinds of pass.
func (c *collector) sumOfPasses(passes gjson.Result, top counts) counts {
	billed := noCounts()
	members(passes, func(_ string, pass gjson.Result) {
		n := readCounts(pass, anthropicLayout)
		n[input] = n[input].orElse(invalid)
		for f := range total {
			billed[f] = sum(billed[f], n[f])
		}
		switch pass.Get("type").Str {
		case "compaction":
			c.result.Compacted = true
		case "message", "fallback_message":
			billed[context] = n.prompt()
		}
	})
	for f := range total {
		billed[f] = billed[f].orElse(top[f])
	}
	return billed
}
