package sluice_test

import (
	"math"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/conformance"
	"github.com/sluice/sluice/internal/testkit/model"
)

func TestAClockThatStepsBackAndForthGrantsNothing(t *testing.T) {
	probeStores(t, conformance.EachKind(10, time.Second), func(t *testing.T, p *probe) {
		passed := 0
		for range 50 {
			passed += p.at(time.Second).passes(1) + p.at(0).passes(1)
		}
		assert.LessOrEqual(t, passed, 20)
		assert.GreaterOrEqual(t, passed, 10)
	})
}

func TestAStepBackDoesNotReopenAWindow(t *testing.T) {
	probeStores(t, conformance.EachKind(5, time.Second), func(t *testing.T, p *probe) {
		assert.Equal(t, 5, p.at(time.Second).passes(5))
		assert.Zero(t, p.at(999*time.Millisecond).passes(1))
		assert.Zero(t, p.at(1001*time.Millisecond).passes(1))
	})
}

func TestOneOfAThousandGetsTheLastUnit(t *testing.T) {
	rules := append(conformance.EachKind(1, time.Second), parsed("token-bucket 5/s burst=1"))
	probeStores(t, rules, func(t *testing.T, p *probe) {
		var passed atomic.Int64
		var callers sync.WaitGroup
		start := make(chan struct{})
		for range 1000 {
			callers.Go(func() {
				<-start
				passed.Add(int64(p.passes(1)))
			})
		}
		close(start)
		callers.Wait()
		assert.EqualValues(t, 1, passed.Load())
	})
}

func TestABucketRegainsExactlyLimitInExactlyPer(t *testing.T) {
	for _, limit := range []int64{3, 1001, 65_535, 300_000_000, 1_000_000_001} {
		rules := []sluice.Rule{
			sluice.TokenBucket{Limit: limit, Per: time.Second, Burst: 2 * limit},
			sluice.LeakyBucket{Limit: limit, Per: time.Second, Capacity: 2 * limit},
		}
		probeStores(t, rules, func(t *testing.T, p *probe) {
			for _, start := range []time.Duration{0, time.Hour + 123_456_789, 20*julianYear + 1} {
				require.True(t, p.at(start).take(2*limit).Allowed)
				for second := range time.Duration(100) {
					p.at(start + (second+1)*time.Second)
					require.Equal(t, limit, p.peek(1).Remaining)
					require.True(t, p.take(limit).Allowed)
				}
			}
		})
	}
}

func TestCallsExactlyOneIntervalApartAllPass(t *testing.T) {
	rules := parsedRules("token-bucket 1/1.3s burst=1", "leaky-bucket 1/1.3s", "fixed-window 1/1.3s", "sliding-log 1/1.3s")
	probeStores(t, rules, func(t *testing.T, p *probe) {
		for call := range time.Duration(1000) {
			require.Equal(t, 1, p.at(call*1300*time.Millisecond).passes(2), "call %d", call)
		}
	})
}

func TestRemainingKeepsFractionsOfAUnit(t *testing.T) {
	probeStores(t, only(isBucket, conformance.EachKind(10, 30*time.Second)), func(t *testing.T, p *probe) {
		for second, want := range []int64{9, 8, 7, 7, 6, 5, 5, 4, 3, 3, 2} {
			assert.Equal(t, want, p.at(time.Duration(second)*time.Second).take(1).Remaining, "at %d s", second)
		}
	})
}

func TestARefusalDoesNotDelayTheRefill(t *testing.T) {
	probeStores(t, only(isBucket, conformance.EachKind(6, time.Minute)), func(t *testing.T, p *probe) {
		assert.Equal(t, 6, p.passes(6))
		assert.Zero(t, p.at(5100*time.Millisecond).passes(1))
		assert.Zero(t, p.at(9999*time.Millisecond).passes(1))
		assert.Equal(t, 1, p.at(10*time.Second).passes(2))
	})
}

func TestLongIdlenessLeavesItExactlyFull(t *testing.T) {
	forStores(t, conformance.EachKind(1e6, time.Second), func(t *testing.T, typ storeType, rule sluice.Rule) {
		if is[sluice.SlidingLog](rule) {
			rule = sluice.SlidingLog{Limit: 10_000, Per: 10 * time.Millisecond} // the same rate, in less memory
		}
		p, full := newProbe(t, typ, rule), model.Capacity(rule)
		for _, idle := range []time.Duration{0, 12 * time.Hour, 9 * 24 * time.Hour, 20 * julianYear} {
			p.clock.Advance(idle)
			assert.Equal(t, full, p.peek(1).Remaining, "after %v", idle)
			assert.True(t, p.take(full).Allowed, "after %v", idle)
			assert.Zero(t, p.passes(1), "after %v", idle)
		}
	})
}

