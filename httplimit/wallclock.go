package httplimit

import (
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/clock"
)

// wallClock tells Unix time by the limiters' clock, which is several times cheaper than time.Now.
// It follows a step of the system's clock within a second.
type wallClock struct {
	clock             *clock.Clock
	offset, staleFrom atomic.Int64
}

func (c *wallClock) sinceEpoch() time.Duration {
	now := c.clock.Now()
	if int64(now) >= c.staleFrom.Load() {
		// The offset goes first: whoever sees the new staleFrom sees an offset as fresh.
		wall := time.Now().UnixNano()
		now = c.clock.Now()
		c.offset.Store(wall - int64(now))
		c.staleFrom.Store(int64(now + time.Second))
	}
	return now + time.Duration(c.offset.Load())
}
