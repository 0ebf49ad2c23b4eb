package step

// Layout: a WallTime points to its current alignment. An alignment is immutable but for checkAt, which only rises
// until the alignment is closed, and then never changes.
//
// Invariant: an alignment converts only times before its checkAt, and only while it is open. When the wall clock has
// moved, a caller closes the alignment, and only then builds the next. So the next knows a bound on every time that
// the closed one converted, and every drop of a key that it allowed (see sweep.ConfirmIdle). Any caller can finish
// these steps for one that was descheduled.
//
// A conversion takes effect at its load of checkAt. ABA cannot happen: an alignment is never opened or used again.

import (
	"math"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/word"
)

const (
	// wallCheckPeriod is how often an aligned window compares its time with the wall clock.
	wallCheckPeriod = time.Second

	// closedBit is set in the checkAt of a closed alignment. It is the sign bit, so every time is then due for a check.
	closedBit = math.MinInt64
)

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
	current atomic.Pointer[alignment]
	first   alignment // so that nothing is allocated until the wall clock moves

	clock   WallClock
	per     time.Duration
	horizon Horizon
}

// alignment is the conversion that holds between two steps of the wall clock.
type alignment struct {
	checkAt atomic.Int64
	shift   time.Duration

	// The window's time never goes back past floor. A key that was dropped has no state to show what it used before that.
	floor time.Duration
	span  time.Duration // from the floor to the horizon

	// Earlier alignments converted only times before since.
	since time.Duration
}

// Init sets up a zero WallTime.
func (w *WallTime) Init(per time.Duration, horizon Horizon) {
	w.per, w.horizon, w.first.span = per, horizon, time.Duration(horizon)
	w.first.checkAt.Store(int64(Never))
	w.current.Store(&w.first)
}

// FollowWall implements [Aligned].
func (w *WallTime) FollowWall(clock WallClock) {
	w.clock, w.first.shift = clock, clock.WallShift(w.per)
	w.first.checkAt.Store(0)
}

// Cached is At without a call, for the fast path. If it reports false, use At.
func (w *WallTime) Cached(now time.Duration) (time.Duration, bool) {
	a := w.current.Load()
	fresh := int64(now) < a.checkAt.Load()
	now += a.shift
	return now, fresh && uint64(now-a.floor) <= uint64(a.span)
}

// At returns the window's time, which lies within its horizon.
func (w *WallTime) At(now time.Duration) time.Duration {
	now = w.horizon.Clamp(now)
	for {
		a := w.current.Load()
		switch checkAt := a.checkAt.Load(); {
		case int64(now) < checkAt:
			return a.convert(now)
		case checkAt&closedBit == 0:
			w.check(a, checkAt, now)
		default:
			w.realign(a, time.Duration(checkAt&^closedBit), now)
		}
	}
}

// AtCharge returns what At returned for a charge made at the time t. It reports false if the windows may have been
// realigned since, so that the charge's window is no longer known.
func (w *WallTime) AtCharge(t time.Duration) (time.Duration, bool) {
	a, t := w.current.Load(), w.horizon.Clamp(t)
	return a.convert(t), t >= a.since
}

func (a *alignment) convert(t time.Duration) time.Duration {
	return min(max(t+a.shift, a.floor), a.floor+a.span)
}

// check extends an open alignment, or closes it if the wall clock has moved. It does nothing if another caller has
// done either since checkAt was loaded.
func (w *WallTime) check(a *alignment, checkAt int64, now time.Duration) {
	word.Yield()
	next := int64(now + wallCheckPeriod)
	if w.clock.WallShift(w.per) != a.shift {
		next = checkAt | closedBit
	}
	word.Yield()
	a.checkAt.CompareAndSwap(checkAt, next)
	word.Yield()
}

// realign replaces a closed alignment, which converted only times before end, unless another caller has done so.
func (w *WallTime) realign(closed *alignment, end, now time.Duration) {
	floor := w.horizon.Clamp(max(closed.floor, w.clock.WindowOfLastDrop(w.per, closed.shift)))
	next := &alignment{shift: w.clock.WallShift(w.per), floor: floor, span: time.Duration(w.horizon) - floor, since: end}
	next.checkAt.Store(int64(max(now+wallCheckPeriod, end)))
	word.Yield()
	w.current.CompareAndSwap(closed, next)
	word.Yield()
}
