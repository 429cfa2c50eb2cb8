//go:build linux

package bench

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prefixmesh/prefixmesh/internal/agents"
	"github.com/prefixmesh/prefixmesh/internal/jsonspan"
)

// An input is a kind of traffic.
type input struct {
	name, path string
	// conversations returns new ones each time: the successive requests of each.
	conversations func() [][][]byte
	// response is one JSON body, or the events of a stream, which are pause apart.
	response [][]byte
	pause    time.Duration
}

const chatPath = "/openai/v1/chat/completions"

var (
	lastSeed     atomic.Uint64
	chatResponse = []byte(`{"id":"chatcmpl-1","object":"chat.completion","created":1,"model":"gpt-5.5","choices":[{"index":0,"message":{"role":"assistant",` +
		`"content":"Done."},"finish_reason":"stop"}],"usage":{"prompt_tokens":9000,"completion_tokens":20,"total_tokens":9020,"prompt_tokens_details":{"cached_tokens":8192}}}`)
)

// source is real code, from the Go distribution at hand.
var source = sync.OnceValue(func() string {
	root, _ := exec.Command("go", "env", "GOROOT").Output()
	files, _ := filepath.Glob(filepath.Join(strings.TrimSpace(string(root)), "src", "go", "types", "*.go"))
	var all bytes.Buffer
	for _, file := range files {
		text, _ := os.ReadFile(file)
		all.Write(text)
	}
	return all.String()
})

// A style is how a Chat conversation is written.
type style struct {
	tools, resultBytes int
	chinese, images    bool
	pretty             bool
}

func (s style) text(random *rand.Rand, size int) string {
	if s.chinese {
		runes := make([]rune, size/3)
		for i := range runes {
			if runes[i] = 0x4e00 + random.Int32N(3000); i%20 == 19 {
				runes[i] = '。'
			}
		}
		return jsonspan.Quote(string(runes))
	}
	at := random.IntN(len(source()) - size)
	return jsonspan.Quote(strings.ToValidUTF8(source()[at:at+size], ""))
}

// grow returns the requests of a tool loop around the one that first has size bytes.
func (s style) grow(size, requests int) (bodies [][]byte) {
	seed := lastSeed.Add(1)
	random, shared := rand.New(rand.NewPCG(seed, 0)), rand.New(rand.NewPCG(0, 0))
	indent := func(value string) string {
		var out bytes.Buffer
		if !s.pretty || json.Indent(&out, []byte(value), "    ", "  ") != nil {
			return value
		}
		return "\n    " + out.String()
	}
	var tools []string
	for i := range s.tools {
		tools = append(tools, indent(fmt.Sprintf(`{"type":"function","function":{"name":"tool_%d","description":%s,"parameters":{"type":"object",`+
			`"properties":{"path":{"type":"string"},"limit":{"type":"integer"}},"required":["path"]}}}`, i, s.text(shared, min(size/30, 600)))))
	}
	end := `],"tools":[` + strings.Join(tools, ",") + `]}`
	body := []byte(`{"model":"gpt-5.5","max_tokens":4096,"messages":[` + indent(`{"role":"system","content":`+s.text(shared, min(size/10, 8000))+`}`) +
		"," + indent(fmt.Sprintf(`{"role":"user","content":"Task %d."}`, seed)))
	step := 0
	for len(bodies) < requests {
		before, id := len(body), fmt.Sprintf("call_%016x", random.Uint64())
		turn := []string{
			fmt.Sprintf(`{"role":"assistant","content":null,"reasoning_content":%s,"tool_calls":[{"id":%q,"type":"function","function":`+
				`{"name":"tool_0","arguments":"{\"path\":\"f%d.go\"}"}}]}`, s.text(random, s.resultBytes/10+3), id, random.IntN(1000)),
			fmt.Sprintf(`{"role":"tool","tool_call_id":%q,"content":%s}`, id, s.text(random, s.resultBytes/2+random.IntN(s.resultBytes))),
		}
		if s.resultBytes < 50 {
			turn = []string{fmt.Sprintf(`{"role":"assistant","content":"Is it %d? Tell me whether that is too high, too low or just right."}`, random.Int()),
				fmt.Sprintf(`{"role":"user","content":"No. It is somewhat lower than that, and it is not %d."}`, random.Int())}
		}
		if s.images && random.IntN(8) == 0 {
			image := make([]byte, 45_000)
			for i := range image {
				image[i] = byte(random.Uint32())
			}
			turn = append(turn, `{"role":"user","content":[{"type":"image_url","image_url":{"url":"data:image/png;base64,`+base64.StdEncoding.EncodeToString(image)+`"}}]}`)
		}
		for _, message := range turn {
			body = append(append(body, ','), indent(message)...)
		}
		step = (7*step + len(body) - before) / 8
		if len(bodies) > 0 || len(body)+len(end)+step*requests/2 >= size {
			bodies = append(bodies, append(bytes.Clone(body), end...))
		}
	}
	return bodies
}

// batch returns how many conversations of how many requests make a round.
func batch(size int) (conversations, requests int) {
	switch {
	case size <= 10*kb:
		return 800, 5
	case size <= 100*kb:
		return 160, 9
	case size <= 10*mb:
		return max(inFlight*mb/size*2, 4), 9
	}
	return 2, 4
}

