package word

import "runtime"

const (
	// A spin is about a cycle. The pause must be long beside a cache line's trip between cores, so
	// that the winner makes many calls while the line stays with it.
	backoffSpins = 4096

	// A caller that loses this often is probably behind a SlidingLog's descheduled lock holder.
	lossesBeforeYield = 4
)

// Backoff pauses a caller that has now lost its race this many times in a row. Even the first loss
// pauses: a retry at once usually wins, so the word would go on bouncing between cores on every call,
// which is slower than a mutex.
func Backoff(losses int) {
	if losses >= lossesBeforeYield {
		runtime.Gosched()
		return
	}
	spin(backoffSpins) //nolint:staticcheck // The time that it takes is its effect.
}

//go:noinline
func spin(rounds int) (sum int) {
	for i := range rounds {
		sum += i
	}
	return sum
}
