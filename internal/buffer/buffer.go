// Package buffer recycles the byte slices that hold bodies, which would otherwise be most of the
// garbage that the mesh makes.
package buffer

import (
	"math/bits"
	"sync"
)

// Each doubling of size has four classes, so that a buffer wastes at most a quarter of its length.
const (
	smallest = 1 << 10
	largest  = 1 << 26
)

var pools [4 * 28]sync.Pool

func class(n int) (index, size int) {
	n = max(n, smallest) - 1
	shift := bits.Len(uint(n)) - 3
	steps := n>>shift + 1
	return 4*shift + steps - 5, steps << shift
}

// Get returns n bytes of any content.
func Get(n int) *[]byte {
	if n > largest {
		return new(make([]byte, n))
	}
	index, size := class(n)
	if b, ok := pools[index].Get().(*[]byte); ok {
		*b = (*b)[:n]
		return b
	}
	return new(make([]byte, n, size))
}

// Put takes back a buffer, if b is not nil. Nothing may refer to its bytes afterwards.
func Put(b *[]byte) {
	if b == nil || cap(*b) > largest {
		return
	}
	if index, size := class(cap(*b)); size == cap(*b) {
		pools[index].Put(b)
	}
}

// Grow returns a buffer with the content of b, which may be nil, and room for n more bytes.
func Grow(b *[]byte, n int) *[]byte {
	var held []byte
	if b != nil {
		if held = *b; cap(held)-len(held) >= n {
			return b
		}
	}
	grown := Get(max(len(held)+n, 2*len(held)))
	*grown = append((*grown)[:0], held...)
	Put(b)
	return grown
}
