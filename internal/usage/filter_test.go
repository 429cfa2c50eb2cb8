package usage

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func filtered(chunks ...[]byte) string {
	var (
		f   ChunkFilter
		out []byte
	)
	for _, chunk := range chunks {
		chunk = slices.Clone(chunk)
		out = append(out, f.Filter(chunk)...)
		clear(chunk)
	}
	return string(append(out, f.Flush()...))
}

func requireFiltered(t *testing.T, want, stream string) {
	t.Helper()
	for _, newline := range []string{"\n", "\r\n", "\r"} {
		want, body := strings.ReplaceAll(want, "\n", newline), []byte(strings.ReplaceAll(stream, "\n", newline))
		for i := range body {
			require.Equal(t, want, filtered(body[:i], body[i:]), "split at %d", i)
		}
		for size := 1; size < 40; size++ {
			require.Equal(t, want, filtered(slices.Collect(slices.Chunk(body, size))...), "chunks of %d", size)
		}
	}
}

func TestFilterRemovesTheUsageOnlyEvent(t *testing.T) {
	requireFiltered(t, sse(chatText, chatFinish, "[DONE]"), sse(chatText, chatFinish, chatUsage, "[DONE]"))
	requireFiltered(t, sse(chatFinish)+": ping\n\n", sse(chatFinish)+": ping\n\n"+sse(`{"usage": {"prompt_tokens": 1}, "choices": [ ]}`))
	requireFiltered(t, sse(chatFinish), sse(chatFinish)+"data: {\"choices\":[],\ndata: \"usage\":{}}\n\n")
	requireFiltered(t, sse(chatFinish), sse(chatFinish)+"data: "+chatUsage)
}

func TestFilterPassesAllElse(t *testing.T) {
	stream := sse(
		`{"choices":[],"prompt_filter_results":[{"prompt_index":0}],"usage":{}}`,
		`{"choices":[],"usage":null}`,
		`{"usage":{"prompt_tokens":9},"choices":[{"delta":{"content":"last"},"finish_reason":"stop"}]}`,
		`{"choices":[],"usage":{"prompt_tokens":9},"error":{"code":500}}`,
	) + "\n\n" + `data: {"choices":[],"usage":{"prompt_tok`
	requireFiltered(t, stream, stream)
}

func TestFilterHoldsLittle(t *testing.T) {
	for name, chunks := range map[string][]string{
		"while more text is coming": {sse(chatText), ": ping\n\n", `data: {"id":`, `"c","choices":[`},
		"an event with content":     {`data: {"choices":[{"delta`, `":{}`},
		"the end":                   {sse(chatFinish), "data: [DO"},
		"past the bound":            {`data: {"id":"` + strings.Repeat("x", maxUsageEvent), "x"},
	} {
		var f ChunkFilter
		for _, chunk := range chunks {
			p := []byte(chunk)
			out := f.Filter(p)
			require.Equal(t, chunk, string(out), name)
			require.Same(t, &p[0], &out[0], name)
		}
	}
}

func FuzzChunkFilter(f *testing.F) {
	f.Add(uint8(7), sse(chatText, chatFinish, chatUsage, "[DONE]"))
	f.Add(uint8(0), "data: {\"choices\":[]}\r\n\r\n: x\r\r")
	f.Fuzz(func(t *testing.T, size uint8, stream string) {
		got := filtered(slices.Collect(slices.Chunk([]byte(stream), int(size)+1))...)
		require.LessOrEqual(t, len(got), len(stream))
		if !strings.Contains(stream, `usage"`) {
			require.Equal(t, stream, got)
		}
	})
}

func BenchmarkChunkFilter(b *testing.B) {
	var f ChunkFilter
	event := []byte(sse(chatText))
	for b.Loop() {
		f.Filter(event)
	}
}
