package usage

import (
	"bytes"
	"strings"

	"github.com/tidwall/gjson"
)

// chat reads a Chat completion or one chunk of it.
func (c *collector) chat(doc gjson.Result) {
	members(doc, func(key string, v gjson.Result) {
		switch key {
		case "id":
			keep(&c.result.ID, v)
		case "model":
			keep(&c.result.Model, v)
		case "provider":
			c.servedBy(v)
		case "choices":
			members(v, func(_ string, choice gjson.Result) { members(choice, c.chatMember) })
		case "x_groq":
			c.fallback = readCounts(v.Get("usage"), chatLayout)
		case "timings":
			c.fallback = readCounts(v, llamaTimingsLayout)
		default:
			c.chatMember(key, v)
		}
	})
}

// chatMember reads what servers put either in a choice or beside the choices.
func (c *collector) chatMember(key string, v gjson.Result) {
	switch key {
	case "usage":
		c.take(readCounts(v, chatLayout))
	case "finish_reason":
		c.finishReason(v)
	case "error":
		c.errorMember(v)
	}
}

func (c *collector) servedBy(v gjson.Result) {
	if v.Str != c.result.ServedBy && isHostName(v.Str) {
		c.result.ServedBy = strings.Clone(v.Str)
	}
}

func mattersToResponses(event []byte) bool {
	return !bytes.HasPrefix(event, []byte(`{"type":"response.output_`)) &&
		(hasValue(event, `response"`) || bytes.Contains(event, []byte(`error"`)))
}

func (c *collector) responsesEvent(event gjson.Result) {
	switch event.Get("type").Str {
	case "response.created":
		// It repeats the request's tools and instructions, so only the start is read.
		keep(&c.result.ID, event.Get("response.id"))
		keep(&c.result.Model, event.Get("response.model"))
	case "response.completed", "response.incomplete", "response.failed", "response.done":
		c.response(event.Get("response"))
		c.ended = true
	case "error":
		c.fail(event.Get("code").Str, event.Get("error.code").Str, event.Get("error.type").Str)
	case "":
		c.errorMember(event.Get("error"))
	}
}

// response reads a whole response of the Responses API.
func (c *collector) response(doc gjson.Result) {
	r := &c.result
	var status, incompleteReason gjson.Result
	members(doc, func(key string, v gjson.Result) {
		switch key {
		case "id":
			keep(&r.ID, v)
		case "model":
			keep(&r.Model, v)
		case "provider":
			c.servedBy(v)
		case "status":
			status = v
		case "incomplete_details":
			incompleteReason = v.Get("reason")
		case "output":
			r.ServerToolCalls = 0
			members(v, c.outputItem)
		case "usage":
			c.take(readCounts(v, responsesLayout))
		case "prompt_cache_diagnostics":
			keep(&r.MissReason, v.Get("reason"))
		case "input_transformations":
			c.transformations(v)
		case "error":
			c.errorMember(v)
		}
	})
	if incompleteReason.Str != "" {
		status = incompleteReason
	}
	c.finishReason(status)
	if status.Str == "failed" && r.ErrorType == "" {
		c.fail()
	}
}

func (c *collector) outputItem(_ string, item gjson.Result) {
	switch item.Get("type").Str {
	case "web_search_call", "x_search_call", "file_search_call", "code_interpreter_call", "image_generation_call", "mcp_call":
		c.result.ServerToolCalls++
	case "compaction":
		c.result.Compacted = true
	}
}
