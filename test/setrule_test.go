package sluice_test

import (
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/conformance"
)

func TestTheSameRuleAgainChangesNothing(t *testing.T) {
	slow, fast := sluice.TokenBucket{Limit: 10, Per: time.Second, Burst: 10}, sluice.TokenBucket{Limit: 20, Per: time.Second, Burst: 10}
	probeStores(t, []sluice.Rule{slow}, func(t *testing.T, p *probe) {
		p.take(10)
		for range 100 {
			require.NoError(t, p.SetRule(slow))
			require.False(t, p.take(1).Allowed)
		}
		require.NoError(t, p.SetRule(fast))
		assert.Equal(t, 50*ms, p.take(1).RetryAfter)
	})
}

func TestALoweredLogKeepsItsHistory(t *testing.T) {
	probeStores(t, parsedRules("sliding-log 10/m"), func(t *testing.T, p *probe) {
		for second := range 10 {
			p.at(time.Duration(second) * time.Second).take(1)
		}
		lower := sluice.SlidingLog{Limit: 5, Per: time.Minute}
		require.NoError(t, p.at(10*time.Second).SetRule(lower))
		assert.Equal(t, sluice.Decision{RetryAfter: 55 * time.Second, ResetAfter: 59 * time.Second, MoreAfter: 55 * time.Second, Rule: lower}, p.take(1))
	})
}

func TestAnInvalidRuleLeavesTheOldOneInForce(t *testing.T) {
	rule := sluice.All{sluice.FixedWindow{Limit: 1, Per: time.Hour}}
	limiter, keyed := sluice.Must(sluice.New(rule)), sluice.Must(sluice.NewKeyed[int](rule))
	rule[0] = sluice.Unlimited{}
	for _, store := range []interface {
		Rule() sluice.Rule
		SetRule(sluice.Rule) error
	}{limiter, keyed} {
		require.ErrorIs(t, store.SetRule(nil), sluice.ErrInvalidRule)
		require.ErrorIs(t, store.SetRule(sluice.All{sluice.TokenBucket{}}), sluice.ErrInvalidRule)
		store.Rule().(sluice.All)[0] = sluice.Blocked{}
		assert.Equal(t, sluice.All{sluice.FixedWindow{Limit: 1, Per: time.Hour}}, store.Rule(), "no caller's slice is shared")
	}
}

func TestChangingTheRuleInALoopLetsNoMoreThroughThanTheFasterOne(t *testing.T) {
	const burst, fastest, interval = 20, 3001, 37 * time.Microsecond
	slow := sluice.TokenBucket{Limit: 1000, Per: time.Second, Burst: burst}
	fast := sluice.TokenBucket{Limit: fastest, Per: time.Second, Burst: burst}
	probeStores(t, []sluice.Rule{slow}, func(t *testing.T, p *probe) {
		var passed atomic.Int64
		var wg sync.WaitGroup
		for range 3 {
			wg.Go(func() {
				for range 3000 {
					p.clock.Advance(interval)
					passed.Add(int64(p.passes(1)))
				}
			})
		}
		for range 500 {
			require.NoError(t, p.SetRule(slow))
			require.NoError(t, p.SetRule(fast))
		}
		wg.Wait()
		elapsed := int64(p.clock.Elapsed())
		assert.LessOrEqual(t, passed.Load(), burst+fastest*elapsed/int64(time.Second))
		assert.GreaterOrEqual(t, passed.Load(), 1000*elapsed/int64(time.Second)/2)
	})
}

func TestAChangeWhileTheClockIsBackGrantsOnlyTheDifference(t *testing.T) {
	forStores(t, conformance.EachKind(10, time.Minute), func(t *testing.T, typ storeType, rule sluice.Rule) {
		for verb, useAll := range map[string]func(*probe){
			"Allow":  func(p *probe) { p.allow(10) },
			"Take":   func(p *probe) { p.take(10) },
			"Charge": func(p *probe) { p.charge(10) },
		} {
			p := newProbe(t, typ, rule)
			useAll(p.at(time.Hour))
			require.NoError(t, p.at(time.Hour-30*time.Second).SetRule(withLimit(rule, 11)))
			assert.Equal(t, 1, p.at(time.Hour).passes(20), verb)
		}
	})
}

func TestAPeekOrARefusalAtALaterTimeDoesNotAffectAChangeOfRule(t *testing.T) {
	probeStores(t, only(isBucket, conformance.EachKind(10, time.Minute)), func(t *testing.T, p *probe) {
		p.take(10)
		p.at(30 * time.Second).peek(1)
		require.False(t, p.take(10).Allowed)
		require.False(t, p.allow(10))
		require.NoError(t, p.at(0).SetRule(sluice.FixedWindow{Limit: 20, Per: time.Minute}))
		assert.EqualValues(t, 10, p.peek(0).Remaining)
	})
}

func TestAWindowCountsAChargeMadeWhileTheClockIsBack(t *testing.T) {
	probeStores(t, only(isWindow, conformance.EachKind(10, time.Minute)), func(t *testing.T, p *probe) {
		p.at(time.Hour).take(1)
		assert.True(t, p.at(time.Hour-1).take(1).Allowed)
		p.charge(7)
		assert.Equal(t, 1, p.at(time.Hour).passes(20))
	})
}
