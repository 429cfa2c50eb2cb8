package simulator

import "github.com/tidwall/gjson"

func (q *request) render() response {
	switch q.dialect {
	case messages:
		return q.renderAnthropic()
	case responses:
		return q.renderResponses()
	case gemini:
		return q.renderGemini()
	case converse:
		return q.renderConverse()
	}
	return q.renderChat()
}

// replyBlocks returns the reply as a client would send it back, for the formats that store it.
func (q *request) replyBlocks() []block {
	var history []object
	switch q.dialect {
	case chat:
		history = []object{q.chatMessage()}
	case messages:
		history = []object{{"role": "assistant", "content": q.anthropicContent()}}
	case responses:
		history = q.responsesOutput()
	}
	var echo prompt
	if len(history) > 0 {
		echo.addHistory(q.dialect, gjson.ParseBytes(encode(history)))
	}
	return echo.blocks
}

func (q *request) prewarm() bool { return q.dialect == messages && q.root["max_tokens"].Raw == "0" }

func (q *request) signature() string { return q.seal.sign(q.id) }

func (q *request) tokenCount() response {
	var total int64
	for i := range q.blocks {
		total += q.blocks[i].tokens()
	}
	switch q.dialect {
	case gemini:
		return jsonResponse(object{"totalTokens": total})
	case responses:
		return jsonResponse(object{"object": "response.input_tokens", "input_tokens": total})
	}
	return jsonResponse(object{"input_tokens": total})
}

// ending returns one of two stop reasons, by whether the reply calls a tool.
func (q *request) ending(withCalls, without string) string {
	if len(q.reply.Calls) > 0 {
		return withCalls
	}
	return without
}

// pieces cuts text into the deltas of a stream.
func pieces(text string) (deltas []string) {
	const size = 96
	start := 0
	for at := range text {
		if at-start >= size {
			deltas, start = append(deltas, text[start:at]), at
		}
	}
	if start < len(text) {
		deltas = append(deltas, text[start:])
	}
	return deltas
}
