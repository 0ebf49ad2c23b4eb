package atomic

// Layout: the word is a position on a line of ticks, below 2^63. A unit is a whole number of ticks, so
// charges never round. Time moves a mark along the same line: smoothly for a bucket (this is GCRA), and
// by Limit at each turn for a fixed window. The level is how far the word is ahead of the mark.
//
// Invariant: a charge takes the ticks that follow the word or the mark, whichever is later, and only if
// they end within size of the mark. No tick is taken twice, which is the rule's promise.
//
// A charge takes effect at its compare-and-swap, and a refusal at its load. ABA is harmless: the word
// is the whole state, so an equal word is an equal state.

import (
	"math/bits"
	"time"
	"unsafe"

	"github.com/sluice/sluice/internal/intmath"
	"github.com/sluice/sluice/internal/step"
)

// Meter is a token bucket, a leaky bucket or a fixed window. It is immutable.
//
// Its methods take the time as a duration since an origin of the caller's choosing, such as
// time.Since(start). Allow and Take are for direct use; the rest serve packages sluice and sharded.
type Meter struct {
	// A bucket's mark moves whole + fraction/2^64 ticks a nanosecond, which is at least 1.
	whole, fraction uint64

	capacity uint64 // in units
	unit     uint64 // ticks in a unit
	size     uint64 // capacity in ticks
	maxLevel uint64 // where debt saturates
	doubt    uint64 // a refusal by no more than this many ticks may be due to an early reading of the clock
	promptly uint64 // masks the level at which a request passes without delay: none of it if leaky

	windowed        bool
	nanosecondTicks bool

	grid    step.Grid
	perUnit intmath.Ratio // 1/unit
	perTick intmath.Ratio // nanoseconds in a bucket's tick, or windows in a window's
	horizon step.Horizon
}

// Allow reports whether n units may go right now, and if so charges them to state.
func (m *Meter) Allow(state *Word, now time.Duration, n int64) bool {
	outcome, _, _, _ := step.Run(m, unsafe.Slice(state, 1), now, n, step.Allow)
	return outcome == step.Admitted
}

// Take charges n units to state if they fit. The wait is the time until a refused request would
// pass, or the delay that a leaky bucket asks of an admitted one.
func (m *Meter) Take(state *Word, now time.Duration, n int64) (allowed bool, remaining int64, wait time.Duration) {
	outcome, remaining, wait, _ := step.Run(m, unsafe.Slice(state, 1), now, n, step.Take)
	return outcome == step.Admitted, remaining, wait
}

// Mark returns the tick that time has reached, for now between 0 and 25 years.
func (m *Meter) Mark(now time.Duration) uint64 {
	if m.windowed {
		return m.grid.Slot(now) * m.size
	}
	hi, _ := bits.Mul64(uint64(now), m.fraction)
	return uint64(now)*m.whole + hi
}

// The next few methods are Step in pieces small enough to inline, for 1 ≤ n ≤ Capacity.

// Ticks returns n units in ticks.
func (m *Meter) Ticks(n int64) uint64 { return uint64(n) * m.unit }

// Remaining returns the units that fit above a level of ticks.
func (m *Meter) Remaining(level uint64) int64 {
	return int64(m.perUnit.Of(m.size - min(level, m.size)))
}

// Fits reports whether n units may go at once, if the word is seen.
func (m *Meter) Fits(seen, mark uint64, n int64) bool { return seen <= mark+m.room(m.Ticks(n)) }

// Charge charges n units that fit. It reports false if the word is no longer seen.
func (m *Meter) Charge(state *Word, seen, mark uint64, n int64) bool {
	return state.CompareAndSwap(seen, max(seen, mark)+m.Ticks(n))
}

// SurelyRefuses reports whether Allow refuses n, even if the clock was read a moment before seen.
func (m *Meter) SurelyRefuses(seen, mark uint64, n int64) bool {
	return seen > mark+m.room(m.Ticks(n))+m.doubt && seen <= mark+m.maxLevel
}

// SurelyOverflows is SurelyRefuses for Take, which a leaky bucket refuses only when it is full.
func (m *Meter) SurelyOverflows(seen, mark uint64, n int64) bool {
	return seen+m.Ticks(n) > mark+m.size+m.doubt && seen <= mark+m.maxLevel
}

// FitsAt returns the mark at which n units that overflow now will fit.
func (m *Meter) FitsAt(seen uint64, n int64) uint64 { return seen + m.Ticks(n) - m.size }

