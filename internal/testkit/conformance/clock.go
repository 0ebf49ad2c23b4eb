package conformance

import (
	"sync/atomic"
	"time"
)

// Clock is a fake clock that is safe for concurrent use.
type Clock struct {
	origin  time.Time
	elapsed atomic.Int64
}

// NewClock returns a clock that is stopped at origin.
func NewClock(origin time.Time) *Clock { return &Clock{origin: origin} }

// Now returns the time.
func (c *Clock) Now() time.Time { return c.origin.Add(c.Elapsed()) }

// Elapsed returns the time since the origin.
func (c *Clock) Elapsed() time.Duration { return time.Duration(c.elapsed.Load()) }

// Advance moves the clock by d, and returns the new time.
func (c *Clock) Advance(d time.Duration) time.Time {
	return c.origin.Add(time.Duration(c.elapsed.Add(int64(d))))
}

// Set puts the clock at a time since the origin.
func (c *Clock) Set(elapsed time.Duration) { c.elapsed.Store(int64(elapsed)) }
