// Package httpdoor connects the engine to net/http: as a RoundTripper, which the proxy uses too,
// and as middleware.
package httpdoor

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"strconv"
	"sync"

	"github.com/prefixmesh/prefixmesh/internal/buffer"
	"github.com/prefixmesh/prefixmesh/internal/engine"
)

// A body of unknown length reserves room in steps of this size.
const readStep = 256 << 10

// request is an http.Request on its way through the engine.
type request struct {
	*engine.Exchange
	in *http.Request
	// read is what has been read of the client's body, and whole is set if that is all of it.
	read  *payload
	whole bool
	out   engine.Outbound
	// rewritten holds out.Body.
	rewritten *payload
}

// prepare reads as much of the body as the engine wants, and has it decide. The error is that of
// reading the client's body.
func (r *request) prepare() error {
	if r.out.Reply = r.Intercept(); r.out.Reply != nil || !r.WantsBody() {
		return nil
	}
	if r.in.Body == nil || r.in.Body == http.NoBody {
		r.Rewrite(nil)
		return nil
	}
	held, bypass, err := r.readBody()
	r.read = newPayload(held)
	switch {
	case err != nil:
		return err
	case bypass != "":
		r.out.Reply = r.Skip(bypass, r.in.ContentLength, *held)
	default:
		r.whole = true
		r.adopt(r.Rewrite(*held))
	}
	return nil
}

func (r *request) adopt(out engine.Outbound) {
	r.rewritten.release()
	if r.out, r.rewritten = out, nil; out.Body != nil {
		r.rewritten = newPayload(out.Body)
	}
}

func (r *request) readBody() (held *[]byte, bypass string, err error) {
	step := readStep
	if r.in.ContentLength > 0 {
		step = int(r.in.ContentLength)
	}
	for size := 0; ; size, step = len(*held), readStep {
		if bypass = r.Reserve(int64(min(size+step, max(engine.MaxBody, step, size)))); bypass != "" {
			step = max(engine.PeekSize-size, 0)
		}
		// One byte more, so that the end of a body of the stated length is seen at once.
		held = buffer.Grow(held, step+1)
		n, err := readUntilEOF(r.in.Body, (*held)[size:size+step+1])
		*held = (*held)[:size+n]
		if errors.Is(err, io.EOF) {
			return held, bypass, nil
		}
		if err != nil || bypass != "" {
			return held, bypass, err
		}
	}
}

// readUntilEOF differs from io.ReadFull in that a body that was cut short stays an error of its own.
func readUntilEOF(body io.Reader, p []byte) (n int, err error) {
	for n < len(p) && err == nil {
		var read int
		read, err = body.Read(p[n:])
		n += read
	}
	return n, err
}

// outgoing returns the request to send. The client's is left as it is.
func (r *request) outgoing() *http.Request {
	out := new(*r.in)
	cloned := false
	edit := func() http.Header {
		if !cloned {
			if out.Header, cloned = r.in.Header.Clone(), true; out.Header == nil {
				out.Header = http.Header{}
			}
		}
		return out.Header
	}
	for name := range r.in.Header {
		if r.Private(name) {
			delete(edit(), name)
		}
	}
	for name, value := range r.out.Header {
		if value == "" {
			edit().Del(name)
		} else {
			edit().Set(name, value)
		}
	}

	body := r.read
	if r.rewritten != nil {
		if body = r.rewritten; r.in.Header.Get("Content-Length") != "" {
			edit().Set("Content-Length", strconv.Itoa(len(*body.bytes)))
		}
	}
	switch {
	case r.whole && len(*body.bytes) == 0:
		out.Body, out.GetBody, out.ContentLength, out.TransferEncoding = http.NoBody, nil, 0, nil
	case r.whole:
		out.Body, out.GetBody = body.open(), func() (io.ReadCloser, error) { return body.open(), nil }
		if len(r.in.Trailer) == 0 {
			out.ContentLength, out.TransferEncoding = int64(len(*body.bytes)), nil
		}
	case body != nil:
		out.Body = readCloser{io.MultiReader(bytes.NewReader(bytes.Clone(*body.bytes)), r.in.Body), r.in.Body}
	}
	return out
}

// release gives up the bodies, once whatever is sending one has closed it too.
func (r *request) release() {
	r.Release()
	r.read.release()
	r.rewritten.release()
	r.read, r.rewritten, r.out.Body = nil, nil, nil
}

// A payload is a pooled body. A transport may still be reading it after RoundTrip has returned, and
// may close a reader while reading it, so the buffer goes back only when no one can reach it.
type payload struct {
	mu    sync.Mutex
	bytes *[]byte
	users int
}

func newPayload(b *[]byte) *payload { return &payload{bytes: b, users: 1} }

func (p *payload) open() io.ReadCloser {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.users++
	return &payloadReader{payload: p}
}

func (p *payload) release() {
	if p != nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.leave()
	}
}

func (p *payload) leave() {
	if p.users--; p.users == 0 {
		buffer.Put(p.bytes)
		p.bytes = nil
	}
}

type payloadReader struct {
	*payload
	offset int
	closed bool
	ended  bool
}

func (r *payloadReader) Read(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.ended:
		return 0, io.EOF
	case r.closed || r.bytes == nil:
		return 0, http.ErrBodyReadAfterClose
	}
	n := copy(p, (*r.bytes)[r.offset:])
	if r.offset += n; r.offset < len(*r.bytes) {
		return n, nil
	}
	// HTTP/2 closes a request's body only when the response ends, which may be minutes away.
	r.ended, r.closed = true, true
	r.leave()
	return n, io.EOF
}

func (r *payloadReader) Close() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.closed {
		r.closed = true
		r.leave()
	}
	return nil
}
