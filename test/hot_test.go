package sluice_test

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"reflect"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/spec"
	"github.com/sluice/sluice/internal/testkit/conformance"
	"github.com/sluice/sluice/internal/testkit/model"
	"github.com/sluice/sluice/sharded"
)

// A limiter that a test forces to be hot has two stripes, each with this allowance.
const (
	testAllowance = 2
	testSetAside  = 2 * testAllowance
)

// cellOf reads a private field, since every verb that could tell whether a limiter is hot would turn it cold.
func cellOf(l *sluice.Limiter) *engine.Cell {
	return (*engine.Cell)(reflect.ValueOf(l).Elem().FieldByName("cell").Addr().UnsafePointer())
}

// stripesOf returns a limiter's stripes, or nil if it is cold.
func stripesOf(l *sluice.Limiter) *sharded.Stripes {
	hot := reflect.ValueOf(cellOf(l).Load()).Elem().FieldByName("hot")
	if hot.IsNil() {
		return nil
	}
	return (*sharded.Stripes)(hot.Elem().FieldByName("stripes").Addr().UnsafePointer())
}

func isHot(l *sluice.Limiter) bool { return stripesOf(l) != nil }

func canBeHot(rule sluice.Rule) bool { return conformance.SpecOf(rule).Kind.ChargesLate }

// hotKinds returns a rule of each kind that can be hot.
func hotKinds(limit int64, per time.Duration) (rules []sluice.Rule) {
	for _, rule := range only(canBeHot, conformance.EachKind(limit, per)) {
		rules = append(rules, conformance.Edit(rule, func(s *spec.Spec) { s.Slots = 2 }))
	}
	return rules
}

// hotAlls returns two Alls of every kind that can be hot. The member that has this limit is first in one and
// last in the other, and the rest are looser, so a wrong charge on either end shows in Remaining.
func hotAlls(limit int64, per time.Duration) []sluice.Rule {
	loose, tight := hotKinds(2*limit, per), hotKinds(limit, per)
	return []sluice.Rule{
		sluice.All(slices.Concat(only(isBucket, tight), only(isWindow, loose))),
		append(sluice.All(loose), sluice.FixedWindow{Limit: limit, Per: per}),
	}
}

func hotRules(limit int64, per time.Duration) []sluice.Rule {
	return append(hotKinds(limit, per), hotAlls(limit, per)...)
}

// forceHot makes limiters on test clocks turn hot whenever they have the room. The switch is global, so
// the test must not be parallel.
func forceHot(t *testing.T) {
	t.Helper()
	engine.HotForTest.Store(testAllowance)
	t.Cleanup(func() { engine.HotForTest.Store(0) })
}

// deeper calls f beneath so many extra frames. A stripe is picked by the address of the stack, in units of
// one such frame, so calls at three successive depths use both stripes.
//
//go:noinline
func deeper(frames int64, f func()) {
	if frames == 0 {
		f()
		return
	}
	var padding [2 << 10]byte
	deeper(frames-1, f)
	runtime.KeepAlive(&padding)
}

// forHotLimiters runs test for each rule, with a type of store whose limiters are forced to be hot. It
// fails unless some AllowN found its limiter hot.
func forHotLimiters(t *testing.T, rules []sluice.Rule, test func(t *testing.T, typ storeType, rule sluice.Rule)) {
	t.Helper()
	forceHot(t)
	forTypes(t, []storeType{limiterType}, rules, func(t *testing.T, typ storeType, rule sluice.Rule) {
		var calls atomic.Int64
		var wasHot atomic.Bool
		typ.build = func(rule sluice.Rule, opts ...sluice.Option) (builtStore, error) {
			built, err := buildLimiters(rule, opts...)
			built.AllowN = func(key string, n int64) (allowed bool) {
				l := built.Store.(limiterSet)[key]
				if isHot(l) {
					wasHot.Store(true)
				}
				deeper(calls.Add(1)%3, func() { allowed = l.AllowN(n) })
				return allowed
			}
			return built, err
		}
		test(t, typ, rule)
		require.True(t, wasHot.Load(), "no call found the limiter hot, so nothing was tested")
	})
}

