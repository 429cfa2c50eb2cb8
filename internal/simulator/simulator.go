// Package simulator imitates LLM providers: their wire formats, prompt caches, rejections and prices.
//
// It is the yardstick for the rest of the project, so it imports none of it: a mistake in the engine's
// parsing or planning cannot be repeated here by shared code.
package simulator

import (
	"context"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/zeebo/xxh3"
)

// Config sets up a Simulator. The zero value is usable.
type Config struct {
	// Provider is anthropic, bedrock, vertex, openai, azure, deepseek, bailian, gemini, openrouter or kimi.
	// Any other name is a generic server with an automatic cache. When empty, each request's Host decides,
	// or else its wire format.
	Provider string
	Now      func() time.Time // time.Now if nil; see Clock
	Seed     uint64
	Script   Script // ToolLoop if nil

	BindAllModels   bool // bind reasoning to its prefix on older models too
	IgnoreForeign   bool // do not check reasoning from elsewhere, which is otherwise bound on first sight
	StrictReasoning bool // DeepSeek rejects shortened reasoning, not only missing reasoning
	RefuseHints     int  // if set, the status for a request with any marker, cache key or cache options

	Compress   string                               // gzip, deflate, br or zstd, for clients that accept it
	Pace       func(ctx context.Context, event int) // runs before each event of a response, and may block
	KeepBodies bool                                 // Exchanges keeps headers and bodies
	OnExchange func(Exchange)                       // gets each exchange, with header and body, before the response
}

// A Simulator is an http.Handler and an http.RoundTripper. It is safe for concurrent use.
type Simulator struct {
	config Config

	mu        sync.Mutex
	cache     cache
	reasoning reasoningMemory
	stored    conversations
	attempts  map[uint64]uint64 // how often a turn was asked for, so that a retry gets new ids
	bill      Bill
	exchanges []Exchange
}

// New returns a Simulator with an empty cache.
func New(config Config) *Simulator {
	if config.Now == nil {
		config.Now = time.Now
	}
	if config.Script == nil {
		config.Script = ToolLoop
	}
	return &Simulator{
		config:    config,
		cache:     cache{entries: map[uint64]entry{}, seen: map[uint64]bool{}},
		reasoning: reasoningMemory{foreign: map[uint64]seal{}, byCall: map[uint64]uint64{}},
		stored:    conversations{byID: map[string]*conversation{}, nodes: map[uint64]*node{}},
		attempts:  map[uint64]uint64{},
		bill:      Bill{Rejections: map[string]int{}},
	}
}

// Client returns a client whose requests reach the Simulator without a socket, whatever their host.
func (s *Simulator) Client() *http.Client { return &http.Client{Transport: s} }

// Bill returns the totals so far.
func (s *Simulator) Bill() Bill {
	s.mu.Lock()
	defer s.mu.Unlock()
	bill := s.bill
	bill.Rejections = maps.Clone(bill.Rejections)
	return bill
}

// Exchanges returns the requests to known endpoints so far, oldest first.
func (s *Simulator) Exchanges() []Exchange {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.exchanges)
}

// Last returns the latest exchange, or the zero value if there is none.
func (s *Simulator) Last() Exchange {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.exchanges) == 0 {
		return Exchange{}
	}
	return s.exchanges[len(s.exchanges)-1]
}

// A request is one call on its way through the Simulator.
type request struct {
	endpoint
	*prompt
	header   http.Header
	body     []byte
	now      time.Time
	provider string
	rules    rules

	dropped []block // reasoning that no longer fitted its prefix
	seal    seal    // for the reasoning of the reply
	id      string
	reply   Reply
	usage   Usage
}

