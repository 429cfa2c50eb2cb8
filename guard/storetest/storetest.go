// Package storetest is the contract of guard.Store as tests and benchmarks, for any implementation.
package storetest

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/prefixmesh/prefixmesh/guard"
)

// shortTTL is short enough to wait for on a store whose clock cannot be moved.
const shortTTL = 200 * time.Millisecond

// Run checks store against the contract, using only keys of its own. wait lets that much time pass
// on the store's clock.
func Run(t *testing.T, store guard.Store, wait func(time.Duration)) {
	s := suite{store, wait}
	t.Run("empty calls", s.emptyCalls)
	t.Run("the first writer wins", s.firstWriterWins)
	t.Run("writes apply in order", s.order)
	t.Run("values come back as written", s.values)
	t.Run("remove compares", s.remove)
	t.Run("lifetimes", s.lifetimes)
	t.Run("a large batch", s.largeBatch)
	t.Run("racing writers agree", s.race)
}

// NewKey returns a random key.
func NewKey() (key guard.Key) {
	_, _ = rand.Read(key[:]) // It never fails.
	return key
}

// Apply performs writes that must succeed, and returns what they found, with "" for nothing.
func Apply(t testing.TB, store guard.Store, writes ...guard.Write) []string {
	t.Helper()
	found, err := store.Apply(t.Context(), writes)
	require.NoError(t, err)
	return texts(t, found, len(writes))
}

// Get reads keys, and returns their values, with "" for none.
func Get(t testing.TB, store guard.Store, keys ...guard.Key) []string {
	t.Helper()
	values, err := store.Get(t.Context(), keys)
	require.NoError(t, err)
	return texts(t, values, len(keys))
}

func texts(t testing.TB, values [][]byte, want int) []string {
	t.Helper()
	require.Len(t, values, want)
	out := make([]string, len(values))
	for i, value := range values {
		require.True(t, value == nil || len(value) > 0, "no value must be nil, not empty")
		out[i] = string(value)
	}
	return out
}

// Batch returns n writes like w under new keys, and those keys.
func Batch(n int, w guard.Write) ([]guard.Write, []guard.Key) {
	writes, keys := make([]guard.Write, n), make([]guard.Key, n)
	for i := range n {
		w.Key = NewKey()
		writes[i], keys[i] = w, w.Key
	}
	return writes, keys
}

// A Clock moves only when told to. Its zero value is ready to use.
type Clock struct {
	mu      sync.Mutex
	elapsed time.Duration
}

// Now returns the clock's time.
func (c *Clock) Now() time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	return time.Unix(1_800_000_000, 0).Add(c.elapsed)
}

// Advance moves the clock on.
func (c *Clock) Advance(d time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.elapsed += d
}

type suite struct {
	store guard.Store
	wait  func(time.Duration)
}

func write(op guard.Op, key guard.Key, value string, ttl time.Duration) guard.Write {
	w := guard.Write{Op: op, Key: key, TTL: ttl}
	if value != "" {
		w.Value = []byte(value)
	}
	return w
}

func (s suite) emptyCalls(t *testing.T) {
	assert.Empty(t, Get(t, s.store))
	assert.Empty(t, Apply(t, s.store))
	assert.Equal(t, []string{"", ""}, Get(t, s.store, NewKey(), NewKey()))
}

func (s suite) firstWriterWins(t *testing.T) {
	for _, op := range []guard.Op{guard.Create, guard.Renew} {
		key := NewKey()
		assert.Equal(t, []string{""}, Apply(t, s.store, write(op, key, "first", time.Hour)))
		assert.Equal(t, []string{"first"}, Apply(t, s.store, write(op, key, "second", time.Hour)))
		assert.Equal(t, []string{"first", "", "first"}, Get(t, s.store, key, NewKey(), key))
	}
}

func (s suite) order(t *testing.T) {
	key := NewKey()
	found := Apply(t, s.store,
		write(guard.Create, key, "a", 0), write(guard.Renew, key, "b", time.Hour), write(guard.Replace, key, "c", 0),
		write(guard.Create, key, "d", 0), write(guard.Remove, key, "c", 0), write(guard.Create, key, "e", 0))
	assert.Equal(t, []string{"", "a", "", "c", "", ""}, found)
	assert.Equal(t, []string{"e"}, Get(t, s.store, key))
}