func (p *probe) limiter() *sluice.Limiter { return p.Store.(limiterSet)[p.key] }

// The model is charged what the limiter admits, at the true time, so it holds all that the rule allows.
func TestAHotLimiterIsNeverOverTheModelNorBehindItByMoreThanIsSetAside(t *testing.T) {
	forHotLimiters(t, hotRules(20, time.Second), func(t *testing.T, typ storeType, rule sluice.Rule) {
		behind := 0
		for seed := range uint64(20) {
			var opts []sluice.Option
			if seed%2 == 1 {
				opts = append(opts, sluice.WithStripes())
			}
			random, p, exact := rand.New(rand.NewPCG(seed, 4)), newProbe(t, typ, rule, opts...), model.New(rule)
			for call := range 200 {
				now, n := p.clock.Now(), 1+random.Int64N(7)/3
				room, allowed := exact.Peek(now, 0).Remaining, false
				switch draw := random.IntN(100); {
				case draw < 10:
					p.clock.Advance(25 * ms << random.IntN(7))
					continue
				case draw < 11:
					p.reset()
					exact = exact.Reset()
					continue
				case draw < 15:
					remaining := p.remaining()
					require.LessOrEqual(t, remaining, room, "seed %d, call %d", seed, call)
					require.GreaterOrEqual(t, remaining, room-testSetAside, "seed %d, call %d", seed, call)
					if remaining < room {
						behind++
					}
					continue
				case draw < 25:
					allowed = p.take(n).Allowed
				default:
					allowed = p.allow(n)
				}
				if allowed {
					require.LessOrEqual(t, n, room, "seed %d, call %d is over", seed, call)
					exact, _ = exact.Charge(now, n)
				} else {
					require.Greater(t, n, room-testSetAside, "seed %d, call %d is wrongly refused", seed, call)
				}
			}
		}
		require.Positive(t, behind, "no unit was dated late, so nothing was tested")
	})
}

func TestOtherVerbsAreExactOnAHotLimiter(t *testing.T) {
	const limit, spent = 40, 11
	forHotLimiters(t, hotRules(limit, time.Hour), func(t *testing.T, typ storeType, rule sluice.Rule) {
		for name, c := range map[string]struct {
			verb func(l *sluice.Limiter)
			left int64
		}{
			"nothing":           {func(*sluice.Limiter) {}, limit - spent},
			"Peek":              {func(l *sluice.Limiter) { assert.EqualValues(t, limit-spent, l.Peek(0).Remaining) }, limit - spent},
			"Take":              {func(l *sluice.Limiter) { assert.EqualValues(t, limit-spent-1, l.Take(1).Remaining) }, limit - spent - 1},
			"all that is left":  {func(l *sluice.Limiter) { assert.True(t, l.AllowN(limit-spent)) }, 0},
			"more than is left": {func(l *sluice.Limiter) { assert.False(t, l.AllowN(limit-spent+1)) }, limit - spent},
			"a cost of 0":       {func(l *sluice.Limiter) { assert.True(t, l.AllowN(0)) }, limit - spent},
			"a negative cost":   {func(l *sluice.Limiter) { assert.False(t, l.AllowN(-1)) }, limit - spent},
			"Refund":            {func(l *sluice.Limiter) { l.Refund(spent - 1) }, limit - 1},
			"too big a Refund":  {func(l *sluice.Limiter) { l.Refund(limit) }, limit},
			"a debt":            {func(l *sluice.Limiter) { l.Charge(2 * limit) }, 0},
			"Reset":             {(*sluice.Limiter).Reset, limit},
			"Reserve":           {func(l *sluice.Limiter) { assert.Zero(t, l.Reserve(5).Delay()) }, limit - spent - 5},
			"Cancel":            {func(l *sluice.Limiter) { l.Reserve(5).Cancel() }, limit - spent},
			"SetRule":           {func(l *sluice.Limiter) { assert.NoError(t, l.SetRule(sluice.Blocked{})) }, 0},
		} {
			p := newProbe(t, typ, rule)
			require.EqualValues(t, spent, p.allows(spent))
			require.True(t, isHot(p.limiter()))
			c.verb(p.limiter())
			assert.Equal(t, c.left, p.allows(2*limit), name)
		}
	})
}

