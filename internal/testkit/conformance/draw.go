package conformance

import (
	"cmp"
	"math"
	"math/big"
	"slices"
	"time"

	"pgregory.net/rapid"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/model"
)

// advance moves the clock forward, and reports whether it did. It stays a second short of the horizon, which
// leaves room for rounding.
func (l *timeline) advance(step time.Duration) bool {
	if step < 0 || step > Horizon-time.Second-l.clock.Elapsed() {
		return false
	}
	l.clock.Advance(l.roundUp(step))
	return true
}

func (l *timeline) roundUp(d time.Duration) time.Duration {
	return (d + l.config.Resolution - 1).Truncate(l.config.Resolution)
}

// drawStep favours the instants at which an answer changes, and their neighbours.
func (l *timeline) drawStep(t *rapid.T, key string) time.Duration {
	members := l.models[key].strict.Members(l.clock.Now(), 0)
	member := members[rapid.IntRange(0, len(members)-1).Draw(t, "member")]
	s := SpecOf(member.Rule)
	per, slots, units := cmp.Or(s.Per, time.Second), int64(s.Slots), max(s.Limit, 1)
	upTo := func(most time.Duration) time.Duration {
		// rapid favours small numbers, so a share is drawn and not a count of nanoseconds.
		return most / 97 * time.Duration(rapid.IntRange(0, 97).Draw(t, "share"))
	}
	// An answer changes at the end of a slot, or when one unit has been regained.
	parts := func() int64 { return rapid.SampledFrom([]int64{slots, units}).Draw(t, "parts") }
	var step time.Duration
	switch rapid.IntRange(0, 11).Draw(t, "step") {
	case 0, 1:
		step = upTo(per)
	case 2, 3:
		step = untilBoundary(l.clock.Now(), per, parts())
	case 4, 5:
		step = per / time.Duration(parts()) * time.Duration(rapid.IntRange(1, 3).Draw(t, "intervals"))
	case 6:
		step = upTo(member.ResetAfter)
	case 7:
		step = member.ResetAfter
	case 8:
		step = per * time.Duration(rapid.IntRange(1, 3).Draw(t, "periods"))
	case 9:
		step = upTo(Horizon - time.Second - l.clock.Elapsed())
	}
	return step + l.config.Resolution*time.Duration(rapid.IntRange(-2, 2).Draw(t, "offset"))
}

// untilBoundary returns the time to the next multiple of period/parts in Unix time, rounded down.
func untilBoundary(now time.Time, period time.Duration, parts int64) time.Duration {
	per, steps := big.NewInt(int64(period)), big.NewInt(parts)
	x := big.NewInt(now.Unix())
	x.Mul(x, big.NewInt(int64(time.Second))).Add(x, big.NewInt(int64(now.Nanosecond())))
	x.Mul(x, steps).Mod(x, per)
	return time.Duration(x.Sub(per, x).Div(x, steps).Int64())
}

func (l *timeline) drawCost(t *rapid.T, key string) int64 {
	capacity := min(model.Capacity(l.rule), 1e15)
	switch rapid.IntRange(0, 9).Draw(t, "cost") {
	case 0, 1:
		return 1
	case 2, 3:
		return 1 + capacity/16*rapid.Int64Range(0, 15).Draw(t, "sixteenths")
	case 4, 5:
		left := min(remaining(l.models[key].strict.Members(l.clock.Now(), 0)), capacity)
		return left + rapid.Int64Range(-1, 1).Draw(t, "beyond")
	case 6:
		return rapid.SampledFrom([]int64{capacity, 0, capacity + 1, -1, math.MaxInt64, math.MinInt64, 1 << 32}).Draw(t, "edge")
	}
	return rapid.Int64Range(1, max(1, capacity)).Draw(t, "n")
}

// leaveRoundedBoundary moves the clock off a slot boundary that a store may round. Reading there is
// covered by the tolerance, but a charge could rightly fall in either slot, a whole slot apart.
func (l *timeline) leaveRoundedBoundary(rule sluice.Rule) {
	near := func(member sluice.Rule) bool {
		s, tolerance := SpecOf(member), l.config.Tolerance
		return hasRoundedSlots(s, l.config.Resolution) && untilBoundary(l.clock.Now().Add(-tolerance), s.Per, int64(s.Slots)) < 2*tolerance
	}
	for slices.ContainsFunc(model.MembersOf(rule), near) {
		l.clock.Advance(l.config.Resolution)
	}
}
