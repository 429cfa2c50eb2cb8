// Package probe finds out, with a few paid requests, which kinds of caching work at an endpoint.
package probe

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/prefixmesh/prefixmesh/internal/dialect"
	"github.com/prefixmesh/prefixmesh/internal/provider"
	"github.com/prefixmesh/prefixmesh/internal/usage"
)

const (
	rounds       = 3
	outputTokens = 16
)

// The verdicts on a kind of caching.
const (
	Works    = "works"
	NoCache  = "no_cache"
	Ignored  = "ignored"  // the marker changes nothing: the implicit cache answered
	Rejected = "rejected" // the marker draws an error
	Unknown  = "unknown"  // the usage says nothing about the cache
)

// A Probe is three identical requests without a marker, and three with one.
type Probe struct {
	Endpoint *Endpoint
	Model    string
	// Profile gives the spelling of the marker, and the rates for the break-even.
	Profile *provider.Profile
	Tokens  int           // in each prompt, roughly
	Pause   time.Duration // between identical requests, for the cache to be written
}

// A Result is what a probe found.
type Result struct {
	URL      string `json:"url"`
	Model    string `json:"model"`
	Provider string `json:"provider"`
	Implicit Trial  `json:"implicit"`
	Explicit Trial  `json:"explicit"`
	// BreakEven is the number of requests on one prefix from which markers cost less than none. It is
	// null if they never do, or if that is not known.
	BreakEven *int  `json:"break_even"`
	Rates     Rates `json:"rates"`
}

// Rates are the multiples of the input price on which the break-even rests. No response states them.
type Rates struct {
	Read          float64 `json:"read"`
	Write         float64 `json:"write"`
	ImplicitRead  float64 `json:"implicit_read"`
	ImplicitWrite float64 `json:"implicit_write"`
	Assumed       bool    `json:"assumed"` // typical ones, since the model's are not known
}

// A Trial is one kind of caching, tried.
type Trial struct {
	Verdict string  `json:"verdict"`
	Rounds  []Round `json:"requests"`
	Message string  `json:"message,omitempty"` // the provider's, if it rejected the marker
}

// A Round is the usage of one request. A count that was not reported is null.
type Round struct {
	Input      *int64 `json:"input_tokens"`
	CacheRead  *int64 `json:"cache_read_tokens"`
	CacheWrite *int64 `json:"cache_write_tokens"`
}

// Statement says what Run is going to send.
func (p *Probe) Statement() string {
	const requests = 2 * rounds
	text := fmt.Sprintf("%d paid requests to %s:\n%d without a cache marker and %d with one, each of about %d input tokens\n(%d kB of made-up text) and at most %d output tokens.",
		requests, p.Endpoint, rounds, rounds, p.Tokens, len(filler(p.Tokens))/1000, outputTokens)
	if price, ok := p.Profile.InputPrice(int64(p.Tokens)); ok {
		text += fmt.Sprintf(" Uncached, about $%.3f.", requests*price*float64(p.Tokens))
	}
	return text
}

// Run sends the requests.
func (p *Probe) Run(ctx context.Context) (*Result, error) {
	r := &Result{URL: p.Endpoint.String(), Model: p.Model, Provider: p.Profile.Provider, Rates: ratesOf(p.Profile)}
	var err error
	if r.Implicit, err = p.try(ctx, false); err == nil {
		r.Explicit, err = p.try(ctx, true)
	}
	if refusal, ok := errors.AsType[*Refusal](err); ok && refusal.Message != "" {
		err = fmt.Errorf("%w: %q", err, refusal.Message)
	}
	if err != nil {
		return nil, err
	}
	// An explicit cache bills its first write. Reads without one came from the implicit cache.
	if r.Implicit.Verdict == Works && r.Explicit.Verdict == Works && orZero(r.Explicit.Rounds[0].CacheWrite) == 0 {
		r.Explicit.Verdict = Ignored
	}
	r.BreakEven = r.breakEven()
	return r, nil
}

