package httpdoor

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"net/http"
	"strconv"
	"sync"

	"github.com/prefixmesh/prefixmesh/internal/engine"
)

// ErrNoUpstream is a proxying Transport's error for a request that the policy gives no upstream.
var ErrNoUpstream = errors.New("no route with an upstream matches this request")

// Transport sends requests through an engine.
type Transport struct {
	Engine *engine.Engine
	Next   http.RoundTripper
	// Proxy has the policy, not the request's URL, say where each request goes.
	Proxy bool
}

// RoundTrip implements http.RoundTripper.
func (t *Transport) RoundTrip(in *http.Request) (*http.Response, error) {
	head := engine.Head{Door: "transport", Method: in.Method, Host: in.URL.Host, Path: in.URL.RequestURI(), Header: in.Header, HostIsUpstream: true}
	if t.Proxy {
		head.Door, head.Host, head.ByPrefix, head.HostIsUpstream = "proxy", in.Host, true, false
	}
	r := &request{Exchange: t.Engine.Begin(in.Context(), head), in: in}
	defer r.release()
	response, err := t.exchange(r)
	switch {
	case errors.Is(err, ErrNoUpstream):
		r.Respond(http.StatusNotFound, http.Header{})
		r.Finish("")
	case err != nil && in.Context().Err() != nil:
		r.Finish(engine.Cancelled)
	case err != nil:
		r.Finish(engine.UpstreamError)
	case r.out.Reply != nil:
		r.Finish("")
	default:
		response.Request = cmp.Or(response.Request, in)
		r.watch(response)
	}
	return response, err
}

func (t *Transport) exchange(r *request) (*http.Response, error) {
	err := r.prepare()
	if err == nil && t.Proxy && r.Upstream() == nil {
		err = ErrNoUpstream
	}
	if r.in.Body != nil && (r.whole || err != nil || r.out.Reply != nil) {
		_ = r.in.Body.Close() // nothing more is read from it
	}
	if err != nil {
		return nil, err
	}
	if r.out.Reply != nil {
		return responseOf(r.out.Reply, r.in), nil
	}
	response, err := t.send(r)
	if err != nil || !r.MayHeal(response.StatusCode) {
		return response, err
	}

	start, readErr := io.ReadAll(io.LimitReader(response.Body, engine.ErrorBodyLimit))
	if out, ok := r.Retry(response.StatusCode, response.Header.Get("Content-Encoding"), start); ok {
		_ = response.Body.Close() // the retry's response takes its place
		r.out = out
		return t.send(r)
	}
	rest := io.Reader(response.Body)
	if readErr != nil {
		rest = failingReader{readErr}
	}
	response.Body = readCloser{io.MultiReader(bytes.NewReader(start), rest), response.Body}
	return response, nil
}

func (t *Transport) send(r *request) (*http.Response, error) {
	out := r.outgoing()
	if t.Proxy {
		out.URL, out.Host = r.Upstream(), ""
	}
	return t.Next.RoundTrip(out)
}

type readCloser struct {
	io.Reader
	io.Closer
}

type failingReader struct{ err error }

func (r failingReader) Read([]byte) (int, error) { return 0, r.err }

func responseOf(reply *engine.Reply, in *http.Request) *http.Response {
	response := &http.Response{
		Status: strconv.Itoa(reply.Status) + " " + http.StatusText(reply.Status), StatusCode: reply.Status,
		Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1, Header: http.Header{}, Request: in,
		Body: io.NopCloser(bytes.NewReader(reply.Body)), ContentLength: int64(len(reply.Body)),
	}
	for name, value := range reply.Header {
		response.Header.Set(name, value)
	}
	return response
}

// watch has the exchange follow a response as its reader consumes it.
func (r *request) watch(response *http.Response) {
	if r.Respond(response.StatusCode, response.Header) {
		response.ContentLength = -1
		response.Header.Del("Content-Length")
	}
	if !r.WantsResponse() || response.Body == nil {
		r.Finish("")
		return
	}
	r.Release()
	response.Body = &watchedBody{exchange: r.Exchange, body: response.Body, cancelled: r.in.Context().Err}
}

type watchedBody struct {
	body      io.ReadCloser
	cancelled func() error
	// pending is filtered output that did not fit the caller's buffer, and err follows it.
	pending []byte
	err     error

	mu       sync.Mutex // Close may be called during a Read
	exchange *engine.Exchange
}

func (b *watchedBody) Read(p []byte) (int, error) {
	for len(b.pending) == 0 && b.err == nil && len(p) > 0 {
		var n int
		n, b.err = b.body.Read(p)
		kept := b.take(p[:n], b.err)
		if len(kept) > len(p) {
			b.pending = bytes.Clone(kept)
		} else if len(kept) > 0 {
			if &kept[0] != &p[0] {
				copy(p, kept)
			}
			return len(kept), b.err
		}
	}
	n := copy(p, b.pending)
	if b.pending = b.pending[n:]; len(b.pending) > 0 {
		return n, nil
	}
	return n, b.err
}

func (b *watchedBody) take(chunk []byte, err error) []byte {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.exchange == nil {
		return chunk
	}
	b.exchange.Observe(chunk)
	kept := b.exchange.Filter(chunk, err != nil)
	switch {
	case err == nil:
	case errors.Is(err, io.EOF):
		b.finish("")
	case b.cancelled() != nil:
		b.finish(engine.Cancelled)
	default:
		b.finish(engine.UpstreamError)
	}
	return kept
}

func (b *watchedBody) finish(failure string) {
	if b.exchange != nil {
		b.exchange.Finish(failure)
		b.exchange = nil
	}
}

func (b *watchedBody) Close() error {
	err := b.body.Close()
	b.mu.Lock()
	defer b.mu.Unlock()
	b.finish(engine.Cancelled)
	return err
}
