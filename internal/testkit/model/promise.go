package model

// This file checks concurrent calls against the rules' promises alone, with no State and no order of calls.
// Each call was decided at some time from its start to its end, and that time is assumed to be whichever
// favours the limiter. Times count from the start of a window.

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice"
)

// Call is one request for N units, and its outcome.
type Call struct {
	Start, End time.Duration
	N          int64
	Allowed    bool
}

// Admitted returns the calls that were allowed, in the order in which they ended.
func Admitted(calls []Call) []Call {
	admitted := slices.DeleteFunc(slices.Clone(calls), func(c Call) bool { return !c.Allowed })
	slices.SortFunc(admitted, func(a, b Call) int { return cmp.Compare(a.End, b.End) })
	return admitted
}

// CheckNeverOver checks every span from the start of one admitted call to the end of another.
func CheckNeverOver(rule sluice.Rule, calls []Call) error {
	admitted := Admitted(calls)
	if len(admitted) == 0 {
		return errors.New("no call was admitted, so nothing was checked")
	}
	for _, member := range MembersOf(rule) {
		for _, first := range admitted {
			var total int64
			for _, last := range admitted {
				if last.Start < first.Start {
					continue
				}
				total += last.N
				if most := promised(member, first.Start, last.End); total > most {
					return fmt.Errorf("%v passed %d from %v to %v, and promises at most %d", member, total, first.Start, last.End, most)
				}
			}
		}
	}
	return nil
}

// CheckNeverWronglyRefused checks that the admitted calls can explain each refusal.
func CheckNeverWronglyRefused(rule sluice.Rule, calls []Call) error {
	admitted := Admitted(calls)
	if len(admitted) == len(calls) {
		return errors.New("no call was refused, so nothing was checked")
	}
	for _, c := range calls {
		if !c.Allowed && !slices.ContainsFunc(MembersOf(rule), func(member sluice.Rule) bool { return mayBeFull(member, admitted, c) }) {
			return fmt.Errorf("%v refused %d between %v and %v, though it had room", rule, c.N, c.Start, c.End)
		}
	}
	return nil
}

// promised returns the most that a member may pass from one time to another, both included.
func promised(member sluice.Rule, from, to time.Duration) int64 {
	switch r := member.(type) {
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
	case sluice.Unlimited, sluice.Blocked:
		return Capacity(member)
	}
	panic(missing(member, "promised"))
}

// mayBeFull reports whether the admitted calls, at some choice of their times, leave a member no room for c.
func mayBeFull(member sluice.Rule, admitted []Call, c Call) bool {
	room := Capacity(member) - c.N
	usedSince := func(from time.Duration) (total int64) {
		for _, a := range admitted {
			if a.End >= from && a.Start <= c.End {
				total += a.N
			}
		}
		return total
	}
	switch r := member.(type) {
	case sluice.TokenBucket:
		// The level is the most by which any recent span took more than it regained.
		for _, a := range slices.Backward(admitted) {
			if a.Start <= c.End && (usedSince(a.End)-room)*int64(r.Per) > r.Limit*int64(max(0, c.Start-a.End)) {
				return true
			}
		}
		return false
	case sluice.LeakyBucket:
		return mayBeFull(sluice.TokenBucket{Limit: r.Limit, Per: r.Per, Burst: r.Capacity}, admitted, c)
	case sluice.FixedWindow:
		return usedSince(c.Start.Truncate(r.Per)) > room
	case sluice.SlidingWindow:
		return usedSince(c.Start.Truncate(r.Per/time.Duration(slotsOf(r)))-r.Per) > room
	case sluice.SlidingLog:
		return usedSince(c.Start-r.Per+1) > room
	case sluice.WeightedWindow:
		window := c.Start.Truncate(r.Per)
		current := usedSince(window)
		previous := usedSince(window-r.Per) - current
		return previous*int64(window+r.Per-c.Start) > (room-current)*int64(r.Per)
	case sluice.Unlimited, sluice.Blocked:
		return room < 0
	}
	panic(missing(member, "mayBeFull"))
}
