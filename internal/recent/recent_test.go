package recent

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestKeepsWhatIsUsedWithinItsLimit(t *testing.T) {
	c := New[int, int](100)
	for i := range 1000 {
		c.Put(i, i, 10)
		_, ok := c.Get(0)
		assert.True(t, ok)
		assert.LessOrEqual(t, len(c.young)+len(c.old), 10)
	}
	_, ok := c.Get(1)
	assert.False(t, ok)
	c.Delete(0)
	_, ok = c.Get(0)
	assert.False(t, ok)
}