// allows returns how many of that many calls of AllowN(1) pass.
func (p *probe) allows(calls int) (passed int64) {
	for range calls {
		if p.allow(1) {
			passed++
		}
	}
	return passed
}

func TestWithStripesTakeSpendsAllowancesAndUnderstatesRemainingByAtMostThose(t *testing.T) {
	const limit = 40
	forceHot(t)
	for _, rule := range hotRules(limit, time.Hour) {
		p, understated := newProbe(t, limiterType, rule, sluice.WithStripes()), 0
		for left := int64(limit - 1); left >= 0; left-- {
			var d sluice.Decision
			deeper(left%3, func() { d = p.take(1) })
			require.True(t, d.Allowed, rule)
			require.LessOrEqual(t, d.Remaining, left, rule)
			require.GreaterOrEqual(t, d.Remaining, max(left-testSetAside, 0), rule)
			require.EqualValues(t, limit, model.Capacity(d.Rule), "the tightest member of %v", rule)
			if d.Remaining < left {
				understated++
			}
		}
		assert.Positive(t, understated, "no Take spent an allowance of %v", rule)
		assert.False(t, p.take(1).Allowed, rule)
	}
}

func TestOnlySomeRulesAndVerbsTurnALimiterHot(t *testing.T) {
	forceHot(t)
	for _, rule := range conformance.EachKind(40, time.Hour) {
		for _, r := range []sluice.Rule{rule, sluice.All{sluice.TokenBucket{Limit: 50, Per: time.Hour}, rule}} {
			p := newProbe(t, limiterType, r)
			p.passes(5)
			assert.False(t, isHot(p.limiter()), "after Take, %v", r)
			p.allows(5)
			assert.Equal(t, !is[sluice.SlidingLog](rule) && neverDelays(rule), isHot(p.limiter()), "after AllowN, %v", r)
		}
	}
}

func TestAWaiterOnAHotLimiterGoesWhenItWouldOnAColdOne(t *testing.T) {
	const limit, spent = 40, 11
	waitAfterTraffic := func(rule sluice.Rule, hot bool) (waited time.Duration) {
		synctest.Test(t, func(t *testing.T) {
			l, start := sluice.Must(sluice.New(rule)), time.Now()
			for range spent {
				require.NoError(t, l.Wait(t.Context()))
			}
			require.Equal(t, hot, isHot(l), rule)
			ctx, cancel := context.WithCancel(t.Context())
			time.AfterFunc(ms, cancel)
			require.ErrorIs(t, l.WaitN(ctx, limit), context.Canceled)
			require.NoError(t, l.WaitN(t.Context(), limit))
			waited = time.Since(start)
			assert.False(t, l.Allow(), rule)
		})
		return waited
	}
	rules := hotRules(limit, time.Hour)
	var cold []time.Duration
	for _, rule := range rules {
		cold = append(cold, waitAfterTraffic(rule, false))
	}
	forceHot(t)
	for i, rule := range rules {
		assert.Equal(t, cold[i], waitAfterTraffic(rule, true), rule)
	}
}

const million = 1_000_000

// slowRules pass so many units, and regain none while a test runs.
func slowRules(limit int64) []sluice.Rule {
	rules := append(only(isWindow, hotKinds(limit, 10*julianYear)), sluice.TokenBucket{Limit: 1, Per: 20 * time.Minute, Burst: limit})
	return append(rules, sluice.All(slices.Clone(rules)))
}

