package step

import (
	"time"

	"github.com/sluice/sluice/internal/word"
)

// RetryCAS calls attempt with the state's first word until it reports success, and backs off after each
// failure. It reports false if it finds that the state has moved.
func RetryCAS(state []word.Word, attempt func(seen uint64) bool) bool {
	for failures := 1; ; failures++ {
		seen := state[0].Load()
		if seen == word.Moved {
			return false
		}
		if attempt(seen) {
			return true
		}
		word.Backoff(failures)
	}
}

// Result is what a step returned, and the time at which it decided.
type Result struct {
	Outcome                     Outcome
	Remaining                   int64
	Wait, ResetAfter, MoreAfter time.Duration
	At                          time.Duration
}

// Decide is the decision loop: load the word, read the clock, step, and start again after a conflict. The outcome is
// Refused, Admitted, or Stale if the state has moved. It fills r in place, since copying a Result stalls the CPU.
func (r *Result) Decide(a Algorithm, state []word.Word, clock func() time.Duration, n int64, mode Mode) {
	if !RetryCAS(state, func(seen uint64) bool {
		r.At = clock()
		r.Outcome, r.Remaining, r.Wait, r.ResetAfter, r.MoreAfter = a.Step(state, seen, r.At, n, mode)
		return r.Outcome != Conflict
	}) {
		r.Outcome = Stale
	}
}

// DecideAt is Decide at a time that the caller supplies.
func DecideAt(a Algorithm, state []word.Word, now time.Duration, n int64, mode Mode) (r Result) {
	r.Decide(a, state, func() time.Duration { return now }, n, mode)
	return r
}
