package simulator

import (
	"maps"
	"strconv"
)

func (q *request) chatMessage() object {
	message := object{"role": "assistant", "content": q.reply.Text}
	if q.reply.Reasoning != "" {
		message["reasoning_content"] = q.reply.Reasoning
	}
	var calls []object
	for _, call := range q.reply.Calls {
		calls = append(calls, object{"id": call.ID, "type": "function", "function": object{"name": call.Name, "arguments": call.Arguments}})
	}
	if calls != nil {
		message["tool_calls"] = calls
	}
	return message
}

func (q *request) chatUsage() object {
	u := q.usage
	details := object{"cached_tokens": u.Read}
	usage := object{
		"prompt_tokens": u.Input(), "completion_tokens": u.Output, "total_tokens": u.Input() + u.Output,
		"prompt_tokens_details": details, "completion_tokens_details": object{"reasoning_tokens": q.reply.reasoningTokens()},
	}
	switch {
	case q.provider == "deepseek":
		usage["prompt_cache_hit_tokens"], usage["prompt_cache_miss_tokens"] = u.Read, u.Uncached
	case q.provider == "openrouter":
		details["cache_write_tokens"], usage["cost"] = u.Written, u.Dollars
	case q.rules.scheme == either && len(q.markedPoints()) > 0:
		details["cache_creation_input_tokens"] = u.Written
		if q.rules.longTTL {
			details["cache_write_tokens"] = u.Written
		}
	case q.rules.scheme == breakpoints || q.rules.scheme == marked:
		details["cache_write_tokens"] = u.Written
	}
	return usage
}

func (q *request) renderChat() response {
	finish := q.ending("tool_calls", "stop")
	envelope := func(kind string, choices ...object) object {
		return object{"id": q.id, "object": kind, "created": q.now.Unix(), "model": q.model, "choices": append([]object{}, choices...)}
	}
	if !q.stream {
		body := envelope("chat.completion", object{"index": 0, "message": q.chatMessage(), "finish_reason": finish})
		body["usage"] = q.chatUsage()
		return jsonResponse(body)
	}

	asked := q.root["stream_options"].Get("include_usage").Bool()
	var events []object
	send := func(delta object, finish any) {
		event := envelope("chat.completion.chunk", object{"index": 0, "delta": delta, "finish_reason": finish})
		if asked {
			event["usage"] = nil
		}
		events = append(events, event)
	}
	send(object{"role": "assistant", "content": ""}, nil)
	for _, piece := range pieces(q.reply.Reasoning) {
		send(object{"reasoning_content": piece}, nil)
	}
	for _, piece := range pieces(q.reply.Text) {
		send(object{"content": piece}, nil)
	}
	for i, call := range q.reply.Calls {
		send(object{"tool_calls": []object{{"index": i, "id": call.ID, "type": "function", "function": object{"name": call.Name, "arguments": ""}}}}, nil)
		for _, piece := range pieces(call.Arguments) {
			send(object{"tool_calls": []object{{"index": i, "function": object{"arguments": piece}}}}, nil)
		}
	}
	send(object{}, finish)
	always := q.provider == "deepseek" || q.provider == "openrouter"
	if asked && !always {
		events = append(events, envelope("chat.completion.chunk"))
	}
	if asked || always {
		events[len(events)-1]["usage"] = q.chatUsage()
	}
	answer := sseResponse(events)
	answer.events = append(answer.events, []byte("data: [DONE]\n\n"))
	return answer
}

func (q *request) responsesOutput() []object {
	if q.compact {
		return []object{{"type": "compaction", "id": "cmp_" + q.id, "encrypted_content": q.signature()}}
	}
	output := []object{}
	if text := q.reply.Reasoning; text != "" {
		output = append(output, object{
			"type": "reasoning", "id": "rs_" + q.id, "encrypted_content": q.signature(),
			"summary": []object{{"type": "summary_text", "text": text}},
		})
	}
	if text := q.reply.Text; text != "" {
		output = append(output, object{
			"type": "message", "id": "msg_" + q.id, "role": "assistant", "status": "completed",
			"content": []object{{"type": "output_text", "text": text, "annotations": []object{}}},
		})
	}
	for i, call := range q.reply.Calls {
		item := object{"id": "fc_" + q.id + strconv.Itoa(i), "call_id": call.ID, "name": call.Name, "status": "completed"}
		if call.Custom {
			item["type"], item["input"] = "custom_tool_call", call.Arguments
		} else {
			item["type"], item["arguments"] = "function_call", call.Arguments
		}
		if call.Namespace != "" {
			item["namespace"] = call.Namespace
		}
		output = append(output, item)
	}
	return output
}

