// Package sliding holds the algorithms whose state is more than one word: the sliding [Window], which is a
// ring buffer of counters (window.go, ring.go), the [Weighted] estimate of one, and the exact [Log].
//
// Most programs want package sluice, which adds the clock, keys and waiting. Use this one to keep the state
// in a struct of your own: make([]sliding.Word, algorithm.Words()). An algorithm is immutable and owns no
// state, so one serves any number of them.
//
// Times are durations since an origin of the caller's choosing, such as time.Since(start).
package sliding

import (
	"time"

	"github.com/sluice/sluice/internal/step"
	"github.com/sluice/sluice/internal/word"
)

// Word is one word of a state. A state whose words are all zero is a new one.
type Word = word.Word

// Never is the wait of a request that cannot fit.
const Never = step.Never

// Algorithm is a [*Window], a [*Weighted] or a [*Log].
type Algorithm interface {
	provider

	// Words returns the length of a state.
	Words() int
}

// Window never passes more than its limit in any span of its period. It is lock-free, and takes no longer
// to admit with more slots.
type Window struct{ algorithm }

// Weighted estimates a sliding window as the current fixed window's count, plus the previous one's
// multiplied by the share of the current one still to come. It is lock-free.
type Weighted struct{ algorithm }

// Log never passes more than its limit in any span of its period, and holds each unit for exactly that
// period. It takes a word for each unit of the limit, and a charge locks it while writing them.
type Log struct{ algorithm }

type (
	provider  = step.Provider
	handle    = step.Handle
	algorithm struct{ handle }
)

func wrap(a step.Algorithm) algorithm { return algorithm{step.NewHandle(a)} }

// Words returns the length of a state.
func (a algorithm) Words() int { return step.StatesOf(a).Words() }

// Allow reports whether n units fit, and if so charges them to state.
func Allow(a Algorithm, state []Word, now time.Duration, n int64) bool {
	return step.DecideAt(step.AlgorithmOf(a), state, now, n, step.Allow).Outcome == step.Admitted
}

// Take is Allow with the units that remain, and the time until a refused request would pass.
func Take(a Algorithm, state []Word, now time.Duration, n int64) (allowed bool, remaining int64, retryAfter time.Duration) {
	r := step.DecideAt(step.AlgorithmOf(a), state, now, n, step.Take)
	return r.Outcome == step.Admitted, r.Remaining, r.Wait
}