func sizeName(size int) string {
	if size >= mb {
		return fmt.Sprint(size/mb, " MB")
	}
	return fmt.Sprint(size/kb, " KB")
}

func styled(name string, size int, s style) input {
	return input{name: name, path: chatPath, response: [][]byte{chatResponse}, conversations: func() (all [][][]byte) {
		conversations, requests := batch(size)
		for range conversations {
			all = append(all, s.grow(size, requests))
		}
		return all
	}}
}

// chat is a tool loop over source code. At 1 MB it has about 300 messages.
func chat(size int) input {
	return styled(sizeName(size), size, style{tools: min(size/2000, 12), resultBytes: min(size/30, 5500)})
}

func unusual() []input {
	return []input{
		styled("Chinese, 1 MB", mb, style{tools: 12, resultBytes: 5500, chinese: true}),
		styled("base64 images, 1 MB", mb, style{tools: 12, resultBytes: 5500, images: true}),
		styled("pretty-printed, 1 MB", mb, style{tools: 12, resultBytes: 5500, pretty: true}),
		styled("300 tools, 1 MB", mb, style{tools: 300, resultBytes: 5500}),
		styled("10,000 messages, 1 MB", mb, style{resultBytes: 1}),
		styled("32 MiB", 32<<20-100*kb, style{tools: 12, resultBytes: 5500}),
	}
}

var dialectResponses = map[agents.Dialect]string{
	agents.Chat:      string(chatResponse),
	agents.Anthropic: `{"id":"msg_1","type":"message","content":[{"type":"text","text":"Done."}],"stop_reason":"end_turn","usage":{"input_tokens":8,"cache_read_input_tokens":8192,"cache_creation_input_tokens":800,"output_tokens":20}}`,
	agents.Responses: `{"id":"resp_1","status":"completed","output":[],"usage":{"input_tokens":9000,"input_tokens_details":{"cached_tokens":8192},"output_tokens":20}}`,
	agents.Gemini:    `{"candidates":[{"finishReason":"STOP"}],"usageMetadata":{"promptTokenCount":9000,"cachedContentTokenCount":8192,"candidatesTokenCount":20}}`,
	agents.Converse:  `{"stopReason":"end_turn","usage":{"inputTokens":8,"cacheReadInputTokens":8192,"cacheWriteInputTokens":800,"outputTokens":20}}`,
}

var dialectProviders = map[agents.Dialect]string{
	agents.Anthropic: "anthropic", agents.Chat: "openai", agents.Responses: "openai", agents.Gemini: "gemini", agents.Converse: "bedrock",
}

// generated is the traffic of the demo's agents, which can speak every dialect.
func generated(dialect agents.Dialect, size int) input {
	path := "/" + dialectProviders[dialect] + agents.New(agents.Config{Dialect: dialect}).Path()
	name := fmt.Sprint(dialect, ", ", sizeName(size))
	return input{name: name, path: path, response: [][]byte{[]byte(dialectResponses[dialect])}, conversations: func() (all [][][]byte) {
		conversations, requests := batch(size)
		for range conversations {
			agent := agents.New(agents.Config{Dialect: dialect, Seed: lastSeed.Add(1), ResultBytes: min(size/30, 5500)})
			for missing := size; missing > size/8; missing = size - len(agent.Body()) {
				for range max(missing/(min(size/30, 5500)*3), 1) {
					agent.Advance()
				}
			}
			var bodies [][]byte
			for range requests {
				agent.Advance()
				bodies = append(bodies, agent.Body())
			}
			all = append(all, bodies)
		}
		return all
	}}
}

// stream is a small request whose response has 500 events.
func stream(name string, pause time.Duration) input {
	const chunk = `data: {"id":"chatcmpl-1","object":"chat.completion.chunk","created":1,"model":"gpt-5.5","choices":[%s],"usage":%s}` + "\n\n"
	in := input{name: name, path: chatPath, pause: pause}
	for i := range 497 {
		in.response = append(in.response, fmt.Appendf(nil, chunk, fmt.Sprintf(`{"index":0,"delta":{"content":"word%d "},"finish_reason":null}`, i), "null"))
	}
	in.response = append(in.response, fmt.Appendf(nil, chunk, `{"index":0,"delta":{},"finish_reason":"stop"}`, "null"),
		fmt.Appendf(nil, chunk, "", `{"prompt_tokens":900,"completion_tokens":497,"prompt_tokens_details":{"cached_tokens":0}}`), []byte("data: [DONE]\n\n"))
	in.conversations = func() (all [][][]byte) {
		conversations := 4 * inFlight
		if pause > 0 {
			conversations = inFlight
		}
		for range conversations {
			bodies := style{tools: 2, resultBytes: 130}.grow(4*kb, 3)
			for i, body := range bodies {
				bodies[i] = append([]byte(`{"stream":true,`), body[1:]...)
			}
			all = append(all, bodies)
		}
		return all
	}
	return in
}

func (in input) contentType() string {
	if len(in.response) > 1 {
		return "text/event-stream"
	}
	return "application/json"
}
