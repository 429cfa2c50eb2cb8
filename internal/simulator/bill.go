package simulator

import (
	"net/http"
	"time"
)

// Usage is what one request, or many, used and cost. Uncached, Read and Written do not overlap.
type Usage struct {
	Uncached    int64
	Read        int64
	Written     int64
	WrittenLong int64 // the part of Written with the longer TTL
	Output      int64

	// Repeated is the leading tokens that had been received before and were enough to cache: what a
	// cache with perfect markers and no expiry would have read.
	Repeated         int64
	DroppedReasoning int64 // blocks left out, without an error, because their prefix had changed

	Dollars      float64
	InputDollars float64 // the part of Dollars that is not for output
	AssumedPrice bool    // a model had no listed price, and a stand-in was used
}

// Input is the whole prompt, cached or not.
func (u Usage) Input() int64 { return u.Uncached + u.Read + u.Written }

// HitRatio is the share of the input that was read from the cache.
func (u Usage) HitRatio() float64 { return float64(u.Read) / float64(max(u.Input(), 1)) }

// ReuseRatio is the share of the repeated tokens that was read from the cache.
func (u Usage) ReuseRatio() float64 { return float64(u.Read) / float64(max(u.Repeated, 1)) }

// An Exchange is one request and its outcome.
type Exchange struct {
	At        time.Time
	Provider  string
	Path      string
	Model     string
	Status    int
	Rejection string // the reason; empty if accepted
	CountOnly bool   // a token count, which is free
	Markers   int
	Usage

	Header http.Header // see Config.KeepBodies
	Body   []byte      // decompressed
}

// A Bill is the sum of exchanges.
type Bill struct {
	Requests   int // rejected ones included, accepted token counts not
	Rejected   int
	Rejections map[string]int // by reason
	Usage
}

func (b *Bill) add(e Exchange) {
	if e.Rejection != "" {
		b.Rejected++
		b.Rejections[e.Rejection]++
	} else if e.CountOnly {
		return
	}
	b.Requests++
	b.Uncached += e.Uncached
	b.Read += e.Read
	b.Written += e.Written
	b.WrittenLong += e.WrittenLong
	b.Output += e.Output
	b.Repeated += e.Repeated
	b.DroppedReasoning += e.DroppedReasoning
	b.Dollars += e.Dollars
	b.InputDollars += e.InputDollars
	b.AssumedPrice = b.AssumedPrice || e.AssumedPrice
}

// A price is in dollars per million tokens; its cache rates are multiples of the input price.
type price struct {
	input, output          float64
	read, write, writeLong float64
	assumed                bool

	tierAbove             int64 // a longer prompt multiplies both prices
	tierInput, tierOutput float64
}

func (p price) apply(u *Usage) {
	if p.tierAbove > 0 && u.Input() > p.tierAbove {
		p.input *= p.tierInput
		p.output *= p.tierOutput
	}
	weighted := float64(u.Uncached) + p.read*float64(u.Read) +
		p.write*float64(u.Written-u.WrittenLong) + p.writeLong*float64(u.WrittenLong)
	u.InputDollars = weighted * p.input / 1e6
	u.Dollars = u.InputDollars + float64(u.Output)*p.output/1e6
	u.AssumedPrice = p.assumed
}
