package storetest

import (
	"testing"
	"time"

	"github.com/prefixmesh/prefixmesh/guard"
)

const (
	unchangedBytes, shapedBytes, lineageBytes = 6, 2 << 10, 100
	benchTurns                                = 25_000
)

// Bench fills an empty store with 25,000 turns, and measures the calls that the ledger makes. A turn
// is two unchanged forms, a shaped form of 2 KiB and 100 bytes of lineage. size returns the bytes
// that the store takes up.
func Bench(b *testing.B, store guard.Store, size func() int) {
	create := func(b *testing.B, n, valueBytes int) []guard.Key {
		writes, keys := Batch(n, guard.Write{TTL: time.Hour, Expendable: valueBytes == lineageBytes})
		for i := range writes {
			writes[i].Value = make([]byte, valueBytes)
		}
		if _, err := store.Apply(b.Context(), writes); err != nil {
			b.Fatal(err)
		}
		return keys
	}
	known := make([]guard.Key, 0, 2*benchTurns)
	empty := size()
	for range benchTurns / 100 {
		known = append(known, create(b, 200, unchangedBytes)...)
		create(b, 100, shapedBytes)
		create(b, 100, lineageBytes)
	}
	perThousandTurns := float64(size()-empty) / (benchTurns / 1000)

	measure := func(name string, call func(b *testing.B, i int)) {
		b.Run(name, func(b *testing.B) {
			start := cpuTime()
			for i := 0; b.Loop(); i++ {
				call(b, i)
			}
			if spent := cpuTime() - start; spent > 0 {
				b.ReportMetric(float64(spent)/float64(b.N), "cpu-ns/op")
			}
			b.ReportMetric(perThousandTurns, "B/1000-turns")
		})
	}
	measure("get 8", func(b *testing.B, i int) {
		at := 8 * i % len(known)
		if _, err := store.Get(b.Context(), known[at:at+8]); err != nil {
			b.Fatal(err)
		}
	})
	measure("create 2 shaped", func(b *testing.B, _ int) { create(b, 2, shapedBytes) })
	measure("create 1000 unchanged", func(b *testing.B, _ int) { create(b, 1000, unchangedBytes) })
}
