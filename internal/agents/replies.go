package agents

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"strings"

	"github.com/tidwall/gjson"
)

// readReply is strict about a response being whole, so that tests notice one that was cut short.
func readReply(f format, contentType string, body []byte) (Reply, error) {
	events := [][]byte{body}
	switch {
	case strings.HasPrefix(contentType, "text/event-stream"):
		events = nil
		for line := range bytes.Lines(body) {
			if data, ok := bytes.CutPrefix(line, []byte("data:")); ok && string(bytes.TrimSpace(data)) != "[DONE]" {
				events = append(events, data)
			}
		}
	case contentType == "application/vnd.amazon.eventstream":
		var err error
		if events, err = awsPayloads(body); err != nil {
			return Reply{}, err
		}
	}
	var reply Reply
	whole := false
	for _, event := range events {
		if !gjson.ValidBytes(event) {
			return Reply{}, errors.New("the response holds invalid JSON")
		}
		whole = f.read(&reply, gjson.ParseBytes(event)) || whole
	}
	if !whole {
		return Reply{}, errors.New("the response ended early")
	}
	for i := range reply.Calls {
		reply.Calls[i].Arguments = cmp.Or(reply.Calls[i].Arguments, "{}")
	}
	return reply, nil
}

func awsPayloads(stream []byte) (payloads [][]byte, err error) {
	const prelude, checksum = 12, 4
	damaged := errors.New("the event stream is damaged")
	for len(stream) > 0 {
		if len(stream) < prelude {
			return nil, damaged
		}
		end, start := int(binary.BigEndian.Uint32(stream))-checksum, prelude+int(binary.BigEndian.Uint32(stream[4:]))
		if start > end || end+checksum > len(stream) || crc32.ChecksumIEEE(stream[:end]) != binary.BigEndian.Uint32(stream[end:]) {
			return nil, damaged
		}
		payloads, stream = append(payloads, stream[start:end]), stream[end+checksum:]
	}
	return payloads, nil
}

// addCall starts a call if there is an id, and adds to the arguments of the latest call.
func (r *Reply) addCall(id, name gjson.Result, arguments string) {
	if id.Str != "" {
		r.Calls = append(r.Calls, Call{ID: id.Str, Name: name.Str})
	}
	if len(r.Calls) > 0 {
		r.Calls[len(r.Calls)-1].Arguments += arguments
	}
}

func readAnthropic(r *Reply, event gjson.Result) bool {
	start := event.Get("content_block")
	r.addCall(start.Get("id"), start.Get("name"), "")
	for _, part := range append(event.Get("content").Array(), event.Get("delta")) {
		r.Reasoning += part.Get("thinking").Str
		r.Signature += part.Get("signature").Str
		r.Text += part.Get("text").Str
		r.addCall(part.Get("id"), part.Get("name"), part.Get("input").Raw+part.Get("partial_json").Str)
	}
	kind := event.Get("type").Str
	return kind == "message" || kind == "message_stop"
}

func readChat(r *Reply, event gjson.Result) bool {
	choice := event.Get("choices.0")
	for _, part := range []gjson.Result{choice.Get("message"), choice.Get("delta")} {
		r.Reasoning += part.Get("reasoning_content").Str
		r.Text += part.Get("content").Str
		for _, call := range part.Get("tool_calls").Array() {
			r.addCall(call.Get("id"), call.Get("function.name"), call.Get("function.arguments").Str)
		}
	}
	return choice.Get("finish_reason").Str != ""
}

func readResponses(r *Reply, event gjson.Result) bool {
	if event.Get("type").Str == "response.completed" {
		event = event.Get("response")
	}
	for _, item := range event.Get("output").Array() {
		if item.Get("type").Str == "reasoning" {
			r.reasoningID, r.Reasoning, r.Signature = item.Get("id").Str, item.Get("summary.0.text").Str, item.Get("encrypted_content").Str
		}
		r.Text += item.Get("content.0.text").Str
		r.addCall(item.Get("call_id"), item.Get("name"), item.Get("arguments").Str)
	}
	return event.Get("status").Str == "completed"
}

func readGemini(r *Reply, event gjson.Result) bool {
	candidate := event.Get("candidates.0")
	for _, part := range candidate.Get("content.parts").Array() {
		if part.Get("thought").Bool() {
			r.Reasoning += part.Get("text").Str
		} else {
			r.Text += part.Get("text").Str
		}
		r.Signature += part.Get("thoughtSignature").Str
		call := part.Get("functionCall")
		r.addCall(call.Get("id"), call.Get("name"), call.Get("args").Raw)
	}
	return candidate.Get("finishReason").Exists()
}

func readConverse(r *Reply, event gjson.Result) bool {
	for _, part := range append(event.Get("output.message.content").Array(), event.Get("start"), event.Get("delta")) {
		reasoning, call := part.Get("reasoningContent"), part.Get("toolUse")
		if whole := reasoning.Get("reasoningText"); whole.Exists() {
			reasoning = whole
		}
		r.Reasoning += reasoning.Get("text").Str
		r.Signature += reasoning.Get("signature").Str
		r.Text += part.Get("text").Str
		r.addCall(call.Get("toolUseId"), call.Get("name"), call.Get("input").String())
	}
	return event.Get("usage").Exists()
}
