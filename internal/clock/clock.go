// Package clock tells a limiter the time, as a duration since an origin.
//
// Reading the time is most of what a decision costs, so the default clock scales the CPU's cycle
// counter where Linux itself trusts it, and reads the monotonic clock elsewhere.
package clock

import (
	"time"

	"github.com/sluice/sluice/internal/word"
)

// processStart is the origin of every default clock, so that they share one calibration.
var processStart = time.Now()

// Clock is one limiter's time.
type Clock struct {
	counted bool             // the cycle counter is in use
	manual  bool             // the user supplies the time
	source  func() time.Time // nil for the default clock
	origin  time.Time
	floor   word.Word
	charged word.Word // the latest time of a charge, kept for a manual clock only
}

// New returns a clock that reads now, or the default clock if now is nil.
func New(now func() time.Time) *Clock {
	if now != nil {
		return &Clock{manual: true, source: now, origin: now()}
	}
	start := time.Now()
	if inBubble(start) {
		return &Clock{source: time.Now, origin: start}
	}
	return &Clock{counted: counterIsSafe(), origin: start.Round(0).Add(-start.Sub(processStart))}
}

// InBubble reports whether the caller runs in a testing/synctest bubble.
func InBubble() bool { return inBubble(time.Now()) }

// Only in a bubble does time.Now lack a monotonic reading.
func inBubble(now time.Time) bool { return now == now.Round(0) } //nolint:staticcheck // Equal ignores that reading.

// Origin is the wall time at which Now was 0. Windows align themselves to Unix time by it.
func (c *Clock) Origin() time.Time { return c.origin }

// Manual reports whether the time is the user's, which may be read only inside the user's own calls.
func (c *Clock) Manual() bool { return c.manual }

// Quick reports whether a hot path may read this clock as Scale(Counter()), and call Now only if that
// fails. Such a clock is the process's own, which neither steps back nor leaps ahead.
func (c *Clock) Quick() bool { return c.counted || !hasCounter && c.source == nil }

// Counted reports whether the clock reads the cycle counter. The CPU may do that some nanoseconds
// before loads that precede it have finished; [Clock.Ordered] does not.
func (c *Clock) Counted() bool { return c.counted }

// Now returns the time, which is never negative.
func (c *Clock) Now() time.Duration {
	if c.counted {
		if now, ok := Scale(Counter()); ok {
			return now
		}
		return max(reanchor(), 0)
	}
	if c.source == nil {
		// Negative only when a clock built outside a synctest bubble is read inside one.
		return max(time.Since(processStart), 0)
	}
	return max(c.source().Sub(c.origin), c.Floor())
}

// Ordered is Now, read only after every load before it has finished.
func (c *Clock) Ordered() time.Duration {
	fence()
	return c.Now()
}

// Floor is the latest time given to [Clock.NeverBefore].
func (c *Clock) Floor() time.Duration { return time.Duration(c.floor.Load()) }

// NeverBefore keeps Now from going back past t. A store calls it before it forgets a key that was
// idle at t, since at an earlier time that key may still have owed.
func (c *Clock) NeverBefore(t time.Duration) { c.floor.Raise(uint64(max(t, 0))) }

// Charged notes that a charge was judged at t, in case the clock is one that can step back.
func (c *Clock) Charged(t time.Duration) {
	if c.manual {
		c.charged.Raise(uint64(t))
	}
}

// Latest is Now, but never earlier than a charge. Whatever re-dates charges must use it, or a clock
// that has stepped back would make them older.
func (c *Clock) Latest() time.Duration { return max(c.Now(), time.Duration(c.charged.Load())) }
