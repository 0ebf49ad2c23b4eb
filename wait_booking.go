package sluice

import (
	"time"

	"github.com/sluice/sluice/internal/step"
	"github.com/sluice/sluice/internal/word"
)

// booking is a waiter's charge on the buckets, made ahead of the time at which it is due.
type booking struct {
	row row // no plan if there is no booking
	n   int64
	due time.Duration

	// A bucket that had room sooner than another is charged for the later time, or it would regain the
	// units before they were spent. These are its words before and after that postponement.
	postponed *[maxMembers]postponement // nil if there was none
}

type postponement struct{ from, to uint64 }

func (b *booking) postponement(i int) postponement {
	if b.postponed == nil {
		return postponement{}
	}
	return b.postponed[i]
}

func (b *booking) open() bool { return b.row.plan != nil }

// book charges n units on every bucket as at the time start. It reports false if the key is gone.
func (b *booking) book(r row, n int64, start time.Duration) bool {
	*b = booking{n: n, due: start}
	members := r.plan.members
	var ready [maxMembers]time.Duration
	for i := range members {
		if m := &members[i]; isBucket(m) && !r.persist(m, func(state []word.Word, seen uint64) bool {
			outcome, _, wait, _ := m.meter.Step(state, seen, start, n, step.Charge)
			ready[i] = start + wait
			return outcome != step.Again
		}) {
			return false
		}
		b.due = max(b.due, ready[i])
	}
	for i := range members {
		if m := &members[i]; isBucket(m) && ready[i] < b.due && !r.persist(m, func(state []word.Word, seen uint64) bool {
			if b.postponed == nil {
				b.postponed = new([maxMembers]postponement)
			}
			b.postponed[i] = postponement{seen, m.meter.Postponed(seen, n, b.due)}
			return state[0].CompareAndSwap(seen, b.postponed[i].to)
		}) {
			return false
		}
	}
	r.plan.clock.Charged(start)
	b.row = r
	return true
}

// hasten brings the booking forward if a refund has cleared the buckets' debts sooner.
func (b *booking) hasten(p *plan, snap *snapshot) {
	solvent := snap.now
	for i := range p.members {
		if m := &p.members[i]; isBucket(m) {
			solvent = max(solvent, m.meter.Solvent(snap.seen[i]))
		}
	}
	b.due = min(b.due, solvent)
}

// without returns the first word that member i, now seen, would have without the booking, or a lower one.
func (b *booking) without(i int, m *member, seen uint64) uint64 {
	if !b.open() || !isBucket(m) {
		return seen
	}
	postponed := b.postponement(i)
	return m.meter.Without(seen-min(seen, postponed.to-postponed.from), b.n)
}

// cancel gives back what the booking still holds, if there is one.
func (b *booking) cancel() {
	// The state may have been copied since, by a change of rule.
	if r := b.row; b.open() && r.follow() {
		r.recallLeases(r.state)
		b.cancelIn(r)
	}
	*b = booking{}
}

func (b *booking) cancelIn(r row) {
	for i, p := 0, r.plan; r.plan == p && i < len(p.members); i++ {
		m, postponed := &p.members[i], b.postponement(i)
		if isBucket(m) && r.persist(m, func(state []word.Word, seen uint64) bool {
			return seen != postponed.to || state[0].CompareAndSwap(seen, postponed.from)
		}) {
			r.giveBack(m, b.n, b.due)
		}
	}
	*b = booking{}
}
