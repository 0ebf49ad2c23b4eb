package step

import (
	"sync/atomic"
	"time"
)

// wallCheckPeriod is how often an aligned window compares its time with the wall clock.
const wallCheckPeriod = time.Second

// WallClock is a clock whose time can drift from the wall clock, when that is stepped or the machine sleeps.
type WallClock interface {
	// WallShift returns what to add to the clock's time so that windows of this period start on time again.
	WallShift(per time.Duration) time.Duration

	// WindowOfLastDrop returns the start of the window in which the store last dropped a key, under this shift.
	// It is 0 if there has been no drop.
	WindowOfLastDrop(per, shift time.Duration) time.Duration
}

// Aligned is an Algorithm whose windows start at fixed wall times, such as midnight.
type Aligned interface {
	// FollowWall keeps the windows aligned with the wall clock. Call it before any other method.
	FollowWall(WallClock)
}

// WallTime converts a limiter's time to the time that an aligned window counts in. The two are the same
// unless FollowWall has been called. It implements [Aligned] for the algorithm that embeds it.
type WallTime struct {
	shift     atomic.Int64
	checkAt   atomic.Int64
	changedAt atomic.Int64

	// The time never goes back past floor. A key that was dropped has no state to show what it used before that.
	floor atomic.Int64

	clock   WallClock
	per     time.Duration
	horizon Horizon
}

// Init sets up a zero WallTime.
func (w *WallTime) Init(per time.Duration, horizon Horizon) {
	w.per, w.horizon = per, horizon
	w.checkAt.Store(int64(Never))
}

// FollowWall implements [Aligned].
func (w *WallTime) FollowWall(clock WallClock) {
	w.clock = clock
	w.checkAt.Store(0)
}

// Cached is At without a call, for the fast path. If it reports false, use At.
func (w *WallTime) Cached(now time.Duration) (time.Duration, bool) {
	fresh := int64(now) < w.checkAt.Load()
	now += time.Duration(w.shift.Load())
	return now, fresh && uint64(now) <= uint64(w.horizon)
}

// At returns the window's time, which lies within its horizon.
func (w *WallTime) At(now time.Duration) time.Duration {
	if shifted, ok := w.Cached(now); ok {
		return shifted
	}
	now = w.horizon.Clamp(now)
	if int64(now) >= w.checkAt.Load() {
		// The shift is stored first, so that whoever sees the new checkAt sees a shift as recent.
		shift := w.clock.WallShift(w.per)
		if old := time.Duration(w.shift.Load()); old != shift {
			w.floor.Store(max(w.floor.Load(), int64(w.clock.WindowOfLastDrop(w.per, old))))
			w.changedAt.Store(int64(now))
			w.shift.Store(int64(shift))
		}
		// Cached does not know the floor, so it stays off until the time has passed that.
		if floor := time.Duration(w.floor.Load()); now+shift < floor {
			return w.horizon.Clamp(floor)
		}
		w.checkAt.Store(int64(now + wallCheckPeriod))
	}
	return w.horizon.Clamp(now + time.Duration(w.shift.Load()))
}

// ShiftedSince reports whether the windows have been realigned since the time t. If so, At no longer tells
// which window t was in.
func (w *WallTime) ShiftedSince(t time.Duration) bool { return int64(t) < w.changedAt.Load() }
