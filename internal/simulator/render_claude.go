package simulator

import (
	"encoding/json"
	"maps"
)

func (q *request) anthropicContent() []object {
	content := []object{}
	if q.reply.Reasoning != "" {
		content = append(content, object{"type": "thinking", "thinking": q.reply.Reasoning, "signature": q.signature()})
	}
	if q.reply.Text != "" {
		content = append(content, object{"type": "text", "text": q.reply.Text})
	}
	for _, call := range q.reply.Calls {
		content = append(content, object{"type": "tool_use", "id": call.ID, "name": call.Name, "input": call.input()})
	}
	return content
}

func (q *request) anthropicUsage(output int64) object {
	u := q.usage
	return object{
		"input_tokens": u.Uncached, "cache_read_input_tokens": u.Read, "cache_creation_input_tokens": u.Written, "output_tokens": output,
	}
}

func (q *request) renderAnthropic() response {
	u := q.usage
	usage := q.anthropicUsage(u.Output)
	usage["cache_creation"] = object{"ephemeral_5m_input_tokens": u.Written - u.WrittenLong, "ephemeral_1h_input_tokens": u.WrittenLong}
	stop := q.ending("tool_use", "end_turn")
	if q.prewarm() {
		stop = "max_tokens"
	}
	content := q.anthropicContent()
	message := object{
		"id": q.id, "type": "message", "role": "assistant", "model": q.model,
		"content": content, "stop_reason": stop, "stop_sequence": nil, "usage": usage,
	}
	if len(q.dropped) > 0 {
		var changes []object
		for _, b := range q.dropped {
			changes = append(changes, object{"type": "thinking_dropped", "path": b.path(), "reason": "prefix_binding_mismatch"})
		}
		message["input_transformations"] = changes
	}
	if !q.stream {
		return jsonResponse(message)
	}

	message["content"], message["stop_reason"], usage["output_tokens"] = []object{}, nil, min(1, u.Output)
	events := []object{{"type": "message_start", "message": message}, {"type": "ping"}}
	for i, part := range content {
		events = append(events, anthropicBlockEvents(i, part)...)
	}
	end := object{"type": "message_stop"}
	events = append(events, object{
		"type": "message_delta", "delta": object{"stop_reason": stop, "stop_sequence": nil}, "usage": q.anthropicUsage(u.Output),
	}, end)
	if q.platform != "bedrock" {
		return sseResponse(events)
	}

	end["amazon-bedrock-invocationMetrics"] = object{
		"inputTokenCount": u.Uncached, "outputTokenCount": u.Output, "cacheReadInputTokenCount": u.Read, "cacheWriteInputTokenCount": u.Written,
	}
	var frames [][]byte
	for _, event := range events {
		frames = append(frames, awsFrame("chunk", object{"bytes": encode(event)}))
	}
	return awsResponse(frames)
}

func anthropicBlockEvents(index int, part object) []object {
	empty := maps.Clone(part)
	events := []object{{"type": "content_block_start", "index": index, "content_block": empty}}
	send := func(kind, field string, deltas ...string) {
		for _, delta := range deltas {
			events = append(events, object{"type": "content_block_delta", "index": index, "delta": object{"type": kind, field: delta}})
		}
	}
	switch part["type"] {
	case "thinking":
		empty["thinking"], empty["signature"] = "", ""
		send("thinking_delta", "thinking", pieces(part["thinking"].(string))...)
		send("signature_delta", "signature", part["signature"].(string))
	case "text":
		empty["text"] = ""
		send("text_delta", "text", pieces(part["text"].(string))...)
	default:
		empty["input"] = object{}
		send("input_json_delta", "partial_json", pieces(string(part["input"].(json.RawMessage)))...)
	}
	return append(events, object{"type": "content_block_stop", "index": index})
}

func (q *request) renderConverse() response {
	content := []object{}
	frames := [][]byte{awsFrame("messageStart", object{"role": "assistant"})}
	send := func(event string, payload object) {
		payload["contentBlockIndex"] = len(content)
		frames = append(frames, awsFrame(event, payload))
	}
	delta := func(delta object) { send("contentBlockDelta", object{"delta": delta}) }
	finish := func(part object) {
		send("contentBlockStop", object{})
		content = append(content, part)
	}
	if text := q.reply.Reasoning; text != "" {
		for _, piece := range pieces(text) {
			delta(object{"reasoningContent": object{"text": piece}})
		}
		delta(object{"reasoningContent": object{"signature": q.signature()}})
		finish(object{"reasoningContent": object{"reasoningText": object{"text": text, "signature": q.signature()}}})
	}
	if text := q.reply.Text; text != "" {
		for _, piece := range pieces(text) {
			delta(object{"text": piece})
		}
		finish(object{"text": text})
	}
	for _, call := range q.reply.Calls {
		send("contentBlockStart", object{"start": object{"toolUse": object{"toolUseId": call.ID, "name": call.Name}}})
		for _, piece := range pieces(string(call.input())) {
			delta(object{"toolUse": object{"input": piece}})
		}
		finish(object{"toolUse": object{"toolUseId": call.ID, "name": call.Name, "input": call.input()}})
	}

	u := q.usage
	details := []object{}
	if u.WrittenLong > 0 {
		details = append(details, object{"ttl": "1h", "inputTokens": u.WrittenLong})
	}
	if u.Written > u.WrittenLong {
		details = append(details, object{"ttl": "5m", "inputTokens": u.Written - u.WrittenLong})
	}
	result := object{"metrics": object{"latencyMs": 1}, "usage": object{
		"inputTokens": u.Uncached, "outputTokens": u.Output, "totalTokens": u.Input() + u.Output,
		"cacheReadInputTokens": u.Read, "cacheWriteInputTokens": u.Written, "cacheDetails": details,
	}}
	stop := q.ending("tool_use", "end_turn")
	if q.stream {
		return awsResponse(append(frames, awsFrame("messageStop", object{"stopReason": stop}), awsFrame("metadata", result)))
	}
	result["stopReason"], result["output"] = stop, object{"message": object{"role": "assistant", "content": content}}
	return jsonResponse(result)
}
