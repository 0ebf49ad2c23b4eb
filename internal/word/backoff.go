package word

import "runtime"

const (
	// One spin takes about one CPU cycle. The pause must be much longer than the transfer of a cache line
	// between cores, so that the winner makes many calls while the line stays in its own cache.
	backoffSpins = 4096

	// A caller that loses this often is probably waiting for a SlidingLog whose lock holder is descheduled.
	lossesBeforeYield = 4
)

// Backoff pauses a caller whose compare-and-swap has failed this many times in a row. It pauses even after
// the first failure. An immediate retry usually succeeds, so the cache line would move between cores on
// every call, which is slower than a mutex.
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
