// Package sliding holds the algorithms that remember more than one word: the sliding [Window], the
// [Weighted] estimate of one, and the exact [Log].
//
// Most programs want package sluice, which adds the clock, keys and waiting. Use this one to keep
// the state in a struct of your own: make([]sliding.Word, algorithm.Words()). An algorithm is
// immutable and owns no state, so one serves any number of them.
//
// Times are durations since an origin of the caller's choosing, such as time.Since(start).
// [Allow] and [Take] are for direct use; the methods serve packages sluice and sharded.
package sliding

import (
	"time"

	"github.com/sluice/sluice/internal/step"
	"github.com/sluice/sluice/internal/word"
)

// Word is one word of a state. A state of zero words is a new one.
type Word = word.Word

// Algorithm is a [*Window], a [*Weighted] or a [*Log].
type Algorithm interface {
	step.Algorithm

	// Try is Step for Allow, for 1 ≤ n ≤ Capacity and a time within 25 years, with its commonest cases cut short.
	Try(state []Word, seen uint64, now time.Duration, n int64) step.Outcome
}

// Never is the wait of a request that cannot fit.
const Never = step.Never

// Allow reports whether n units fit, and if so charges them to state.
func Allow(a Algorithm, state []Word, now time.Duration, n int64) bool {
	outcome, _, _, _ := step.Run(a, state, now, n, step.Allow)
	return outcome == step.Admitted
}

// Take is Allow with the units that remain, and the time until a refused request would pass.
func Take(a Algorithm, state []Word, now time.Duration, n int64) (allowed bool, remaining int64, retryAfter time.Duration) {
	outcome, remaining, retryAfter, _ := step.Run(a, state, now, n, step.Take)
	return outcome == step.Admitted, remaining, retryAfter
}
