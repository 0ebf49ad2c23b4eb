package sluice_test

import (
	"context"
	"runtime"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/conformance"
	"github.com/sluice/sluice/internal/testkit/model"
)

// The tests under the tag sluice_sched check guarantees 1 to 4 again, one atomic step at a time.

func TestGuarantee1NeverOver(t *testing.T) {
	forStores(t, eachKindAndAll(10, time.Millisecond), func(t *testing.T, typ storeType, rule sluice.Rule) {
		require.NoError(t, model.CheckNeverOver(rule, contend(t, typ, rule)))
	})
}

func TestGuarantee2NeverWronglyRefused(t *testing.T) {
	forStores(t, conformance.EachKind(10, time.Millisecond), func(t *testing.T, typ storeType, rule sluice.Rule) {
		require.NoError(t, model.CheckNeverWronglyRefused(rule, contend(t, typ, rule)))
	})
}

// stallInClock starts a Take(1) on a known key, and holds it just after it has read the clock.
// It returns the probe, and a function that lets the call go on and gives its Decision.
func stallInClock(t *testing.T, typ storeType, rule sluice.Rule) (*probe, func() sluice.Decision) {
	t.Helper()
	var armed atomic.Bool
	stalled, release, result := make(chan struct{}), make(chan struct{}), make(chan sluice.Decision)
	clock := conformance.NewClock(midnight)
	p := newProbe(t, typ, rule, sluice.WithClock(func() time.Time {
		now := clock.Now()
		if armed.CompareAndSwap(true, false) {
			close(stalled)
			<-release
		}
		return now
	}))
	p.clock = clock
	p.take(1)
	armed.Store(true)
	go func() { result <- p.take(1) }()
	<-stalled
	return p, func() sluice.Decision {
		close(release)
		return <-result
	}
}

func TestGuarantee2AStaleClockReadingRefusesNobody(t *testing.T) {
	forStores(t, only(isLockFree, eachKindAndAll(3, time.Second)), func(t *testing.T, typ storeType, rule sluice.Rule) {
		p, finish := stallInClock(t, typ, rule)
		require.Equal(t, 2, p.at(5*time.Second).passes(2))
		assert.True(t, finish().Allowed)
		assert.Zero(t, p.passes(1), "the late call was not counted")
	})
}

func TestGuarantee3ARefusalCostsNothing(t *testing.T) {
	forStores(t, eachKindAndAll(5, time.Second), func(t *testing.T, typ storeType, rule sluice.Rule) {
		control, refused := newProbe(t, typ, rule), newProbe(t, typ, rule)
		for elapsed := time.Duration(0); elapsed < 5*time.Second; elapsed += 70 * time.Millisecond {
			left := control.at(elapsed).peek(1).Remaining
			for range 10 {
				require.False(t, refused.at(elapsed).take(left+1).Allowed)
			}
			require.Equal(t, control.take(min(left, 2)), refused.take(min(left, 2)))
		}
	})
}

func TestGuarantee4AStalledCallerStallsNoOther(t *testing.T) {
	forStores(t, only(isLockFree, eachKindAndAll(5, time.Second)), func(t *testing.T, typ storeType, rule sluice.Rule) {
		p, finish := stallInClock(t, typ, rule)
		defer finish()
		// If these calls waited for the stalled one, the test would deadlock.
		p.charge(2)
		p.refund(2)
		assert.Equal(t, 4, p.passes(10))
	})
}

func TestGuarantee5NoAllocation(t *testing.T) {
	admitting := append(eachKindAndAll(10_000, time.Hour), sluice.Unlimited{})
	refusing := append(eachKindAndAll(1, time.Hour), sluice.Blocked{})
	forStores(t, append(admitting, refusing...), func(t *testing.T, typ storeType, rule sluice.Rule) {
		p := newDefaultClockProbe(t, typ, rule)
		assert.Zero(t, testing.AllocsPerRun(100, func() {
			p.take(1)
			p.peek(1)
			p.Allow(p.key)
			p.allow(2)
		}))
	})
	forStores(t, admitting, func(t *testing.T, typ storeType, rule sluice.Rule) {
		p := newProbe(t, typ, rule)
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		assert.Zero(t, testing.AllocsPerRun(50, func() {
			p.clock.Advance(400 * time.Millisecond) // lets a LeakyBucket drain
			p.check(p.Store.WaitN(ctx, p.key, 1))
		}))
	})
}

