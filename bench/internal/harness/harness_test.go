package harness

import (
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestARowFailsOffThePathThatItClaims(t *testing.T) {
	admitting := func(oneIn int) Loop {
		return func(first, n int) (admitted int) {
			for i := range n {
				admitted += One((first+i)%oneIn == 0)
			}
			return admitted
		}
	}
	for _, test := range []struct {
		claim  Path
		oneIn  int
		honest bool
	}{
		{Admit, 1, true}, {Admit, 2, false},
		{Refuse, 1, false}, {Refuse, 50, false}, {Refuse, 1000, true},
		{Half, 1, false}, {Half, 2, true}, {Half, 3, false},
	} {
		sample, err := Fixed(100_000, test.claim, func() Loop { return admitting(test.oneIn) })(0)
		assert.Equal(t, test.honest, err == nil, "%+v", test)
		assert.InDelta(t, 1/float64(test.oneIn), sample.Metrics[AdmittedUnit], 0.001)
	}
}

func TestHalfAdmittedFindsTheRateForEachSpeed(t *testing.T) {
	for _, perCall := range []int{7, 60, 3000} {
		sample, err := HalfAdmitted(func(interval time.Duration) Loop {
			share := min(1, float64(perCall)/float64(interval))
			admittedBy := func(call int) int { return int(float64(call) * share) }
			return func(first, n int) int { return admittedBy(first+n) - admittedBy(first) }
		})(0)
		require.NoError(t, err)
		assert.InDelta(t, 0.5, sample.Metrics[AdmittedUnit], maxOffHalf)
	}

	_, err := HalfAdmitted(func(time.Duration) Loop { return func(_, n int) int { return n } })(0)
	require.ErrorContains(t, err, "claims path=half")
}

func TestThroughputIsElapsedTimeOverAllCalls(t *testing.T) {
	const length = 5 * time.Millisecond
	var made atomic.Int64
	start := time.Now()
	sample, err := Crowd(8, Admit, func(_, n int) int { made.Add(int64(n)); return n })(length)
	elapsed := time.Since(start)
	require.NoError(t, err)
	assert.Less(t, int64(sample.Calls), made.Load(), "the warm-up is left out")
	timed := time.Duration(sample.Metrics["ns/op"] * float64(sample.Calls))
	assert.GreaterOrEqual(t, timed, length-1)
	assert.Less(t, timed, elapsed)
}

func TestAllocationsAreCounted(t *testing.T) {
	var kept atomic.Pointer[[64]byte]
	sample, err := Fixed(100_000, Neither, func() Loop {
		return func(_, n int) int {
			for range n {
				kept.Store(new([64]byte))
			}
			return 0
		}
	})(0)
	require.NoError(t, err)
	assert.InDelta(t, 1, sample.Metrics["allocs/op"], 0)
	assert.NotContains(t, sample.Metrics, AdmittedUnit)
}

func TestLatencyFindsOneSlowCall(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	const stall = 20 * time.Millisecond
	sample, err := Latency(1000, 1, Admit, func() {}, func() Loop {
		return func(first, n int) int {
			if first == 500 {
				time.Sleep(stall)
			}
			return n
		}
	})(0)
	require.NoError(t, err)
	assert.GreaterOrEqual(t, sample.Metrics["max-ns"], float64(stall))
	assert.Less(t, sample.Metrics["p99-ns"], float64(stall))
}

func TestALineIsInTheBenchmarkFormat(t *testing.T) {
	sample := Sample{Calls: 7, Metrics: map[string]float64{"ns/op": 1.5, "B/key": 32}}
	assert.Equal(t, "BenchmarkA/impl=b-4\t7\t1.5 ns/op\t32 B/key", line("BenchmarkA/impl=b", 4, sample))
}
