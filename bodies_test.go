package prefixmesh_test

import (
	"fmt"
	"slices"
	"strings"

	"github.com/prefixmesh/prefixmesh/internal/jsonspan"
)

// Pieces of request bodies.

const (
	marker     = `"cache_control":{"type":"ephemeral"}`
	longMarker = `"cache_control":{"type":"ephemeral","ttl":"1h"}`
	boundModel = "claude-fable-5-2"
)

var quote = jsonspan.Quote

// prose is a text of its own for each label, long enough to be cached and to be cut.
func prose(label string) string {
	return label + ": " + strings.Repeat("the quick brown fox jumps. ", 400) + "End of " + label
}

func object(members ...string) string { return "{" + strings.Join(members, ",") + "}" }
func array(values ...string) string   { return "[" + strings.Join(values, ",") + "]" }

func textBlock(text string, more ...string) string {
	return object(append([]string{`"type":"text"`, `"text":` + quote(text)}, more...)...)
}

func say(role, text string) string { return object(`"role":"`+role+`"`, `"content":`+quote(text)) }

func blocks(role string, content ...string) string {
	return object(`"role":"`+role+`"`, `"content":`+array(content...))
}

func thinking(id string) string {
	return `{"type":"thinking","thinking":"About ` + id + `.","signature":"signature-of-` + id + `"}`
}

func toolUse(id, path string) string {
	return fmt.Sprintf(`{"type":"tool_use","id":%q,"name":"read","input":{"path":%q,"lines":10}}`, id, path)
}

func toolResult(id, text string) string {
	return object(`"type":"tool_result"`, `"tool_use_id":`+quote(id), `"content":`+quote(text))
}

func tool(name string, more ...string) string {
	return object(append([]string{
		`"name":` + quote(name), `"description":` + quote(prose(name)[:1500]), `"input_schema":{"type":"object","properties":{"why":{},"answer":{}}}`,
	}, more...)...)
}

// turn is a call and its result, in Anthropic's format.
func turn(id string) []string {
	return []string{blocks("assistant", thinking(id), toolUse(id, id+".go")), blocks("user", toolResult(id, prose(id)))}
}

// loop is a task and some turns.
func loop(ids ...string) []string {
	messages := []string{say("user", "Fix the bug.")}
	for _, id := range ids {
		messages = append(messages, turn(id)...)
	}
	return messages
}

// request is a body with these messages. It gets a model unless members has one.
func request(messages []string, members ...string) string {
	if !slices.ContainsFunc(members, func(m string) bool { return strings.HasPrefix(m, `"model"`) }) {
		members = append(members[:len(members):len(members)], `"model":"`+boundModel+`"`)
	}
	return object(append(members[:len(members):len(members)], `"max_tokens":1000`, `"messages":`+array(messages...))...)
}

func system(content ...string) string { return `"system":` + array(content...) }
func tools(list ...string) string     { return `"tools":` + array(list...) }
func model(name string) string        { return `"model":` + quote(name) }

// chatTurn is a call and its result, in the Chat format.
func chatTurn(id, arguments, reasoning, result string) []string {
	return []string{
		fmt.Sprintf(`{"role":"assistant","content":null,"reasoning_content":%s,"tool_calls":[{"id":%q,"type":"function","function":{"name":"read","arguments":%s}}]}`,
			quote(reasoning), id, quote(arguments)),
		fmt.Sprintf(`{"role":"tool","tool_call_id":%q,"content":%s}`, id, quote(result)),
	}
}

// whole reports whether a text reached the provider uncut.
func (o outcome) whole(label string) bool { return strings.Contains(o.Upstream, prose(label)) }

func (o outcome) markers() int { return strings.Count(o.Upstream, `"cache_control"`) }
