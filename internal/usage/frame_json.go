package usage

import "bytes"

// A document gathers the bytes of one JSON value, up to maxDocument.
type document struct {
	buf      []byte
	tooLarge bool
}

func (d *document) add(p []byte) {
	if d.tooLarge || len(d.buf)+len(p) > maxDocument {
		d.buf, d.tooLarge = nil, true
		return
	}
	d.buf = append(d.buf, p...)
}

func (d *document) reset() { d.buf, d.tooLarge = emptied(d.buf), false }

// bodyFramer reads a response that is one JSON object.
type bodyFramer struct{ document }

func (f *bodyFramer) write(p []byte, _ *collector) { f.add(p) }

func (f *bodyFramer) end(c *collector) {
	if f.tooLarge {
		c.lose(problemTooLarge)
		return
	}
	c.parse(f.buf)
	c.ended = bytes.HasSuffix(bytes.TrimSpace(f.buf), []byte("}"))
}

// arrayFramer reads a stream that is one JSON array of objects, as Gemini sends without alt=sse.
type arrayFramer struct {
	document
	depth    int // of braces
	inString bool
	escaped  bool
}

func (f *arrayFramer) write(p []byte, c *collector) {
	start := 0
	for i, b := range p {
		switch {
		case f.escaped:
			f.escaped = false
		case f.inString:
			f.escaped, f.inString = b == '\\', b != '"'
		case b == '"':
			f.inString = true
		case b == '{':
			if f.depth++; f.depth == 1 {
				start = i
			}
		case b == '}' && f.depth > 0:
			if f.depth--; f.depth == 0 {
				f.add(p[start : i+1])
				c.deliver(&f.document)
			}
		}
	}
	if f.depth > 0 {
		f.add(p[start:])
	}
}

func (f *arrayFramer) end(*collector) {}
