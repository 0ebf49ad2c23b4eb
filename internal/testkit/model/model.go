// Package model is the exact reference for every rule and verb. It is written to be read against the
// manual, in rational numbers that cannot round or overflow, and shares no code with the limiters.
//
// A [State] is an immutable value: assignment clones it, and a verb that charges returns a new one.
// Every verb takes the time, and one that charges nothing does not record that time.
package model

import (
	"math"
	"slices"
	"time"

	"github.com/sluice/sluice"
)

// State is one limiter, or one key.
type State struct {
	rule    sluice.Rule
	members []member
	kept    []member // under Unlimited or Blocked: the members of the rule before
	voids   int      // how often the receipts so far have become void
	skew    Skew
}

// Skew makes a State inexact on purpose, so that two of them bound a store that may round. A member
// whose instants are not all multiples of Resolution is read as it will be By later: a positive
// By is lenient, a negative one strict. Other members stay exact.
type Skew struct{ By, Resolution time.Duration }

// New returns the exact state of a new limiter. The rule must be valid.
func New(rule sluice.Rule) State { return NewSkewed(rule, Skew{Resolution: time.Nanosecond}) }

// NewSkewed is [New] with a [Skew].
func NewSkewed(rule sluice.Rule, skew Skew) State {
	s := State{rule: rule, skew: skew}
	for _, member := range MembersOf(rule) {
		s.members = append(s.members, newMember(member))
	}
	return s
}

// MembersOf returns the members of an All, flattened, or else the rule alone.
func MembersOf(rule sluice.Rule) []sluice.Rule {
	all, ok := rule.(sluice.All)
	if !ok {
		return []sluice.Rule{rule}
	}
	var members []sluice.Rule
	for _, member := range all {
		members = append(members, MembersOf(member)...)
	}
	return members
}

// Equal reports whether two states have the same rules and hold the same charges.
func (s State) Equal(other State) bool {
	return s.voids == other.voids && slices.EqualFunc(slices.Concat(s.members, s.kept), slices.Concat(other.members, other.kept), func(a, b member) bool {
		return a.rule == b.rule && (a.meter == nil || a.meter.equal(b.meter))
	})
}

// Members returns each member's own answer to Peek(n), with its Delay even if it refuses.
func (s State) Members(now time.Time, n int64) []sluice.Decision {
	t := instant(now)
	decisions := make([]sluice.Decision, len(s.members))
	for i, m := range s.members {
		decisions[i] = m.peek(s.skew.read(m, t), n)
	}
	return decisions
}

// Peek says whether Take(n) would pass.
func (s State) Peek(now time.Time, n int64) sluice.Decision {
	members := s.Members(now, n)
	whole := sluice.Decision{Allowed: true, Remaining: math.MaxInt64, Rule: members[0].Rule, MoreAfter: members[0].MoreAfter}
	for _, d := range members {
		if d.RetryAfter > whole.RetryAfter || (whole.Allowed && d.Remaining < whole.Remaining) {
			whole.Rule, whole.MoreAfter = d.Rule, d.MoreAfter
		}
		whole.Allowed = whole.Allowed && d.Allowed
		whole.Remaining = min(whole.Remaining, d.Remaining)
		whole.Delay = max(whole.Delay, d.Delay)
		whole.RetryAfter = max(whole.RetryAfter, d.RetryAfter)
		whole.ResetAfter = max(whole.ResetAfter, d.ResetAfter)
	}
	if !whole.Allowed {
		whole.Delay = 0
	}
	return whole
}

// Take charges n if every member has room for it.
func (s State) Take(now time.Time, n int64) (State, sluice.Decision) {
	before := s.Peek(now, n)
	if !before.Allowed {
		return s, before
	}
	s, _ = s.Charge(now, n)
	after := s.Peek(now, 0)
	after.Delay = before.Delay
	return s, after
}

// AllowN is Take for a request that may go at once.
func (s State) AllowN(now time.Time, n int64) (State, bool) {
	if d := s.Peek(now, n); !d.Allowed || d.Delay > 0 {
		return s, false
	}
	s, _ = s.Charge(now, n)
	return s, true
}

// Charge charges n whether it fits or not, and returns the wait that it skipped. The model's debt
// does not saturate.
func (s State) Charge(now time.Time, n int64) (State, time.Duration) {
	if n == 0 {
		return s, 0
	}
	if n < 0 || slices.ContainsFunc(s.members, member.blocks) {
		return s, sluice.Never
	}
	t := instant(now)
	var wait time.Duration
	overflows := false
	s = s.with(func(_ int, m member) meter {
		charged := member{m.rule, m.meter.charge(t, n)}
		switch m.rule.(type) {
		case sluice.TokenBucket:
			wait = max(wait, charged.meter.until(s.skew.read(charged, t), m.meter.capacity()))
		case sluice.LeakyBucket:
			wait = max(wait, m.meter.until(s.skew.read(m, t), 0))
		default:
			d := m.peek(s.skew.read(m, t), n)
			wait, overflows = max(wait, d.RetryAfter), overflows || !d.Allowed
		}
		return charged.meter
	})
	if overflows {
		s.voids++
	}
	return s, wait
}

// Refund gives back up to n of the newest charges.
func (s State) Refund(now time.Time, n int64) State {
	if n <= 0 {
		return s
	}
	return s.with(func(_ int, m member) meter { return m.meter.refund(instant(now), n) })
}

// Receipt describes a charge of N made At, which left the state After.
type Receipt struct {
	At    time.Time
	N     int64
	After State
}

// Settle makes a charge what it really cost. Less gives back only what the charge still holds, which is nothing
// after a Reset, a change of rule, or a Charge that overflowed a window.
func (s State) Settle(now time.Time, charge Receipt, cost int64) State {
	if cost >= charge.N {
		s, _ = s.Charge(now, cost-charge.N)
		return s
	}
	if s.voids != charge.After.voids {
		return s
	}
	return s.with(func(i int, m member) meter {
		return m.meter.undo(instant(now), instant(charge.At), s.skew.read(m, zero), charge.N-cost, charge.N, charge.After.members[i].meter)
	})
}

// Reset returns the state of a new limiter under the same rule.
func (s State) Reset() State {
	s.kept, s.voids = nil, s.voids+1
	return s.with(func(_ int, m member) meter { return newMember(m.rule).meter })
}

// with replaces the meter of each member that has one.
func (s State) with(change func(int, member) meter) State {
	s.members = slices.Clone(s.members)
	for i, m := range s.members {
		if m.meter != nil {
			s.members[i].meter = change(i, m)
		}
	}
	return s
}

func (k Skew) read(m member, t number) number {
	if k.By == 0 || m.meter == nil || m.meter.whole(k.Resolution) {
		return t
	}
	return t.add(integer(k.By))
}
