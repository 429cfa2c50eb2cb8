// Package usage reads what a provider says about a request out of a copy of its response.
package usage

// Format is the shape of a response's JSON. How it is framed comes from its content type.
type Format uint8

// The response formats. Anthropic includes Bedrock InvokeModel and Claude on Vertex.
const (
	Anthropic Format = iota
	Chat
	Responses
	Gemini
	Converse
)

// Count is a number of tokens, or Unknown.
type Count int64

// Unknown stands for a count that was missing or could not be believed.
const Unknown Count = -1

// Known reports whether the provider gave a believable count.
func (c Count) Known() bool { return c >= 0 }

// OrZero returns the count, or 0 for an unknown one.
func (c Count) OrZero() int64 { return max(int64(c), 0) }

// Tokens is what a request was billed for.
type Tokens struct {
	Input          Count // includes cache reads and writes
	CacheRead      Count
	CacheWrite     Count
	CacheWriteLong Count // the part of CacheWrite at the provider's longer TTL
	Output         Count // includes reasoning
	Reasoning      Count
}

// NoTokens returns Tokens of which every count is unknown.
func NoTokens() Tokens { return Tokens{Unknown, Unknown, Unknown, Unknown, Unknown, Unknown} }

// Result is all that one response said. Its strings are short identifiers, never prose.
type Result struct {
	Tokens
	// Context is the size of the prompt. It is below Input when the provider ran several passes.
	Context Count
	// Problem says why counts are unknown: absent, invalid, conflict, too_large or undecodable.
	// Counts that are known hold all the same: a zero sent after a positive count is a conflict, and is ignored.
	Problem string

	ID            string
	Model         string
	FinishReasons []string
	ErrorType     string // of an error inside a 200 response
	ServedBy      string // the host that a router chose

	MissReason       string // the provider's own reason for a cache miss
	DroppedReasoning string // the provider's reason for dropping earlier reasoning
	Compacted        bool   // the provider compacted or edited the context itself
	ServerToolCalls  int
}
