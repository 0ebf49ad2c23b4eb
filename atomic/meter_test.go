package atomic_test

import (
	"fmt"
	"math"
	"sync"
	syncatomic "sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/atomic"
	"github.com/sluice/sluice/internal/step"
	"github.com/sluice/sluice/internal/testkit/steptest"
)

// constructors builds each meter with a capacity of limit.
var constructors = map[string]func(limit int64, per time.Duration) (*atomic.Meter, error){
	"token bucket": func(limit int64, per time.Duration) (*atomic.Meter, error) {
		return atomic.NewTokenBucket(limit, per, 0)
	},
	"leaky bucket": func(limit int64, per time.Duration) (*atomic.Meter, error) {
		return atomic.NewLeakyBucket(limit, per, 0)
	},
	"fixed window": func(limit int64, per time.Duration) (*atomic.Meter, error) {
		return atomic.NewFixedWindow(limit, per, midnight)
	},
}

func forMeters(t *testing.T, limit int64, per time.Duration, test func(t *testing.T, meter *atomic.Meter)) {
	t.Helper()
	for name, build := range constructors {
		t.Run(fmt.Sprint(name, "/", limit, " per ", per), func(t *testing.T) { test(t, must(build(limit, per))) })
	}
}

func TestAConstructorsErrorNamesTheFieldThatIsOutOfBounds(t *testing.T) {
	for name, build := range constructors {
		for _, limit := range []int64{0, -1, 1e11, math.MaxInt64} {
			_, err := build(limit, time.Second)
			require.ErrorContains(t, err, "its Limit", "%s of %d", name, limit)
		}
		for _, per := range []time.Duration{0, -1, 10*step.Year + 1} {
			_, err := build(1, per)
			require.ErrorContains(t, err, "its Per", "%s of %v", name, per)
		}
	}
	for _, capacity := range []int64{-1, math.MaxInt64} {
		_, err := atomic.NewTokenBucket(1, time.Second, capacity)
		require.ErrorContains(t, err, "its Burst")
		_, err = atomic.NewLeakyBucket(1, time.Second, capacity)
		require.ErrorContains(t, err, "its Capacity")
	}
}

func TestTheLargestAndSmallestRatesAreExactForTheWholeLifetime(t *testing.T) {
	for limit, per := range map[int64]time.Duration{1: 366 * 24 * time.Hour, 10: time.Nanosecond, 1e10: time.Second, 1e12: 24 * time.Hour} {
		forMeters(t, limit, per, func(t *testing.T, meter *atomic.Meter) {
			var state atomic.Word
			for _, start := range []time.Duration{0, step.Lifetime - 2*per} {
				require.True(t, meter.Allow(&state, start, limit))
				_, _, wait := meter.Take(&state, start, limit)
				require.Positive(t, wait)
				require.LessOrEqual(t, wait, per)
				require.False(t, meter.Allow(&state, start+wait-1, limit))
				require.True(t, meter.Allow(&state, start+wait, limit))
			}
		})
	}
}

func TestTimeStopsAtTheHorizon(t *testing.T) {
	const limit = 1e10
	forMeters(t, limit, time.Second, func(t *testing.T, meter *atomic.Meter) {
		var state atomic.Word
		require.True(t, meter.Allow(&state, step.Lifetime, limit))
		require.True(t, meter.Allow(&state, 2*step.Lifetime, limit), "the horizon is later than the lifetime")
		for now := 2 * step.Lifetime; now > 0; now += step.Year {
			allowed, remaining, _ := meter.Take(&state, now, 1)
			require.False(t, allowed, "at %v", now)
			require.Zero(t, remaining, "at %v", now)
		}
	})
}

// charge forces n units onto state, as sluice.Limiter.Charge does, and returns the wait that it skipped.
func charge(meter *atomic.Meter, state *atomic.Word, n int64) time.Duration {
	words := make([]atomic.Word, 1)
	words[0].Store(state.Load())
	wait := step.DecideAt(step.AlgorithmOf(meter), words, 0, n, step.Charge).Wait
	state.Store(words[0].Load())
	return wait
}

func TestABucketInDebtRefusesUntilItHasRefilled(t *testing.T) {
	for meter, skipped := range map[*atomic.Meter]time.Duration{
		must(atomic.NewTokenBucket(10, time.Second, 0)): 2 * time.Second,
		must(atomic.NewLeakyBucket(10, time.Second, 0)): 0, // nothing was queued ahead
	} {
		var state atomic.Word
		assert.Equal(t, skipped, charge(meter, &state, 30))
		allowed, remaining, wait := meter.Take(&state, time.Second, 1)
		assert.Equal(t, take{wait: 1100 * ms}, take{allowed: allowed, remaining: remaining, wait: wait})

		for range 3 {
			charge(meter, &state, math.MaxInt64)
		}
		_, _, wait = meter.Take(&state, 0, 1)
		assert.Equal(t, step.Year+100*ms, wait, "debt stops at a year's refill")
	}
}

func TestAFixedWindowCarriesNoDebtIntoTheNextWindow(t *testing.T) {
	meter := must(atomic.NewFixedWindow(10, time.Second, midnight))
	var state atomic.Word
	assert.Equal(t, atomic.Never, charge(meter, &state, 30))
	assert.False(t, meter.Allow(&state, time.Second-1, 1))
	assert.True(t, meter.Allow(&state, time.Second, 10))
}

func TestConcurrentCallersEachGetADifferentUnit(t *testing.T) {
	const callers, limit = 4, 10_000
	forMeters(t, limit, time.Hour, func(t *testing.T, meter *atomic.Meter) {
		var state atomic.Word
		var group sync.WaitGroup
		var timesSeen [limit]syncatomic.Int64 // by the number of units that remained
		for range callers {
			group.Go(func() {
				for range limit / 2 {
					if allowed, remaining, _ := meter.Take(&state, 0, 1); allowed {
						timesSeen[remaining].Add(1)
					}
				}
			})
		}
		group.Wait()
		for remaining := range timesSeen {
			require.EqualValues(t, 1, timesSeen[remaining].Load(), "admissions that left %d units", remaining)
		}
	})
}

func TestTryAllowAgreesWithStepOrIsUnsure(t *testing.T) {
	for limit, per := range map[int64]time.Duration{1: time.Second, 6: 7 * ms, 1001: time.Hour, 1e10: time.Second} {
		forMeters(t, limit, per, func(t *testing.T, meter *atomic.Meter) { steptest.CheckTryAllow(t, meter, per) })
	}
}
