package harness

import (
	"runtime"
	"time"
)

const (
	// maxHalfTries bounds the search for a rate. On a quiet machine it takes two or three.
	maxHalfTries = 30

	// A shorter sample would be mostly the limiter's first burst.
	minHalfLength = time.Millisecond
)

// HalfAdmitted is [Throughput] on a limiter that is called twice as fast as its rate. Build returns
// the loop of a new limiter that admits one call in each interval.
//
// At any one rate, a faster implementation would refuse more of its calls, and refusing is cheaper. So each
// gets its own rate on each number of cores: a sample that is not on the path [Half] is discarded,
// and its share admitted corrects the interval for the next.
func HalfAdmitted(build func(interval time.Duration) Loop) Sampler {
	intervals := map[int]time.Duration{} // by the number of cores
	return func(length time.Duration) (sample Sample, err error) {
		procs := runtime.GOMAXPROCS(0)
		if intervals[procs] == 0 {
			intervals[procs] = 100 * time.Nanosecond
		}
		for range maxHalfTries {
			sample, err = Throughput(Half, build(intervals[procs]))(max(length, minHalfLength))
			corrected := 2 * sample.Metrics[AdmittedUnit] * float64(intervals[procs])
			intervals[procs] = max(time.Duration(corrected+0.5), 1)
			if err == nil {
				break
			}
		}
		return sample, err
	}
}
