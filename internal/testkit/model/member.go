package model

import (
	"cmp"
	"fmt"
	"math"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/spec"
)

// A meter is an immutable record of what is used under one rule. Only a charge raises that.
type meter interface {
	capacity() int64
	used(t number) number
	// until returns how long after t it is until no more than level is used.
	until(t number, level int64) time.Duration
	charge(t number, n int64) meter
	refund(t number, n int64) meter
	// undo takes back units of a charge of n that was made at the time at. After is the meter just after that
	// charge. The instants that it compares may be off by skew.
	undo(t, at, skew number, units, n int64, after meter) meter
	// holding returns this new meter with an amount charged at t.
	holding(t, used number) meter
	// whole reports whether a unit can be regained only at a multiple of resolution.
	whole(resolution time.Duration) bool
	equal(other meter) bool
}

// member is any rule but All. Unlimited and Blocked have no meter.
type member struct {
	rule  sluice.Rule
	meter meter
}

func newMember(rule sluice.Rule) member {
	switch r := rule.(type) {
	case sluice.TokenBucket:
		return member{r, bucket{size: cmp.Or(r.Burst, r.Limit), interval: integer(r.Per).div(integer(r.Limit))}}
	case sluice.LeakyBucket:
		return member{r, bucket{size: cmp.Or(r.Capacity, r.Limit), interval: integer(r.Per).div(integer(r.Limit)), queue: true}}
	case sluice.FixedWindow:
		return member{r, window{shape{fixed, r.Per, 1}, r.Limit, nil}}
	case sluice.SlidingWindow:
		return member{r, window{shape{sliding, r.Per, slotsOf(r)}, r.Limit, nil}}
	case sluice.SlidingLog:
		return member{r, window{shape{log, r.Per, 1}, r.Limit, nil}}
	case sluice.WeightedWindow:
		return member{r, window{shape{weighted, r.Per, 1}, r.Limit, nil}}
	case sluice.Unlimited, sluice.Blocked:
		return member{rule: r}
	}
	panic(missing(rule, "newMember"))
}

// slotsOf takes the default from the library, since it depends on how many bits a word has to spare.
func slotsOf(rule sluice.Rule) int {
	s, _ := spec.Of(rule)
	return s.Slots
}

func missing(rule sluice.Rule, function string) string {
	return fmt.Sprintf("model: %T has no model: add it to %s", rule, function)
}

// Capacity returns the largest request that a rule can ever pass.
func Capacity(rule sluice.Rule) int64 {
	capacity := int64(math.MaxInt64)
	for _, member := range MembersOf(rule) {
		capacity = min(capacity, newMember(member).capacity())
	}
	return capacity
}

func (m member) blocks() bool { return m.rule == sluice.Blocked{} }

func (m member) capacity() int64 {
	switch {
	case m.meter != nil:
		return m.meter.capacity()
	case m.blocks():
		return 0
	}
	return math.MaxInt64
}

func (m member) used(t number) number {
	if m.meter == nil {
		return zero
	}
	return m.meter.used(t)
}

func (m member) until(t number, level int64) time.Duration {
	if m.meter == nil {
		return 0
	}
	return m.meter.until(t, level)
}

func (m member) peek(t number, n int64) sluice.Decision {
	capacity, used := m.capacity(), m.used(t).roundedUp()
	d := sluice.Decision{Rule: m.rule, Remaining: max(0, capacity-used), ResetAfter: m.until(t, 0)}
	if used > 0 {
		d.MoreAfter = m.until(t, min(used, capacity)-1)
	}
	switch {
	case n < 0 || n > capacity:
		d.RetryAfter = sluice.Never
	case n > d.Remaining:
		d.RetryAfter = m.until(t, capacity-n)
	default:
		d.Allowed = true
	}
	if _, ok := m.rule.(sluice.LeakyBucket); ok && n > 0 {
		d.Delay = d.ResetAfter
	}
	return d
}
