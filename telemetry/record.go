// Package telemetry turns the record of each request into spans, metrics and a log.
package telemetry

import (
	"time"

	"github.com/prefixmesh/prefixmesh/internal/usage"
)

// Tokens is what a request was billed for. A negative count is unknown.
type Tokens = usage.Tokens

// A Record is all that the mesh learned from one request. It holds no prompt text or credential.
// Workload and Model come from the client and may be any string.
type Record struct {
	Start      time.Time
	Duration   time.Duration
	FirstChunk time.Duration // until the first byte of a streamed body; zero otherwise
	Overhead   time.Duration // what the mesh added before forwarding

	Door      string // extproc, proxy, transport or middleware
	Route     string
	Mode      string
	Workload  string
	Provider  string // as in the policy
	GenAIName string // gen_ai.provider.name
	Dialect   string
	Operation string // chat or generate_content
	Purpose   Purpose
	Host      string // of the upstream
	Port      int
	Model     string
	Stream    bool
	MaxTokens int64 // zero if the request set none

	Status        int    // zero if no response came
	Error         string // error.type: a status code or a short identifier
	Bypass        string // why the request was forwarded unprocessed, or refused
	BytesIn       int    // of the request body from the client
	BytesOut      int    // of the request body sent upstream
	RequestHash   string
	Conversation  string // the mesh's own id, shared by a request and its predecessors
	Turn          int    // 1 for the first request seen of a conversation
	ResponseID    string
	ResponseModel string
	FinishReasons []string
	ServedBy      string

	Prefix    string // first, extended, repeated, forked, tools_changed, ...; empty if not parsed
	ChangedAt string // path of the first changed element, such as messages[3], or a setting's name
	// ChangedOffset is where a change begins in the JSON of a system element, rounded down to 256 bytes.
	ChangedOffset int
	Change        string        // the kind of change, such as tools_reordered
	Idle          time.Duration // since the predecessor began
	Head          string        // hash of model, tools and system prompt, which conversations can share
	Cache         string        // hit, cold, expired, broken, below_minimum, provider_miss or unknown

	Tokens           Tokens
	UsageProblem     string
	MissReason       string // the provider's own
	DroppedReasoning string // the provider's reason
	ServerToolCalls  int
	CompactedTokens  int64 // removed by a compaction
	Window           int   // the model's context size; zero if unknown

	Priced    bool    // whether the dollar amounts are known
	Cost      float64 // US dollars, input and output
	Saving    float64 // earned by the mesh's hints and edits, not the client's own caching; may be negative
	TaxTokens int64   // cached by the predecessor and paid for again
	Tax       float64
	TaxOwner  string // client, mesh, idle or provider

	Hints      []string // the kinds that the mesh added
	HintTTL    string   // the planner's choice: none, implicit, 5m or 1h
	Healed     string   // the hint that the upstream refused, and gets no more
	Shaped     int      // texts edited for the first time
	Replayed   int      // texts sent in an earlier edited form
	Rules      []string // the route's rules that changed something in this request, such as shape.reasoning
	Stabilized []string // what was held: tools, system
	Refusals   []string // the guard's reason for each refused edit
	OpFailures []OpFailure
	Warnings   []string // short identifiers, such as tools_not_deferred
}

// Purpose says what a request is for. Only Generate counts towards hit ratios.
type Purpose string

// The purposes of a request.
const (
	Generate    Purpose = "generate"
	CountTokens Purpose = "count_tokens"
	Compact     Purpose = "compact"
	KeepAlive   Purpose = "keep_alive"
)

// An OpFailure is one op that was skipped.
type OpFailure struct {
	Op     string
	Reason string
}
