package valkeystore

import (
	"context"
	"strings"

	"github.com/valkey-io/valkey-go"
)

const (
	warnUnreachable = "the store is unreachable; it will be tried again as requests need it"
	warnEvicts      = "the store may evict forms, which breaks running conversations; set maxmemory-policy noeviction"
	warnVolatile    = "the store does not persist every write, so a restart loses forms; set appendonly yes"
	warnTooOld      = "the store is older than Redis 7.0, so every write will fail"
	warnUnknown     = "the store's settings cannot be read; make sure that it has maxmemory-policy noeviction and appendonly yes"
)

// inspect warns about settings under which the server loses records. It uses INFO, since managed
// services forbid CONFIG.
func (l *link) inspect(client valkey.Client) {
	ctx, cancel := context.WithTimeout(context.Background(), dialTimeout)
	defer cancel()
	for addr, node := range client.Nodes() {
		info, err := node.Do(ctx, node.B().Info().Build()).ToString()
		if _, refused := valkey.IsValkeyErr(err); refused {
			l.warn(warnUnknown, "node", addr)
		}
		if err != nil {
			continue
		}
		has := func(line string) bool { return strings.Contains(info, "\n"+line+"\r") }
		if !has("maxmemory_policy:noeviction") && !has("maxmemory:0") {
			l.warn(warnEvicts, "node", addr)
		}
		if _, version, _ := strings.Cut(info, "\nredis_version:"); strings.Index(version, ".") == 1 && version[0] < '7' {
			l.warn(warnTooOld, "node", addr)
		}
		if !has("aof_enabled:1") {
			l.warn(warnVolatile, "node", addr)
		}
	}
}

// warn logs each message once.
func (l *link) warn(message string, args ...any) {
	if _, repeated := l.warned.LoadOrStore(message, true); !repeated {
		l.log.Warn(message, args...)
	}
}
