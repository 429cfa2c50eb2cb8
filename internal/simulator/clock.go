package simulator

import (
	"sync/atomic"
	"time"
)

// A Clock is virtual time, for Config.Now. The zero value stands at the start of 2027 and is safe for
// concurrent use.
type Clock struct{ elapsed atomic.Int64 }

// Now returns the virtual time.
func (c *Clock) Now() time.Time {
	return time.Date(2027, time.January, 1, 0, 0, 0, 0, time.UTC).Add(time.Duration(c.elapsed.Load()))
}

// Advance moves the clock forward by d.
func (c *Clock) Advance(d time.Duration) { c.elapsed.Add(int64(d)) }
