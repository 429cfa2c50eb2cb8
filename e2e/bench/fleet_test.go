//go:build linux

package bench

import (
	"context"
	"fmt"
	"io/fs"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/valkey-io/valkey-go"

	"github.com/prefixmesh/prefixmesh/e2e/harness"
)

// storedBytes returns the size of a store's files, or the memory that its server's data takes.
func storedBytes(b *testing.B, store string) (size int64) {
	if address, ok := strings.CutPrefix(store, "redis://"); ok {
		client, err := valkey.NewClient(valkey.ClientOption{InitAddress: []string{address}, DisableCache: true})
		require.NoError(b, err)
		defer client.Close()
		info, err := client.Do(context.Background(), client.B().Info().Section("memory").Build()).ToString()
		require.NoError(b, err)
		_, rest, _ := strings.Cut(info, "used_memory_dataset:")
		size, err = strconv.ParseInt(strings.Fields(rest)[0], 10, 64)
		require.NoError(b, err)
		return size
	}
	require.NoError(b, filepath.WalkDir(store, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			var info fs.FileInfo
			if info, err = entry.Info(); err == nil {
				size += info.Size()
			}
		}
		return err
	}))
	return size
}

// BenchmarkStores sends 100 KB requests through real Envoy, one at a time.
func BenchmarkStores(b *testing.B) {
	upstream, in := startUpstream(b), chat(100*kb)
	t := newTable(b, "Through real Envoy, 100 KB: latency added to Envoy without ext_proc in ms, the mesh's CPU with 16 in flight, and storage",
		"store", "policy", "p50", "p99", "CPU ms", "MB per 1,000 turns")
	latencies := func(url string) (all []float64) {
		client := newClient(b)
		for _, bodies := range in.conversations() {
			for i, body := range bodies {
				start := time.Now()
				require.NoError(b, post(client, url+in.path, body))
				if i > 0 {
					all = append(all, time.Since(start).Seconds()*1000)
				}
			}
		}
		return all
	}
	bare := latencies(harness.StartEnvoy(b, harness.EnvoyOptions{Upstream: upstream, Filter: harness.Object{
		"processing_mode": harness.Object{"request_header_mode": "SKIP", "response_header_mode": "SKIP"},
	}}).URL)
	added := func(s server) string {
		envoy := harness.StartEnvoy(b, harness.EnvoyOptions{Upstream: upstream, Processors: []string{s.address}, FailClosed: true})
		defer envoy.Kill()
		with := latencies(envoy.URL)
		return fmt.Sprintf("%.2f\t%.2f\t%.3f", percentile(with, 50)-percentile(bare, 50), percentile(with, 99)-percentile(bare, 99), race(b, in, reach(b, s))[0])
	}
	t.row("stock echo\t\t%s\t", added(echo(b)))
	for _, kind := range []string{"memory", "file", "valkey"} {
		for _, rules := range [][2]string{{"default", ""}, {"shaping", shapingRules}} {
			store, growth := kind, ""
			switch kind {
			case "file":
				store = b.TempDir()
			case "valkey":
				store = startValkey(b)
			}
			m := startMesh(b, kind, store, upstream, rules[1])
			if kind != "memory" {
				growth = fmt.Sprintf("%.2f", storagePerTurn(b, m)*1000/mb)
			}
			t.row("%s\t%s\t%s\t%s", kind, rules[0], added(m.server), growth)
		}
	}
}

// storagePerTurn plays conversations of 40 turns from their start.
func storagePerTurn(b *testing.B, m mesh) float64 {
	const conversations, turns = 250, 40
	before, send := storedBytes(b, m.Store), dial(b, m.server).send
	each(b, conversations, func(int) (err error) {
		for _, body := range (style{tools: 12, resultBytes: 5500}).grow(20*kb, turns) {
			if err == nil {
				err = send(chat(kb), body)
			}
		}
		return err
	})
	time.Sleep(settle)
	return float64(storedBytes(b, m.Store)-before) / (conversations * turns)
}

func BenchmarkMemory(b *testing.B) {
	t := newTable(b, "Resident memory in MB, with the file store", "", "now", "peak")
	m := startMesh(b, "prefixmesh", "", "", shapingRules)
	show := func(when string) { t.row("%s\t%.0f\t%.0f", when, m.memory(b, "VmRSS"), m.memory(b, "VmHWM")) }
	time.Sleep(time.Second)
	show("idle")
	e, in := dial(b, m.server), stream("", 0)
	streams := make([]processStream, 1000)
	each(b, len(streams), func(i int) (err error) {
		streams[i], err = e.open(b.Context(), in, style{tools: 12, resultBytes: 5500}.grow(mb, 1)[0])
		return err
	})
	show("1,000 open streams, just after their 1 MB requests")
	time.Sleep(5 * time.Second)
	show("5 s later")
	each(b, len(streams), func(i int) error { return respond(streams[i], in) })
}

// BenchmarkLiveConversations takes one turn of each conversation in rotation.
func BenchmarkLiveConversations(b *testing.B) {
	t := newTable(b, "Live conversations of 100 KB, in rotation", "conversations", "CPU ms per request", "peak MB")
	for _, count := range []int{100, 1000} {
		m, in := shapingMesh(b), chat(100*kb)
		send, conversations := dial(b, m.server).send, make([][][]byte, count)
		for i := range conversations {
			conversations[i] = style{tools: 12, resultBytes: 3300}.grow(100*kb, 9)
		}
		var before time.Duration
		for turn := range 9 {
			each(b, count, func(i int) error { return send(in, conversations[i][turn]) })
			if time.Sleep(settle); turn == 0 {
				before = m.cpu(b)
			}
		}
		t.row("%d\t%.3f\t%.0f", count, (m.cpu(b)-before).Seconds()*1000/float64(8*count), m.memory(b, "VmHWM"))
	}
}

// BenchmarkSoak starts new conversations at a steady rate.
func BenchmarkSoak(b *testing.B) {
	const samples, perSecond = 10, 20
	t := newTable(b, "Soak at 180 requests a second, with the file store: MB", "after", "resident", "of that, mapped files", "CPU ms per request")
	m, in := startMesh(b, "prefixmesh", "", "", shapingRules, "--store-size", "4096"), chat(100*kb)
	send, start := dial(b, m.server).send, time.Now()
	for sample := range samples {
		before, requests := m.cpu(b), 0.0
		for time.Since(start) < *soak*time.Duration(sample+1)/samples {
			second := time.After(time.Second)
			each(b, perSecond, func(int) (err error) {
				for _, body := range (style{tools: 12, resultBytes: 5500}).grow(100*kb, 9) {
					if err == nil {
						err = send(in, body)
					}
				}
				return err
			})
			<-second
			requests += perSecond * 9
		}
		t.row("%s\t%.0f\t%.0f\t%.3f", time.Since(start).Round(time.Second), m.memory(b, "VmRSS"), m.memory(b, "RssFile"),
			(m.cpu(b)-before).Seconds()*1000/requests)
	}
}
