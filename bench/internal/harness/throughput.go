package harness

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

// A Loop makes n calls, numbered from first, and returns how many were admitted. Several
// goroutines run it at once, on different numbers. Each implementation has a Loop of its own, so
// that no interface or closure stands between the loop and the limiter.
type Loop func(first, n int) (admitted int)

// batchLength is long enough to hide the cost of starting a batch, and short enough that all the
// goroutines end a sample together.
const batchLength = 100 * time.Microsecond

// leastWarmUp gives the cycle-counter clock time to recalibrate after the gap between two rows, and a
// limiter time to turn hot again.
const leastWarmUp = 2 * time.Millisecond

// Throughput samples a loop on one goroutine for each core. Like b.RunParallel, it reports the
// elapsed time over the calls of all the goroutines together.
func Throughput(want Path, loop Loop) Sampler {
	return Crowd(0, want, loop)
}

// Crowd is [Throughput] on the given number of goroutines, or on one for each core if that is more.
func Crowd(goroutines int, want Path, loop Loop) Sampler {
	var next atomic.Int64
	run := func(length time.Duration, batch int) (Sample, error) {
		procs := runtime.GOMAXPROCS(0)
		return measure(want, max(goroutines, procs), func(_ int, start time.Time) (calls, admitted int) {
			for calls == 0 || time.Since(start) < length {
				first := int(next.Add(int64(batch))) - batch
				admitted += loop(first, batch)
				calls += batch
				if goroutines > procs {
					runtime.Gosched() // otherwise a sample would end before most of the goroutines had run
				}
			}
			return calls, admitted
		})
	}
	return func(length time.Duration) (Sample, error) {
		// The warm-up refills the CPU's caches after the previous row, and sets the size of a batch.
		warmUp, _ := run(max(length/8, min(length, leastWarmUp)), 16)
		perCall := warmUp.Metrics["ns/op"] * float64(max(goroutines, runtime.GOMAXPROCS(0)))
		return run(length, 1+int(float64(batchLength)/max(perCall, 1)))
	}
}

// Fixed samples exactly the calls numbered from 0, shared among the cores, on a new loop each time.
func Fixed(calls int, want Path, build func() Loop) Sampler {
	return func(time.Duration) (Sample, error) {
		loop := build()
		runtime.GC()
		procs := runtime.GOMAXPROCS(0)
		each := calls / procs
		return measure(want, procs, func(worker int, _ time.Time) (int, int) {
			return each, loop(worker*each, each)
		})
	}
}

func measure(want Path, goroutines int, work func(worker int, start time.Time) (calls, admitted int)) (Sample, error) {
	var (
		calls, admitted atomic.Int64
		workers         sync.WaitGroup
		before, after   runtime.MemStats
	)
	runtime.ReadMemStats(&before)
	start := time.Now()
	for worker := range goroutines {
		workers.Go(func() {
			made, passed := work(worker, start)
			calls.Add(int64(made))
			admitted.Add(int64(passed))
		})
	}
	workers.Wait()
	elapsed := time.Since(start)
	runtime.ReadMemStats(&after)

	total := int(calls.Load())
	return want.record(Sample{Calls: total, Metrics: map[string]float64{
		"ns/op":     float64(elapsed) / float64(total),
		"allocs/op": float64((after.Mallocs - before.Mallocs) / uint64(total)), // rounded down, as -benchmem does
	}}, int(admitted.Load()))
}
