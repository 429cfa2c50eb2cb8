package httpdoor

import (
	"io"
	"net/http"
	"sync"

	"github.com/prefixmesh/prefixmesh/internal/buffer"
	"github.com/prefixmesh/prefixmesh/internal/jsonspan"
)

// A payload is a pooled body. A transport may still be reading it after RoundTrip has returned, and
// may close a reader while reading it, so the buffer goes back only when no one can reach it.
type payload struct {
	mu    sync.Mutex
	bytes *[]byte
	users int
}

func newPayload(b *[]byte) *payload { return &payload{bytes: b, users: 1} }

// open returns a reader of the body with edits made.
func (p *payload) open(edits []jsonspan.Edit) io.ReadCloser {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.bytes == nil {
		return &payloadReader{payload: p, err: http.ErrBodyReadAfterClose}
	}
	p.users++
	return &payloadReader{payload: p, edited: jsonspan.Reader{Data: *p.bytes, Edits: edits}}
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
	edited jsonspan.Reader
	// err is set once the reader has let go of the payload.
	err error
}

func (r *payloadReader) Read(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.err != nil {
		return 0, r.err
	}
	n, err := r.edited.Read(p)
	if err != nil {
		r.end(err) // HTTP/2 closes a request's body only when the response ends, which may be minutes away
	}
	return n, err
}

func (r *payloadReader) Close() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.err == nil {
		r.end(http.ErrBodyReadAfterClose)
	}
	return nil
}

func (r *payloadReader) end(err error) {
	r.err, r.edited = err, jsonspan.Reader{}
	r.leave()
}
