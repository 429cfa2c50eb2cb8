package replay

import (
	"encoding/json"

	"github.com/prefixmesh/prefixmesh/internal/simulator"
)

// Totals is what some traffic used and cost, by the simulator's bill.
type Totals struct {
	Requests int   `json:"requests"` // without token counts and keep-alive reads
	Rejected int   `json:"rejected"`
	Bytes    int64 `json:"bytes"` // of the bodies that the provider received

	Input      int64 `json:"input_tokens"` // cached ones included
	CacheRead  int64 `json:"cache_read_tokens"`
	CacheWrite int64 `json:"cache_write_tokens"`

	// ClientBreaks counts the client's changes to what it had sent that reached the provider, and
	// MeshBreaks those that the mesh made, judged from what the provider received.
	ClientBreaks int `json:"client_breaks"`
	MeshBreaks   int `json:"mesh_breaks"`
	OpFailures   int `json:"op_failures"`

	KeepAliveReads int     `json:"keep_alive_reads"`
	Cost           float64 `json:"cost"` // US dollars for input, keep-alive reads included
	OutputCost     float64 `json:"-"`
	AssumedPrice   bool    `json:"assumed_price"`
}

// HitRatio is the share of the input that was read from the cache, or zero if there was none.
func (t Totals) HitRatio() float64 { return float64(t.CacheRead) / float64(max(t.Input, 1)) }

// MarshalJSON adds the hit ratio, which is null if no request was accepted.
func (t Totals) MarshalJSON() ([]byte, error) {
	type fields Totals
	var ratio *float64
	if t.Input > 0 {
		ratio = new(t.HitRatio())
	}
	return json.Marshal(struct {
		fields
		HitRatio *float64 `json:"hit_ratio"`
	}{fields(t), ratio})
}

// Add adds other traffic.
func (t *Totals) Add(o Totals) {
	t.Requests += o.Requests
	t.Rejected += o.Rejected
	t.Bytes += o.Bytes
	t.Input += o.Input
	t.CacheRead += o.CacheRead
	t.CacheWrite += o.CacheWrite
	t.ClientBreaks += o.ClientBreaks
	t.MeshBreaks += o.MeshBreaks
	t.OpFailures += o.OpFailures
	t.KeepAliveReads += o.KeepAliveReads
	t.Cost += o.Cost
	t.OutputCost += o.OutputCost
	t.AssumedPrice = t.AssumedPrice || o.AssumedPrice
}

func totalsOf(e simulator.Exchange, keepAlive bool) Totals {
	t := Totals{Bytes: int64(len(e.Body)), Cost: e.InputDollars, OutputCost: e.Dollars - e.InputDollars, AssumedPrice: e.AssumedPrice}
	switch {
	case keepAlive: // it would flatter the hit ratio
		t.KeepAliveReads = 1
	case e.Rejection != "":
		t.Requests, t.Rejected = 1, 1
	case !e.CountOnly:
		t.Requests, t.Input, t.CacheRead, t.CacheWrite = 1, e.Input(), e.Read, e.Written
	}
	return t
}