func TestGuarantee6NothingToClose(t *testing.T) {
	goroutines := runtime.NumGoroutine()
	var held []any
	var collected []func() bool
	for _, rule := range eachKindAndAll(5, time.Hour) {
		for range 20 {
			limiter, keyed := sluice.Must(sluice.New(rule)), sluice.Must(sluice.NewKeyed[int](rule))
			registry := sluice.Must(sluice.NewRegistry(func(context.Context, string) (sluice.Rule, error) { return rule, nil }))
			limiter.Take(1)
			keyed.Take(1, 1)
			sluice.Must(registry.Take(t.Context(), "key", 1))
			held = append(held, limiter, keyed, registry)
			collected = append(collected, isCollected(limiter), isCollected(keyed), isCollected(registry))
		}
	}
	assert.Less(t, runtime.NumGoroutine(), goroutines+10, "with %d limiters in use", len(held))

	clear(held)
	runtime.GC()
	runtime.GC()
	for i, gone := range collected {
		require.True(t, gone(), "limiter %d is still reachable", i)
	}
}

func isCollected[T any](value *T) func() bool {
	pointer := weak.Make(value)
	return func() bool { return pointer.Value() == nil }
}

func TestGuarantee7NewIdleAndEvictedAreTheSame(t *testing.T) {
	const later = 3*time.Hour + 123_456_789
	answers := func(p *probe) (decisions []sluice.Decision) {
		for i := range int64(40) {
			decisions = append(decisions, p.at(later+time.Duration(i)*90*time.Millisecond).take(i%4))
		}
		return decisions
	}
	forStores(t, eachKindAndAll(5, time.Second), func(t *testing.T, typ storeType, rule sluice.Rule) {
		want := answers(newProbe(t, typ, rule))

		idle := newProbe(t, typ, rule)
		idle.charge(9)
		assert.Equal(t, want, answers(idle), "idle")

		reset := newProbe(t, typ, rule)
		reset.at(later).charge(9)
		reset.reset()
		assert.Equal(t, want, answers(reset), "reset")

		if typ.hasKeys {
			evicted := newProbe(t, typ, rule)
			evicted.charge(9)
			sweepIdleKeys(t, evicted.at(later))
			assert.Equal(t, want, answers(evicted), "evicted")
		}
	})
}

// sweepIdleKeys makes calls on other keys until a store whose keys are all idle has dropped them.
func sweepIdleKeys(t *testing.T, p *probe) {
	t.Helper()
	const others = 100
	for i := range others {
		p.on(strconv.Itoa(i)).take(1)
	}
	require.Equal(t, others, p.Stats().Keys, "an idle key is still held")
}

func TestGuarantee8TimeRunningBackwardsGrantsNothing(t *testing.T) {
	forStores(t, eachKindAndAll(5, time.Second), func(t *testing.T, typ storeType, rule sluice.Rule) {
		const latest = time.Hour + 350*time.Millisecond
		p := newProbe(t, typ, rule)
		require.Equal(t, 5, p.at(latest).passes(5))
		before := p.peek(1)
		for back := time.Duration(1); back < 200*julianYear && back > 0; back *= 3 {
			d := p.at(latest - back).take(1)
			require.False(t, d.Allowed, "%v back", back)
			require.Zero(t, d.Remaining, "%v back", back)
			require.GreaterOrEqual(t, d.RetryAfter, before.RetryAfter, "%v back", back)
		}
		require.Equal(t, before, p.at(latest).peek(1))
	})
}

func TestGuarantee8AnEvictedKeyGainsNothingInThePast(t *testing.T) {
	forStores(t, eachKindAndAll(5, time.Second), func(t *testing.T, typ storeType, rule sluice.Rule) {
		p := newProbe(t, typ, rule)
		require.Equal(t, 5, p.passes(5))
		if typ.hasKeys {
			sweepIdleKeys(t, p.at(time.Hour))
		}
		// Whatever passes at the earlier times is charged at the time of the sweep, so it cannot pass again then.
		passed := p.at(0).passes(10) + p.at(time.Minute).passes(10)
		if typ.hasKeys {
			passed += p.at(time.Hour).passes(10)
		}
		assert.Equal(t, 5, passed)
	})
}

func TestGuarantee9SynctestNeedsNoSetUp(t *testing.T) {
	forStores(t, eachKindAndAll(5, time.Minute), func(t *testing.T, typ storeType, rule sluice.Rule) {
		synctest.Test(t, func(t *testing.T) {
			p := newDefaultClockProbe(t, typ, rule)
			exact, start := model.New(rule), time.Now()
			exact, want := exact.Take(start, 5)
			require.Equal(t, want, p.take(5))
			require.NoError(t, p.Store.WaitN(t.Context(), p.key, 5))
			assert.Equal(t, exact.Peek(start, 5).RetryAfter, time.Since(start))

			time.Sleep(1000 * time.Hour) // would hang on a timer that always re-arms
			assert.Equal(t, 5, p.passes(10))
			runtime.GC() // a cleanup must not touch the bubble
		})
	})
	runtime.GC()
}
