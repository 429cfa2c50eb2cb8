package usage

import (
	"bytes"

	"github.com/tidwall/gjson"
)

// maxUsageEvent is several times the largest usage-only event seen. Larger events always pass.
const maxUsageEvent = 4 << 10

// A ChunkFilter removes the usage-only event from an uncompressed Chat stream whose client did not
// ask for one. The zero value is ready to use.
//
// Bytes that it holds are lost if the process dies, so it holds the start of an event only while
// that could be the usage-only one, and never while the latest event says that more text is coming.
type ChunkFilter struct {
	lineEnd
	midLine    bool
	partial    []byte // the start of the current event, up to just past maxUsageEvent
	holding    bool   // partial has not been passed on
	dropped    bool   // the latest event was removed
	unfinished bool   // the latest event with data had "finish_reason":null
}

// Filter returns what to forward in place of the next chunk, which is p itself if nothing changes.
func (f *ChunkFilter) Filter(p []byte) []byte {
	if len(p) == 0 {
		return p
	}
	var (
		out    []byte // what goes before p[copied:]
		copied int
		start  int // of the current event
	)
	pos := f.skip(p)
	if pos > 0 && len(f.partial) == 0 { // the LF ends the previous event, and shares its fate
		start = pos
		if f.dropped {
			copied = pos
		}
	}
	for pos < len(p) {
		line, rest, found := cutLine(p[pos:])
		endsEvent := found && len(line) == 0 && !f.midLine
		lineStart := pos
		pos, f.midLine = len(p)-len(rest), !found
		if !endsEvent {
			continue
		}
		held, event := f.partial, p[start:lineStart]
		passed := len(held) > 0 && !f.holding
		if len(held) > 0 {
			event = appendBounded(held, event)
		}
		f.note(event)
		if f.dropped = !passed && isUsageOnly(event); f.dropped {
			out, copied = append(out, p[copied:start]...), pos
		} else if f.holding {
			out = append(out, held...)
		}
		start, f.partial, f.holding = pos, f.partial[:0], false
	}

	end := len(p)
	if start < len(p) {
		held := f.partial
		passed := len(held) > 0 && !f.holding
		f.partial = appendBounded(held, p[start:])
		hold := !passed && !f.unfinished && mayBeUsageOnly(f.partial)
		if hold {
			end = start
		} else if f.holding {
			out = append(out, held...)
		}
		f.holding = hold
	}
	if len(out) == 0 {
		return p[copied:end]
	}
	return append(out, p[copied:end]...)
}

// Flush returns what is still held when the stream ends.
func (f *ChunkFilter) Flush() []byte {
	held, holding := f.partial, f.holding
	*f = ChunkFilter{}
	if !holding || isUsageOnly(held) {
		return nil
	}
	return held
}

func appendBounded(event, p []byte) []byte {
	return append(event, p[:min(len(p), maxUsageEvent+1-len(event))]...)
}

func (f *ChunkFilter) note(event []byte) {
	if reason := valueAfter(event, `finish_reason"`); len(reason) > 0 {
		f.unfinished = reason[0] == 'n'
	} else if bytes.Contains(event, []byte("data:")) {
		f.unfinished = false
	}
}

func mayBeUsageOnly(start []byte) bool {
	if len(start) > maxUsageEvent || start[0] == ':' || hasValue(start, `"error"`) {
		return false
	}
	_, data, _ := bytes.Cut(start, []byte("data:"))
	if data = skipSpace(data); len(data) > 0 && data[0] != '{' {
		return false
	}
	choices, isArray := bytes.CutPrefix(valueAfter(data, `"choices"`), []byte("["))
	return !isArray || !bytes.HasPrefix(skipSpace(choices), []byte("{"))
}

func isUsageOnly(event []byte) bool {
	if len(event) > maxUsageEvent || !hasValue(event, `usage"`) {
		return false
	}
	var lines sseFramer
	for rest := event; len(rest) > 0; {
		var line []byte
		line, rest, _ = cutLine(rest)
		lines.takeLine(line)
	}
	doc := gjson.Parse(view(lines.data.buf))
	return !doc.Get("choices.0").Exists() && doc.Get("usage").IsObject() && doc.Get("error").Type == gjson.Null &&
		!doc.Get("prompt_filter_results.0").Exists() && gjson.Valid(doc.Raw)
}
