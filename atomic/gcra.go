package atomic

// Both buckets are the generic cell rate algorithm (GCRA, ITU-T I.371).
//
// Layout: the word is the theoretical arrival time (TAT): the time at which the bucket will be the same as
// new again. It is counted in ticks, and stays below 2^63. A tick is at most a nanosecond, and is chosen so
// that one unit costs a whole number of them, so charges never round. The level is how far the TAT is ahead
// of the present: the tokens that a token bucket lacks, or the length of a leaky bucket's queue.
//
// Invariant: a charge uses the ticks that follow the TAT or the present, whichever is later, and only if
// the level then stays within the bucket's size. No tick is used twice, which bounds the rate.
//
// A charge takes effect at its compare-and-swap, and a refusal at its load. ABA is harmless: the word is
// the whole state, so an equal word is an equal state.

import (
	"math"
	"math/bits"
	"time"

	"github.com/sluice/sluice/internal/intmath"
	"github.com/sluice/sluice/internal/step"
)

// At this rate, 25 years of ticks and a year of debt fill 63 bits.
const maxUnitsPerNanosecond = 10

type gcra struct {
	whole, fraction uint64 // there are whole + fraction/2^64 ticks in a nanosecond

	unit      uint64 // ticks in a unit
	size      uint64 // the capacity in ticks
	maxLevel  uint64 // where debt saturates
	skew      uint64 // step.ClockSkew in ticks
	burstMask uint64 // all ones in a token bucket; 0 in a leaky one, which lets no burst through undelayed

	oneWord
	horizon         step.Horizon
	perUnit         intmath.Ratio // 1/unit
	perTick         intmath.Ratio // nanoseconds in a tick
	nanosecondTicks bool
}

// NewTokenBucket returns a bucket of burst units that starts full and regains limit every per.
// A burst of 0 means limit.
func NewTokenBucket(limit int64, per time.Duration, burst int64) (*Meter, error) {
	return newGCRA(limit, per, "Burst", burst, math.MaxUint64)
}

// NewLeakyBucket returns a queue of capacity units that drains limit every per.
// A capacity of 0 means limit.
func NewLeakyBucket(limit int64, per time.Duration, capacity int64) (*Meter, error) {
	return newGCRA(limit, per, "Capacity", capacity, 0)
}

func newGCRA(limit int64, per time.Duration, capacityField string, capacity int64, burstMask uint64) (*Meter, error) {
	if err := step.CheckRate(limit, per); err != nil {
		return nil, err
	}
	if err := step.CheckRange("Limit", limit, 1, int64(per)*maxUnitsPerNanosecond); err != nil {
		return nil, err
	}
	// The fewest ticks to a unit that make a tick no longer than a nanosecond.
	unit := intmath.Ceil(uint64(per), 1, uint64(limit))
	ticksInPer := unit * uint64(limit)
	ticksIn := func(d time.Duration) uint64 { return intmath.Ceil(uint64(d), ticksInPer, uint64(per)) }

	if capacity == 0 {
		capacityField, capacity = "Limit", limit
	}
	skew := ticksIn(step.ClockSkew)
	spare := math.MaxInt64 - ticksIn(step.Lifetime+step.Year) - 2*skew
	if err := step.CheckRange(capacityField, capacity, 0, int64(spare/unit)); err != nil {
		return nil, err
	}

	// The fraction is rounded up, so that Per is never a tick short. The excess is under a tick in 500 years.
	fraction, remainder := bits.Div64(ticksInPer%uint64(per), 0, uint64(per))
	size := uint64(capacity) * unit
	maxLevel := size + ticksIn(step.Year)
	return &Meter{step.NewHandle(&gcra{
		whole: ticksInPer / uint64(per), fraction: fraction + min(remainder, 1),
		unit: unit, size: size, maxLevel: maxLevel, skew: skew, burstMask: burstMask,
		oneWord:         oneWord{uint64(capacity)},
		horizon:         step.NewHorizon(intmath.Floor(math.MaxInt64-maxLevel-skew, uint64(per), ticksInPer)),
		perUnit:         intmath.NewRatio(1, unit),
		perTick:         intmath.NewRatio(uint64(per), ticksInPer),
		nanosecondTicks: ticksInPer == uint64(per),
	})}, nil
}

func (g *gcra) leaky() bool { return g.burstMask == 0 }

func (g *gcra) Tick(now time.Duration) uint64 { return g.tick(g.horizon.Clamp(now)) }

// tick is Tick for a time within the horizon.
func (g *gcra) tick(now time.Duration) uint64 {
	hi, _ := bits.Mul64(uint64(now), g.fraction)
	return uint64(now)*g.whole + hi
}

// timeOf is the inverse of tick: the first time at which the tick has been reached.
func (g *gcra) timeOf(tick uint64) time.Duration {
	if g.nanosecondTicks {
		return time.Duration(tick)
	}
	return g.searchTimeOf(tick)
}

// searchTimeOf starts from an estimate that is within 2 ns, and checks it against tick, so that a retry at
// the returned time always passes.
func (g *gcra) searchTimeOf(tick uint64) time.Duration {
	t := max(time.Duration(g.perTick.Of(tick))-1, 0)
	for g.tick(t) < tick {
		t++
	}
	return t
}

