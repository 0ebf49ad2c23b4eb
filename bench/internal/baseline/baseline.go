// Package baseline holds two mutex limiters for each algorithm, to measure Sluice against.
//
// A Textbook limiter is a sync.Mutex, time.Now, and a float balance or a list, as tutorials write
// it. A Tuned one is a mutex around Sluice's own clock and plain integers. The difference between
// the two is the gain from the clock and the arithmetic. The difference between Tuned and Sluice is
// the gain from being lock-free and, on a hot limiter, from not reading the clock.
//
// They are only for comparison: they check no input, and the Tuned ones round to whole nanoseconds.
package baseline

import (
	"time"

	"github.com/sluice/sluice/internal/clock"
)

// Quota is Limit units in every Per.
type Quota struct {
	Limit int64
	Per   time.Duration
	Burst int64 // for a token bucket
	Slots int   // for a sliding window
}

// Rate returns the rate in units a second.
func (q Quota) Rate() float64 {
	return float64(q.Limit) / q.Per.Seconds()
}

// interval returns the nanoseconds between two units.
func (q Quota) interval() int64 {
	return max(1, int64(q.Per)/q.Limit)
}

// A fallback is the clock to read when the cycle counter cannot be scaled. Sluice's exact path scales
// the counter inline, and so do the Tuned limiters.
type fallback struct{ clock *clock.Clock }

func newFallback() fallback { return fallback{clock.New(nil)} }

func (f fallback) orRead(now time.Duration, ok bool) int64 {
	if !ok {
		now = f.clock.Now()
	}
	return int64(now)
}
