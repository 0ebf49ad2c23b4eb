// Package step is the vocabulary that the algorithms share with the code that drives them.
package step

import (
	"math"
	"time"

	"github.com/sluice/sluice/internal/word"
)

// Never is the wait of a request that cannot fit.
const Never time.Duration = math.MaxInt64

// Newest stands for the time of a charge to give back. It asks for the newest charges whenever they were made.
const Newest time.Duration = math.MaxInt64

// Mode says what a step is to do.
type Mode uint8

// The parts of a mode.
const (
	Write  Mode = 1 << iota // charge a request that passes
	Force                   // charge one that does not fit, too
	Prompt                  // refuse one that a leaky bucket would delay
	Terse                   // only the outcome is wanted
)

// The modes of the verbs.
const (
	Peek   Mode = 0
	Take        = Write
	Allow       = Write | Prompt | Terse
	Charge      = Write | Force | Prompt
)

// Charges reports whether a step in this mode, with this outcome, writes.
func (m Mode) Charges(outcome Outcome) bool {
	return m&Force != 0 || m&Write != 0 && outcome == Admitted
}

// Outcome is how a step ended.
type Outcome uint8

// The outcomes. A forced charge that did not fit is Refused, and charged.
const (
	Refused Outcome = iota
	Admitted
	Again // the state changed under the step, which charged nothing
)

// Algorithm steps state that its caller owns: Words words, all zero when new. Times are durations
// since the origin that the algorithm was built for.
//
// Step and Undo make one attempt, from seen: the first word, which the caller loaded before it read
// the clock. The other order would let a descheduled caller judge a newer state by an older time,
// and refuse with room to spare.
type Algorithm interface {
	Words() int

	// Capacity is the largest request that can pass.
	Capacity() int64

	// Step judges a request for n units. The wait is a refusal's time to retry, or an admission's delay.
	Step(state []word.Word, seen uint64, now time.Duration, n int64, mode Mode) (outcome Outcome, remaining int64, wait, resetAfter time.Duration)

	// Undo gives back what a charge of n > 0 units, judged or booked for the time at, still holds.
	// It reports false if the state changed under it.
	Undo(state []word.Word, seen uint64, now time.Duration, n int64, at time.Duration) bool

	// Move marks src as moved and copies it to dst, which no other goroutine can reach yet.
	Move(dst, src []word.Word)

	// Idle reports whether the state is the same as new. On a state in use it is only a hint.
	Idle(state []word.Word, now time.Duration) bool

	// Used, Cover and Inherit are for states that no other goroutine can reach.

	// Used returns how much of the capacity is taken.
	Used(state []word.Word, now time.Duration) Usage

	// Cover raises dst so that, from now on, it always owes at least what src would.
	Cover(dst, src []word.Word, now time.Duration)

	// Inherit sets the new state dst to carry on from src, a state of another algorithm.
	Inherit(dst []word.Word, from Algorithm, src []word.Word, now time.Duration)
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

// Screen answers the requests that need no look at the state and change nothing.
func Screen(n, capacity int64, mode Mode) (outcome Outcome, wait time.Duration, answered bool) {
	switch {
	case n == 0:
		return Admitted, 0, true
	case n < 0, n > capacity && mode&Force == 0:
		return Refused, Never, true
	}
	return Again, 0, false
}

// Run repeats a step until it is decided, for callers who own the state and have read the clock.
// A state that has been moved is Again.
func Run(a Algorithm, state []word.Word, now time.Duration, n int64, mode Mode) (outcome Outcome, remaining int64, wait, resetAfter time.Duration) {
	for losses := 1; ; losses++ {
		seen := state[0].Load()
		if seen == word.Moved {
			return Again, 0, 0, 0
		}
		if outcome, remaining, wait, resetAfter = a.Step(state, seen, now, n, mode); outcome != Again {
			return outcome, remaining, wait, resetAfter
		}
		word.Backoff(losses)
	}
}