func (s suite) values(t *testing.T) {
	key := NewKey()
	var earlier, earlierCopy []byte
	for i, size := range []int{1, 6, 14, 15, 128, 129, 5000, 1 << 20, 6} {
		value := make([]byte, size)
		_, _ = rand.Read(value[1:])
		Apply(t, s.store, guard.Write{Op: guard.Replace, Key: key, Value: value, TTL: time.Hour, Expendable: i%2 == 0})
		got, err := s.store.Get(t.Context(), []guard.Key{key})
		require.NoError(t, err)
		assert.True(t, bytes.Equal(value, got[0]), "size %d", size)
		assert.True(t, Apply(t, s.store, write(guard.Renew, key, "other", 0))[0] == string(value), "size %d", size)
		assert.True(t, bytes.Equal(earlier, earlierCopy), "a later write changed a value already returned")
		earlier, earlierCopy = got[0], bytes.Clone(got[0])
	}
}

func (s suite) remove(t *testing.T) {
	writes, keys := Batch(3, guard.Write{Value: []byte("held")})
	Apply(t, s.store, writes...)
	found := Apply(t, s.store, write(guard.Remove, keys[0], "other", 0), write(guard.Remove, keys[1], "held", 0),
		write(guard.Remove, keys[2], "", 0), write(guard.Remove, NewKey(), "held", 0))
	assert.Equal(t, []string{"", "", "", ""}, found)
	assert.Equal(t, []string{"held", "", ""}, Get(t, s.store, keys...))
}

func (s suite) lifetimes(t *testing.T) {
	const century = 100 * 365 * 24 * time.Hour
	cases := []struct {
		name      string
		first     time.Duration
		op        guard.Op
		second    time.Duration
		remaining string
	}{
		{"create does not extend", shortTTL, guard.Create, time.Hour, ""},
		{"create does not shorten", 0, guard.Create, shortTTL, "old"},
		{"renew extends", 2 * shortTTL, guard.Renew, century, "old"},
		{"renew for ever", 2 * shortTTL, guard.Renew, 0, "old"},
		{"renew shortens", 0, guard.Renew, shortTTL, ""},
		{"replace extends", shortTTL, guard.Replace, 0, "new"},
		{"replace shortens", time.Hour, guard.Replace, shortTTL, ""},
	}
	var writes []guard.Write
	for _, c := range cases {
		key := NewKey()
		writes = append(writes, write(guard.Create, key, "old", c.first), write(c.op, key, "new", c.second))
	}
	Apply(t, s.store, writes...)
	s.wait(2*shortTTL + 50*time.Millisecond)
	for i, c := range cases {
		key := writes[2*i].Key
		assert.Equal(t, c.remaining, Get(t, s.store, key)[0], c.name)
		assert.Equal(t, c.remaining, Apply(t, s.store, write(guard.Create, key, "again", time.Hour))[0], c.name)
	}
}

func (s suite) largeBatch(t *testing.T) {
	writes, keys := Batch(5000, guard.Write{TTL: time.Hour})
	want := make([]string, len(writes))
	for i := range writes {
		want[i] = fmt.Sprint("value ", i)
		writes[i].Value = []byte(want[i])
	}
	assert.Equal(t, make([]string, len(writes)), Apply(t, s.store, writes...))
	assert.Equal(t, want, Get(t, s.store, keys...))
	assert.Equal(t, want, Apply(t, s.store, writes...))
}

func (s suite) race(t *testing.T) {
	const writers = 16
	_, keys := Batch(20, guard.Write{})
	var found [writers][][]byte
	var wg sync.WaitGroup
	for w := range writers {
		wg.Go(func() {
			var writes []guard.Write
			for _, key := range keys {
				writes = append(writes, write(guard.Create, key, fmt.Sprint(w), time.Hour))
			}
			var err error
			found[w], err = s.store.Apply(t.Context(), writes)
			assert.NoError(t, err)
		})
	}
	wg.Wait()
	require.False(t, t.Failed())
	for k, winner := range Get(t, s.store, keys...) {
		for w := range writers {
			if fmt.Sprint(w) == winner {
				assert.Nil(t, found[w][k])
			} else {
				assert.Equal(t, winner, string(found[w][k]))
			}
		}
	}
}