func (s *Simulator) respond(r *http.Request) response {
	at, known := endpointOf(r.URL.Path)
	switch {
	case r.Header.Get("Upgrade") != "":
		return at.failure(&rejection{http.StatusUpgradeRequired, "upgrade", "use HTTP"})
	case !known || r.Method != http.MethodPost:
		return at.failure(&rejection{http.StatusNotFound, "not_found", "no such endpoint"})
	}
	q := &request{endpoint: at, header: r.Header, now: s.config.Now(), provider: s.config.Provider}
	if q.provider == "" {
		q.provider = guessProvider(r.Host, at)
	}
	answer, refused := s.answer(q, r)
	exchange := Exchange{
		At: q.now, Provider: q.provider, Path: r.URL.RequestURI(), Model: q.model, Status: http.StatusOK,
		CountOnly: q.countOnly, Usage: q.usage, Header: r.Header.Clone(), Body: q.body,
	}
	if q.prompt != nil {
		exchange.Markers = q.markerCount()
	}
	if refused != nil {
		answer = at.failure(refused)
		exchange.Status, exchange.Rejection = refused.status, refused.reason
	}
	s.record(exchange)
	return answer
}

func (s *Simulator) answer(q *request, r *http.Request) (response, *rejection) {
	var refused *rejection
	if q.body, refused = readBody(r); refused != nil {
		return response{}, refused
	}
	var err error
	if q.prompt, err = parse(q.dialect, q.body); err != nil {
		return response{}, invalid("invalid_request", "%v", err)
	}
	if q.model == "" {
		q.model = q.root["model"].String()
	}
	q.stream = q.stream || q.root["stream"].Bool()
	q.rules = rulesFor(q.provider, q.model, s.config)
	random, refused := s.admit(q)
	if refused != nil {
		return response{}, refused
	}
	if q.countOnly {
		return q.tokenCount(), nil
	}
	if !q.prewarm() {
		q.reply = s.config.Script(Turn{Model: q.model, Step: q.steps(), Tools: q.toolNames, Body: q.body, Rand: random})
	}
	if q.reply.Status != 0 {
		return response{}, &rejection{q.reply.Status, "scripted", "the script failed this request"}
	}
	q.name(random)
	s.charge(q)
	return q.render(), nil
}

// admit applies every rule that can reject a request, and returns the source of randomness for its reply.
func (s *Simulator) admit(q *request) (*rand.Rand, *rejection) {
	if s.config.RefuseHints != 0 {
		if hint := q.firstHint(); hint != "" {
			return nil, &rejection{s.config.RefuseHints, "hint_refused", hint + ": Extra inputs are not permitted"}
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if refused := s.stored.restore(q); refused != nil {
		return nil, refused
	}
	q.hideUnrendered()
	if refused := q.validate(); refused != nil {
		return nil, refused
	}
	if refused := s.reasoning.check(q, s.config.IgnoreForeign); refused != nil || q.countOnly {
		return nil, refused
	}
	turn := q.turnKey()
	s.attempts[turn]++
	return rand.New(rand.NewPCG(mix(s.config.Seed, s.attempts[turn]), turn)), nil
}

// turnKey names a turn by the call that it answers, so that shaped and unshaped runs get the same replies.
func (q *request) turnKey() uint64 {
	var key uint64
	for _, b := range slices.Backward(q.blocks) {
		if b.kind == kindCall && b.call != 0 {
			return b.call
		}
		key = mix(key, b.loose)
	}
	return mix(key, xxh3.HashString(q.model))
}

func (s *Simulator) charge(q *request) {
	output := q.replyBlocks()
	s.mu.Lock()
	defer s.mu.Unlock()
	q.usage = s.cache.use(q, output)
	q.usage.Output = q.reply.tokens()
	q.usage.DroppedReasoning = int64(len(q.dropped))
	q.rules.price.apply(&q.usage)
	s.reasoning.remember(q)
	s.stored.save(q, output)
}

func (s *Simulator) record(exchange Exchange) {
	kept := exchange
	if !s.config.KeepBodies {
		kept.Header, kept.Body = nil, nil
	}
	s.mu.Lock()
	s.bill.add(exchange)
	s.exchanges = append(s.exchanges, kept)
	s.mu.Unlock()
	if s.config.OnExchange != nil {
		s.config.OnExchange(exchange)
	}
}
