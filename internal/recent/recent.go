// Package recent is a cache, bounded by weight, that keeps what was used lately.
//
// A request makes hundreds of lookups, so a hit must cost no more than a map read. Entries live in
// two generations and the older one is dropped whole, which needs no list or counter per entry.
package recent

import "sync"

// Cache is safe for concurrent use.
type Cache[K comparable, V any] struct {
	limit int

	mu         sync.Mutex
	young, old map[K]entry[V]
	weight     int // of young
}

type entry[V any] struct {
	value  V
	weight int
}

// New returns a cache whose entries weigh about limit at most.
func New[K comparable, V any](limit int) *Cache[K, V] {
	return &Cache[K, V]{limit: limit / 2, young: map[K]entry[V]{}}
}

// Get returns the value of key and counts that as a use.
func (c *Cache[K, V]) Get(key K) (V, bool) {
	c.mu.Lock()
	e, ok := c.young[key]
	if !ok {
		if e, ok = c.old[key]; ok {
			c.put(key, e)
		}
	}
	c.mu.Unlock()
	return e.value, ok
}

// Put sets the value of key.
func (c *Cache[K, V]) Put(key K, value V, weight int) {
	c.mu.Lock()
	c.weight -= c.young[key].weight
	c.put(key, entry[V]{value, weight})
	c.mu.Unlock()
}

// Delete forgets key.
func (c *Cache[K, V]) Delete(key K) {
	c.mu.Lock()
	c.weight -= c.young[key].weight
	delete(c.young, key)
	delete(c.old, key)
	c.mu.Unlock()
}

func (c *Cache[K, V]) put(key K, e entry[V]) {
	delete(c.old, key)
	if c.weight+e.weight > c.limit {
		clear(c.old)
		c.young, c.old, c.weight = c.old, c.young, 0
		if c.young == nil {
			c.young = map[K]entry[V]{}
		}
	}
	c.young[key] = e
	c.weight += e.weight
}
