package wait

import (
	"time"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/step"
	"github.com/sluice/sluice/internal/word"
)

// booking is a charge on the buckets, made ahead of the time at which it is due.
type booking struct {
	ref   engine.Ref // has no rule if there is no booking
	n     int64
	due   time.Duration
	words [engine.MaxMembers]bookedWords

	void func() bool // of a reservation: whether a Reset has made it void
}

// bookedWords is a bucket's word after it was charged, and after that charge was postponed. If one bucket has
// room sooner than another, its charge is postponed to the later time. Otherwise it would regain the units
// before the waiter had used them.
type bookedWords struct{ charged, postponed uint64 }

func (b *booking) exists() bool { return b.ref.Rule != nil }

// isVoid must be asked after a word is loaded, so that a later Reset cannot lose the units of others.
func (b *booking) isVoid() bool { return b.void != nil && b.void() }

// book charges n units on every bucket as of the time start. It fails, having charged nothing, if the rule has
// changed or the key has been dropped. It also fails if the wait is longer than a bucket's debt can be, since
// the booking would be cut short; tooLong is then that wait.
func (b *booking) book(r engine.Ref, n int64, start time.Duration) (tooLong time.Duration) {
	*b = booking{n: n, due: start}
	members, began := r.Rule.Members, r.State
	var ready [engine.MaxMembers]time.Duration
	for i := range members {
		m := &members[i]
		if m.Bucket != nil && !r.RetryCAS(m, func(state []word.Word, seen uint64) bool {
			_, _, wait, _, _ := m.Bucket.Step(state, seen, start, n, step.NoDelay)
			ready[i], b.words[i].charged = start+wait, max(seen, m.Bucket.Tick(start))+m.Bucket.Cost(n)
			return wait > step.MaxDebt || state[0].CompareAndSwap(seen, b.words[i].charged)
		}) {
			return 0
		}
		if wait := ready[i] - start; wait > step.MaxDebt {
			r.Rule.UndoInPlace(began, i, func(m *engine.Member) bool { return m.Bucket == nil }, n, &ready)
			return wait
		}
		b.due, b.words[i].postponed = max(b.due, ready[i]), b.words[i].charged
	}
	for i := range members {
		if m := &members[i]; m.Bucket != nil && ready[i] < b.due && !r.RetryCAS(m, func(state []word.Word, seen uint64) bool {
			b.words[i] = bookedWords{seen, max(seen, m.Bucket.Tick(b.due)+m.Bucket.Cost(n))}
			return state[0].CompareAndSwap(seen, b.words[i].postponed)
		}) {
			return 0
		}
	}
	r.Rule.Clock.NoteCharge(start)
	b.ref = r
	return 0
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
	words := b.words[member]
	return seen - min(seen, words.postponed-words.charged+b.ref.Rule.Members[member].Bucket.Cost(b.n))
}

// cancel gives back the part of the booking that still counts, if there is a booking. See undoIn.
func (b *booking) cancel(reserved func() bool) {
	// Follow first: the state may have been replaced without being marked as moved.
	if r := b.ref; b.exists() && r.Follow() {
		b.undoIn(r, reserved)
	}
	*b = booking{}
}

// undoIn takes the booking out of a state. If reserved reports that there may be reservations, a bucket keeps
// the charge while a later one is still ahead of its time. Giving it back would let the next booking have the
// same time as that one, whose holder cannot be told to go sooner.
// It reports whether the whole booking was kept for that reason.
func (b *booking) undoIn(r engine.Ref, reserved func() bool) (kept bool) {
	// A later booking may put only one bucket in debt. The others must keep the charge too: they may have postponed the
	// later one past it, and giving it back would then take units off the later one.
	several := r.Rule.Buckets() > 1
	if several && reserved() && b.hasLaterBooking(r) {
		return true
	}
	for i, rule := 0, r.Rule; r.Rule == rule && i < len(rule.Members); i++ {
		m, words := &rule.Members[i], b.words[i]
		if m.Bucket != nil && r.RetryCAS(m, func(state []word.Word, seen uint64) bool {
			return seen != words.postponed || seen == words.charged || b.isVoid() || state[0].CompareAndSwap(seen, words.charged)
		}) {
			r.UndoMember(m, b.n, b.due, func(seen uint64) bool {
				kept = b.hasLaterBookingOn(i, seen) && reserved()
				return !kept && !b.isVoid()
			})
		}
	}
	return kept && !several
}

// hasLaterBookingOn reports whether a bucket's word holds a later charge that is still ahead of its time.
func (b *booking) hasLaterBookingOn(member int, seen uint64) bool {
	rule := b.ref.Rule
	return seen > b.words[member].charged && rule.Members[member].Bucket.DebtFreeAt(seen) > rule.Clock.Now()
}

// hasLaterBooking reports whether any bucket holds a later charge that is still ahead of its time.
func (b *booking) hasLaterBooking(r engine.Ref) (found bool) {
	for i, rule := 0, r.Rule; !found && r.Rule == rule && i < len(rule.Members); i++ {
		if m := &rule.Members[i]; m.Bucket != nil {
			r.RetryCAS(m, func(_ []word.Word, seen uint64) bool {
				found = seen != b.words[i].postponed && b.hasLaterBookingOn(i, seen)
				return true
			})
		}
	}
	return found
}

// hasLapsed reports whether every bucket has regained the booking's units, so that there is nothing to give back.
func (b *booking) hasLapsed(now time.Duration) bool {
	for i := range b.ref.Rule.Members {
		if bucket := b.ref.Rule.Members[i].Bucket; bucket != nil && bucket.Tick(now) < bucket.Tick(b.due)+bucket.Cost(b.n) {
			return false
		}
	}
	return true
}