// newEagerLimiter returns a limiter on the real clock that samples every admission. It turns hot at a thousandth
// of the usual rate, which the race detector on a busy machine still reaches.
func newEagerLimiter(rule sluice.Rule) *sluice.Limiter {
	l := sluice.Must(sluice.New(rule))
	sampleBelow := (*uint64)(reflect.ValueOf(cellOf(l).Load().Rule).Elem().FieldByName("sampleBelow").Addr().UnsafePointer())
	if *sampleBelow != 0 {
		*sampleBelow = math.MaxUint64
	}
	return l
}

// untilHot runs a round on a new limiter with default options. Unless that turned hot, it repeats the round on
// eager limiters until one has.
func untilHot(t *testing.T, rule sluice.Rule, round func(l *sluice.Limiter) (wasHot bool)) {
	t.Helper()
	wasHot := round(sluice.Must(sluice.New(rule)))
	for tries := 0; !wasHot && tries < 5; tries++ {
		wasHot = round(newEagerLimiter(rule))
	}
	require.True(t, wasHot, "the limiter never turned hot")
}

// allowInParallel has several goroutines each call Allow that often, or until it is refused.
func allowInParallel(l *sluice.Limiter, calls int) (passed int64, wasHot bool) {
	var mu sync.Mutex
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			own, sawHot := 0, false
			for ; own < calls && l.Allow(); own++ {
				sawHot = sawHot || isHot(l)
			}
			mu.Lock()
			defer mu.Unlock()
			passed, wasHot = passed+int64(own), wasHot || sawHot
		})
	}
	wg.Wait()
	return passed, wasHot
}

func TestAHotLimitOfAMillionPassesExactlyAMillion(t *testing.T) {
	limit := int64(scaled(million))
	for _, rule := range slowRules(limit) {
		t.Run(fmt.Sprint(rule), func(t *testing.T) {
			untilHot(t, rule, func(l *sluice.Limiter) bool {
				passed, wasHot := allowInParallel(l, 2*million)
				require.Equal(t, limit, passed)
				return wasHot
			})
		})
	}
}

func TestPeekIsExactAfterHotTraffic(t *testing.T) {
	for _, rule := range slowRules(million) {
		t.Run(fmt.Sprint(rule), func(t *testing.T) {
			untilHot(t, rule, func(l *sluice.Limiter) bool {
				passed, wasHot := allowInParallel(l, 50_001)
				require.EqualValues(t, 4*50_001, passed)
				require.Equal(t, million-passed, l.Peek(0).Remaining)
				return wasHot
			})
		})
	}
}

// fastBucket refills faster than any machine can call it.
var fastBucket = sluice.TokenBucket{Limit: million, Per: ms, Burst: million}

// newHotLimiter returns a limiter on the real clock that was hot at its last call.
func newHotLimiter(t *testing.T) *sluice.Limiter {
	t.Helper()
	l := newEagerLimiter(fastBucket)
	for calls := 0; calls < 10_000 || !isHot(l); calls++ {
		if l.Allow(); calls == 10*million {
			require.Fail(t, "the limiter never turned hot")
		}
	}
	return l
}

func TestAfterARestAHotLimiterIsColdAndHasItsWholeBurst(t *testing.T) {
	l := newHotLimiter(t)
	require.Eventually(t, func() bool { return !isHot(l) }, time.Minute, ms)
	time.Sleep(fastBucket.Per) // the time that an empty bucket takes to refill
	assert.True(t, l.AllowN(fastBucket.Burst))
}

func TestADroppedHotLimiterIsCollected(t *testing.T) {
	collected := isCollected(newHotLimiter(t))
	require.Eventually(t, func() bool {
		runtime.GC()
		return collected()
	}, time.Minute, ms)
}
