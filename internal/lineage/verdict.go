package lineage

import (
	"github.com/prefixmesh/prefixmesh/internal/provider"
	"github.com/prefixmesh/prefixmesh/internal/usage"
)

// A Verdict is what usage proved about the cache.
type Verdict struct {
	Cache string
	// Lost is the number of tokens that the predecessor had cached and this request paid for again.
	Lost int64
	// Owner says whose fault that was: client, mesh, idle or provider.
	Owner string
}

// Cached returns how much of a prompt the next request can expect to read. An explicit cache says
// what it wrote; an implicit one is taken to keep any prompt that is long enough.
func Cached(p *provider.Profile, billed usage.Result, explicit bool) int64 {
	prompt := billed.Context.OrZero()
	switch {
	case !billed.CacheRead.Known():
		return 0
	case explicit || !p.Implicit && billed.CacheWrite.Known():
		return min(billed.CacheRead.OrZero()+billed.CacheWrite.OrZero(), prompt)
	case prompt < int64(p.MinTokens):
		return 0
	case p.Implicit || billed.CacheRead > 0:
		return prompt
	}
	return 0
}

// Judge gives the verdict on a request from its usage. Its trace must hold its own Choice and TTL.
func (f *Finding) Judge(p *provider.Profile, billed usage.Result) Verdict {
	if !billed.Input.Known() || !billed.CacheRead.Known() {
		return Verdict{Cache: "unknown"}
	}
	read, prompt := int64(billed.CacheRead), billed.Context.OrZero()
	var before Outcome
	if f.Predecessor != nil {
		before = f.Predecessor.Outcome()
	}
	expected := min(before.Cached, prompt)
	if f.Prefix == Forked && f.Predecessor.Tokens > f.Reused {
		expected = expected * f.Reused / f.Predecessor.Tokens // the rest was never this request's to read
	}
	// Implicit caches store whole blocks, and a fork's share is an estimate.
	slack := int64(16)
	if p.Implicit || f.Prefix == Forked {
		slack = 256
		if !f.Broken() {
			slack = max(slack, expected/20)
		}
	}
	v := Verdict{Lost: max(expected-read, 0)}
	now := f.Trace.Outcome()
	switch {
	case read > 0 && v.Lost <= slack:
		return Verdict{Cache: "hit"}
	case read == 0 && billed.CacheWrite <= 0 && prompt < int64(p.MinTokens):
		return Verdict{Cache: "below_minimum"}
	case f.Predecessor == nil:
		return Verdict{Cache: "cold"}
	case before.TTL > 0 && f.Idle-before.KeptAlive > before.TTL:
		v.Cache, v.Owner = "expired", "idle"
	case f.Broken() || billed.Compacted:
		v.Cache, v.Owner = "broken", "client"
	case v.Lost == 0:
		return Verdict{Cache: "cold"}
	case now.Degraded || before.Degraded || now.TTL == 0 && before.Choice != now.Choice,
		p.Implicit && min(now.Choice, 1) != min(before.Choice, 1): // the two caches are separate
		v.Cache, v.Owner = "broken", "mesh"
	case clientReasons[billed.MissReason]:
		v.Cache, v.Owner = "broken", "client"
	default:
		v.Cache, v.Owner = "provider_miss", "provider"
	}
	if v.Lost == 0 {
		v.Owner = ""
	}
	return v
}

// The reasons by which a provider says that the request itself had changed.
var clientReasons = map[string]bool{
	"model_changed": true, "system_changed": true, "tools_changed": true, "messages_changed": true,
}
