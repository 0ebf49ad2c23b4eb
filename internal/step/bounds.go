package step

import (
	"fmt"
	"time"
)

// Year is a leap year, so that 25 of them cover any 25 calendar years.
const Year = 366 * 24 * time.Hour

// Lifetime is how long from its origin every accepted rule must work. It sets each algorithm's bound
// on Limit, since time and count share 63 bits.
const Lifetime = 25 * Year

// maxPer keeps sums of a time and a few periods inside 63 bits.
const maxPer = 10 * Year

// lastTime is the horizon of an algorithm whose words could count further.
const lastTime = 250 * Year

// CheckRate checks the two fields that every rule has.
func CheckRate(limit int64, per time.Duration) error {
	switch {
	case limit < 1:
		return fmt.Errorf("its Limit is %d, and must be at least 1", limit)
	case per <= 0:
		return fmt.Errorf("its Per is %v, and must be at least 1ns", per)
	case per > maxPer:
		return fmt.Errorf("its Per is %v, and must be at most %v (10 years)", per, maxPer)
	}
	return nil
}

// CheckRange checks that a field lies between its bounds.
func CheckRange(field string, value, least, most int64) error {
	switch {
	case value < least:
		return fmt.Errorf("its %s is %d, and must be at least %d", field, value, least)
	case value > most:
		return fmt.Errorf("its %s is %d, and must be at most %d in this rule", field, value, most)
	}
	return nil
}

// Horizon is the last time that an algorithm can count. Later times are treated as this one, so
// nothing overflows and nothing more is granted.
type Horizon time.Duration

// NewHorizon returns a horizon of at most this many nanoseconds.
func NewHorizon(nanoseconds uint64) Horizon { return Horizon(min(nanoseconds, uint64(lastTime))) }

// Clamp brings now between 0 and the horizon.
func (h Horizon) Clamp(now time.Duration) time.Duration {
	if uint64(now) > uint64(h) {
		return min(max(now, 0), time.Duration(h))
	}
	return now
}
