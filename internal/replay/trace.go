package replay

import (
	"io"
	"math"
	"time"

	"github.com/prefixmesh/prefixmesh/internal/planner"
	"github.com/prefixmesh/prefixmesh/internal/provider"
)

// TraceCost is the simulated input cost of a timing trace under each way of caching. Its JSON form
// is the five costs alone. Where a provider lacks a TTL, the next shorter choice stands in.
type TraceCost struct {
	Short     float64 `json:"5m"`
	Long      float64 `json:"1h"`
	Auto      float64 `json:"auto"`
	KeepAlive float64 `json:"keep_alive"` // Auto with keep-alive, wasted reads included
	Floor     float64 `json:"floor"`      // nothing expires, and writes cost what short ones do

	Dollars       bool `json:"-"` // false if the model has no price: the unit is then one input token
	Conversations int  `json:"-"`
	Requests      int  `json:"-"`
	Reads         int  `json:"-"` // made by keep-alive
}

// Trace prices a CSV file with the columns conversation, at_seconds, input_tokens and reused_tokens
// as one workload. Its conversations are played one after another, each from a cold cache, and the
// planner sees each request only when it is due. An error in the file starts with "line N: ".
func Trace(r io.Reader, profile *provider.Profile) (TraceCost, error) {
	conversations, err := readTrace(r)
	if err != nil {
		return TraceCost{}, err
	}
	return priceTrace(conversations, profile), nil
}

type traceRequest struct {
	at             time.Duration
	tokens, reused int64
}

func priceTrace(conversations [][]traceRequest, profile *provider.Profile) TraceCost {
	cost := TraceCost{Dollars: profile.Price != nil, Conversations: len(conversations)}
	auto, kept := tracePlayer{profile: profile}, tracePlayer{profile: profile, keepAlive: true}
	short, long := planner.TermsOf(profile, planner.Short), planner.TermsOf(profile, planner.Long)
	floor := short
	floor.TTL = math.MaxInt64
	for _, requests := range conversations {
		cost.Requests += len(requests)
		for i, r := range requests {
			idle := r.at - requests[max(i-1, 0)].at
			cost.Short += r.cost(profile, short, idle)
			cost.Long += r.cost(profile, long, idle)
			cost.Floor += r.cost(profile, floor, idle)
		}
		auto.play(requests)
		kept.play(requests)
	}
	cost.Auto, cost.KeepAlive, cost.Reads = auto.cost, kept.cost, kept.reads
	return cost
}

func (r traceRequest) cost(profile *provider.Profile, terms planner.Terms, idle time.Duration) float64 {
	price, priced := profile.InputPrice(r.tokens)
	if !priced {
		price = 1
	}
	if r.tokens < int64(profile.MinTokens) {
		return price * float64(r.tokens)
	}
	if r.reused < int64(profile.MinTokens) {
		r.reused = 0
	}
	return price * terms.Cost(r.tokens, r.reused, idle)
}

// A tracePlayer pays for what one planner chooses.
type tracePlayer struct {
	profile   *provider.Profile
	keepAlive bool
	planner   planner.Planner
	now       time.Time
	cost      float64
	reads     int
}

func (p *tracePlayer) play(requests []traceRequest) {
	turn := planner.Turn{Profile: p.profile, KeepAlive: p.keepAlive}
	for i, r := range requests {
		turn.Now, turn.Turn, turn.Tokens, turn.Reused = p.now, i+1, r.tokens, r.reused
		choice := p.planner.Choose(turn).Choice
		if choice != turn.Previous {
			r.reused = 0 // a change of TTL or of cache is billed as a rewrite
		}
		p.cost += r.cost(p.profile, planner.TermsOf(p.profile, choice), turn.Idle-turn.KeptAlive)

		gap := time.Duration(math.MaxInt64)
		if i+1 < len(requests) {
			gap = requests[i+1].at - r.at
			p.now = p.now.Add(gap)
		}
		turn.KeptAlive = p.wait(turn, choice, gap)
		turn.Idle, turn.Previous = gap, choice
	}
}

// wait pays for the keep-alive reads that fall due within a gap, and returns the time of the last.
func (p *tracePlayer) wait(last planner.Turn, choice planner.Choice, gap time.Duration) (keptAlive time.Duration) {
	read := traceRequest{tokens: last.Tokens, reused: last.Tokens}
	for reads := 0; p.keepAlive; reads++ {
		after, worth := p.planner.KeepAlive(last, choice, reads)
		if !worth || after > gap {
			break
		}
		p.cost += read.cost(p.profile, planner.TermsOf(p.profile, choice), after-keptAlive)
		p.reads++
		keptAlive = after
	}
	return keptAlive
}
