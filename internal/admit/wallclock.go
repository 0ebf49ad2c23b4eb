package admit

import (
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/clock"
)

// wallClock reads Unix time as the limiters' monotonic clock plus an offset, because time.Now would be a
// tenth of the middleware's cost. It measures the offset again each second, to follow the system clock.
type wallClock struct {
	clock                *clock.Clock
	offset, offsetExpiry atomic.Int64
}

func (c *wallClock) sinceEpoch() time.Duration {
	now := c.clock.Now()
	if int64(now) >= c.offsetExpiry.Load() {
		wall := time.Now().UnixNano()
		now = c.clock.Now()
		// The offset is stored first, so a goroutine that sees the new expiry also sees the new offset.
		c.offset.Store(wall - int64(now))
		c.offsetExpiry.Store(int64(now + time.Second))
	}
	return now + time.Duration(c.offset.Load())
}
