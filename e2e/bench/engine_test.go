//go:build linux

package bench

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/prefixmesh/prefixmesh"
	"github.com/prefixmesh/prefixmesh/internal/engine"
)

// alone takes a request through the whole engine, with no door.
func alone(b *testing.B, e *prefixmesh.Engine) sender {
	requestHeader, responseHeader := http.Header{"User-Agent": {"bench/1"}}, http.Header{"Content-Type": {"application/json"}}
	return func(in input, body []byte) error {
		x := (*engine.Engine)(e).Begin(b.Context(), engine.Head{Door: "bench", Method: http.MethodPost, Path: in.path, Header: requestHeader})
		x.Rewrite(body)
		x.Respond(http.StatusOK, responseHeader)
		x.Observe(in.response[0])
		require.Empty(b, x.Finish("").Bypass)
		return nil
	}
}

func validate(_ input, body []byte) error {
	if !gjson.ValidBytes(body) {
		return io.ErrUnexpectedEOF
	}
	return nil
}

// medians returns the median time in ms of a conversation's first request, and of its later ones.
// Each body is first copied, as a door would have just done, so that it is in the CPU's cache.
func medians(b *testing.B, in input, send sender) (first, later float64) {
	var times [2][]float64
	var received []byte
	for range *rounds {
		conversations := in.conversations()
		runtime.GC()
		for _, bodies := range conversations {
			for i, body := range bodies {
				received = append(received[:0], body...)
				start := time.Now()
				require.NoError(b, send(in, received))
				times[min(i, 1)] = append(times[min(i, 1)], time.Since(start).Seconds()*1000)
			}
		}
	}
	return percentile(times[0], 50), percentile(times[1], 50)
}

func percentile(values []float64, p int) float64 {
	slices.Sort(values)
	return values[len(values)*p/100]
}

func BenchmarkEngine(b *testing.B) {
	t := newTable(b, "The engine alone: median ms, and passes of gjson.ValidBytes", "", "one pass", "predecessor known", "never seen")
	for _, in := range append([]input{chat(100 * kb), chat(mb), chat(10 * mb), styled("1,000 messages", 100*kb, style{resultBytes: 1})}, unusual()...) {
		b.Run(in.name, func(b *testing.B) {
			_, pass := medians(b, in, validate)
			cold, warm := medians(b, in, alone(b, newEngine(b, shapingRules)))
			t.row("%s\t%.3f\t%.3f (%.2f)\t%.3f (%.2f)", in.name, pass, warm, warm/pass, cold, cold/pass)
		})
	}
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func BenchmarkLibrary(b *testing.B) {
	provider := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(chatResponse)
	})
	serve := func(handler http.Handler) roundTripper {
		return func(r *http.Request) (*http.Response, error) {
			w := httptest.NewRecorder()
			handler.ServeHTTP(w, r)
			return w.Result(), nil
		}
	}
	through := func(transport http.RoundTripper) sender {
		return func(in input, body []byte) error {
			// A reader that io.Copy cannot skip, as a socket's is.
			request := httptest.NewRequest(http.MethodPost, in.path, struct{ io.Reader }{bytes.NewReader(body)})
			request.ContentLength = int64(len(body))
			response, err := transport.RoundTrip(request)
			if err != nil {
				return err
			}
			defer response.Body.Close()
			_, err = io.Copy(io.Discard, response.Body)
			return err
		}
	}
	e := newEngine(b, shapingRules)
	t := newTable(b, "The library, in process: median ms per request", "", "no mesh", "Transport", "Middleware")
	for _, in := range []input{chat(4 * kb), chat(100 * kb), chat(mb)} {
		_, bare := medians(b, in, through(serve(provider)))
		_, transport := medians(b, in, through(e.Transport(serve(provider))))
		_, middleware := medians(b, in, through(serve(e.Middleware(provider))))
		t.row("%s\t%.3f\t%.3f\t%.3f", in.name, bare, transport, middleware)
	}
}
