// Package clock tells a limiter the time, as a duration since an origin.
//
// Reading the time is most of what a decision costs. So the default clock scales the CPU's cycle counter
// (TSC) where Linux itself uses that as its clock source, and reads the monotonic clock elsewhere.
package clock

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/word"
)

// processStart is the origin of the default clock.
var processStart = time.Now()

// Clock is one limiter's time.
type Clock struct {
	usesCounter bool
	manual      bool             // the user supplies the time, with WithClock
	source      func() time.Time // nil for the default clock
	origin      time.Time
	earliest    word.Word // the latest time given to NeverBefore
	lastCharge  word.Word // kept for a manual clock only

	wall atomic.Pointer[wallState] // nil until the wall clock has moved against this one
}

// New returns a clock that reads now, or a default clock if now is nil.
func New(now func() time.Time) *Clock {
	c := Shared(now)
	if c.IsDefault() {
		return &Clock{usesCounter: c.usesCounter, origin: c.origin}
	}
	return c
}

// Shared is New, but returns the same default clock each time. It is for callers that never call NeverBefore.
func Shared(now func() time.Time) *Clock {
	switch {
	case now != nil:
		return &Clock{manual: true, source: now, origin: now()}
	case InBubble():
		return &Clock{source: time.Now, origin: time.Now()}
	}
	return sharedDefault()
}

var sharedDefault = sync.OnceValue(func() *Clock {
	return &Clock{usesCounter: kernelUsesCounter(), origin: processStart.Round(0)}
})

// InBubble reports whether the caller runs in a testing/synctest bubble.
func InBubble() bool {
	now := time.Now()
	return now == now.Round(0) //nolint:staticcheck // Only in a bubble does time.Now lack a monotonic reading, which Equal ignores.
}

// Origin is the wall time at which Now was 0, as the wall clock stood when the clock was made.
func (c *Clock) Origin() time.Time { return c.origin }

// Manual reports whether the time is the user's, which may be read only inside the user's own calls.
func (c *Clock) Manual() bool { return c.manual }

// IsDefault reports whether the clock is neither the user's nor a synctest bubble's.
func (c *Clock) IsDefault() bool { return c.source == nil }

// UsesCounter reports whether the clock reads the cycle counter. If so, a hot path may inline
// Scale(Counter()), and call Now only if that fails.
func (c *Clock) UsesCounter() bool { return c.usesCounter }

// Now returns the time, which is never negative. The CPU may read the cycle counter some nanoseconds before
// an earlier load has finished; [Clock.Ordered] prevents that.
func (c *Clock) Now() time.Duration {
	if c.usesCounter {
		if now, ok := Scale(Counter()); ok {
			return now
		}
		return max(recalibrate(), 0)
	}
	if c.source == nil {
		// Negative only when a clock built outside a synctest bubble is read inside one.
		return max(time.Since(processStart), 0)
	}
	return max(c.source().Sub(c.origin), c.Earliest())
}

// Ordered is Now, read only after every load before it has finished.
func (c *Clock) Ordered() time.Duration {
	if c.usesCounter {
		fence()
	}
	return c.Now()
}

// Earliest is the latest time given to [Clock.NeverBefore].
func (c *Clock) Earliest() time.Duration { return time.Duration(c.earliest.Load()) }

// NeverBefore keeps a manual clock from going back past t. A store calls it before it drops a key that was idle at t.
// At an earlier time that key may still have had units in use, which it would then get back for free.
func (c *Clock) NeverBefore(t time.Duration) { c.earliest.StoreMax(uint64(max(t, 0))) }

// NoteCharge records that a charge was made at t, if the clock is one that can step back.
func (c *Clock) NoteCharge(t time.Duration) {
	if c.manual {
		c.lastCharge.StoreMax(uint64(t))
	}
}

// AfterCharges returns now, or the time of the last charge if the clock has since stepped back. Code that
// gives existing charges a new time must use it, or a step back would make them expire sooner.
func (c *Clock) AfterCharges(now time.Duration) time.Duration {
	return max(now, time.Duration(c.lastCharge.Load()))
}
