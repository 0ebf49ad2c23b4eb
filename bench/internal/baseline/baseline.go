// Package baseline holds two mutex limiters for each algorithm, to measure Sluice against.
//
// A Textbook limiter is a sync.Mutex, time.Now, and a float balance or a list, as tutorials write
// it. A Tuned one is a mutex around Sluice's own clock and plain integers. From Textbook to Tuned
// is what the clock and the arithmetic gain, and from Tuned to Sluice what being lock-free gains.
//
// They are yardsticks: they check no input, and the Tuned ones round to whole nanoseconds.
package baseline

import "time"

// Quota is Limit units in every Per.
type Quota struct {
	Limit int64
	Per   time.Duration
	Burst int64 // for a token bucket
	Slots int   // for a sliding window
}

// Rate returns the units a second.
func (q Quota) Rate() float64 {
	return float64(q.Limit) / q.Per.Seconds()
}

// interval returns the nanoseconds between two units.
func (q Quota) interval() int64 {
	return max(1, int64(q.Per)/q.Limit)
}
