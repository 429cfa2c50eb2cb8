package shaping

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"runtime/metrics"
	"time"

	starlarkjson "go.starlark.net/lib/json"
	"go.starlark.net/starlark"
	"go.starlark.net/starlarkstruct"
	"go.starlark.net/syntax"
)

const (
	defaultMaxSteps = 1_000_000
	// Starlark cannot limit memory, so a script is stopped when the heap grows this much while it runs.
	maxHeapGrowth = 256 << 20
	// A few steps are enough to double a string, so the limits are looked at that often.
	stepsPerCheck = 8

	errScript      reason = "script_error"
	errStepLimit   reason = "step_limit"
	errMemoryLimit reason = "memory_limit"
)

type script struct {
	shape    *starlark.Function
	maxSteps uint64
}

func scriptOp(p *params) step {
	code := p.requiredText("code")
	s := &script{maxSteps: uint64(p.count("max_steps", defaultMaxSteps, 1))}
	timeout := p.duration("timeout", defaultTimeout)
	if p.err == nil {
		if err := s.load(code); err != nil {
			p.fail("code", "%v", err)
		}
	}
	return step{call: contained(s.run, maxAbandoned), timeout: timeout}
}

// load runs the top level of code, whose globals are then frozen and so safe to share.
func (s *script) load(code string) error {
	ctx, cancel := context.WithTimeout(context.Background(), defaultTimeout)
	defer cancel()
	thread, _ := s.thread(ctx)
	options := &syntax.FileOptions{Set: true, While: true, TopLevelControl: true, GlobalReassign: true}
	globals, err := starlark.ExecFileOptions(options, thread, "code", code, starlark.StringDict{"json": jsonModule()})
	if err != nil {
		return err
	}
	s.shape, _ = globals["shape"].(*starlark.Function)
	if s.shape == nil || s.shape.NumParams() < 1 || s.shape.NumParams() > 2 {
		return errors.New("code must define shape(text) or shape(text, meta)")
	}
	return nil
}

func (s *script) run(ctx context.Context, in Input) (string, error) {
	args := starlark.Tuple{starlark.String(in.Text)}
	if s.shape.NumParams() == 2 {
		args = append(args, starlarkstruct.FromStringDict(starlarkstruct.Default, starlark.StringDict{
			"kind": starlark.String(in.Kind.String()), "tool": starlark.String(in.Tool), "is_error": starlark.Bool(in.IsError),
		}))
	}
	thread, failure := s.thread(ctx)
	result, err := starlark.Call(thread, s.shape, args, nil)
	if err != nil {
		return "", *failure
	}
	// None is a failure, not a drop: a forgotten return must not erase a text.
	text, ok := result.(starlark.String)
	switch {
	case !ok:
		return "", errBadAnswer
	case len(text) > outputLimit(in):
		return "", errTooLarge
	}
	return dropFragments(string(text), in.Text), nil // Starlark slices strings by bytes.
}

// thread returns a thread that enforces the limits, and where to read why a run on it failed.
func (s *script) thread(ctx context.Context) (*starlark.Thread, *reason) {
	failure := errScript
	var heap heapWatch
	thread := &starlark.Thread{Print: func(*starlark.Thread, string) {}}
	thread.OnMaxSteps = func(thread *starlark.Thread) {
		switch {
		case thread.Steps >= s.maxSteps:
			failure = errStepLimit
		case ctx.Err() != nil:
			failure = errTimeout
		case heap.growth() > maxHeapGrowth:
			failure = errMemoryLimit
		default:
			thread.SetMaxExecutionSteps(thread.Steps + stepsPerCheck)
			return
		}
		thread.Cancel(string(failure))
	}
	thread.SetMaxExecutionSteps(stepsPerCheck)
	return thread, &failure
}

// A heapWatch reads the size of the heap at most once a millisecond.
type heapWatch struct {
	last  time.Time
	first int64
}

// growth returns how much the heap has grown since its first reading, or 0 between readings.
func (h *heapWatch) growth() int64 {
	if h.last.IsZero() {
		h.last = time.Now()
	}
	if time.Since(h.last) < time.Millisecond {
		return 0
	}
	sample := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
	metrics.Read(sample)
	size := int64(sample[0].Value.Uint64())
	if h.last = time.Now(); h.first == 0 {
		h.first = size
	}
	return size - h.first
}

// jsonModule is Starlark's, except that decode takes very deep nesting for invalid JSON instead of
// overflowing the stack, which no recover would survive.
func jsonModule() *starlarkstruct.Module {
	members := maps.Clone(starlarkjson.Module.Members)
	decode := members["decode"]
	members["decode"] = starlark.NewBuiltin("json.decode",
		func(thread *starlark.Thread, _ *starlark.Builtin, args starlark.Tuple, kwargs []starlark.Tuple) (starlark.Value, error) {
			if len(args) > 0 {
				if doc, ok := args[0].(starlark.String); ok && !json.Valid([]byte(doc)) {
					args = append(starlark.Tuple{starlark.String("")}, args[1:]...)
				}
			}
			return starlark.Call(thread, decode, args, kwargs)
		})
	return &starlarkstruct.Module{Name: "json", Members: members}
}
