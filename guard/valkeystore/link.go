package valkeystore

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/valkey-io/valkey-go"
)

const (
	// redialAfter is the least time between attempts to make the first client.
	redialAfter = 100 * time.Millisecond
	// The client reconnects by itself, but not to a new primary behind the same name, nor with a new
	// password. So it is replaced when calls have done nothing but fail for this long.
	replaceAfter = time.Second
)

var (
	errRefused = errors.New("wrong credentials or certificate")
	errClosed  = errors.New("closed")
)

// A connection is a client, with the passwords that its errors must not show.
type connection struct {
	client    valkey.Client
	passwords []string
}

// conceal removes the passwords from err. A server that does not know a command quotes it back.
func (c *connection) conceal(err error) error {
	for _, password := range c.passwords {
		if password != "" && strings.Contains(err.Error(), password) {
			err = errors.New(strings.ReplaceAll(err.Error(), password, "***"))
		}
	}
	return err
}

// A link makes the client when it is first needed, and again when it stops working.
type link struct {
	url    *url.URL
	log    *slog.Logger
	warned sync.Map

	mu           sync.Mutex
	conn         *connection
	err          error         // why conn is nil
	dialing      chan struct{} // closed when the attempt under way ends
	lastDial     time.Time
	failingSince time.Time
	closed       bool
}

func (l *link) get(ctx context.Context) (*connection, error) {
	l.mu.Lock()
	if l.conn == nil && !l.closed {
		l.startDial(redialAfter)
	}
	if dialing := l.dialing; l.conn == nil && dialing != nil {
		l.mu.Unlock()
		select {
		case <-dialing:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		l.mu.Lock()
	}
	defer l.mu.Unlock()
	switch {
	case l.closed:
		return nil, errClosed
	case l.conn == nil:
		return nil, l.err
	}
	return l.conn, nil
}

// observe takes note of a call's outcome.
func (l *link) observe(err error) {
	if errors.Is(err, context.Canceled) {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case err == nil:
		l.failingSince = time.Time{}
	case l.failingSince.IsZero():
		l.failingSince = time.Now()
	}
	// A demoted primary goes on answering reads, so it never looks dead.
	demoted := err != nil && strings.HasPrefix(err.Error(), "READONLY")
	if demoted || err != nil && time.Since(l.failingSince) > replaceAfter {
		l.startDial(replaceAfter)
	}
}

// startDial starts an attempt, unless one is under way or ended less than pause ago. l.mu is held.
func (l *link) startDial(pause time.Duration) {
	if l.closed || l.dialing != nil || time.Since(l.lastDial) < pause {
		return
	}
	done := make(chan struct{})
	l.dialing = done
	go func() {
		conn, err := l.dial()
		l.mu.Lock()
		unused := conn
		if err == nil && !l.closed {
			unused, l.conn, l.failingSince = l.conn, conn, time.Time{}
		}
		l.err, l.dialing, l.lastDial = err, nil, time.Now()
		l.mu.Unlock()
		close(done)
		if unused != nil {
			unused.client.Close()
		}
	}()
}

func (l *link) dial() (*connection, error) {
	opt, err := clientOption(l.url)
	if err != nil {
		return nil, err
	}
	conn := &connection{passwords: []string{opt.Password, opt.Sentinel.Password}}
	if conn.client, err = valkey.NewClient(opt); err == nil {
		l.warned.Delete(warnUnreachable)
		l.inspect(conn.client)
		return conn, nil
	}
	if conn.client != nil {
		conn.client.Close()
	}
	var badCertificate *tls.CertificateVerificationError
	if text := err.Error(); errors.As(err, &badCertificate) || strings.Contains(text, "WRONGPASS") || strings.Contains(text, "NOAUTH") {
		return nil, fmt.Errorf("%w: %w", errRefused, conn.conceal(err))
	}
	err = conn.conceal(err)
	l.warn(warnUnreachable, "error", err)
	return nil, err
}

func (l *link) close() {
	l.mu.Lock()
	conn := l.conn
	l.conn, l.closed = nil, true
	l.mu.Unlock()
	if conn != nil {
		conn.client.Close()
	}
}
