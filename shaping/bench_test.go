package shaping

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/prefixmesh/prefixmesh/internal/jsonspan"
)

// generate repeats format, numbered, up to size bytes.
func generate(size int, format string) string {
	var out strings.Builder
	for i := 0; out.Len() < size; i++ {
		fmt.Fprintf(&out, format, i)
	}
	return dropFragments(out.String()[:size], "")
}

func BenchmarkOps(b *testing.B) {
	const (
		english = "Let me look at the next file. The test fails because load_%d returns no token for pkg/config.go. So I will change the caller.\n"
		chinese = "我先看一下这个文件。发现超时是因为 pool_%d 没有释放连接。所以改用连接复用。\n"
		log     = "\x1b[32mok\x1b[0m step %d 10%%\r100%%\nretrying the download\nretrying the download\nretrying the download\n"
	)
	url := serve(b, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		_, _ = io.WriteString(w, `{"text":"short"}`)
	})
	opts := Options{AllowExec: true, Funcs: map[string]Func{"mine": func(_ context.Context, in Input) (string, error) { return in.Text, nil }}}
	for _, c := range []struct {
		name, op, format string
		kind             Kind
	}{
		{name: "keep"}, {name: "drop"}, {name: "stub"}, {name: "head"}, {name: "tail"}, {name: "truncate"},
		{name: "truncate-chinese", op: "truncate", format: chinese},
		{name: "truncate-args", op: "truncate", kind: ToolArgs},
		{name: "first_lines"},
		{name: "json_field", op: "json_field, field: body"},
		{name: "regex", op: `regex, pattern: 'load_(\d+)', template: $1`},
		{name: "squeeze", format: log},
		{name: "redact"},
		{name: "extract"},
		{name: "extract-chinese", op: "extract", format: chinese},
		{name: "script", op: `script, code: "def shape(text): return '\\n'.join(text.splitlines()[-5:])"`},
		{name: "go", op: "mine"},
		{name: "http", op: "http, url: " + url},
		{name: "exec", op: "exec, command: [cat]"},
	} {
		chain, err := parse(b, c.kind, "[{op: "+cmp.Or(c.op, c.name)+"}]", opts)
		require.NoError(b, err)
		for _, size := range []int{1 << 10, 1 << 20} {
			in := Input{Text: generate(size, cmp.Or(c.format, english)), Kind: c.kind}
			if c.kind == ToolArgs || c.name == "json_field" {
				in.Text = `{"body":` + jsonspan.Quote(in.Text) + `}`
			}
			b.Run(fmt.Sprintf("%s/%dKB", c.name, size>>10), func(b *testing.B) {
				b.SetBytes(int64(size))
				for b.Loop() {
					if res := chain.Apply(b.Context(), in); res.Failures != nil {
						b.Fatal(res.Failures)
					}
				}
			})
		}
	}
}

// BenchmarkRepetitiveInput shows that the scanning ops stay linear on texts full of near misses.
func BenchmarkRepetitiveInput(b *testing.B) {
	chain := mustParse(b, ToolResult, "[{op: squeeze}, {op: redact}, {op: extract}]")
	for _, unit := range []string{"eyJ-", "-eyJ", "--eyJ", "token=", "TOKEN", "://a:", "-----BEGIN PRIVATE KEY-----a", "\x1b]", "a. ", ".\"", "`", "0msk-", "a_b"} {
		for _, size := range []int{64 << 10, 1 << 20} {
			in := Input{Text: strings.Repeat(unit, size/len(unit))}
			b.Run(fmt.Sprintf("%.10q/%dKB", unit, size>>10), func(b *testing.B) {
				b.SetBytes(int64(size))
				for b.Loop() {
					chain.Apply(b.Context(), in)
				}
			})
		}
	}
}
