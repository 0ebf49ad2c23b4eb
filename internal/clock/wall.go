package clock

// A limiter's time is monotonic: it stops while the machine sleeps, and ignores steps of the wall clock. Its
// drift is how far the wall clock has moved against it since the clock was made.

import (
	"sync/atomic"
	"time"
)

const (
	// A smaller change of drift is taken for the delay between reading the two clocks.
	driftTolerance = 20 * time.Millisecond

	// A window's time jumps ahead by at most this in all, so that setting the clock of a machine that
	// booted in 1970 does not use up the 25 years that an algorithm can count.
	maxJump = 366 * 24 * time.Hour
)

// simulatedStep is added to every reading of the wall clock. Only tests set it.
var simulatedStep atomic.Int64

// SimulateWallStep makes every clock see the wall clock step by d. It is for tests, which cannot set the
// machine's clock.
func SimulateWallStep(d time.Duration) { simulatedStep.Add(int64(d)) }

// WallShift implements step.WallClock. It must not be called on a manual clock, which is its own wall clock.
//
// When the wall clock moves forward, so does the window's time. When it moves back, the window's time goes
// back by less than a period, just enough to be aligned again. The current window then lasts longer, so
// nothing is granted, and a large step does not lock anybody out for its whole length. A step forward that
// only makes up for a step back grants nothing either. The result is never negative.
func (c *Clock) WallShift(per time.Duration) time.Duration {
	drift := time.Duration(c.drift.Load())
	// The goroutine may be descheduled between the readings of the two clocks, so a change is measured twice.
	if measured := c.measureDrift(); (measured-drift).Abs() > driftTolerance && (c.measureDrift()-measured).Abs() <= driftTolerance {
		drift = measured
		c.drift.Store(int64(drift))
	}
	c.maxDrift.StoreMax(uint64(min(max(drift, 0), maxJump)))
	ahead := time.Duration(c.maxDrift.Load())
	return ahead + per - ((ahead-drift%per)%per+per)%per
}

func (c *Clock) measureDrift() time.Duration {
	return time.Now().Round(0).Add(time.Duration(simulatedStep.Load())).Sub(c.origin.Add(c.Now()))
}
