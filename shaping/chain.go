package shaping

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"github.com/tidwall/match"
)

// A Func is an op written in Go. It returns the new text, or "" to drop it, and should return when
// ctx ends. For ToolArgs it gets and returns a whole JSON document. It is called concurrently.
type Func func(ctx context.Context, in Input) (string, error)

// A Chain is one parsed rule: which texts it takes, and the ops that it runs on them in order.
// A nil Chain changes nothing.
type Chain struct {
	steps        []step
	tools        []string
	excludeTools []string
	minChars     int
	skipErrors   bool
	warnings     []string
}

// A step is one configured op. Exactly one of edit and call is set.
type step struct {
	name string
	// edit is pure and quick. In tool arguments it is applied to each string value.
	edit func(string) string
	// call may block or fail.
	call    Func
	timeout time.Duration
	// whole gives edit the document of tool arguments instead of its string values.
	whole   bool
	redacts bool
	// marks steps leave wording of their own, which a model may copy.
	marks bool
	// silent steps cut without saying so.
	silent bool
	// spares is a number of characters up to which the step changes no text.
	spares int
}

// A reason is an error that is safe to report, since it holds nothing of the text.
type reason string

func (r reason) Error() string { return string(r) }

const (
	errDeadline    reason = "deadline"
	errTimeout     reason = "timeout"
	errInvalidJSON reason = "invalid_json"
	errInvalidText reason = "invalid_utf8"
	errOther       reason = "error"
)

// Apply runs the chain on one text. An op that fails is skipped, and one that empties the text ends
// the chain. Once ctx has ended, only pure ops run. Apply is safe for concurrent use.
func (c *Chain) Apply(ctx context.Context, in Input) Result {
	res := Result{Text: in.Text}
	if c == nil || in.Text == "" || !c.takes(in) {
		return res
	}
	isJSON := in.Kind == ToolArgs && json.Valid([]byte(in.Text))
	for i := range c.steps {
		s := &c.steps[i]
		out, err := s.run(ctx, in, isJSON)
		if err != nil {
			why := errOther
			errors.As(err, &why)
			res.Failures = append(res.Failures, Failure{Op: s.name, Reason: string(why)})
			continue
		}
		res.Redacted = res.Redacted || s.redacts && out != in.Text
		if in.Text = out; out == "" {
			break
		}
	}
	if res.Text = in.Text; res.Text == "" && in.Kind == ToolArgs {
		res.Text = "{}"
	}
	return res
}

// Spares reports whether the chain is sure to leave alone any text of at most this many bytes, so
// that the caller need not decode it.
func (c *Chain) Spares(size int) bool {
	return size < c.minChars || !slices.ContainsFunc(c.steps, func(s step) bool { return size > s.spares })
}

// Slow reports whether the chain has an op that may block.
func (c *Chain) Slow() bool {
	return c != nil && slices.ContainsFunc(c.steps, func(s step) bool { return s.call != nil })
}

// Warnings describes the ways in which this rule is known to harm agents.
func (c *Chain) Warnings() []string {
	if c == nil {
		return nil
	}
	return slices.Clone(c.warnings)
}

func (c *Chain) takes(in Input) bool {
	return c.takesTool(in.Tool) && (!c.skipErrors || !in.IsError) && len(head(in.Text, c.minChars-1)) < len(in.Text)
}

func (c *Chain) takesTool(name string) bool {
	matches := func(pattern string) bool { return match.Match(name, pattern) }
	return (c.tools == nil || slices.ContainsFunc(c.tools, matches)) && !slices.ContainsFunc(c.excludeTools, matches)
}

func (s *step) run(ctx context.Context, in Input, isJSON bool) (string, error) {
	switch {
	case s.edit != nil && isJSON && !s.whole:
		return editStringValues(in.Text, s.edit), nil
	case s.edit != nil:
		return s.edit(in.Text), nil
	case ctx.Err() != nil:
		return "", errDeadline
	}
	opCtx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	out, err := s.call(opCtx, in)
	switch {
	case err != nil && ctx.Err() != nil:
		return "", errDeadline
	case err != nil && opCtx.Err() != nil:
		return "", errTimeout
	case err == nil && dropFragments(out, in.Text) != out:
		return "", errInvalidText
	case err == nil && isJSON && out != "" && !json.Valid([]byte(out)):
		return "", errInvalidJSON
	}
	return out, err
}
