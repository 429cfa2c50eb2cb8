// Package proxy is the reverse proxy door. Where a request goes is decided by the policy alone.
package proxy

import (
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httputil"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/prefixmesh/prefixmesh/internal/engine"
	"github.com/prefixmesh/prefixmesh/internal/httpdoor"
)

// bodyTimeout keeps a client that stalls in mid-upload from holding its share of the body budget.
const bodyTimeout = 5 * time.Minute

// New returns the proxy's handler.
func New(e *engine.Engine, next http.RoundTripper, logger *slog.Logger) http.Handler {
	reverse := &httputil.ReverseProxy{
		Transport: &httpdoor.Transport{Engine: e, Next: next, Proxy: true},
		Rewrite: func(r *httputil.ProxyRequest) {
			// ReverseProxy tidies these. The provider should see what it would without us.
			r.Out.URL.RawQuery, r.Out.Trailer = r.In.URL.RawQuery, r.In.Trailer
			for _, name := range [...]string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"} {
				if values, ok := r.In.Header[name]; ok {
					r.Out.Header[name] = values
				}
			}
		},
		BufferPool: &copyBuffers{},
		ErrorLog:   slog.NewLogLogger(logger.Handler(), slog.LevelDebug),
		ErrorHandler: func(w http.ResponseWriter, r *http.Request, err error) {
			if errors.Is(err, httpdoor.ErrNoUpstream) {
				refuse(w, http.StatusNotFound, "not_found_error", err.Error()+"; use a base URL such as /anthropic, or add a route to the policy")
				return
			}
			if r.Context().Err() == nil {
				logger.Warn("an upstream could not be reached", "cause", cause(err))
			}
			refuse(w, http.StatusBadGateway, "api_error", "the upstream could not be reached")
		},
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// A dot segment could climb out of the path of the route's upstream.
		if r.Method == http.MethodConnect || !strings.HasPrefix(r.URL.Path, "/") || slices.Contains(strings.Split(r.URL.Path, "/"), "..") {
			refuse(w, http.StatusBadRequest, "invalid_request_error", "this is a reverse proxy: give it as the base URL, with a plain path")
			return
		}
		if r.ContentLength != 0 {
			// Without full duplex, a quick response is cut short when it overtakes an unread body.
			// net/http lifts the deadline once the body has been read.
			control := http.NewResponseController(w)
			_, _ = control.EnableFullDuplex(), control.SetReadDeadline(time.Now().Add(bodyTimeout))
		}
		reverse.ServeHTTP(w, r)
	})
}

// cause describes a failure to reach an upstream. net/http's other errors quote what the upstream
// sent, which may quote the prompt.
func cause(err error) string {
	if network, ok := errors.AsType[*net.OpError](err); ok {
		return network.Error()
	}
	if certificate, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return certificate.Error()
	}
	return "the connection ended, or the answer was not HTTP"
}

// refuse answers in a shape that the clients of Anthropic and OpenAI both understand.
func refuse(w http.ResponseWriter, status int, kind, message string) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	fmt.Fprintf(w, `{"type":"error","error":{"type":%q,"message":%q}}`, kind, "prefixmesh: "+message)
}

type copyBuffers struct{ pool sync.Pool }

const copyBufferSize = 16 << 10

func (b *copyBuffers) Get() []byte {
	if buffer, ok := b.pool.Get().(*[copyBufferSize]byte); ok {
		return buffer[:]
	}
	return make([]byte, copyBufferSize)
}

func (b *copyBuffers) Put(buffer []byte) { b.pool.Put((*[copyBufferSize]byte)(buffer)) }