func (p *Probe) try(ctx context.Context, marked bool) (Trial, error) {
	body, err := json.Marshal(p.request(marked))
	if err != nil {
		return Trial{}, err
	}
	trial := Trial{Verdict: Unknown, Rounds: []Round{}}
	for round := range rounds {
		if round > 0 {
			select {
			case <-ctx.Done():
			case <-time.After(p.Pause):
			}
		}
		answer, err := p.Endpoint.Post(ctx, nil, body)
		if refusal, ok := errors.AsType[*Refusal](err); ok && marked && refusal.OfRequest() {
			trial.Verdict, trial.Message = Rejected, refusal.Message
			return trial, nil
		}
		if err != nil {
			return Trial{}, err
		}
		reader := usage.NewReader(p.Endpoint.Dialect.Usage, "application/json", "")
		reader.Write(answer)
		billed := reader.Finish()
		trial.Rounds = append(trial.Rounds, Round{known(billed.Input), known(billed.CacheRead), known(billed.CacheWrite)})
		if round > 0 && billed.CacheRead.Known() {
			trial.Verdict = NoCache
		}
	}
	if trial.share() > 0 {
		trial.Verdict = Works
	}
	return trial, nil
}

// request returns a body with a prompt that no cache has seen.
func (p *Probe) request(marked bool) map[string]any {
	type object = map[string]any
	block := object{"type": "text", "text": filler(p.Tokens)}
	question := object{"role": "user", "content": "Answer with the word OK."}
	body := object{"model": p.Model}
	switch {
	case marked && p.Profile.Marker == provider.Breakpoint:
		block[string(provider.Breakpoint)], body["prompt_cache_options"] = object{"mode": "explicit"}, object{"mode": "explicit"}
	case marked:
		block[string(provider.CacheControl)] = object{"type": "ephemeral"}
	}
	limit := "max_tokens"
	if p.Endpoint.Dialect == dialect.Anthropic {
		body["system"], body["messages"] = []object{block}, []object{question}
	} else {
		system := object{"role": "system", "content": block["text"]}
		if marked {
			system["content"] = []object{block}
		}
		if body["messages"] = []object{system, question}; p.Profile.Provider == "openai" || p.Profile.Provider == "azure" {
			limit = "max_completion_tokens"
		}
	}
	body[limit] = outputTokens
	return body
}

// filler is random words of three letters, which are a token each by any count.
func filler(tokens int) string {
	words := strings.Fields("the and for red sun sea map day old new top end car key box cup tea dog cat owl sky ice oak ink")
	var b strings.Builder
	for range tokens {
		b.WriteString(words[rand.IntN(len(words))] + " ")
	}
	return b.String()
}

func known(c usage.Count) *int64 {
	if !c.Known() {
		return nil
	}
	return new(int64(c))
}

func orZero(count *int64) int64 {
	if count == nil {
		return 0
	}
	return *count
}

// share is the part of the repeated requests' input that was read from the cache.
func (t Trial) share() float64 {
	var read, input int64
	for _, round := range t.Rounds[min(1, len(t.Rounds)):] {
		if round.Input != nil && round.CacheRead != nil {
			read, input = read+*round.CacheRead, input+*round.Input
		}
	}
	return float64(read) / float64(max(input, 1))
}

func ratesOf(p *provider.Profile) Rates {
	if p.Marker == "" || p.Rates.Read >= 1 {
		return Rates{Read: 0.1, Write: 1.25, ImplicitRead: 0.2, ImplicitWrite: 1, Assumed: true}
	}
	return Rates{Read: p.Rates.Read, Write: p.Rates.Write, ImplicitRead: p.Rates.ImplicitRead, ImplicitWrite: p.Rates.ImplicitWrite}
}

// breakEven compares the premium of the first write with what each later request saves, at the measured hit ratios.
func (r *Result) breakEven() *int {
	if r.Explicit.Verdict != Works || r.Implicit.Verdict == Unknown {
		return nil
	}
	explicit, implicit := r.Explicit.share(), r.Implicit.share()
	premium := explicit*(r.Rates.Write-1) - implicit*(r.Rates.ImplicitWrite-1)
	saving := explicit*(1-r.Rates.Read) - implicit*(1-r.Rates.ImplicitRead)
	const noise = 0.01 // the two prompts are not cached to the very same token
	if saving < noise {
		return nil
	}
	return new(max(int(math.Floor(premium/saving))+2, 1))
}
