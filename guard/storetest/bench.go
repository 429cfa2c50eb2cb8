package storetest

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/prefixmesh/prefixmesh/guard"
)

// Bench measures the calls that the ledger makes, on a store that holds 100,000 records.
func Bench(b *testing.B, store guard.Store) {
	unchanged := guard.Write{Value: make([]byte, 6), TTL: time.Hour}
	shaped := guard.Write{Value: make([]byte, 2<<10), TTL: time.Hour}
	var known []guard.Key
	for range 20 {
		writes, keys := Batch(5000, unchanged)
		Apply(b, store, writes...)
		known = append(known, keys...)
	}
	apply := func(n int, w guard.Write) func(*testing.B) {
		return func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				writes, _ := Batch(n, w)
				_, err := store.Apply(b.Context(), writes)
				require.NoError(b, err)
			}
		}
	}
	b.Run("get 8", func(b *testing.B) {
		b.ReportAllocs()
		for at := 0; b.Loop(); at = (at + 8) % len(known) {
			if _, err := store.Get(b.Context(), known[at:at+8]); err != nil {
				b.Fatal(err)
			}
		}
	})
	b.Run("create 2 shaped", apply(2, shaped))
	b.Run("create 1000 unchanged", apply(1000, unchanged))
}
