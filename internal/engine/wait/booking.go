package wait

import (
	"time"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/step"
	"github.com/sluice/sluice/internal/word"
)

// booking is a waiter's charge on the buckets, made ahead of the time at which it is due.
type booking struct {
	ref engine.Ref // has no rule if there is no booking
	n   int64
	due time.Duration

	// If one bucket has room sooner than another, its charge is postponed to the later time. Otherwise it
	// would regain the units before the waiter had used them. Nil if no charge was postponed.
	postponed *[engine.MaxMembers]postponement
}

// postponement is a bucket's word before and after its charge was postponed.
type postponement struct{ from, to uint64 }

func (b *booking) postponement(member int) postponement {
	if b.postponed == nil {
		return postponement{}
	}
	return b.postponed[member]
}

func (b *booking) exists() bool { return b.ref.Rule != nil }

// book charges n units on every bucket as of the time start. It reports false if the key has been dropped.
func (b *booking) book(r engine.Ref, n int64, start time.Duration) bool {
	*b = booking{n: n, due: start}
	members := r.Rule.Members
	var ready [engine.MaxMembers]time.Duration
	for i := range members {
		if m := &members[i]; m.Bucket != nil && !r.RetryCAS(m, func(state []word.Word, seen uint64) bool {
			outcome, _, wait, _ := m.Bucket.Step(state, seen, start, n, step.Charge)
			ready[i] = start + wait
			return outcome != step.Conflict
		}) {
			return false
		}
		b.due = max(b.due, ready[i])
	}
	for i := range members {
		if m := &members[i]; m.Bucket != nil && ready[i] < b.due && !r.RetryCAS(m, func(state []word.Word, seen uint64) bool {
			if b.postponed == nil {
				b.postponed = new([engine.MaxMembers]postponement)
			}
			b.postponed[i] = postponement{seen, max(seen, m.Bucket.Tick(b.due)+m.Bucket.Cost(n))}
			return state[0].CompareAndSwap(seen, b.postponed[i].to)
		}) {
			return false
		}
	}
	r.Rule.Clock.NoteCharge(start)
	b.ref = r
	return true
}

// updateDue makes the booking due earlier if a refund has shortened the buckets' debts.
func (b *booking) updateDue(snap *engine.Snapshot) {
	debtFree := snap.Now
	for i := range b.ref.Rule.Members {
		if bucket := b.ref.Rule.Members[i].Bucket; bucket != nil {
			debtFree = max(debtFree, bucket.DebtFreeAt(snap.Seen[i]))
		}
	}
	b.due = min(b.due, debtFree)
}

// wordWithout returns the first word that a member would have without the booking, or a lower one.
func (b *booking) wordWithout(member int, seen uint64) uint64 {
	if !b.exists() || b.ref.Rule.Members[member].Bucket == nil {
		return seen
	}
	postponed := b.postponement(member)
	return seen - min(seen, postponed.to-postponed.from+b.ref.Rule.Members[member].Bucket.Cost(b.n))
}

// cancel gives back the part of the booking that still counts, if there is a booking.
func (b *booking) cancel() {
	// Follow first: the state may have been replaced without being marked as moved.
	if r := b.ref; b.exists() && r.Follow() {
		r.RecallLeases(r.State)
		b.undoIn(r)
	}
	*b = booking{}
}

func (b *booking) undoIn(r engine.Ref) {
	for i, rule := 0, r.Rule; r.Rule == rule && i < len(rule.Members); i++ {
		m, postponed := &rule.Members[i], b.postponement(i)
		if m.Bucket != nil && r.RetryCAS(m, func(state []word.Word, seen uint64) bool {
			return seen != postponed.to || state[0].CompareAndSwap(seen, postponed.from)
		}) {
			r.UndoMember(m, b.n, b.due)
		}
	}
}
