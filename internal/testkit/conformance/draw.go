package conformance

import (
	"math"
	"math/big"
	"slices"
	"time"

	"pgregory.net/rapid"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/model"
)

// advance reports whether the step was within the horizon, less a second for rounding and nudges.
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
	p := paceOf(member.Rule)
	upTo := func(most time.Duration) time.Duration {
		// rapid leans to small numbers, so a share is drawn and not a count of nanoseconds.
		return most / 97 * time.Duration(rapid.IntRange(0, 97).Draw(t, "share"))
	}
	var step time.Duration
	switch rapid.IntRange(0, 11).Draw(t, "step") {
	case 0, 1:
		step = upTo(p.per)
	case 2, 3:
		step = untilBoundary(l.clock.Now(), p)
	case 4, 5:
		step = p.per / time.Duration(p.steps) * time.Duration(rapid.IntRange(1, 3).Draw(t, "intervals"))
	case 6:
		step = upTo(member.ResetAfter)
	case 7:
		step = member.ResetAfter
	case 8:
		step = p.per * time.Duration(rapid.IntRange(1, 3).Draw(t, "periods"))
	case 9:
		step = upTo(Horizon - time.Second - l.clock.Elapsed())
	}
	return step + l.config.Resolution*time.Duration(rapid.IntRange(-2, 2).Draw(t, "nudge"))
}

// untilBoundary returns the time to the next multiple of Per/steps in Unix time, rounded down.
func untilBoundary(now time.Time, p pace) time.Duration {
	per, steps := big.NewInt(int64(p.per)), big.NewInt(p.steps)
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
		_, slotted := member.(sluice.SlidingWindow)
		p, tolerance := paceOf(member), l.config.Tolerance
		return slotted && p.per%(time.Duration(p.steps)*l.config.Resolution) != 0 &&
			untilBoundary(l.clock.Now().Add(-tolerance), p) < 2*tolerance
	}
	for slices.ContainsFunc(model.Leaves(rule), near) {
		l.clock.Advance(l.config.Resolution)
	}
}
