//go:build integration

package valkeystore

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/prefixmesh/prefixmesh/guard"
	"github.com/prefixmesh/prefixmesh/guard/storetest"
)

var form = guard.Write{Value: []byte("form"), TTL: time.Hour}

// awaitWritable waits until a write succeeds, reading in between as the ledger does.
func awaitWritable(t *testing.T, store *Store) {
	t.Helper()
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		writes, keys := storetest.Batch(30, form)
		_, _ = store.Get(ctx, keys)
		_, err := store.Apply(ctx, writes)
		assert.NoError(c, err)
	}, patience, 20*time.Millisecond)
}

func TestSingleServer(t *testing.T) {
	t.Parallel()
	server := newServer(t).start()
	store := open(t, "redis://"+server.addr())
	storetest.Run(t, store, time.Sleep)
	assert.True(t, store.Shared())
	assert.Contains(t, server.ask("RANDOMKEY"), "\nprefixmesh:1:")

	storetest.Apply(t, store, form)
	for suffix, want := range map[string]string{"": "form", "/1": "", "?key_prefix=other": ""} {
		assert.Equal(t, want, storetest.Get(t, open(t, "redis://"+server.addr()+suffix), form.Key)[0], suffix)
	}
	require.NoError(t, store.Close())
	_, err := store.Get(t.Context(), []guard.Key{form.Key})
	assert.ErrorIs(t, err, errClosed)
}

func TestDownRestartedAndFrozen(t *testing.T) {
	t.Parallel()
	server := newServer(t, "appendonly yes", "appendfsync always")
	store := open(t, "redis://"+server.addr())
	_, err := store.Get(t.Context(), []guard.Key{form.Key})
	require.ErrorIs(t, err, syscall.ECONNREFUSED)
	server.start()
	awaitWritable(t, store)
	storetest.Apply(t, store, form)

	server.kill()
	server.start().await("PING", "PONG")
	assert.Equal(t, []string{"form"}, storetest.Get(t, store, form.Key), "the first call after a restart works")

	require.NoError(t, server.cmd.Process.Signal(syscall.SIGSTOP))
	var wg sync.WaitGroup
	for range 1000 { // More than the client's queue holds.
		wg.Go(func() {
			ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
			defer cancel()
			if _, err := store.Get(ctx, []guard.Key{form.Key}); err != nil {
				assert.ErrorIs(t, err, context.DeadlineExceeded)
			}
		})
	}
	wg.Wait()
	_, err = store.Apply(t.Context(), []guard.Write{form})
	require.Error(t, err, "a call without a deadline ends too")
	require.NoError(t, server.cmd.Process.Signal(syscall.SIGCONT))
	awaitWritable(t, store)
	assert.Equal(t, []string{"form"}, storetest.Get(t, store, form.Key))
}

