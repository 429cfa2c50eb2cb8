package engine

import (
	"github.com/prefixmesh/prefixmesh/internal/dialect"
	"github.com/prefixmesh/prefixmesh/internal/hints"
	"github.com/prefixmesh/prefixmesh/internal/lineage"
	"github.com/prefixmesh/prefixmesh/internal/usage"
)

// rates returns what a token read from the cache and one that was not cost in this request, as
// multiples of the input price.
func (x *Exchange) rates() (read, unread float64) {
	rates, t := x.profile.Rates, x.record.Tokens
	read, write := rates.ImplicitRead, rates.ImplicitWrite
	if x.explicit() {
		read, write = rates.Read, rates.Write
	}
	rest, written, long := int64(t.Input)-t.CacheRead.OrZero(), t.CacheWrite.OrZero(), t.CacheWriteLong.OrZero()
	if rest <= 0 {
		return read, write
	}
	return read, (float64(rest-written) + float64(written-long)*write + float64(long)*rates.WriteLong) / float64(rest)
}

// tax prices lost tokens at what they cost beyond a read.
func (x *Exchange) tax(v lineage.Verdict) float64 {
	price, _ := x.profile.InputPrice(int64(x.record.Tokens.Input))
	read, unread := x.rates()
	return float64(v.Lost) * (unread - read) * price
}

// saving estimates what the request would have cost without the mesh, less what it did cost. What
// the client's own caching would have earned is on both sides, and so counts for nothing.
func (x *Exchange) saving(before lineage.Outcome) float64 {
	r, p := &x.record, x.profile
	direct, explicit := r.Tokens, x.explicit() && x.survey.Count > 0
	outlivedShort := r.Idle > p.ShortTTL && x.survey.Stated != dialect.LongTTL
	switch {
	case x.explicit() && !explicit && p.Implicit:
		direct.CacheWrite, direct.CacheWriteLong = 0, 0
		if direct.CacheRead = usage.Count(min(before.Prompt, int64(direct.Input))); r.Idle > p.ImplicitTTL || x.finding.Broken() {
			direct.CacheRead = 0
		}
	case x.explicit() && !explicit:
		direct.CacheRead, direct.CacheWrite, direct.CacheWriteLong = 0, 0, 0
	case explicit:
		if x.placed&hints.LongTTL != 0 {
			direct.CacheWriteLong = 0
		}
		if outlivedShort && (before.TTL > p.ShortTTL || before.KeptAlive > 0) {
			direct.CacheRead, direct.CacheWrite = 0, usage.Count(direct.CacheWrite.OrZero()+direct.CacheRead.OrZero())
		}
	}
	if x.justHeld {
		direct.CacheRead, direct.CacheWrite = 0, usage.Count(direct.CacheWrite.OrZero()+direct.CacheRead.OrZero())
	}
	cost, ok := p.Cost(direct, explicit)
	if !ok {
		return 0
	}
	// Text that was cut would have been billed like the rest of the prompt.
	if r.Tokens.Input > 0 && x.removed != 0 {
		direct.Output = 0
		input, _ := p.Cost(direct, explicit)
		cost += input / float64(r.Tokens.Input) * float64(x.removed) / lineage.BytesPerToken
	}
	return cost - r.Cost
}
