// Package step defines what an algorithm is, and holds the one loop that runs an algorithm until it has
// decided a request. A step is one attempt at a request, which a racing caller can make fail.
package step

import (
	"math"
	"time"

	"github.com/sluice/sluice/internal/word"
)

// Never is the wait of a request that cannot fit.
const Never time.Duration = math.MaxInt64

// Newest is the time of a [Refund] that selects the newest charges whenever they were made.
const Newest time.Duration = math.MaxInt64

// MaxDebt is a little less than the refill time at which a bucket's debt saturates. A charge that would have
// had to wait less than this is counted in full.
const MaxDebt = Year - 24*time.Hour

// ClockSkew is the most by which the fast path's time can be early. The CPU may read its cycle counter
// before an earlier load of the state has finished.
const ClockSkew = time.Microsecond

// Mode says what a step is to do.
type Mode uint8

// The flags of a mode.
const (
	Write       Mode = 1 << iota // charge a request that passes
	Force                        // charge one that does not fit, too
	NoDelay                      // refuse one that a leaky bucket would delay
	OutcomeOnly                  // the other results are not needed
)

// The modes of the verbs.
const (
	Peek   Mode = 0
	Take        = Write
	Allow       = Write | NoDelay | OutcomeOnly
	Charge      = Write | Force | NoDelay
)

// Charges reports whether a step in this mode, with this outcome, writes.
func (m Mode) Charges(outcome Outcome) bool {
	return m&Force != 0 || m&Write != 0 && outcome == Admitted
}

// ReadOnly returns the mode that gives the same outcome and charges nothing.
func (m Mode) ReadOnly() Mode { return m &^ (Write | Force) }

// Outcome is how a step ended.
type Outcome uint8

// The first two outcomes are decisions; a forced charge that did not fit is Refused, and charged. After the
// others nothing has been charged.
const (
	Refused Outcome = iota
	Admitted
	Conflict // another caller changed the state during the step
	Unsure   // the fast path cannot decide this request
	Stale    // the state has moved, or its rule has expired: look it up again
)

// Decided reports whether the outcome is Refused or Admitted.
func (o Outcome) Decided() bool { return o <= Admitted }

// States is what a store needs in order to hold states. A state is Words words, all zero when new. Times
// are durations since the origin that the algorithm was built for.
type States interface {
	Words() int

	// Move marks src as [word.Moved] and copies it to dst, which no other goroutine can reach yet.
	Move(dst, src []word.Word)

	// Idle reports whether the state is the same as new. On a state in use it is only a hint.
	Idle(state []word.Word, now time.Duration) bool

	// Used returns how much of the capacity is taken. On a state in use it is only a hint.
	Used(state []word.Word, now time.Duration) Usage

	// Merge raises dst so that, from now on, it never admits more than src would. No other goroutine may
	// write either.
	Merge(dst, src []word.Word, now time.Duration)
}

// Algorithm is an immutable value that decides requests against a state that its caller owns.
//
// Step, TryAllow and Undo each make one attempt, from seen: the state's first word, which is not
// [word.Moved]. The caller must load it before reading the clock. In the other order, a descheduled caller
// would compare a newer state with an older time, and refuse a request that fits.
type Algorithm interface {
	States

	// Capacity is the largest request that can pass.
	Capacity() int64

	// Step decides a request for n units. The wait is a refusal's time to retry, or an admission's delay. MoreAfter
	// is the time until remaining rises. After a forced charge only the outcome and the wait are meaningful.
	Step(state []word.Word, seen uint64, now time.Duration, n int64, mode Mode) (outcome Outcome, remaining int64, wait, resetAfter, moreAfter time.Duration)

	// TryAllow is a faster Step in the mode Allow, for 1 ≤ n ≤ Capacity and a time within [Lifetime]. The
	// time may be early by [ClockSkew]; where that could cause a wrong refusal, the outcome is Unsure.
	TryAllow(state []word.Word, seen uint64, now time.Duration, n int64) Outcome

	// Undo gives units back. The outcome is Admitted once it is done, even if nothing could be given back, or
	// Conflict. An [EarlierUndoer] may also answer Unsure.
	Undo(state []word.Word, seen uint64, now time.Duration, refund Refund) Outcome

	// Inherit sets the new state dst to carry on from src, a state of another algorithm. No other goroutine
	// may write either.
	Inherit(dst []word.Word, from Algorithm, src []word.Word, now time.Duration)
}

// Refund asks for Units > 0 of a charge to be given back, as far as that charge still counts.
type Refund struct {
	Units   int64
	Charged int64         // the whole charge
	At      time.Duration // the time that it was made for, or [Newest]
}

// EarlierUndoer is an Algorithm that one compare-and-swap cannot refund once the charge's slot has ended.
type EarlierUndoer interface {
	// UndoEarlier does what Undo was Unsure of. No other goroutine may reach the state.
	UndoEarlier(state []word.Word, now time.Duration, refund Refund)
}

// Precedes reports whether charges and the passing of time can take a state's first word from a to b. For most
// algorithms the word only rises; one for which that is not so has a method of this name.
func Precedes(algorithm Algorithm, a, b uint64) bool {
	if ordered, ok := algorithm.(interface{ Precedes(a, b uint64) bool }); ok {
		return ordered.Precedes(a, b)
	}
	return a < b
}

// Bucket is an Algorithm whose one word is GCRA's theoretical arrival time, in ticks (see package atomic).
// It can go into debt, so a waiter can book units ahead.
type Bucket interface {
	Algorithm

	// Tick converts a time to ticks.
	Tick(now time.Duration) uint64

	// Cost converts n > 0 units to ticks.
	Cost(n int64) uint64

	// DebtFreeAt returns when a token bucket with this word is out of debt, or a leaky bucket is empty.
	DebtFreeAt(word uint64) time.Duration
}

// Usage is Units + Part/Of units, exactly. Part is less than Of, or both are 0.
type Usage struct {
	Units    int64
	Part, Of uint64
}

// Ceil returns the usage in whole units, rounded up.
func (u Usage) Ceil() int64 { return u.Units + int64(min(u.Part, 1)) }

// Float returns the usage roughly, for ranking.
func (u Usage) Float() float64 { return float64(u.Units) + float64(u.Part)/float64(max(u.Of, 1)) }

// Trivial answers the requests whose outcome does not depend on the state, and which charge nothing.
func Trivial(n, capacity int64, mode Mode) (outcome Outcome, wait time.Duration, answered bool) {
	switch {
	case n == 0:
		return Admitted, 0, true
	case n < 0, n > capacity && mode&Force == 0:
		return Refused, Never, true
	}
	return Unsure, 0, false
}

// Commit is the compare-and-swap that admits a request.
func Commit(state []word.Word, seen, next uint64) Outcome {
	if state[0].CompareAndSwap(seen, next) {
		return Admitted
	}
	return Conflict
}
