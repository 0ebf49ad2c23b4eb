package sluice

// The verbs, written once for Limiter, Keyed and Registry.

import (
	"time"

	"github.com/sluice/sluice/internal/clock"
	"github.com/sluice/sluice/internal/step"
	"github.com/sluice/sluice/internal/word"
	"github.com/sluice/sluice/sharded"
)

// row is where one limit's state was last seen. It is never changed once others can reach it.
type row struct {
	plan    *plan
	state   []word.Word
	home    home
	hash    uint64
	stripes *sharded.Stripes
}

// home is the store that can find a state again after it has moved.
type home interface {
	// locate waits for the move to end. The row has no plan if the key is gone.
	locate(hash uint64) row
}

// marginalWait is how early the cycle counter can be read, at the very worst.
const marginalWait = time.Microsecond

// allow makes a first attempt with as little as can be around the clock, and leaves the rest to judgeFully.
func (r *row) allow(n int64) bool {
	if p := r.plan; uint64(n-1) < p.quick {
		head := &r.state[0]
		seen := head.Load()
		// This is p.clock.Now, whose call alone would cost a tenth of the time.
		now, scaled := clock.Scale(clock.Counter())
		if !scaled {
			now = p.clock.Now()
		}
		switch {
		case p.meter != nil:
			mark := p.meter.Mark(now)
			if r.stripes != nil && r.stripes.Spend(mark, n) {
				return true
			}
			if p.meter.Fits(seen, mark, n) {
				if p.meter.Charge(head, seen, mark, n) {
					return true
				}
				word.Backoff(1)
			} else if p.meter.SurelyRefuses(seen, mark, n) {
				return r.stripes != nil && r.stripes.Scavenge(mark, n)
			}
		case seen != word.Moved:
			if outcome := p.ring.Try(r.state, seen, now, n); outcome != step.Again {
				return outcome == step.Admitted
			}
			word.Backoff(1)
		}
	}
	_, outcome, _, _, _ := r.judgeAgain(n, step.Allow)
	return outcome == step.Admitted
}

// receipt is the time for which each member was charged.
type receipt struct {
	plan    *plan
	members int // how many of an All's have been charged
	at      [maxMembers]time.Duration
}

// judge decides a request. The outcome is Again only when the key is gone, or its rule has reached
// the time at which it expires. Like allow, it makes a lean first attempt. It returns scalars, since a
// Decision is slow to pass up.
func (r *row) judge(n int64, mode step.Mode, expires time.Duration) (by Rule, outcome step.Outcome, remaining int64, wait, resetAfter time.Duration) {
	if p := r.plan; p.quick != 0 && r.stripes == nil {
		seen := r.state[0].Load()
		now, scaled := clock.Scale(clock.Counter())
		if !scaled {
			now = p.clock.Now()
		}
		if seen != word.Moved && now < expires {
			m := &p.members[0]
			if meter := p.meter; meter != nil && mode == step.Take && uint64(n-1) < p.quick {
				mark := meter.Mark(now)
				if meter.Fits(seen, mark, n) && meter.Charge(&r.state[0], seen, mark, n) {
					end := max(seen, mark) + meter.Ticks(n)
					return m.rule, step.Admitted, meter.Remaining(end - mark), 0, meter.When(end) - now
				}
				if meter.SurelyOverflows(seen, mark, n) {
					wait = meter.When(meter.FitsAt(seen, n)) - now
					if resetAfter = wait; meter.Bookable() { // a window frees all at once
						resetAfter = meter.When(seen) - now
					}
					return m.rule, step.Refused, meter.Remaining(seen - mark), wait, resetAfter
				}
			}
			outcome, remaining, wait, resetAfter = m.algorithm.Step(r.state, seen, now, n, mode)
			if outcome == step.Again {
				word.Backoff(1)
			} else if !p.counted || !m.inDoubt(outcome, wait, mode) {
				return m.rule, outcome, remaining, wait, resetAfter
			}
		}
	}
	if expires != Never && r.plan.clock.Now() >= expires {
		return nil, step.Again, 0, 0, 0
	}
	return r.judgeAgain(n, mode)
}