func (q *request) renderResponses() response {
	u := q.usage
	details := object{"cached_tokens": u.Read}
	switch q.rules.scheme {
	case breakpoints:
		details["cache_write_tokens"] = u.Written
		details["cache_write_tokens_details"] = object{"ttl_30m_tokens": u.Written - u.WrittenLong, "ttl_12h_tokens": u.WrittenLong}
	case either, marked:
		details["cache_write_tokens"] = u.Written
		details["cache_write_tokens_details"] = object{"ttl_5m_tokens": u.Written - u.WrittenLong, "ttl_1h_tokens": u.WrittenLong}
	}
	output := q.responsesOutput()
	started := object{"id": q.id, "object": "response", "created_at": q.now.Unix(), "model": q.model, "status": "in_progress", "output": []object{}, "usage": nil}
	done := maps.Clone(started)
	done["status"], done["output"] = "completed", output
	done["usage"] = object{
		"input_tokens": u.Input(), "input_tokens_details": details, "total_tokens": u.Input() + u.Output,
		"output_tokens": u.Output, "output_tokens_details": object{"reasoning_tokens": q.reply.reasoningTokens()},
	}
	if len(q.dropped) > 0 {
		var changes []object
		for _, b := range q.dropped {
			changes = append(changes, object{"id": b.path(), "type": "reasoning", "action": "removed", "reason": "prefix_mismatch"})
		}
		done["input_transformations"] = changes
	}
	if q.compact {
		done["object"] = "response.compaction"
	}
	if !q.stream {
		return jsonResponse(done)
	}
	events := []object{{"type": "response.created", "response": started}}
	for i, item := range output {
		events = append(events, q.itemEvents(i, item)...)
	}
	events = append(events, object{"type": "response.completed", "response": done})
	for i, event := range events {
		event["sequence_number"] = i
	}
	return sseResponse(events)
}

func (q *request) itemEvents(index int, item object) (events []object) {
	send := func(kind string, event object) {
		event["type"], event["output_index"] = "response."+kind, index
		events = append(events, event)
	}
	// stream sends one text of the item; position names the index that its events carry, if any.
	stream := func(kind, position, field, text string) {
		first := len(events)
		for _, piece := range pieces(text) {
			send(kind+".delta", object{"delta": piece})
		}
		send(kind+".done", object{field: text})
		for _, event := range events[first:] {
			if event["item_id"] = item["id"]; position != "" {
				event[position] = 0
			}
		}
	}
	streamPart := func(partKind, textKind, position, partType, text string) {
		send(partKind+".added", object{"item_id": item["id"], position: 0, "part": object{"type": partType, "text": ""}})
		stream(textKind, position, "text", text)
		send(partKind+".done", object{"item_id": item["id"], position: 0, "part": object{"type": partType, "text": text}})
	}
	empty := maps.Clone(item)
	send("output_item.added", object{"item": empty})
	switch item["type"] {
	case "reasoning":
		empty["summary"] = []object{}
		streamPart("reasoning_summary_part", "reasoning_summary_text", "summary_index", "summary_text", q.reply.Reasoning)
	case "message":
		empty["content"], empty["status"] = []object{}, "in_progress"
		streamPart("content_part", "output_text", "content_index", "output_text", q.reply.Text)
	case "function_call":
		empty["arguments"], empty["status"] = "", "in_progress"
		stream("function_call_arguments", "", "arguments", item["arguments"].(string))
	case "custom_tool_call":
		empty["input"], empty["status"] = "", "in_progress"
		stream("custom_tool_call_input", "", "input", item["input"].(string))
	}
	send("output_item.done", object{"item": item})
	return events
}
