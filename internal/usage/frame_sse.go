package usage

import "bytes"

// cutLine splits p at its first LF, CR or CRLF.
func cutLine(p []byte) (line, rest []byte, found bool) {
	// Searching by windows keeps a stream of bare CRs linear.
	const window = 512
	for from := 0; from < len(p); from += window {
		w := p[from:min(from+window, len(p))]
		end := bytes.IndexByte(w, '\n')
		if end >= 0 {
			w = w[:end]
		}
		if cr := bytes.IndexByte(w, '\r'); cr >= 0 {
			return p[:from+cr], bytes.TrimPrefix(p[from+cr+1:], []byte("\n")), true
		}
		if end >= 0 {
			return p[:from+end], p[from+end+1:], true
		}
	}
	return p, nil, false
}

// A lineEnd remembers a CR at the end of a chunk, whose LF may begin the next.
type lineEnd struct{ afterCR bool }

// skip returns how many bytes of p, which is not empty, finish the previous chunk's line end.
func (l *lineEnd) skip(p []byte) int {
	split := l.afterCR && p[0] == '\n'
	l.afterCR = p[len(p)-1] == '\r'
	if split {
		return 1
	}
	return 0
}

// sseFramer reads server-sent events. Only data fields matter: every provider repeats the event's
// name inside its JSON.
type sseFramer struct {
	lineEnd
	line document // the start of a line that has not ended
	data document // the event so far
}

func (f *sseFramer) write(p []byte, c *collector) {
	if len(p) == 0 {
		return
	}
	p = p[f.skip(p):]
	for len(p) > 0 {
		line, rest, found := cutLine(p)
		p = rest
		switch {
		case !found:
			f.line.add(line)
		case len(f.line.buf) > 0 || f.line.tooLarge || len(line) > maxDocument:
			f.line.add(line)
			f.takeGatheredLine()
		case len(line) == 0:
			c.deliver(&f.data)
		case len(p) > 0 && p[0] == '\n' && len(f.data.buf) == 0 && !f.data.tooLarge:
			// The usual event has one data line and arrives whole, so it needs no copy.
			if data, ok := bytes.CutPrefix(line, []byte("data:")); ok {
				c.event(data)
			}
			p = p[1:]
		default:
			f.takeLine(line)
		}
	}
}

func (f *sseFramer) takeLine(line []byte) {
	if data, ok := bytes.CutPrefix(line, []byte("data:")); ok {
		if len(f.data.buf) > 0 {
			f.data.add([]byte("\n"))
		}
		f.data.add(data)
	}
}

func (f *sseFramer) takeGatheredLine() {
	if f.line.tooLarge {
		f.data = document{tooLarge: true}
	}
	f.takeLine(f.line.buf)
	f.line.reset()
}

// end accepts a last event that lacks its blank line.
func (f *sseFramer) end(c *collector) {
	f.takeGatheredLine()
	c.deliver(&f.data)
}