func (r *row) judgeAgain(n int64, mode step.Mode) (by Rule, outcome step.Outcome, remaining int64, wait, resetAfter time.Duration) {
	if r.stripes != nil {
		return r.judgeStriped(n, mode)
	}
	return r.judgeFully(n, mode, nil)
}

// judgeFully is judge for every plan, clock and race. It fills in the receipt if there is one.
func (r *row) judgeFully(n int64, mode step.Mode, taken *receipt) (by Rule, outcome step.Outcome, remaining int64, wait, resetAfter time.Duration) {
	var moved row
	for losses := 0; r.plan != nil; {
		p := r.plan
		if len(p.members) > 1 {
			return judgeAll(*r, n, mode, taken)
		}
		seen := r.state[0].Load()
		if seen == word.Moved {
			moved = r.home.locate(r.hash)
			r = &moved
			continue
		}
		now := p.clock.Now()
		m := &p.members[0]
		outcome, remaining, wait, resetAfter = m.algorithm.Step(r.state, seen, now, n, mode)
		if m.inDoubt(outcome, wait, mode) && p.counted {
			now = p.clock.Ordered()
			outcome, remaining, wait, resetAfter = m.algorithm.Step(r.state, seen, now, n, mode)
		}
		if outcome != step.Again {
			if mode.Charges(outcome) {
				p.clock.Charged(now)
			}
			if taken != nil {
				taken.plan, taken.at[0] = p, now+wait
			}
			return m.rule, outcome, remaining, wait, resetAfter
		}
		losses++
		word.Backoff(losses)
	}
	return nil, step.Again, 0, 0, 0
}

// inDoubt reports whether a refusal may be due to the counter being read before the state was. The
// rings need no second reading: they never judge earlier than their head.
func (m *member) inDoubt(outcome step.Outcome, wait time.Duration, mode step.Mode) bool {
	return outcome == step.Refused && wait < marginalWait && mode&step.Force == 0 && m.meter != nil
}

// follow points a private copy of a row at its moved state. It reports false if the rule has changed or
// the key is gone, so that what the caller has done to other members no longer applies.
func (r *row) follow() bool {
	before := r.plan
	*r = r.home.locate(r.hash)
	return r.plan == before
}

// persist repeats an attempt on one member of a private copy of a row until it succeeds, following the
// state through moves. It reports false when follow does.
func (r *row) persist(m *member, attempt func(state []word.Word, seen uint64) bool) bool {
	for losses := 1; ; losses++ {
		state := m.of(r.state)
		switch seen := state[0].Load(); {
		case seen == word.Moved:
			if !r.follow() {
				return false
			}
		case attempt(state, seen):
			return true
		default:
			word.Backoff(losses)
		}
	}
}

// giveBack undoes a charge on one member of a private copy of a row. It reports false when follow does.
func (r *row) giveBack(m *member, n int64, at time.Duration) bool {
	return r.persist(m, func(state []word.Word, seen uint64) bool {
		if r.stripes != nil {
			r.stripes.BeforeRefund(seen)
		}
		return m.algorithm.Undo(state, seen, r.plan.clock.Now(), n, at)
	})
}

func refund(r row, n int64) {
	if n <= 0 {
		return
	}
	r.recallLeases(r.state)
	for i := 0; r.plan != nil && i < len(r.plan.members); i++ {
		if r.giveBack(&r.plan.members[i], n, step.Newest) {
			continue
		}
		// After a change of rule, start again only if that cannot refund a member twice.
		if i > 0 {
			return
		}
		i--
	}
}

// stub is the part of a receipt that an Undo keeps, small enough to share its closure's allocation.
type stub struct {
	plan   *plan
	first  time.Duration
	others []time.Duration
}

func (r *receipt) stub() stub {
	return stub{r.plan, r.at[0], append([]time.Duration(nil), r.at[1:len(r.plan.members)]...)}
}

// undo gives back what a charge still holds. Under another rule that is not known, so it stays.
func undo(r row, n int64, taken stub) {
	for i, at := range append([]time.Duration{taken.first}, taken.others...) {
		if n > 0 && r.plan == taken.plan {
			r.giveBack(&r.plan.members[i], n, at)
		}
	}
}
