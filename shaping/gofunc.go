package shaping

import (
	"context"
	"time"
)

const (
	defaultTimeout = 8 * time.Second
	// maxAbandoned bounds the calls of one in-process op, counting those that ignore their context.
	maxAbandoned = 256

	errPanic reason = "panic"
)

func funcOp(fn Func) builder {
	return func(p *params) step {
		return step{call: contained(fn, maxAbandoned), timeout: p.duration("timeout", defaultTimeout)}
	}
}

// slots bounds how many calls of an op run at once.
type slots chan struct{}

func (s slots) acquire(ctx context.Context) error {
	select {
	case s <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s slots) release() { <-s }

// contained runs at most limit calls of fn at once, and turns a panic or a hang into an error.
// A hung call keeps its slot, so hung calls cannot pile up.
func contained(fn Func, limit int) Func {
	type outcome struct {
		text string
		err  error
	}
	running := make(slots, limit)
	return func(ctx context.Context, in Input) (string, error) {
		if err := running.acquire(ctx); err != nil {
			return "", err
		}
		done := make(chan outcome, 1)
		go func() {
			out := outcome{err: errPanic}
			defer func() {
				_ = recover() // The panic's value may quote the text.
				running.release()
				done <- out
			}()
			out.text, out.err = fn(ctx, in)
		}()
		select {
		case out := <-done:
			return out.text, out.err
		case <-ctx.Done():
			return "", ctx.Err()
		}
	}
}
