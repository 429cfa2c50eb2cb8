// Package httpdoor connects the engine to net/http: as a RoundTripper, which the proxy uses too,
// and as middleware.
package httpdoor

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"strconv"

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
		r.out = r.Rewrite(*held)
	}
	return nil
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

	body, edits := r.read, r.out.Edits
	if len(edits) > 0 && r.in.Header.Get("Content-Length") != "" {
		edit().Set("Content-Length", strconv.Itoa(r.out.Size))
	}
	switch {
	case r.whole && len(*body.bytes) == 0:
		out.Body, out.GetBody, out.ContentLength, out.TransferEncoding = http.NoBody, nil, 0, nil
	case r.whole:
		out.Body, out.GetBody = body.open(edits), func() (io.ReadCloser, error) { return body.open(edits), nil }
		if len(r.in.Trailer) == 0 {
			if out.ContentLength, out.TransferEncoding = int64(len(*body.bytes)), nil; len(edits) > 0 {
				out.ContentLength = int64(r.out.Size)
			}
		}
	case body != nil:
		out.Body = readCloser{io.MultiReader(bytes.NewReader(bytes.Clone(*body.bytes)), r.in.Body), r.in.Body}
	}
	return out
}

// release gives up the body, once whatever is sending it has closed it too.
func (r *request) release() {
	r.Release()
	r.read.release()
	r.read, r.out.Edits = nil, nil
}