func TestNegativeAndHugeCostsChangeNothing(t *testing.T) {
	probeStores(t, eachKindAndAll(5, time.Second), func(t *testing.T, p *probe) {
		p.take(2)
		before := p.peek(1)
		for _, n := range []int64{-1, math.MaxInt64, math.MinInt64, 1 << 32, 1 << 62} {
			d := p.take(n)
			assert.False(t, d.Allowed, n)
			assert.Equal(t, sluice.Never, d.RetryAfter, n)
			assert.Equal(t, before, p.peek(1), n)
		}
	})
}

func TestMoreThanTheCapacityNeverFits(t *testing.T) {
	probeStores(t, eachKindAndAll(3, 2*time.Second), func(t *testing.T, p *probe) {
		d := p.at(time.Minute).take(4)
		assert.False(t, d.Allowed)
		assert.Equal(t, sluice.Never, d.RetryAfter)
		assert.EqualValues(t, 3, d.Remaining)
		require.ErrorIs(t, p.Store.WaitN(t.Context(), p.key, 4), sluice.ErrNeverFits)
	})
}

func TestNewAndIdlePassTheSameNumber(t *testing.T) {
	probeStores(t, eachKindAndAll(5, time.Second), func(t *testing.T, p *probe) {
		assert.Equal(t, 5, p.passes(20))
		assert.Equal(t, 5, p.at(10*time.Second).passes(20))
	})
}

func TestThePromiseHoldsWhenEveryReadMovesTheClock(t *testing.T) {
	forStores(t, eachKindAndAll(10, time.Millisecond), func(t *testing.T, typ storeType, rule sluice.Rule) {
		clock := conformance.NewClock(midnight)
		p := newProbe(t, typ, rule, sluice.WithClock(func() time.Time { return clock.Advance(time.Microsecond) }))
		p.clock = clock
		var calls []model.Call
		for clock.Elapsed() < 6*time.Millisecond {
			calls = append(calls, p.timedTake(1+int64(len(calls)%3)))
		}
		require.NoError(t, model.CheckNeverOver(rule, calls))
		require.NoError(t, model.CheckNeverWronglyRefused(rule, calls))
	})
}

func TestARefusedRequestIsNotChargedInPart(t *testing.T) {
	probeStores(t, eachKindAndAll(10, time.Second), func(t *testing.T, p *probe) {
		p.take(8)
		d := p.take(5)
		assert.False(t, d.Allowed)
		assert.EqualValues(t, 2, d.Remaining)
		assert.Equal(t, 2, p.passes(5))
	})
}

func TestChargeRunsABucketIntoDebt(t *testing.T) {
	probeStores(t, parsedRules("token-bucket 10/s burst=10"), func(t *testing.T, p *probe) {
		assert.Equal(t, 2*time.Second, p.charge(30))
		assert.Equal(t, 2100*time.Millisecond, p.take(1).RetryAfter)
	})
}

func TestABucketPassesNearlyTwiceWhatALogDoesInItsFirstPeriod(t *testing.T) {
	for text, want := range map[string]int{"token-bucket 17/30s": 33, "sliding-log 17/30s": 17} {
		probeStores(t, parsedRules(text), func(t *testing.T, p *probe) {
			passed := 0
			for second := time.Duration(0); second < 30*time.Second; second += time.Second {
				passed += p.at(second).passes(1) + p.at(second+250*time.Millisecond).passes(1)
			}
			assert.Equal(t, want, passed)
		})
	}
}

func TestOnlyAFixedWindowPassesBothHalvesOfABurstAcrossItsBoundary(t *testing.T) {
	for text, want := range map[string]int{"fixed-window 100/s": 120, "sliding-window 100/s": 100, "sliding-log 100/s": 100} {
		probeStores(t, parsedRules(text), func(t *testing.T, p *probe) {
			assert.Equal(t, want, p.at(990*time.Millisecond).passes(60)+p.at(1010*time.Millisecond).passes(60))
		})
	}
}

func TestARefusalsRemainingAndRetryAfterAreExact(t *testing.T) {
	probeStores(t, eachKindAndAll(7, 1300*time.Millisecond+1), func(t *testing.T, p *probe) {
		for round := range int64(50) {
			n := 1 + round%7
			refusal := p.take(n)
			for refusal.Allowed {
				refusal = p.take(n)
			}
			if round%2 == 0 {
				require.EqualValues(t, refusal.Remaining, p.passes(8))
				refusal = p.take(n)
			}
			p.clock.Advance(refusal.RetryAfter - 1)
			require.False(t, p.take(n).Allowed)
			p.clock.Advance(1)
			require.True(t, p.take(n).Allowed)
		}
	})
}

func TestALeakyBucketSpacesWhatArrivesAtOnce(t *testing.T) {
	probeStores(t, parsedRules("leaky-bucket 10/s capacity=100"), func(t *testing.T, p *probe) {
		for call := range time.Duration(20) {
			d := p.take(1)
			assert.True(t, d.Allowed)
			assert.Equal(t, call*100*time.Millisecond, d.Delay)
		}
		p.reset()
		assert.True(t, p.allow(1))
		assert.False(t, p.allow(1))
	})
}
