package shaping

import (
	"context"
	"errors"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func failed(op, reason, text string) Result {
	return Result{Text: text, Failures: []Failure{{op, reason}}}
}

func TestFailedGoFunctionsAreSkipped(t *testing.T) {
	funcs := map[string]Func{
		"upper":  func(_ context.Context, in Input) (string, error) { return strings.ToUpper(in.Text), nil },
		"fails":  func(_ context.Context, in Input) (string, error) { return "x", errors.New(in.Text) },
		"panics": func(_ context.Context, in Input) (string, error) { panic(in.Text) },
		"exits":  func(context.Context, Input) (string, error) { runtime.Goexit(); return "x", nil },
		"hangs":  func(context.Context, Input) (string, error) { <-t.Context().Done(); return "x", nil },
		"splits": func(_ context.Context, in Input) (string, error) { return in.Text[:1], nil },
	}
	chain, err := parse(t, Reasoning, "[{op: fails}, {op: panics}, {op: exits}, {op: hangs, timeout: 10ms}, {op: splits}, {op: upper}]", Options{Funcs: funcs})
	require.NoError(t, err)
	assert.Equal(t, Result{Text: "ÉA", Failures: []Failure{
		{"fails", "error"}, {"panics", "panic"}, {"exits", "panic"}, {"hangs", "timeout"}, {"splits", "invalid_utf8"},
	}}, chain.Apply(t.Context(), Input{Text: "éa"}))
}

func TestScript(t *testing.T) {
	for _, c := range []struct {
		body, keys, in string
		want           Result
	}{
		{"return '\\n'.join(text.split('\\n')[-2:])", "", "a\nb\nc", Result{Text: "b\nc"}},
		{"return '%s %s %s' % (meta.kind, meta.tool, meta.is_error)", "", "a", Result{Text: "tool_result bash False"}},
		{"return json.decode(text)['a']", "", `{"a":"b"}`, Result{Text: "b"}},
		{"return json.decode(text, default='deep')", "", strings.Repeat("[", 8<<20), Result{Text: "deep"}},
		{"return text[:4]", "", "東京", Result{Text: "東"}},
		{"return ''", "", "a", Result{}},
		{"pass", "", "a", failed("script", "bad_answer", "a")},
		{"fail(text)", "", "a", failed("script", "script_error", "a")},
		{"shared.append(text)", "", "a", failed("script", "script_error", "a")},
		{"return text * 2000000", "", "a", failed("script", "output_too_large", "a")},
		{"while True: pass", ", max_steps: 100", "a", failed("script", "step_limit", "a")},
		{"while True: pass", ", max_steps: 1000000000000, timeout: 20ms", "a", failed("script", "timeout", "a")},
		{"return str(len([text * 10000000 for _ in range(100)]))", "", "a", failed("script", "memory_limit", "a")},
	} {
		code := strconv.Quote("shared = []\ndef shape(text, meta):\n  " + c.body)
		assert.Equal(t, c.want, apply(t, "{op: script, code: "+code+c.keys+"}", c.in), c.body)
	}
}
