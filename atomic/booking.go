package atomic

import "time"

// Bookable reports whether the meter can run into debt, and so hold a place for a waiter.
func (m *Meter) Bookable() bool { return !m.windowed }

// Without returns the word that a bucket, now seen, would hold with n units fewer charged.
func (m *Meter) Without(seen uint64, n int64) uint64 { return seen - min(seen, m.cost(n)) }

// Postponed returns the word that a bucket, now seen, would hold had its last charge of n units been
// made no earlier than at.
func (m *Meter) Postponed(seen uint64, n int64, at time.Duration) uint64 {
	return max(seen, m.Mark(m.horizon.Clamp(at))+m.cost(n))
}

// Solvent returns the time by which every charge in seen has been earned: for a token bucket when
// its debt is cleared, for a leaky one when its queue is empty.
func (m *Meter) Solvent(seen uint64) time.Duration {
	if seen <= m.room(0) {
		return 0
	}
	return m.When(seen - m.room(0))
}
