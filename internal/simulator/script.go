package simulator

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
)

// A Script plays the model. It may be called concurrently.
type Script func(Turn) Reply

// A Turn is what a Script is asked.
type Turn struct {
	Model string
	Step  int      // the model's turns so far in this conversation
	Tools []string // the names on offer
	Body  []byte
	Rand  *rand.Rand // from the seed and the turn; a retry gets other numbers
}

// A Reply is what the model says.
type Reply struct {
	Reasoning string
	Text      string
	Calls     []Call
	Status    int // if set, the request fails with this status instead
}

// A Call is a tool call.
type Call struct {
	ID        string // made up if empty
	Name      string
	Arguments string // a JSON object, or any text if Custom
	Custom    bool   // a custom_tool_call of the Responses API
	Namespace string // of the tool, on the Responses API
}

// ToolLoop is the default Script: it reasons, then calls a tool if any is on offer, and otherwise answers.
func ToolLoop(turn Turn) Reply {
	pick := func(words ...string) string { return words[turn.Rand.IntN(len(words))] }
	file := fmt.Sprintf("src/%s/%s_%d.go", pick("queue", "store", "api", "auth"), pick("worker", "index", "retry"), turn.Rand.IntN(1000))
	var reasoning strings.Builder
	for range 4 + turn.Rand.IntN(8) {
		fmt.Fprintf(&reasoning, "%s %s%d %s. ",
			pick("Let me look at how", "It seems that", "I wonder whether", "The output shows that"),
			pick("parseHeader", "flushQueue", "retryLater", "openIndex"), turn.Rand.IntN(100),
			pick("returns early on an empty batch", "holds the lock while it waits", "is called twice", "ignores the deadline"))
	}
	reply := Reply{Reasoning: reasoning.String() + "I will check " + file + " next."}
	if len(turn.Tools) == 0 {
		reply.Text = "The cause is in " + file + "."
		return reply
	}
	reply.Calls = []Call{{Name: pick(turn.Tools...), Arguments: `{"path":"` + file + `"}`}}
	return reply
}

// input returns the arguments for formats that carry them as an object.
func (c Call) input() json.RawMessage {
	if !json.Valid([]byte(c.Arguments)) {
		return json.RawMessage("{}")
	}
	return json.RawMessage(c.Arguments)
}

func (r Reply) reasoningTokens() int64 { return tokensIn(len(r.Reasoning)) }

func (r Reply) tokens() int64 {
	total := r.reasoningTokens() + tokensIn(len(r.Text))
	for _, call := range r.Calls {
		total += tokensIn(len(call.Name) + len(call.Arguments))
	}
	return total
}

// name gives the reply and its calls their ids.
func (q *request) name(random *rand.Rand) {
	reply, call := "chatcmpl-", "call_"
	switch q.dialect {
	case messages, converse:
		reply, call = "msg_", "toolu_"
	case responses:
		reply = "resp_"
	}
	q.id = fmt.Sprintf("%s%016x", reply, random.Uint64())
	q.reply.Calls = slices.Clone(q.reply.Calls)
	for i := range q.reply.Calls {
		if q.reply.Calls[i].ID == "" {
			q.reply.Calls[i].ID = fmt.Sprintf("%s%016x", call, random.Uint64())
		}
	}
	q.seal.thought = thoughtKey(q.reply.Reasoning)
}
