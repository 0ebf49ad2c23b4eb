package bench

import (
	"math"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/sluice/sluice/cmd/bench/internal/harness"
)

const (
	serviceGoroutines = 64
	serviceKeys       = 100_000
	otherWork         = 100 * time.Nanosecond
)

// busyWork is a chain of multiplications that touches no memory. Given its own last result, it cannot
// overlap with its last run.
//
//go:noinline
func busyWork(x uint64, steps int) uint64 {
	for range steps {
		x = x*x + 1
	}
	return x
}

// workSteps is how many steps of busyWork take otherWork on this machine, in the fastest of a few tries.
var workSteps = sync.OnceValue(func() int {
	const trial = 100_000
	quickest := time.Duration(math.MaxInt64)
	for range 20 {
		start := time.Now()
		runtime.KeepAlive(busyWork(0, trial))
		quickest = min(quickest, time.Since(start))
	}
	return int(trial * otherWork / max(quickest, 1))
})

// serviceRows returns the rows for one shared limit, and those for a limit on each of many Zipf-distributed keys.
func serviceRows(sampler func(harness.Path, harness.Loop) harness.Sampler) (one, perKey []harness.Row) {
	row := func(name string, path harness.Path, build func() harness.Loop) harness.Row {
		return harness.Row{Name: name, Build: func() harness.Sampler { return sampler(path, build()) }}
	}
	nothing := func() harness.Loop { return func(int, int) int { return 0 } }

	for _, l := range append([]limiter{
		sluiceBucket,
		{"sluice-exact", func(quota) harness.Loop { return sluiceBucket.build(smallBurst) }},
		{"mutex-tuned", bucket.tuned},
		{"mutex-textbook", bucket.textbook},
	}, bucket.peers...) {
		one = append(one, row("limit=one/impl="+l.name, harness.Admit, func() harness.Loop { return l.build(ample) }))
	}
	drawn := sync.OnceValue(func() []string { return zipf.draw(shortKeys, serviceKeys) })
	for _, k := range []keyed{sluiceKeyed, sluiceRegistry, shardedMutexMap, rateMap, sethvargoStore, httprateCounter} {
		perKey = append(perKey, row("limit=per-key/impl="+k.name, harness.Admit, func() harness.Loop {
			return cycle(drawn(), k.fill(newHeapGauge(), shortKeys, serviceKeys).ask)
		}))
	}
	return append(one, row("limit=one/impl=none", harness.Neither, nothing)),
		append(perKey, row("limit=per-key/impl=none", harness.Neither, nothing))
}

// BenchmarkService times a call and 100 ns of other work, from 64 goroutines.
func BenchmarkService(b *testing.B) {
	steps := workSteps()
	one, perKey := serviceRows(func(path harness.Path, loop harness.Loop) harness.Sampler {
		return harness.Crowd(serviceGoroutines, path, func(first, n int) (admitted int) {
			var x uint64
			for i := range n {
				admitted += loop(first+i, 1)
				x = busyWork(x, steps)
			}
			return admitted
		})
	})
	harness.Compare(b, one...)
	harness.Compare(b, perKey...)
}

// BenchmarkLatency times each call of that same traffic.
func BenchmarkLatency(b *testing.B) {
	const calls = 128_000 // a dozen of them lie past p99.99
	steps := workSteps()
	one, perKey := serviceRows(func(path harness.Path, loop harness.Loop) harness.Sampler {
		return harness.Latency(calls, serviceGoroutines, path, func() { runtime.KeepAlive(busyWork(0, steps)) }, func() harness.Loop { return loop })
	})
	harness.CompareOnAllCores(b, one...)
	harness.CompareOnAllCores(b, perKey...)
}