// room is the highest level at which a cost passes without delay.
func (m *Meter) room(cost uint64) uint64 { return (m.size - cost) & m.promptly }

// Step makes one attempt at a request, from the word seen before the clock was read.
func (m *Meter) Step(state []Word, seen uint64, now time.Duration, n int64, mode step.Mode) (outcome step.Outcome, remaining int64, wait, resetAfter time.Duration) {
	now = m.horizon.Clamp(now)
	mark := m.caughtUp(m.Mark(now), seen)
	end := max(seen, mark)

	outcome, wait, answered := step.Screen(n, int64(m.capacity), mode)
	if !answered {
		cost := m.cost(n)
		if outcome = step.Admitted; cost > m.size || end-mark > m.room(cost) {
			outcome, wait = m.judge(end, mark, now, cost, mode)
		}
		if mode.Charges(outcome) {
			end = max(end, min(end+cost, mark+m.maxLevel))
			if !state[0].CompareAndSwap(seen, end) {
				return step.Again, 0, 0, 0
			}
		}
	}
	if end == mark || mode&step.Terse != 0 {
		return outcome, int64(m.capacity), wait, 0
	}
	return outcome, m.Remaining(end - mark), wait, m.When(end) - now
}

// caughtUp moves a window's mark on to the window of the word, if that shows that time has been further.
func (m *Meter) caughtUp(mark, seen uint64) uint64 {
	if m.windowed && seen > mark+m.size {
		return m.perTick.Of(seen-1) * m.size
	}
	return mark
}

// judge answers a request that cannot go at once.
func (m *Meter) judge(end, mark uint64, now time.Duration, cost uint64, mode step.Mode) (step.Outcome, time.Duration) {
	switch {
	case m.Leaky() && mode&step.Prompt != 0:
		return step.Refused, max(m.When(end)-now, 0)
	case m.Leaky() && end-mark+cost <= m.size:
		return step.Admitted, m.When(end) - now
	case m.windowed && cost > m.size:
		return step.Refused, step.Never
	case mode&step.Force != 0 && !m.windowed:
		return step.Refused, m.When(max(end, min(end+cost, mark+m.maxLevel))-m.size) - now
	}
	return step.Refused, m.When(end+cost-m.size) - now
}

// cost returns n > 0 units in ticks, cut to just over the deepest debt.
func (m *Meter) cost(n int64) uint64 {
	hi, cost := bits.Mul64(uint64(n), m.unit)
	if hi != 0 || cost > m.maxLevel {
		return m.maxLevel + 1
	}
	return cost
}

// When returns the first time at which the mark has reached tick.
func (m *Meter) When(tick uint64) time.Duration {
	if m.nanosecondTicks {
		return time.Duration(tick)
	}
	return m.convert(tick)
}

func (m *Meter) convert(tick uint64) time.Duration {
	if m.windowed {
		return m.grid.EvenStart(m.perTick.Of(tick + m.size - 1))
	}
	// The estimate is within 2 ns. Mark has the last word, so that a retry at this time passes.
	t := max(time.Duration(m.perTick.Of(tick))-1, 0)
	for m.Mark(t) < tick {
		t++
	}
	return t
}

// Undo gives back what a charge of n units for the time at still holds. It reports false if the
// word is no longer seen.
func (m *Meter) Undo(state []Word, seen uint64, now time.Duration, n int64, at time.Duration) bool {
	mark, cost := m.caughtUp(m.Mark(m.horizon.Clamp(now)), seen), m.cost(n)
	if at != step.Newest {
		charged := m.Mark(m.horizon.Clamp(at))
		// To shorten a queue from the middle would give a newcomer the last request's place.
		if m.Leaky() && seen > charged+cost {
			return true
		}
		// Had the charge not been made, what has refilled since might have overflowed.
		cost -= min(cost, max(mark, charged)-charged)
	}
	if seen <= mark || cost == 0 {
		return true
	}
	return state[0].CompareAndSwap(seen, seen-min(cost, seen-mark))
}

// Words returns 1, the size of the state.
func (m *Meter) Words() int { return 1 }

// Capacity returns the largest request that can pass.
func (m *Meter) Capacity() int64 { return int64(m.capacity) }

// Leaky reports whether the meter is a leaky bucket.
func (m *Meter) Leaky() bool { return m.promptly == 0 }
