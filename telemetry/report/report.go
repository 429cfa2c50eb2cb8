// Package report sums request records into what a team asks: which agent lost how much money, why,
// and what to change. It works on live traffic, request logs and other instances, in bounded memory.
package report

import (
	"encoding/json"
	"strconv"
	"time"

	"github.com/prefixmesh/prefixmesh/internal/usage"
)

// version rises when a field of Report changes its meaning.
const version = 1

// A Report is the answer to one Query. Its JSON is what /api/report serves.
type Report struct {
	Version   int       `json:"version"`
	Simulated bool      `json:"simulated"`
	By        string    `json:"by"`
	From      time.Time `json:"from,omitzero"` // of the first request counted
	To        time.Time `json:"to,omitzero"`   // of the last
	Target    float64   `json:"target_hit_ratio"`

	Total  Group     `json:"total"`
	Groups []Group   `json:"groups"` // dearest first
	Causes []Finding `json:"causes"` // of break tax, costliest first
	Leaks  []Finding `json:"leaks"`
	Idle   []IdleGap `json:"idle_gaps"`

	Recent        []Request      `json:"recent"`      // newest first
	Compactions   []Request      `json:"compactions"` // newest first
	Conversations []Conversation `json:"conversations"`

	Rules        []Rule     `json:"rules"`
	Instances    []Instance `json:"instances"`
	SkippedLines int64      `json:"skipped_lines"`
}

// Totals are sums over requests. What is unknown adds nothing, and is counted.
type Totals struct {
	Requests     int64 `json:"requests"`
	Failed       int64 `json:"failed"`
	UnknownUsage int64 `json:"unknown_usage"` // requests missing from the hit ratio
	Priced       int64 `json:"priced"`        // requests in Cost
	Unpriced     int64 `json:"unpriced"`      // requests with usage and no price
	Breaks       int64 `json:"breaks"`        // requests that paid a break tax

	Input      int64 `json:"input_tokens"`
	CacheRead  int64 `json:"cache_read_tokens"`
	CacheWrite int64 `json:"cache_write_tokens"`
	Output     int64 `json:"output_tokens"`
	Reasoning  int64 `json:"reasoning_tokens"`
	// SplitOutput is the output of the requests that said how much of it was reasoning.
	SplitOutput int64 `json:"split_output_tokens"`
	Hits

	Cost      float64 `json:"cost_usd"`
	Saving    float64 `json:"saving_usd"`
	Tax       float64 `json:"tax_usd"`
	TaxTokens int64   `json:"tax_tokens"`
}

// Hits holds the two sides of a hit ratio.
type Hits struct {
	Measured int64 `json:"measured_tokens"`
	Hit      int64 `json:"hit_tokens"`
}

func ratio(part, whole int64) *float64 {
	if whole <= 0 {
		return nil
	}
	return new(float64(part) / float64(whole))
}

// A Group is the requests of one workload, model or route.
type Group struct {
	Name string `json:"name"`
	Totals
	HitRatio       *float64 `json:"hit_ratio"`
	ReasoningShare *float64 `json:"reasoning_share"`
	// Verdict is met, missed, or unknown. It is never met while any request's usage is unknown.
	Verdict string `json:"target"`
}

// A Finding is one cause of break tax, or another leak, in one workload.
type Finding struct {
	Kind     string  `json:"kind"`
	Detail   string  `json:"detail,omitempty"` // a reason, a rule, or the name of a setting or model
	Workload string  `json:"workload"`
	Owner    string  `json:"owner,omitempty"`
	At       string  `json:"changed_at,omitempty"` // in one of the requests
	Requests int64   `json:"requests"`
	Tokens   int64   `json:"tokens"`
	Calls    int64   `json:"calls,omitempty"`
	Tax      float64 `json:"tax_usd"`
	Title    string  `json:"title"`
	Fix      string  `json:"fix"`
}

// An IdleGap is the requests that came about equally long after their predecessor.
type IdleGap struct {
	Label    string `json:"label"`
	Requests int64  `json:"requests"`
	Hits
	HitRatio *float64 `json:"hit_ratio"`
}

// A Request is one request, in short.
type Request struct {
	Step
	Workload     string   `json:"workload"`
	Model        string   `json:"model"`
	Route        string   `json:"route"`
	Conversation string   `json:"conversation,omitempty"`
	Status       int      `json:"status"`
	Error        string   `json:"error,omitempty"`
	Bypass       string   `json:"bypass,omitempty"`
	Output       Count    `json:"output_tokens"`
	Cost         *float64 `json:"cost_usd"`
	Removed      int64    `json:"compacted_tokens,omitempty"`
	Window       int      `json:"window,omitempty"`
}

// A Step is what the cache did for one request.
type Step struct {
	Time       time.Time `json:"time"`
	Turn       int       `json:"turn"`
	Input      Count     `json:"input_tokens"`
	CacheRead  Count     `json:"cache_read_tokens"`
	CacheWrite Count     `json:"cache_write_tokens"`
	Prefix     string    `json:"prefix"`
	Cache      string    `json:"cache"`
	Break      *Break    `json:"break,omitempty"`
}

// A Break is a changed prefix, or a cache that was lost without one.
type Break struct {
	Kind      string  `json:"kind"`
	Title     string  `json:"title"`
	At        string  `json:"changed_at,omitempty"`
	Owner     string  `json:"owner,omitempty"`
	TaxTokens int64   `json:"tax_tokens"`
	Tax       float64 `json:"tax_usd"`
}

// A Conversation is a request and its successors.
type Conversation struct {
	ID        string  `json:"id"`
	Workload  string  `json:"workload"`
	Model     string  `json:"model"`
	Requests  int64   `json:"requests"`
	Tax       float64 `json:"tax_usd"`
	TaxTokens int64   `json:"tax_tokens"`
	Steps     []Step  `json:"steps"` // the latest, oldest first
}

// A Rule is a rule of a running policy, with its matches since the process started.
type Rule struct {
	Route   string `json:"route"`
	Name    string `json:"name"`
	Matches int64  `json:"matches"`
}

// An Instance is the state of one running mesh.
type Instance struct {
	Source       string `json:"source,omitempty"`
	PolicyHash   string `json:"policy_hash"`
	PolicyError  string `json:"policy_error,omitempty"`
	StoreHealthy bool   `json:"store_healthy"`
}

// A Count is a number of tokens. A negative one is unknown, and null in JSON.
type Count usage.Count

// MarshalJSON implements json.Marshaler.
func (c Count) MarshalJSON() ([]byte, error) {
	if c < 0 {
		return []byte("null"), nil
	}
	return strconv.AppendInt(nil, int64(c), 10), nil
}

// UnmarshalJSON implements json.Unmarshaler.
func (c *Count) UnmarshalJSON(data []byte) error {
	*c = Count(usage.Unknown)
	return json.Unmarshal(data, (*int64)(c))
}
