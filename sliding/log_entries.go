package sliding

import "time"

// hintSlack is how far off the search hint may be before it is rewritten. Steady traffic stays within it.
const hintSlack = 8

// entries is the ring in order of age.
type entries struct {
	ring   []Word
	oldest int
}

func (e entries) place(i int) int {
	if i += e.oldest; i >= len(e.ring) {
		return i - len(e.ring)
	}
	return i
}

func (e entries) expiry(i int) time.Duration { return time.Duration(e.ring[e.place(i)].Load()) }

func (e entries) set(i int, expiry time.Duration) { e.ring[e.place(i)].StoreLocked(uint64(expiry)) }

// expiredBy returns how many entries have expired by the time t.
func (e entries) expiredBy(t time.Duration) int { return e.expiredNear(t, 0) }

// expiredNear is expiredBy, which tries a hint first unless that is 0.
func (e entries) expiredNear(t time.Duration, hint int) int {
	low, high := 0, len(e.ring)
	// Under overload no entry has expired, and after a pause all have.
	if e.expiry(0) > t {
		return 0
	}
	if e.expiry(high-1) <= t {
		return high
	}
	if hint != 0 {
		low, high = e.bracket(t, hint)
	}
	for low < high {
		if middle := (low + high) / 2; e.expiry(middle) <= t {
			low = middle + 1
		} else {
			high = middle
		}
	}
	return low
}

// bracket widens a range around the hint until expiredBy(t) lies in it.
func (e entries) bracket(t time.Duration, hint int) (low, high int) {
	for reach := hintSlack; ; reach *= hintSlack {
		low, high = max(hint-reach, 0), min(hint+reach, len(e.ring))
		if (low == 0 || e.expiry(low-1) <= t) && (high == len(e.ring) || e.expiry(high) > t) {
			return low, high
		}
	}
}
