package httpdoor

import (
	"net/http"

	"github.com/prefixmesh/prefixmesh/internal/engine"
)

// Middleware takes the requests of next through an engine. It calls next once, and so does not
// retry a request whose hint was refused.
func Middleware(e *engine.Engine, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, in *http.Request) {
		head := engine.Head{Door: "middleware", Method: in.Method, Host: in.Host, Path: in.URL.RequestURI(), Header: in.Header}
		r := &request{Exchange: e.Begin(in.Context(), head), in: in}
		failure := engine.UpstreamError // if next panics
		defer func() {
			if in.Context().Err() != nil {
				failure = engine.Cancelled
			}
			r.release()
			r.Finish(failure)
		}()

		switch err := r.prepare(); {
		case err != nil:
			http.Error(w, "the request's body could not be read", http.StatusBadRequest)
			r.Respond(http.StatusBadRequest, w.Header())
		case r.out.Reply != nil:
			for name, value := range r.out.Reply.Header {
				w.Header().Set(name, value)
			}
			w.WriteHeader(r.out.Reply.Status)
			_, _ = w.Write(r.out.Reply.Body) // a client that has gone needs no answer
		case !r.IsModel():
			next.ServeHTTP(w, r.outgoing())
		default:
			watched := &watchedWriter{ResponseWriter: w, request: r}
			next.ServeHTTP(watched, r.outgoing())
			watched.WriteHeader(http.StatusOK)
			_, _ = w.Write(r.Filter(nil, true)) // as above
		}
		failure = ""
	})
}

type watchedWriter struct {
	http.ResponseWriter
	request *request
	started bool
}

func (w *watchedWriter) WriteHeader(status int) {
	if w.started {
		return
	}
	if w.started = status >= http.StatusOK; w.started {
		// A proxy's answer to a client that has left says nothing about the provider.
		left := status >= http.StatusInternalServerError && w.request.in.Context().Err() != nil
		if !left && w.request.Respond(status, w.Header()) {
			w.Header().Del("Content-Length")
		}
		w.request.release()
	}
	w.ResponseWriter.WriteHeader(status)
}

func (w *watchedWriter) Write(chunk []byte) (int, error) {
	w.WriteHeader(http.StatusOK)
	_, err := w.ResponseWriter.Write(w.request.Filter(chunk, false))
	if w.request.Observe(chunk); err != nil {
		return 0, err
	}
	return len(chunk), nil
}

// Flush implements http.Flusher.
func (w *watchedWriter) Flush() {
	w.WriteHeader(http.StatusOK)
	_ = http.NewResponseController(w.ResponseWriter).Flush() // http.Flusher has no error to return
}

// Unwrap lets http.ResponseController reach the connection.
func (w *watchedWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
