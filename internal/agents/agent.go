// Package agents generates coding agents from a seed. They run a real tool loop over HTTP in any wire
// format, or only produce the growing request bodies of one, for the demo, tests and benchmarks.
package agents

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"time"
)

// A Dialect is a wire format.
type Dialect string

// The dialects.
const (
	Anthropic Dialect = "anthropic"
	Chat      Dialect = "chat"
	Responses Dialect = "responses"
	Gemini    Dialect = "gemini"
	Converse  Dialect = "converse"
)

// Dialects returns every Dialect.
func Dialects() []Dialect { return []Dialect{Anthropic, Chat, Responses, Gemini, Converse} }

// Config describes an agent. Agents with the same sizes share their tools and system prompt, as those of a
// team do; the seed decides the task and the tool results.
type Config struct {
	Dialect Dialect // Anthropic if empty
	Model   string  // a current model of the dialect's own provider if empty
	Seed    uint64
	Stream  bool
	Markers bool // the agent marks its system prompt and its last message itself

	Tools       int // 6 if zero
	SystemBytes int // 16,000 if zero, which is above every provider's minimum for caching
	ResultBytes int // the mean size of a tool result; 3,000 if zero

	BaseURL  string       // without /v1
	Client   *http.Client // http.DefaultClient if nil
	APIKey   string       // a made-up one if empty
	Header   http.Header
	Attempts int           // for 5xx, 429 and connection errors; 3 if zero
	Backoff  time.Duration // before the second attempt, and doubled for each later one
}

// An Agent is one conversation. It is not safe for concurrent use, but its forks are independent.
type Agent struct {
	// Config may be changed between steps, except for Dialect, Markers and the sizes of the head.
	Config

	format  format
	head    string
	history []message
	steps   int
	before  int // the length of history before the last step, or zero
}

// A message is kept in both spellings, because an agent's marker moves on with each request.
type message struct{ plain, marked string }

// A Turn is one request and its answer.
type Turn struct {
	Path     string
	Body     []byte // as sent
	Attempts int
	Reply    Reply
}

// A Reply is what the model said.
type Reply struct {
	Reasoning string
	Signature string
	Text      string
	Calls     []Call

	reasoningID string
}

// A Call is a tool call.
type Call struct{ ID, Name, Arguments string }

// A StatusError is a response other than 200.
type StatusError struct {
	Status int
	Body   string
}

func (e *StatusError) Error() string { return fmt.Sprintf("status %d: %s", e.Status, e.Body) }

// New returns an agent that has been given its task.
func New(config Config) *Agent {
	a := &Agent{Config: config, format: formatOf(config.Dialect)}
	a.Model = cmp.Or(a.Model, a.format.model)
	a.head = a.format.head(prose(rand.New(rand.NewPCG(0, 0)), cmp.Or(a.SystemBytes, 16000)), toolset(cmp.Or(a.Tools, 6)), a.Markers)
	a.Say(fmt.Sprintf("Task %d: %s", a.Seed, prose(a.random(), 120)))
	return a
}

func (a *Agent) random() *rand.Rand { return rand.New(rand.NewPCG(a.Seed, uint64(a.steps)+1)) }

// Say adds a message from the user.
func (a *Agent) Say(text string) {
	a.history = append(a.history, message{a.format.user(text, false), a.format.user(text, a.Markers)})
}

// Path returns the path of the next request, with its query.
func (a *Agent) Path() string { return a.format.path(a.Model, a.Stream) }

// Body returns the body of the next request.
func (a *Agent) Body() []byte {
	parts := []string{"{" + a.format.settings(a.Model, a.Stream) + a.head}
	last := len(a.history) - 1
	for _, m := range a.history[:last] {
		parts = append(parts, m.plain, ",")
	}
	return []byte(strings.Join(append(parts, a.history[last].marked, "]}"), ""))
}

// Step sends one request, runs the tools that the model calls, and appends both to the history. After an
// error the history is as it was, so that Step can be called again.
func (a *Agent) Step(ctx context.Context) (Turn, error) {
	turn := Turn{Path: a.Path(), Body: a.Body()}
	for {
		var err error
		turn.Attempts++
		if turn.Reply, err = a.send(ctx, turn); err == nil {
			a.accept(turn.Reply)
			return turn, nil
		}
		refused, ok := errors.AsType[*StatusError](err)
		final := ok && refused.Status < http.StatusInternalServerError && refused.Status != http.StatusTooManyRequests
		if final || turn.Attempts >= cmp.Or(a.Attempts, 3) {
			return turn, err
		}
		select {
		case <-ctx.Done():
			return turn, ctx.Err()
		case <-time.After(a.Backoff << (turn.Attempts - 1)):
		}
	}
}

// Run takes a number of steps, and stops at the first error.
func (a *Agent) Run(ctx context.Context, steps int) error {
	for range steps {
		if _, err := a.Step(ctx); err != nil {
			return err
		}
	}
	return nil
}

// Retry forgets the last answer and sends the same request again.
func (a *Agent) Retry(ctx context.Context) (Turn, error) {
	if a.before > 0 {
		a.history, a.before = a.history[:a.before], 0
		a.steps--
	}
	return a.Step(ctx)
}

// Fork returns an agent with the same history, whose later tool results come from another seed.
func (a *Agent) Fork(seed uint64) *Agent {
	fork := *a
	fork.Seed, fork.history, fork.Header = seed, slices.Clone(a.history), a.Header.Clone()
	return &fork
}

func (a *Agent) accept(reply Reply) {
	a.before = len(a.history)
	a.steps++
	a.history = append(a.history, message{plain: a.format.assistant(reply)})
	random := a.random()
	if len(reply.Calls) == 0 {
		a.Say(prose(random, 80))
		return
	}
	size := cmp.Or(a.ResultBytes, 3000)
	results := make([]result, len(reply.Calls))
	for i, call := range reply.Calls {
		results[i] = result{call, source(random, size*3/4+random.IntN(size/2+1))}
	}
	m := message{plain: a.format.results(results, false)}
	if m.marked = m.plain; a.Markers {
		m.marked = a.format.results(results, true)
	}
	a.history = append(a.history, m)
}

func (a *Agent) send(ctx context.Context, turn Turn) (Reply, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, strings.TrimSuffix(a.BaseURL, "/")+turn.Path, bytes.NewReader(turn.Body))
	if err != nil {
		return Reply{}, err
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("User-Agent", "generated-agent/1")
	a.format.authorize(request.Header, cmp.Or(a.APIKey, "made-up-key"))
	for name, values := range a.Header {
		request.Header[http.CanonicalHeaderKey(name)] = values
	}
	response, err := cmp.Or(a.Client, http.DefaultClient).Do(request)
	if err != nil {
		return Reply{}, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return Reply{}, err
	}
	if response.StatusCode != http.StatusOK {
		return Reply{}, &StatusError{response.StatusCode, string(body)}
	}
	return readReply(a.format, response.Header.Get("Content-Type"), body)
}
