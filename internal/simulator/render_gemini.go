package simulator

func (q *request) renderGemini() response {
	parts := []object{}
	for _, piece := range pieces(q.reply.Reasoning) {
		parts = append(parts, object{"text": piece, "thought": true})
	}
	if q.reply.Text != "" {
		parts = append(parts, object{"text": q.reply.Text})
	}
	for i, call := range q.reply.Calls {
		part := object{"functionCall": object{"id": call.ID, "name": call.Name, "args": call.input()}}
		if i == 0 {
			part["thoughtSignature"] = q.signature()
		}
		parts = append(parts, part)
	}
	u, thoughts := q.usage, q.reply.reasoningTokens()
	chunk := func(parts []object, last bool) object {
		candidate := object{"index": 0, "content": object{"role": "model", "parts": parts}}
		usage := object{"promptTokenCount": u.Input(), "totalTokenCount": u.Input()}
		if last {
			candidate["finishReason"] = "STOP"
			usage["candidatesTokenCount"], usage["thoughtsTokenCount"], usage["totalTokenCount"] = u.Output-thoughts, thoughts, u.Input()+u.Output
			if u.Read > 0 { // as in all of Google's JSON, a zero is left out
				usage["cachedContentTokenCount"] = u.Read
			}
		}
		return object{"candidates": []object{candidate}, "usageMetadata": usage, "modelVersion": q.model, "responseId": q.id}
	}
	if !q.stream {
		return jsonResponse(chunk(parts, true))
	}
	var events []object
	for ; len(parts) > 1; parts = parts[1:] {
		events = append(events, chunk(parts[:1], false))
	}
	return sseResponse(append(events, chunk(parts, true)))
}
