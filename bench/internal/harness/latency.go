package harness

import (
	"runtime"
	"slices"
	"time"
)

// Percentiles are the units that [Latency] reports, in rising order.
var Percentiles = []struct {
	Unit string
	Rank float64
}{{"p50-ns", 0.5}, {"p99-ns", 0.99}, {"p99.9-ns", 0.999}, {"p99.99-ns", 0.9999}, {"max-ns", 1}}

// Latency times each of the calls numbered from 0, shared among the goroutines as in [Crowd], and
// calls the function between after each. The times include one reading of the monotonic clock, and a call of the loop.
func Latency(calls, goroutines int, want Path, between func(), build func() Loop) Sampler {
	return func(time.Duration) (Sample, error) {
		workers := max(goroutines, runtime.GOMAXPROCS(0))
		each := calls / workers
		times := make([]time.Duration, each*workers)
		loop := build()
		runtime.GC()
		sample, err := measure(want, workers, func(worker int, start time.Time) (_, admitted int) {
			for call := worker * each; call < (worker+1)*each; call++ {
				before := time.Since(start)
				admitted += loop(call, 1)
				times[call] = time.Since(start) - before
				between()
			}
			return each, admitted
		})
		delete(sample.Metrics, "ns/op") // much of it is the timing itself
		slices.Sort(times)
		for _, p := range Percentiles {
			sample.Metrics[p.Unit] = float64(times[int(p.Rank*float64(len(times)-1))])
		}
		return sample, err
	}
}
