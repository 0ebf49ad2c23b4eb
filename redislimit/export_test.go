package redislimit

import (
	"time"

	"github.com/sluice/sluice/internal/clock"
)

// WithClock has the script take the time from now, and not from the server.
func WithClock(now func() time.Time) Option { return func(c *config) { c.clock = now } }

// RememberRefusals turns the memory of refusals on or off. No call may be under way.
func (l *Limiter) RememberRefusals(on bool) {
	if !on {
		l.refusals = nil
	} else if l.refusals == nil {
		l.refusals = newRefusals()
	}
}

// SkewLocalClock moves this machine's clock, and leaves the server's alone.
func (l *Limiter) SkewLocalClock(by time.Duration) {
	var skew time.Duration
	l.clock = clock.New(func() time.Time { return time.Now().Add(skew) })
	skew = by
}
