package usage

import (
	"errors"
	"strings"

	"github.com/prefixmesh/prefixmesh/internal/coding"
)

const (
	maxDocument = 16 << 20  // one JSON body or stream event
	maxDecoded  = 512 << 20 // all that a compressed response may expand to
	maxKept     = 64 << 10  // a larger buffer is let go as soon as its event is over
)

// The values of Result.Problem.
const (
	problemAbsent      = "absent"
	problemInvalid     = "invalid"
	problemConflict    = "conflict"
	problemTooLarge    = "too_large"
	problemUndecodable = "undecodable"
)

// A framer cuts a body into JSON documents for a collector.
type framer interface {
	write(p []byte, c *collector)
	end(c *collector)
}

// A Reader follows one response. It is not safe for concurrent use, and Finish must be called.
type Reader struct {
	collector collector
	framer    framer
	decoder   *coding.Stream // nil for a plain body
	finished  bool
	panicked  bool
}

// NewReader returns a Reader for a response with these headers.
func NewReader(f Format, contentType, contentEncoding string) *Reader {
	r := &Reader{collector: collector{format: f, counts: noCounts(), fallback: noCounts()}}
	if strings.Contains(strings.ToLower(contentType), "amazon.eventstream") {
		r.framer = new(awsFramer)
	}
	if !coding.IsIdentity(contentEncoding) {
		r.decoder = coding.NewStream(contentEncoding, maxDecoded, r.frame)
	}
	return r
}

// Write takes the next chunk of the body. It does not keep p.
func (r *Reader) Write(p []byte) {
	if r.finished || r.panicked {
		return
	}
	defer r.survive()
	if r.decoder != nil {
		r.decoder.Write(p)
	} else {
		r.frame(p)
	}
}

// survive keeps a defect in reading usage from failing the response.
func (r *Reader) survive() {
	if recover() != nil {
		r.panicked = true
	}
}

func (r *Reader) frame(p []byte) {
	if r.framer == nil {
		// The first byte decides, since relays send streams as JSON and errors as streams.
		for len(p) > 0 && strings.IndexByte(" \t\r\n\uFEFF", p[0]) >= 0 { // by bytes, as a BOM may be split
			p = p[1:]
		}
		if len(p) == 0 {
			return
		}
		switch p[0] {
		case '{':
			r.framer = new(bodyFramer)
		case '[':
			r.framer = new(arrayFramer)
		default:
			r.framer = new(sseFramer)
		}
	}
	r.framer.write(p, &r.collector)
}

// Ended reports whether the final event of a stream has been seen.
// Of a compressed or unstreamed response, that is known only after Finish.
func (r *Reader) Ended() bool { return r.decoder == nil && r.collector.ended }

// Finish returns what the response said, whether or not it was complete, and frees its buffers.
// Later calls return the same.
func (r *Reader) Finish() Result {
	if !r.finished {
		r.finished = true
		r.drain()
		if r.panicked {
			r.collector.result = Result{Tokens: NoTokens(), Context: Unknown, Problem: problemUndecodable}
		}
		r.framer, r.decoder, r.collector.deferred = nil, nil, nil
	}
	return r.collector.result
}

func (r *Reader) drain() {
	defer r.survive()
	if r.decoder != nil {
		if err := r.decoder.Close(); errors.Is(err, coding.ErrTooLarge) {
			r.collector.lose(problemTooLarge)
		} else if err != nil {
			r.collector.excuse = problemUndecodable
		}
	}
	if r.framer != nil {
		r.framer.end(&r.collector)
	}
	r.collector.settle()
}

// emptied returns buf with no content, or nil if it is too large to keep.
func emptied(buf []byte) []byte {
	if cap(buf) > maxKept {
		return nil
	}
	return buf[:0]
}