// Cost saturates just above the deepest debt.
func (g *gcra) Cost(n int64) uint64 {
	hi, cost := bits.Mul64(uint64(n), g.unit)
	if hi != 0 || cost > g.maxLevel {
		return g.maxLevel + 1
	}
	return cost
}

// tolerance is the highest level at which a cost passes without delay.
func (g *gcra) tolerance(cost uint64) uint64 { return (g.size - cost) & g.burstMask }

func (g *gcra) TryAllow(state []Word, seen uint64, now time.Duration, n int64) step.Outcome {
	present, cost := g.tick(now), uint64(n)*g.unit
	switch latest := present + g.tolerance(cost); {
	case seen <= latest:
		return step.Commit(state, seen, max(seen, present)+cost)
	case seen > latest+g.skew:
		return step.Refused
	}
	return step.Unsure
}

func (g *gcra) Step(state []Word, seen uint64, now time.Duration, n int64, mode step.Mode) (outcome step.Outcome, remaining int64, wait, resetAfter, moreAfter time.Duration) {
	now = g.horizon.Clamp(now)
	present := g.tick(now)
	tat := max(seen, present)

	// The two common cases come first: a request that passes at once, and one unit that does not fit.
	switch cost := uint64(n) * g.unit; {
	case uint64(n-1) >= g.capacity || mode&^step.Take != 0:
	case tat-present <= g.tolerance(cost):
		if mode == step.Take {
			tat += cost
			remaining = g.remaining(tat - present)
			return step.Commit(state, seen, tat), remaining, 0, g.timeOf(tat) - now, g.fitsAt(tat, remaining+1) - now
		}
	case n == 1 && tat-present+cost > g.size:
		wait = g.fitsAt(tat, 1) - now
		return step.Refused, 0, wait, g.timeOf(tat) - now, wait
	}

	outcome, wait, answered := step.Trivial(n, int64(g.capacity), mode)
	if !answered {
		cost := g.Cost(n)
		charged := max(tat, min(tat+cost, present+g.maxLevel))
		switch outcome = step.Refused; {
		case cost <= g.size && tat-present <= g.tolerance(cost):
			outcome = step.Admitted
		case g.leaky() && mode&step.NoDelay != 0:
			wait = max(g.timeOf(tat)-now, 0)
		case g.leaky() && tat-present+cost <= g.size:
			outcome, wait = step.Admitted, g.timeOf(tat)-now
		case mode&step.Force != 0:
			wait = g.timeOf(charged-g.size) - now
		default:
			wait = g.fitsAt(tat, n) - now
		}
		if mode.Charges(outcome) {
			if tat = charged; !state[0].CompareAndSwap(seen, tat) {
				return step.Conflict, 0, 0, 0, 0
			}
		}
	}
	if tat == present || mode&step.OutcomeOnly != 0 {
		return outcome, int64(g.capacity), wait, 0, 0
	}
	remaining = g.remaining(tat - present)
	return outcome, remaining, wait, g.timeOf(tat) - now, g.fitsAt(tat, remaining+1) - now
}

// fitsAt returns when n units, which do not fit now, will fit.
func (g *gcra) fitsAt(tat uint64, n int64) time.Duration {
	return g.timeOf(tat + uint64(n)*g.unit - g.size)
}

// remaining returns the units that fit above a level.
func (g *gcra) remaining(level uint64) int64 { return int64(g.perUnit.Of(g.size - min(level, g.size))) }

func (g *gcra) Undo(state []Word, seen uint64, now time.Duration, refund step.Refund) step.Outcome {
	present, ticks := g.Tick(now), g.Cost(refund.Units)
	if refund.At != step.Newest {
		// Without the charge, the level might have been 0, and the refill since then would have been lost.
		// So only the ticks of the charge that the present has not reached are certain to still count.
		start := g.Tick(refund.At)
		end := start + g.Cost(refund.Charged)
		ticks = min(ticks, end-min(end, max(present, start)))

		// Others have queued behind this charge. Shortening the queue would give the next request the same
		// time as the last of them.
		if g.leaky() && seen > end {
			ticks = 0
		}
	}
	if seen <= present || ticks == 0 {
		return step.Admitted
	}
	return step.Commit(state, seen, seen-min(ticks, seen-present))
}

func (g *gcra) DebtFreeAt(tat uint64) time.Duration { return g.timeOf(tat - min(tat, g.tolerance(0))) }

func (g *gcra) Idle(state []Word, now time.Duration) bool { return state[0].Load() <= g.Tick(now) }

// Used includes debt.
func (g *gcra) Used(state []Word, now time.Duration) step.Usage {
	present := g.Tick(now)
	level := max(state[0].Load(), present) - present
	units := g.perUnit.Of(level)
	return step.Usage{Units: int64(units), Part: level - units*g.unit, Of: g.unit}
}

// Inherit drops any debt.
func (g *gcra) Inherit(dst []Word, from step.Algorithm, src []Word, now time.Duration) {
	used, level := from.Used(src, now), g.size
	if used.Units < g.Capacity() {
		level = uint64(used.Units)*g.unit + intmath.Ceil(used.Part, g.unit, max(used.Of, 1))
	}
	dst[0].Init(g.Tick(now) + level)
}
