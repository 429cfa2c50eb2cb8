package memstore

import (
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/prefixmesh/prefixmesh/guard"
	"github.com/prefixmesh/prefixmesh/guard/storetest"
)

func TestContract(t *testing.T) {
	var clock storetest.Clock
	store := New(WithClock(clock.Now))
	storetest.Run(t, store, clock.Advance)
	assert.False(t, store.Shared())
}

func TestEvictsOnlyExpendableRecordsOldestFirst(t *testing.T) {
	store := New(WithExpendableBytes(3 * recordOverhead))
	kept, keptKeys := storetest.Batch(100, guard.Write{Value: []byte("form")})
	spare, keys := storetest.Batch(6, guard.Write{Value: []byte("x"), Expendable: true})
	storetest.Apply(t, store, kept...)
	storetest.Apply(t, store, spare[:3]...)
	storetest.Apply(t, store,
		guard.Write{Op: guard.Renew, Key: keys[0], Value: []byte("y")},
		guard.Write{Op: guard.Renew, Key: keys[1], Value: []byte("y"), Expendable: true})
	storetest.Apply(t, store, spare[3:5]...)

	assert.Equal(t, []string{"x", "x", "", "x", "x", ""}, storetest.Get(t, store, keys...))
	assert.NotContains(t, storetest.Get(t, store, keptKeys...), "")
}

func TestMemoryStaysBounded(t *testing.T) {
	var clock storetest.Clock
	store := New(WithClock(clock.Now))
	rewritten := guard.Write{Op: guard.Replace, Value: make([]byte, 100), Expendable: true}
	for range 500 {
		writes, _ := storetest.Batch(100, guard.Write{Value: make([]byte, 100), TTL: 10 * time.Second})
		storetest.Apply(t, store, append(writes, rewritten, rewritten, rewritten)...)
		clock.Advance(time.Second)
	}
	assert.Less(t, len(store.records), 4000, "1,100 records are live")
	assert.Len(t, store.large, len(store.records))
	assert.Less(t, len(store.queue), 2*sweepStep)
	assert.Equal(t, recordOverhead+100, store.expendableBytes)
}

func BenchmarkStore(b *testing.B) {
	storetest.Bench(b, New(), func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	})
}
