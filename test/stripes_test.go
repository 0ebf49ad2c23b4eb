package sluice_test

import (
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/conformance"
)

var stripedRule = sluice.TokenBucket{Limit: 1_000_000, Per: time.Second, Burst: 20_000}

func newStriped(rule sluice.Rule) (*sluice.Limiter, *conformance.Clock) {
	clock := conformance.NewClock(midnight)
	return sluice.Must(sluice.New(rule, sluice.WithStripes(), sluice.WithClock(clock.Now))), clock
}

// callFromMany makes calls from several goroutines, and so on several stripes, and counts those that pass.
func callFromMany(l *sluice.Limiter, goroutines, calls int) int64 {
	var passed atomic.Int64
	var wg sync.WaitGroup
	for g := range goroutines {
		wg.Go(func() {
			for range calls {
				if g%2 == 0 && l.Allow() || g%2 == 1 && l.Take(1).Allowed {
					passed.Add(1)
				}
			}
		})
	}
	wg.Wait()
	return passed.Load()
}

func TestLeasedUnitsCanAllBeSpent(t *testing.T) {
	l, clock := newStriped(stripedRule)
	for range 3 {
		spread := callFromMany(l, 16, 3)
		require.Less(t, l.Peek(0).Remaining, stripedRule.Burst-spread, "no lease was taken")
		assert.Equal(t, stripedRule.Burst, spread+callFromMany(l, 1, 30_000))
		clock.Advance(time.Hour)
	}
	callFromMany(l, 16, 3)
	clock.Advance(time.Second)
	assert.True(t, l.AllowN(stripedRule.Burst), "leases expire")
	assert.False(t, l.Allow())
}

func TestStripesKeepThePromiseInEverySpan(t *testing.T) {
	l, clock := newStriped(stripedRule)
	random := rand.New(rand.NewPCG(1, 2))
	// An unstriped bucket holds all that any span allows, so it must have room for whatever passed.
	promise := sluice.Must(sluice.New(stripedRule, sluice.WithClock(clock.Now)))
	for range 300 {
		calls := 1 << random.IntN(9)
		if random.IntN(30) == 0 {
			calls = 4000
		}
		require.True(t, promise.AllowN(callFromMany(l, 8, calls)))
		clock.Advance(time.Duration(random.Int64N(1 << random.IntN(26))))
	}
}

func TestStripesReachTheRateUnderLoad(t *testing.T) {
	for _, load := range []float64{0.9, 1.1, 3} {
		l, clock := newStriped(stripedRule)
		var passed, offered int64
		for range 100 {
			calls := int(1000 * load / 4)
			passed, offered = passed+callFromMany(l, 4, calls), offered+int64(4*calls)
			clock.Advance(ms)
		}
		assert.GreaterOrEqual(t, float64(passed), 0.99*float64(min(offered, 100_000)), "load %v", load)
	}
}

func TestABurstTooSmallToSplitRunsUnstriped(t *testing.T) {
	l, _ := newStriped(sluice.TokenBucket{Limit: 100, Per: time.Second})
	assert.EqualValues(t, 99, l.Take(1).Remaining)
	assert.EqualValues(t, 99, callFromMany(l, 4, 100))
}

func TestStripesFollowResetAndSetRule(t *testing.T) {
	l, _ := newStriped(stripedRule)
	callFromMany(l, 8, 3)
	l.Reset()
	assert.True(t, l.AllowN(stripedRule.Burst))
	assert.Zero(t, callFromMany(l, 8, 3))

	l.Reset()
	callFromMany(l, 8, 3)
	require.ErrorIs(t, l.SetRule(sluice.FixedWindow{Limit: 1, Per: time.Second}), sluice.ErrInvalidRule)
	require.NoError(t, l.SetRule(sluice.TokenBucket{Limit: 10, Per: time.Second}))
	assert.Zero(t, callFromMany(l, 8, 3))
}

func TestRefundChargeAndSetRuleRecallLeasesFirst(t *testing.T) {
	rule := sluice.TokenBucket{Limit: 1, Per: time.Second, Burst: 100_000}
	for name, c := range map[string]struct {
		change func(l *sluice.Limiter)
		left   int64
	}{
		"a refund":         {func(l *sluice.Limiter) { l.Refund(4000) }, 99_900},
		"too big a refund": {func(l *sluice.Limiter) { l.Refund(9000) }, 100_000},
		"a debt":           {func(l *sluice.Limiter) { l.Charge(1_000_000) }, 0},
		"a change of rule": {func(l *sluice.Limiter) {
			assert.NoError(t, l.SetRule(sluice.TokenBucket{Limit: 2, Per: time.Second, Burst: 100_000}))
		}, 95_900},
	} {
		l, _ := newStriped(rule)
		require.EqualValues(t, 4100, callFromMany(l, 4, 1025))
		c.change(l)
		assert.Equal(t, c.left, callFromMany(l, 1, 101_000), name)
	}
}

func TestAnExpiredLeaseStaysExpiredWhenTheClockStepsBack(t *testing.T) {
	l, clock := newStriped(stripedRule)
	l.Allow()
	clock.Set(time.Hour)
	require.True(t, l.AllowN(stripedRule.Burst))
	clock.Set(0)
	assert.Zero(t, callFromMany(l, 4, 100))
}

func TestStripesWasteNothingOnMixedCosts(t *testing.T) {
	l, _ := newStriped(stripedRule)
	random, passed := rand.New(rand.NewPCG(3, 4)), int64(0)
	for range 300 {
		n := 1 + random.Int64N(60)
		require.True(t, l.AllowN(n))
		passed += n
	}
	assert.Equal(t, stripedRule.Burst, passed+callFromMany(l, 1, 30_000))
}
