package sluice_test

import (
	"cmp"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/conformance"
	"github.com/sluice/sluice/internal/testkit/model"
)

// The checks in this file judge a history by the rules' promises alone, with no model and no order
// of calls: a call was judged at some time from its start to its end, and each doubt is resolved in
// the limiter's favour. The clock starts at the start of a window.

type timedCall struct {
	start, end time.Duration
	n          int64
	allowed    bool
}

func timeCall(clock *conformance.Clock, n int64, take func(n int64) sluice.Decision) timedCall {
	start := clock.Elapsed()
	allowed := take(n).Allowed
	return timedCall{start, clock.Elapsed(), n, allowed}
}

func admittedByStart(calls []timedCall) []timedCall {
	admitted := slices.DeleteFunc(slices.Clone(calls), func(c timedCall) bool { return !c.allowed })
	slices.SortFunc(admitted, func(a, b timedCall) int { return cmp.Compare(a.start, b.start) })
	return admitted
}

// promised returns the most that a rule may pass from one time to another, both included.
func promised(rule sluice.Rule, from, to time.Duration) int64 {
	switch r := rule.(type) {
	case sluice.TokenBucket:
		return cmp.Or(r.Burst, r.Limit) + r.Limit*int64(to-from)/int64(r.Per)
	case sluice.LeakyBucket:
		return promised(sluice.TokenBucket{Limit: r.Limit, Per: r.Per, Burst: r.Capacity}, from, to)
	case sluice.FixedWindow:
		return r.Limit * int64(to/r.Per-from/r.Per+1)
	case sluice.WeightedWindow:
		return promised(sluice.FixedWindow(r), from, to)
	case sluice.SlidingLog:
		return r.Limit * int64((to-from)/r.Per+1)
	case sluice.SlidingWindow:
		return promised(sluice.SlidingLog{Limit: r.Limit, Per: r.Per}, from, to)
	}
	return model.Capacity(rule)
}

// assertNeverOver checks every span from the start of one admitted call to the end of another.
func assertNeverOver(t *testing.T, rule sluice.Rule, calls []timedCall) {
	t.Helper()
	byEnd := admittedByStart(calls)
	require.NotEmpty(t, byEnd)
	slices.SortFunc(byEnd, func(a, b timedCall) int { return cmp.Compare(a.end, b.end) })
	for _, member := range model.Leaves(rule) {
		for _, first := range byEnd {
			var total int64
			for _, last := range byEnd {
				if last.start < first.start {
					continue
				}
				total += last.n
				if most := promised(member, first.start, last.end); total > most {
					require.Failf(t, "over the limit", "%v passed %d from %v to %v, and promises %d", member, total, first.start, last.end, most)
				}
			}
		}
	}
}

// mayBeFull reports whether the admitted calls, at their least favourable times, leave no room for c.
func mayBeFull(rule sluice.Rule, admitted []timedCall, c timedCall) bool {
	room := model.Capacity(rule) - c.n
	usedSince := func(from time.Duration) (total int64) {
		for _, a := range admitted {
			if a.end >= from && a.start <= c.end {
				total += a.n
			}
		}
		return total
	}
	switch r := rule.(type) {
	case sluice.TokenBucket:
		// The level is the most by which any recent span took more than it regained.
		over := func(from time.Duration) bool {
			return (usedSince(from)-room)*int64(r.Per) > r.Limit*int64(max(0, c.start-from))
		}
		for _, a := range slices.Backward(admitted) {
			if a.start <= c.end && over(a.end) {
				return true
			}
		}
		return false
	case sluice.LeakyBucket:
		return mayBeFull(sluice.TokenBucket{Limit: r.Limit, Per: r.Per, Burst: r.Capacity}, admitted, c)
	case sluice.FixedWindow:
		return usedSince(c.start.Truncate(r.Per)) > room
	case sluice.SlidingWindow:
		return usedSince(c.start.Truncate(r.Per/time.Duration(cmp.Or(r.Slots, 10)))-r.Per) > room
	case sluice.SlidingLog:
		return usedSince(c.start-r.Per+1) > room
	case sluice.WeightedWindow:
		window := c.start.Truncate(r.Per)
		current := usedSince(window)
		previous := usedSince(window-r.Per) - current
		return previous*int64(window+r.Per-c.start) > (room-current)*int64(r.Per)
	}
	return slices.ContainsFunc(model.Leaves(rule), func(member sluice.Rule) bool { return mayBeFull(member, admitted, c) })
}

func assertNeverRefusedWithRoom(t *testing.T, rule sluice.Rule, calls []timedCall) {
	t.Helper()
	admitted := admittedByStart(calls)
	require.Less(t, len(admitted), len(calls), "nothing was refused")
	for _, c := range calls {
		if !c.allowed && !mayBeFull(rule, admitted, c) {
			require.Failf(t, "refused with room to spare", "%v refused %d between %v and %v", rule, c.n, c.start, c.end)
		}
	}
}
