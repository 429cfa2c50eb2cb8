// Package shaping holds the ops that rewrite a text, and chains of them. It knows no provider and
// no ledger: text goes in and text comes out.
package shaping

// Kind is the part of a conversation that a text comes from. Its values are part of the ledger's keys.
type Kind uint8

// The kinds of text that may be shaped.
const (
	Reasoning Kind = iota
	ToolResult
	ToolArgs
	AssistantText
	// Kinds is the number of kinds.
	Kinds
)

// String returns the kind's name in a policy.
func (k Kind) String() string {
	return [Kinds]string{"reasoning", "tool_result", "tool_args", "assistant_text"}[k]
}

// Input is a text to shape, with what is known about it.
type Input struct {
	Text    string
	Kind    Kind
	Tool    string // the tool whose call or result this is; empty if none or unknown
	IsError bool   // the text is the result of a failed call
}

// Result is what a chain made of a text.
type Result struct {
	Text     string // empty if the text was dropped
	Redacted bool   // a secret was removed, so the edit is wanted even if it is no shorter
	Failures []Failure
}

// A Failure is an op that was skipped.
type Failure struct {
	Op     string
	Reason string // a short identifier such as timeout or exit_status, never the text or the op's output
}
