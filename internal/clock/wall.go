package clock

// A limiter's time is monotonic: it stops while the machine sleeps, and ignores steps of the wall clock. Its
// drift is how far the wall clock has moved against it since the clock was made.

import (
	"cmp"
	"sync/atomic"
	"time"
)

const (
	// A smaller change of drift is taken for the delay between reading the two clocks.
	driftTolerance = 20 * time.Millisecond

	// A window's time jumps ahead by at most this at one step, and in all. So setting the clock of a machine that
	// booted in 1970 does not use up the 25 years that an algorithm can count, and later steps are still followed.
	maxJump  = 366 * 24 * time.Hour
	maxAhead = 10 * maxJump
)

// wallState is what a clock has seen of the wall clock. It is immutable.
type wallState struct {
	drift, maxDrift time.Duration
	ahead           time.Duration // how far the windows' time has followed the rises of maxDrift
}

func (w wallState) after(drift time.Duration) *wallState {
	jump := min(max(drift-w.maxDrift, 0), maxJump)
	return &wallState{drift, max(drift, w.maxDrift), min(w.ahead+jump, maxAhead)}
}

var noDrift wallState

// simulatedStep is added to every reading of the wall clock. Only tests set it.
var simulatedStep atomic.Int64

// SimulateWallStep makes every clock see the wall clock step by d. It is for tests, which cannot set the
// machine's clock.
func SimulateWallStep(d time.Duration) { simulatedStep.Add(int64(d)) }

// WallShift implements step.WallClock. It must not be called on a manual clock, which is its own wall clock.
//
// When the wall clock moves forward, so does the window's time. When it moves back, the window's time goes
// back by less than a period, just enough to be aligned again. The current window then lasts longer, so
// nothing is granted, and a large step does not lock anybody out for its whole length. Further steps back, or
// forward to make up for them, can shorten a window again, but never make more windows than have really passed.
// The result is never negative.
func (c *Clock) WallShift(per time.Duration) time.Duration {
	seen := c.wall.Load()
	w := cmp.Or(seen, &noDrift)
	// The goroutine may be descheduled between the readings of the two clocks, so a change is measured twice.
	if drift := c.measureDrift(); (drift-w.drift).Abs() > driftTolerance && (c.measureDrift()-drift).Abs() <= driftTolerance {
		c.wall.CompareAndSwap(seen, w.after(drift))
		w = c.wall.Load()
	}
	return w.ahead + per - ((w.ahead-w.drift%per)%per+per)%per
}

// WindowOfLastDrop implements step.WallClock.
func (c *Clock) WindowOfLastDrop(per, shift time.Duration) time.Duration {
	if c.Earliest() == 0 {
		return 0
	}
	dropped := c.Earliest() + shift
	return dropped - (time.Duration(c.origin.UnixNano())%per+per+dropped%per)%per
}

func (c *Clock) measureDrift() time.Duration {
	return time.Now().Round(0).Add(time.Duration(simulatedStep.Load())).Sub(c.origin.Add(c.Now()))
}
