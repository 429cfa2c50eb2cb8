// Package provider holds what is known about each provider's cache and prices, as data.
package provider

import "time"

// Marker is a way to mark the end of a prefix that should be cached.
type Marker string

// The kinds of marker. The empty Marker means that none may be sent.
const (
	CacheControl Marker = "cache_control"
	CachePoint   Marker = "cachePoint"
	Breakpoint   Marker = "prompt_cache_breakpoint"
)

// A Profile describes one model at one provider, reached in one wire format. It is read-only.
type Profile struct {
	Provider      string // as in a policy
	TelemetryName string // gen_ai.provider.name
	Format        string // one of Formats
	Model         string // without the platform's prefix, date or revision

	Marker     Marker
	MaxMarkers int
	Lookback   int  // positions that a marker searches, itself included
	MinTokens  int  // shorter prefixes are not cached
	MarkTools  bool // a tool definition can carry a marker
	Promote    bool // a string and a lone text block may be told apart
	CacheKey   bool // prompt_cache_key helps routing and is accepted
	AskUsage   bool // Chat streams need stream_options.include_usage, and accept it

	Implicit    bool          // prefixes are cached without markers
	ImplicitTTL time.Duration // how long such an entry can be expected to last
	ShortTTL    time.Duration // of a marker that states none
	LongTTL     time.Duration // of the longer choice; zero if there is none

	BoundReasoning   bool // signed reasoning is rejected or dropped when what precedes it changes
	ProtectReasoning bool // reasoning text must come back unchanged
	SystemMessages   bool // a system message may follow a user turn without harm to the cache
	ToolChanges      bool // tools can be added and removed by an item in the history
	ReadsAttribution bool // Anthropic's own API: Claude Code's attribution line must arrive

	Window int // context size in tokens; zero if unknown
	Rates  Rates
	Price  *Price // nil if unknown
}

// Rates are the prices of cached tokens, as multiples of the input price.
type Rates struct {
	Read          float64
	Write         float64
	WriteLong     float64
	ImplicitRead  float64
	ImplicitWrite float64
}

// Price is in US dollars per million tokens.
type Price struct {
	Input  float64
	Output float64
	// A prompt of more than TierAbove tokens, if that is set, multiplies both prices.
	TierAbove  int64
	TierInput  float64
	TierOutput float64
}
