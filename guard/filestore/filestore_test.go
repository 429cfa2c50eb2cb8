package filestore

import (
	"bytes"
	"context"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	bolt "go.etcd.io/bbolt"

	"github.com/prefixmesh/prefixmesh/guard"
	"github.com/prefixmesh/prefixmesh/guard/memstore"
	"github.com/prefixmesh/prefixmesh/guard/storetest"
)

func open(t testing.TB, dir string, opts ...Option) *Store {
	t.Helper()
	store, err := Open(dir, opts...)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, store.Close()) })
	return store
}

func fileSize(t testing.TB, dir string) int {
	info, err := os.Stat(filepath.Join(dir, fileName))
	require.NoError(t, err)
	return int(info.Size())
}

func inspect(t testing.TB, store *Store, measure func(*bolt.Tx) int) (n int) {
	require.NoError(t, store.db.View(func(tx *bolt.Tx) error {
		n = measure(tx)
		return nil
	}))
	return n
}

func TestContract(t *testing.T) {
	var clock storetest.Clock
	dir := t.TempDir()
	store := open(t, dir, WithClock(clock.Now))
	storetest.Run(t, store, clock.Advance)
	assert.False(t, store.Shared())
	require.NoError(t, store.Close())
	open(t, dir)
}

// The store is small, so the journal is merged all the while, and large batches go round it.
func TestAgreesWithTheMemoryStoreThroughMergesAndRestarts(t *testing.T) {
	var clock storetest.Clock
	random, dir := rand.New(rand.NewPCG(1, 1)), t.TempDir()
	model, store := memstore.New(memstore.WithClock(clock.Now)), open(t, dir, WithClock(clock.Now), WithMaxBytes(32<<20))
	_, keys := storetest.Batch(3000, guard.Write{})
	for step := range 400 {
		writes := make([]guard.Write, []int{1, 5, 40, 300, 1500}[random.IntN(5)])
		for i := range writes {
			writes[i] = guard.Write{
				Op: guard.Op(random.IntN(4)), Key: keys[random.IntN(len(keys))], Expendable: random.IntN(2) == 0,
				Value: bytes.Repeat([]byte{byte('a' + random.IntN(2))}, []int{6, 200}[random.IntN(2)]), TTL: time.Duration(random.IntN(4)) * time.Hour,
			}
		}
		want, got := storetest.Apply(t, model, writes...), storetest.Apply(t, store, writes...)
		for i, w := range writes {
			require.Equal(t, want[i], got[i], "step %d, write %d of %d: op %d", step, i, len(writes), w.Op)
		}
		switch random.IntN(20) {
		case 0:
			clock.Advance(37 * time.Minute)
		case 1:
			require.NoError(t, store.Close())
			store = open(t, dir, WithClock(clock.Now), WithMaxBytes(32<<20))
		}
		require.True(t, slices.Equal(storetest.Get(t, model, keys...), storetest.Get(t, store, keys...)), "step %d", step)
	}
	assert.Greater(t, inspect(t, store, func(tx *bolt.Tx) int { return int(newTxn(tx).mergedRow()) }), 100)
}

func TestWritesAreInTheFileWhenApplyReturns(t *testing.T) {
	dir, copied := t.TempDir(), filepath.Join(t.TempDir(), "copy")
	writes, keys := storetest.Batch(2, guard.Write{Value: []byte("form"), TTL: time.Hour})
	storetest.Apply(t, open(t, dir), writes...)
	require.NoError(t, os.CopyFS(copied, os.DirFS(dir))) // What a killed process leaves.
	assert.Equal(t, []string{"form", "form"}, storetest.Get(t, open(t, copied), keys...))
}

func TestCallsAfterCloseFail(t *testing.T) {
	store := open(t, t.TempDir())
	require.NoError(t, store.Close())
	_, err := store.Get(t.Context(), make([]guard.Key, 1))
	assert.ErrorIs(t, err, ErrClosed)
	_, err = store.Apply(t.Context(), nil)
	assert.ErrorIs(t, err, ErrClosed)
}

