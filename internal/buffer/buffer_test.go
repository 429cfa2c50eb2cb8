package buffer

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestBuffersFitAndWasteLittle(t *testing.T) {
	for n := 1; n < 4<<20; n += n/7 + 1 {
		b := Get(n)
		assert.Len(t, *b, n)
		assert.LessOrEqual(t, cap(*b), max(n+n/4+1, smallest))
		Put(b)
	}
	Put(Get(largest))
}

func TestGrowKeepsTheContent(t *testing.T) {
	b := Grow(nil, 1)
	*b = append(*b, "abc"...)
	b = Grow(b, 5000)
	assert.Equal(t, "abc", string(*b))
	assert.GreaterOrEqual(t, cap(*b), 5003)
}
