// Package recent is a cache, bounded by weight, that keeps what was used lately.
//
// A request makes many lookups, so a hit must cost no more than a map read. An entry has only the
// number of the generation in which it was last used, and the oldest generations are dropped whole.
package recent

import "sync"

const (
	// A generation ends when it has this share of the limit, and a sweep frees at least as much.
	generations = 8
	// An entry that goes unused for this many generations may be dropped although there is room.
	maxAge = 1 << 11
)

// Cache is safe for concurrent use.
type Cache[K comparable, V any] struct {
	limit int

	mu      sync.Mutex
	entries map[K]entry[V]
	weight  int
	// weights has that of each generation from oldest on. The last is the current one.
	weights []int
	oldest  uint32
}

type entry[V any] struct {
	value      V
	weight     int32
	generation uint32
}

// New returns a cache whose entries weigh about limit at most.
func New[K comparable, V any](limit int) *Cache[K, V] {
	return &Cache[K, V]{limit: limit, entries: map[K]entry[V]{}, weights: []int{0}}
}

// Get returns the value of key and counts that as a use.
func (c *Cache[K, V]) Get(key K) (V, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	e, ok := c.entries[key]
	if ok && int(e.generation-c.oldest) != len(c.weights)-1 {
		c.uncount(e)
		c.put(key, e)
	}
	return e.value, ok
}

// Put sets the value of key.
func (c *Cache[K, V]) Put(key K, value V, weight int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e, ok := c.entries[key]; ok {
		c.uncount(e)
	}
	c.put(key, entry[V]{value: value, weight: int32(weight)})
}

// Delete forgets key.
func (c *Cache[K, V]) Delete(key K) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e, ok := c.entries[key]; ok {
		c.uncount(e)
		delete(c.entries, key)
	}
}

func (c *Cache[K, V]) uncount(e entry[V]) {
	c.weight -= int(e.weight)
	c.weights[e.generation-c.oldest] -= int(e.weight)
}

func (c *Cache[K, V]) put(key K, e entry[V]) {
	if c.weights[len(c.weights)-1] >= c.limit/generations {
		c.weights = append(c.weights, 0)
	}
	current := len(c.weights) - 1
	e.generation = c.oldest + uint32(current)
	c.entries[key] = e
	c.weights[current] += int(e.weight)
	c.weight += int(e.weight)
	if c.weight > c.limit {
		count := 0
		for left := c.weight; left > c.limit-c.limit/generations && count < current; count++ {
			left -= c.weights[count]
		}
		c.drop(count)
	} else if len(c.weights) > 2*maxAge {
		c.drop(maxAge)
	}
}

// drop forgets the entries of the count oldest generations.
func (c *Cache[K, V]) drop(count int) {
	for key, e := range c.entries {
		if int(e.generation-c.oldest) < count {
			c.weight -= int(e.weight)
			delete(c.entries, key)
		}
	}
	c.weights, c.oldest = append(c.weights[:0], c.weights[count:]...), c.oldest+uint32(count)
}