func TestStalledCommit(t *testing.T) {
	store := open(t, t.TempDir())
	writes, keys := storetest.Batch(52, guard.Write{Value: []byte("form")})
	storetest.Apply(t, store, writes[0])
	commits := inspect(t, store, (*bolt.Tx).ID)
	stall, err := store.db.Begin(true)
	require.NoError(t, err)

	var wg sync.WaitGroup
	for _, w := range writes[2:] {
		wg.Go(func() {
			_, err := store.Apply(t.Context(), []guard.Write{w})
			assert.NoError(t, err)
		})
	}
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	_, err = store.Apply(ctx, writes[1:2])
	assert.ErrorIs(t, err, context.DeadlineExceeded)
	assert.Equal(t, []string{"form"}, storetest.Get(t, store, keys[0]), "reads go on")

	require.NoError(t, stall.Rollback())
	wg.Wait()
	assert.Equal(t, []string{""}, storetest.Get(t, store, keys[1]), "a write whose caller gave up is not made later")
	assert.NotContains(t, storetest.Get(t, store, keys[2:]...), "")
	assert.Less(t, inspect(t, store, (*bolt.Tx).ID)-commits, 10, "fifty calls share a few commits")
}

func TestSweepRemovesExpiredRecords(t *testing.T) {
	var clock storetest.Clock
	store := open(t, t.TempDir(), WithClock(clock.Now), func(s *Store) { s.sweepEvery = time.Millisecond })
	brief, _ := storetest.Batch(5000, guard.Write{Value: make([]byte, 200), TTL: time.Minute, Expendable: true})
	lasting := guard.Write{Value: []byte("form"), TTL: time.Hour}
	storetest.Apply(t, store, append(brief, lasting)...)
	clock.Advance(mergeAge)

	require.Eventually(t, func() bool {
		return inspect(t, store, func(tx *bolt.Tx) int { return newTxn(tx).used }) == recordOverhead+4
	}, 20*time.Second, 5*time.Millisecond)
	assert.Zero(t, inspect(t, store, func(tx *bolt.Tx) int { return newTxn(tx).blobs.Stats().KeyN }))
	assert.Equal(t, []string{"form"}, storetest.Get(t, store, lasting.Key))
}

func TestSizeIsBounded(t *testing.T) {
	for _, size := range []int{6, 2100, 100 << 10} {
		var clock storetest.Clock
		dir := t.TempDir()
		store := open(t, dir, WithMaxBytes(leastMaxBytes), WithClock(clock.Now))
		perBatch := min(1000, 1+(200<<10)/size)
		batches := leastMaxBytes / 2 / (perBatch * (size + recordOverhead))

		var spare []guard.Key
		for range batches {
			writes, keys := storetest.Batch(perBatch, guard.Write{Value: make([]byte, size), Expendable: true})
			storetest.Apply(t, store, writes...)
			spare = append(spare, keys...)
		}
		assert.Empty(t, storetest.Get(t, store, spare[0])[0], "the oldest is evicted")
		assert.NotContains(t, storetest.Get(t, store, spare[len(spare)*4/5:]...), "", "the newest stay")

		var forms []guard.Key
		var refused []guard.Write
		for refused == nil {
			writes, keys := storetest.Batch(perBatch, guard.Write{Value: make([]byte, size), TTL: time.Hour})
			if _, err := store.Apply(t.Context(), writes); err != nil {
				require.ErrorIs(t, err, ErrFull)
				refused = writes
			} else {
				forms = append(forms, keys...)
			}
		}
		assert.Greater(t, len(forms)*(size+recordOverhead), leastMaxBytes/4)
		assert.NotContains(t, storetest.Get(t, store, forms...), "", "no form is dropped")
		assert.Empty(t, storetest.Get(t, store, spare[len(spare)-1])[0])
		assert.LessOrEqual(t, fileSize(t, dir), leastMaxBytes)

		tooMuch := guard.Write{Key: storetest.NewKey(), Value: make([]byte, size+1), Expendable: true}
		storetest.Apply(t, store, tooMuch)
		assert.Empty(t, storetest.Get(t, store, tooMuch.Key)[0], "an expendable record that does not fit is dropped")

		_, err := store.Apply(t.Context(), append(refused, guard.Write{Op: guard.Renew, Key: forms[0], Value: []byte("x")}))
		require.ErrorIs(t, err, ErrFull)
		clock.Advance(2 * time.Hour)
		storetest.Apply(t, store, refused[len(refused)-1])
		assert.Len(t, storetest.Get(t, store, forms[0])[0], size, "a full store still renews")
		require.NoError(t, store.Close())
		open(t, dir)
	}
}

func BenchmarkStore(b *testing.B) {
	store := open(b, b.TempDir())
	storetest.Bench(b, store, func() int { return inspect(b, store, func(tx *bolt.Tx) int { return int(tx.Size()) }) })
}