func TestWarnsAboutSettingsThatLoseForms(t *testing.T) {
	t.Parallel()
	for config, want := range map[string]string{
		"appendonly yes\nmaxmemory 64mb\nmaxmemory-policy noeviction":   "",
		"appendonly yes\nmaxmemory 64mb\nmaxmemory-policy volatile-lru": warnEvicts,
		"appendonly no":            warnVolatile,
		"rename-command INFO \"\"": warnUnknown,
	} {
		var log bytes.Buffer
		open(t, "redis://"+newServer(t, config).start().addr(), WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
		assert.Contains(t, log.String(), want)
		assert.Equal(t, min(len(want), 1), bytes.Count(log.Bytes(), []byte("\n")), log.String())
	}
}

func TestTLSAndPassword(t *testing.T) {
	t.Parallel()
	cert, key := certificate(t)
	server := newServer(t, "port 0", "tls-port PORT", "tls-cert-file "+cert, "tls-key-file "+key, "tls-auth-clients no",
		"user default off", "user mesh on >hunter2 ~prefixmesh:* +@all -@admin").start()
	storetest.Run(t, open(t, "rediss://mesh:hunter2@"+server.addr()+"?ca_file="+cert), time.Sleep)

	for _, url := range []string{
		"rediss://mesh:hunter2@" + server.addr(),
		"rediss://mesh:hunter2@" + server.addr() + "?tls_server_name=other.test&ca_file=" + cert,
		"rediss://mesh:hunter22@" + server.addr() + "?ca_file=" + cert,
		"rediss://" + server.addr() + "?ca_file=" + cert,
	} {
		_, err := Open(url)
		require.ErrorIs(t, err, errRefused, url)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}

func TestRotatedPasswordFile(t *testing.T) {
	t.Parallel()
	server := newServer(t, "requirepass old").start()
	file := filepath.Join(t.TempDir(), "password")
	require.NoError(t, os.WriteFile(file, []byte("old\n"), 0o600))
	store := open(t, "redis://"+server.addr()+"?password_file="+file)
	storetest.Apply(t, store, form)

	server.ask("AUTH old\nCONFIG SET requirepass new\nCLIENT KILL TYPE normal")
	require.NoError(t, os.WriteFile(file, []byte("new\n"), 0o600))
	awaitWritable(t, store)
}

func TestSentinelFailover(t *testing.T) {
	t.Parallel()
	primary := newServer(t, "requirepass pw", "repl-diskless-sync-delay 0").start()
	replica := newServer(t, "requirepass pw", "masterauth pw", "replicaof 127.0.0.1 "+primary.port).start()
	replica.await("AUTH pw\nINFO replication", "master_link_status:up")
	sentinel := newServer(t, "sentinel monitor mesh 127.0.0.1 "+primary.port+" 1", "sentinel auth-pass mesh pw",
		"sentinel down-after-milliseconds mesh 1500", "sentinel failover-timeout mesh 3000").start()
	sentinel.await("SENTINEL replicas mesh", "master-link-status\r\n$2\r\nok")

	store := open(t, "redis://:pw@127.0.0.1:"+freePort(t)+"?master_set=mesh&addr="+sentinel.addr())
	storetest.Run(t, store, time.Sleep)
	storetest.Apply(t, store, form)
	replica.await("AUTH pw\nGET "+store.name(&form.Key), "form")

	primary.kill()
	awaitWritable(t, store)
	assert.Equal(t, []string{"form"}, storetest.Get(t, store, form.Key))
}

func TestCluster(t *testing.T) {
	t.Parallel()
	var nodes []*server
	for i, slots := range []string{"0 5000", "5001 10000", "10001 16383", ""} {
		bus := freePort(t)
		node := newServer(t, "cluster-enabled yes", "cluster-port "+bus, "cluster-node-timeout 2000", "repl-diskless-sync-delay 0").start()
		node.ask(fmt.Sprintf("CLUSTER SET-CONFIG-EPOCH %d\nCLUSTER ADDSLOTSRANGE %s", i+1, slots))
		for _, other := range nodes {
			other.ask("CLUSTER MEET 127.0.0.1 " + node.port + " " + bus)
		}
		nodes = append(nodes, node)
	}
	for _, node := range nodes {
		node.await("CLUSTER INFO", "cluster_state:ok")
	}
	seed, replica := nodes[0], nodes[3]
	replica.await("CLUSTER REPLICATE "+strings.Fields(seed.ask("CLUSTER MYID"))[1], "+OK")
	replica.await("INFO replication", "master_link_status:up")
	store := open(t, "redis://"+seed.addr())
	storetest.Run(t, store, time.Sleep)
	for _, node := range nodes[:3] {
		assert.Contains(t, node.ask("RANDOMKEY"), "prefixmesh:")
	}

	writes, keys := storetest.Batch(100, form)
	storetest.Apply(t, store, writes...)
	seed.await("SET b 1\nWAIT 1 1000", ":1") // The key b is in the seed's slots.
	seed.kill()
	_, err := store.Get(t.Context(), keys)
	require.Error(t, err, "a missing node is an error, never a missing record")
	awaitWritable(t, store)
	assert.NotContains(t, storetest.Get(t, store, keys...), "")
}

func BenchmarkStore(b *testing.B) {
	server := newServer(b, "appendonly yes").start()
	storetest.Bench(b, open(b, "redis://"+server.addr()), func() (used int) {
		_, line, _ := strings.Cut(server.ask("INFO memory"), "used_memory:")
		_, err := fmt.Sscan(line, &used)
		require.NoError(b, err)
		return used
	})
}
