// Package valkeystore keeps the ledger's records in Valkey or Redis 7, where replicas share them.
package valkeystore

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/valkey-io/valkey-go"

	"github.com/prefixmesh/prefixmesh/guard"
)

const (
	// formatVersion is part of every key, so that a later format can live beside this one.
	formatVersion = "1"
	removeIfEqual = `if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end`
	// openWait is how long Open waits to hear whether the server accepts it.
	openWait = 2 * time.Second
)

// Store is a guard.Store on a single server, a Sentinel set or a Cluster.
type Store struct {
	prefix string
	link   *link
}

// An Option changes a default of Open.
type Option func(*Store)

// WithLogger sets where warnings about the server go. The default is slog.Default.
func WithLogger(log *slog.Logger) Option { return func(s *Store) { s.link.log = log } }

// Open returns the store at a redis:// or rediss:// URL, whose forms are in docs/stores.md. A server
// that is down is no error: calls fail until it is up. A bad URL, or a server that refuses the
// password or has the wrong certificate, is one.
func Open(url string, opts ...Option) (*Store, error) {
	u, err := parseURL(url)
	if err == nil {
		_, err = clientOption(u)
	}
	if err != nil {
		return nil, fmt.Errorf("valkey store: %w", err)
	}
	s := &Store{
		prefix: cmp.Or(u.Query().Get("key_prefix"), "prefixmesh") + ":" + formatVersion + ":",
		link:   &link{url: u, log: slog.Default()},
	}
	for _, opt := range opts {
		opt(s)
	}
	ctx, cancel := context.WithTimeout(context.Background(), openWait)
	defer cancel()
	if _, err := s.link.get(ctx); errors.Is(err, errRefused) {
		return nil, fmt.Errorf("valkey store: %w", err)
	}
	return s, nil
}

// Get implements guard.Store.
func (s *Store) Get(ctx context.Context, keys []guard.Key) ([][]byte, error) {
	if len(keys) == 0 {
		return nil, nil
	}
	names := make([]string, len(keys))
	for i := range keys {
		names[i] = s.name(&keys[i])
	}
	return s.call(ctx, func(client valkey.Client) ([][]byte, error) {
		values := make([][]byte, len(names))
		if client.Mode() != valkey.ClientModeCluster {
			replies, err := client.Do(ctx, client.B().Mget().Key(names...).Build()).ToArray()
			for i := 0; err == nil && i < min(len(replies), len(values)); i++ {
				values[i], err = orNil(replies[i].AsBytes())
			}
			return values, err
		}
		commands := make(valkey.Commands, len(names))
		for i, name := range names {
			commands[i] = client.B().Get().Key(name).Build()
		}
		for i, reply := range client.DoMulti(ctx, commands...) {
			var err error
			if values[i], err = orNil(reply.AsBytes()); err != nil {
				return nil, err
			}
		}
		return values, nil
	})
}

// Apply implements guard.Store. The writes are as durable as the server is set up to make them.
func (s *Store) Apply(ctx context.Context, writes []guard.Write) ([][]byte, error) {
	if len(writes) == 0 {
		return nil, nil
	}
	writes = slices.Clone(writes)
	return s.call(ctx, func(client valkey.Client) ([][]byte, error) {
		commands := make(valkey.Commands, 0, len(writes))
		first := make([]int, len(writes))
		for i := range writes {
			first[i] = len(commands)
			commands = s.appendCommands(commands, client.B(), &writes[i])
		}
		replies := client.DoMulti(ctx, commands...)
		for _, reply := range replies {
			if _, err := orNil(nil, reply.Error()); err != nil {
				return nil, err
			}
		}
		found := make([][]byte, len(writes))
		for i, w := range writes {
			if w.Op == guard.Create || w.Op == guard.Renew {
				found[i], _ = orNil(replies[first[i]].AsBytes())
			}
		}
		return found, nil
	})
}

// appendCommands appends the commands for w. The reply to the first holds the value found in place.
func (s *Store) appendCommands(commands valkey.Commands, b valkey.Builder, w *guard.Write) valkey.Commands {
	key, value := s.name(&w.Key), valkey.BinaryString(w.Value)
	millis, expires := w.TTL.Milliseconds()+1, w.TTL > 0
	switch {
	case w.Op == guard.Remove && w.Value == nil:
		return append(commands, b.Del().Key(key).Build())
	case w.Op == guard.Remove:
		return append(commands, b.Eval().Script(removeIfEqual).Numkeys(1).Key(key).Arg(value).Build())
	case w.Op == guard.Replace && expires:
		return append(commands, b.Set().Key(key).Value(value).PxMilliseconds(millis).Build())
	case w.Op == guard.Replace:
		return append(commands, b.Set().Key(key).Value(value).Build())
	case expires:
		commands = append(commands, b.Set().Key(key).Value(value).Nx().Get().PxMilliseconds(millis).Build())
	default:
		commands = append(commands, b.Set().Key(key).Value(value).Nx().Get().Build())
	}
	switch {
	case w.Op == guard.Create:
		return commands
	case expires:
		return append(commands, b.Pexpire().Key(key).Milliseconds(millis).Build())
	}
	return append(commands, b.Persist().Key(key).Build())
}

// Shared implements guard.Store.
func (*Store) Shared() bool { return true }

// Close closes the connections.
func (s *Store) Close() error {
	s.link.close()
	return nil
}

func (s *Store) name(key *guard.Key) string {
	var buffer [64]byte
	return string(base64.RawURLEncoding.AppendEncode(append(buffer[:0], s.prefix...), key[:]))
}

// call runs fn on a goroutine of its own, because the client ignores the context while another
// call is dialling or its queue is full. The connection's timeouts end that goroutine.
func (s *Store) call(ctx context.Context, fn func(valkey.Client) ([][]byte, error)) ([][]byte, error) {
	conn, err := s.link.get(ctx)
	if err != nil {
		return nil, fmt.Errorf("valkey store: %w", err)
	}
	var values [][]byte
	done := make(chan error, 1)
	go func() {
		var err error
		values, err = fn(conn.client)
		done <- err
	}()
	select {
	case err = <-done:
	case <-ctx.Done():
		err = ctx.Err()
	}
	s.link.observe(err)
	if err != nil {
		return nil, fmt.Errorf("valkey store: %w", cmp.Or(ctx.Err(), conn.conceal(err)))
	}
	return values, nil
}

// orNil takes the reply "no such key" for a nil value.
func orNil(value []byte, err error) ([]byte, error) {
	if valkey.IsValkeyNil(err) {
		return nil, nil
	}
	return value, err
}
