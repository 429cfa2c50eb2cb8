package proxy

import (
	"context"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/prefixmesh/prefixmesh/internal/buffer"
)

// NewTransport returns a transport fit for providers: it never times a response out, since a
// reasoning model can be silent for many minutes, and it leaves compression to the client.
func NewTransport() *http.Transport {
	return &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		DialContext:         dial,
		ForceAttemptHTTP2:   true,
		HTTP2:               &http.HTTP2Config{SendPingTimeout: time.Minute},
		TLSHandshakeTimeout: 15 * time.Second,
		MaxIdleConnsPerHost: 256,
		IdleConnTimeout:     50 * time.Second, // below the minute after which load balancers hang up
		DisableCompression:  true,
	}
}

func dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: 30 * time.Second}).DialContext(ctx, network, address)
	if tcp, ok := conn.(*net.TCPConn); ok {
		return uploadConn{tcp}, nil
	}
	return conn, err
}

// Without TLS, net/http hands a request's body to ReadFrom, where net would allocate a small buffer for each.
type uploadConn struct{ *net.TCPConn }

func (c uploadConn) ReadFrom(body io.Reader) (int64, error) {
	chunk := buffer.Get(128 << 10)
	defer buffer.Put(chunk)
	return io.CopyBuffer(struct{ io.Writer }{c.TCPConn}, body, *chunk)
}
