package recent

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestKeepsWhatIsUsedWithinItsLimit(t *testing.T) {
	c := New[int, int](100)
	for i := range 1000 {
		c.Put(i, i, 10)
		_, ok := c.Get(0)
		assert.True(t, ok)
		assert.LessOrEqual(t, len(c.entries), 10)
	}
	_, ok := c.Get(1)
	assert.False(t, ok)
	c.Delete(0)
	_, ok = c.Get(0)
	assert.False(t, ok)
	assert.Equal(t, 10*len(c.entries), c.weight)
}

func TestKeysUsedInRotationAllStayIfTheyFit(t *testing.T) {
	c := New[int, int](1000)
	for i := range 90 {
		c.Put(i, i, 10)
	}
	for i := range 100_000 {
		value, ok := c.Get(i % 90)
		require.True(t, ok)
		require.Equal(t, i%90, value)
	}
	assert.LessOrEqual(t, len(c.weights), 2*maxAge)
}

func TestAnEntryOverTheLimitGivesWayToTheNext(t *testing.T) {
	c := New[int, int](100)
	c.Put(1, 1, 500)
	c.Put(2, 2, 10)
	_, ok := c.Get(1)
	assert.False(t, ok)
	assert.Equal(t, 10, c.weight)
}
