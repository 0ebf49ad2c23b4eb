package redislimit_test

import (
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/model"
	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/redislimit"
)

var leasing = redislimit.WithLeases()

func TestAQuietKeyIsAsExactWithLeases(t *testing.T) {
	server := redistest.Start(t)
	clock, option := stoppedClock()
	rule := bucket(20, time.Second, 200)
	machines := []*redislimit.Limiter{machine(t, server, rule, option, leasing), machine(t, server, rule, option, leasing)}
	state := model.New(rule)
	for i := range 600 {
		var want sluice.Decision
		state, want = state.Take(clock.Advance(5*ms), 1)
		require.Equal(t, want, take(t, machines[i%2], "k", 1))
	}
}

func TestAHotKeyIsServedLocally(t *testing.T) {
	server := redistest.Start(t)
	_, frozen := stoppedClock()
	l := machine(t, server, bucket(1e9, time.Second, 0), frozen, leasing)
	assert.Equal(t, 25_000, passes(t, l, "k", 25_000))
	assert.Equal(t, 25_000, allows(t, l, "k", 25_000))
	assert.Less(t, server.ScriptCalls(), 500)
}

func TestALeasedTakeAndACachedRefusalDoNotAllocate(t *testing.T) {
	server := redistest.Start(t)
	_, frozen := stoppedClock()
	l, ctx := machine(t, server, bucket(1, time.Minute, 1e6), frozen, leasing), t.Context()
	passes(t, l, "hot", 10_000)
	take(t, l, "drained", 1e6)
	for _, key := range []string{"hot", "drained"} {
		assert.Zero(t, testing.AllocsPerRun(2000, func() { _, _ = l.Take(ctx, key, 1) }), key)
		assert.Zero(t, testing.AllocsPerRun(2000, func() { _, _ = l.Allow(ctx, key) }), key)
	}
}

func TestManyCallersSpendEveryUnitOnceAndShareRenewals(t *testing.T) {
	server := redistest.Start(t)
	_, frozen := stoppedClock()
	const burst = 50_000
	l := machine(t, server, bucket(1, time.Minute, burst), frozen, leasing)
	var passed atomic.Int64
	var callers sync.WaitGroup
	for range 64 {
		callers.Go(func() {
			for passed.Load() < burst && t.Context().Err() == nil {
				if d, _ := l.Take(t.Context(), "k", 1); d.Allowed {
					passed.Add(1)
				}
			}
		})
	}
	redistest.Await(t, "the burst is spent", func() bool { return passed.Load() >= burst })
	callers.Wait()
	assert.Zero(t, passes(t, l, "k", 100))
	assert.EqualValues(t, burst, passed.Load())
	assert.Less(t, server.ScriptCalls(), 500)
}

func TestALeaseIsSizedToDemand(t *testing.T) {
	server := redistest.Start(t)
	_, frozen := stoppedClock()
	const burst = 4000
	rule := bucket(1, time.Minute, burst)
	l, observer := machine(t, server, rule, frozen, leasing), machine(t, server, rule, frozen)
	most := int64(0)
	for spent := int64(1); spent <= 2000; spent++ {
		require.Equal(t, burst-spent, take(t, l, "k", 1).Remaining, "Remaining counts the lease")
		outstanding := burst - spent - peek(t, observer, "k", 1).Remaining
		require.GreaterOrEqual(t, outstanding, int64(0))
		require.LessOrEqual(t, outstanding, min(spent, burst/8))
		most = max(most, outstanding)
	}
	assert.Greater(t, most, int64(burst/32))
	assert.Equal(t, 2000, passes(t, l, "k", 2100), "every unit can be spent, and no more")
}

func TestAHotKeyOverItsLimitStillCostsFewCalls(t *testing.T) {
	server := redistest.Start(t)
	clock, option := stoppedClock()
	l := machine(t, server, bucket(100_000, time.Second, 10_000), option, leasing)
	passed := 0
	for range 100_000 { // five times the rate, for 200 ms
		clock.Advance(2 * time.Microsecond)
		passed += passes(t, l, "k", 1)
	}
	assert.LessOrEqual(t, passed, 30_000)
	assert.Greater(t, passed, 29_000)
	assert.Less(t, server.ScriptCalls(), passed/20)
}

// heat makes a key hot, and returns how many units that spent. Some more are leased.
func heat(t *testing.T, l *redislimit.Limiter) int64 {
	t.Helper()
	return int64(passes(t, l, "k", 300))
}

func TestUnspentUnitsComeBack(t *testing.T) {
	server := redistest.Start(t)
	_, frozen := stoppedClock()
	rule := bucket(1, time.Minute, 10_000)
	observer := machine(t, server, rule, frozen)

	spent := heat(t, machine(t, server, rule, frozen, leasing))
	redistest.Await(t, "the lease has expired", func() bool { return peek(t, observer, "k", 1).Remaining == 10_000-spent })

	closing := machine(t, server, rule, frozen, leasing)
	spent += heat(t, closing)
	require.NoError(t, closing.Close())
	assert.Equal(t, 10_000-spent, peek(t, observer, "k", 1).Remaining)
}

func TestALeaseEnds(t *testing.T) {
	server := redistest.Start(t)
	clock, option := stoppedClock()
	rule := bucket(1, time.Minute, 10_000)
	for name, end := range map[string]func(l *redislimit.Limiter){
		"with its term": func(*redislimit.Limiter) { clock.Advance(100 * ms) },
		"with its rule": func(l *redislimit.Limiter) { require.NoError(t, l.SetRule(bucket(1, time.Minute, 9000))) },
		"with a Reset":  func(l *redislimit.Limiter) { require.NoError(t, l.Reset(t.Context(), "k")) },
	} {
		l := open(t, server.URL(), name, rule, strict(option, leasing)...)
		heat(t, l)
		end(l)
		_, err := l.Charge(t.Context(), "k", 20_000)
		require.NoError(t, err)
		assert.False(t, take(t, l, "k", 1).Allowed, name)
	}
}

func TestUndoAndWaitUseTheLease(t *testing.T) {
	server := redistest.Start(t)
	_, frozen := stoppedClock()
	l := machine(t, server, bucket(1, time.Minute, 10_000), frozen, leasing)
	spent := heat(t, l)
	for range 200 {
		_, undo, err := l.TakeWithReceipt(t.Context(), "k", 2)
		require.NoError(t, err)
		require.NoError(t, undo.Settle(t.Context(), 0))
		require.NoError(t, l.WaitN(t.Context(), "k", 1))
	}
	assert.Less(t, server.ScriptCalls(), 100)
	require.NoError(t, l.Close())
	assert.Equal(t, 10_000-spent-200, peek(t, machine(t, server, l.Rule(), frozen), "k", 1).Remaining)
}

// Three machines take in bursts and pauses. Every span between two instants is checked.
func TestLeasesKeepTheirBound(t *testing.T) {
	server := redistest.Start(t)
	clock, option := stoppedClock()
	const perMilli, burst, count = 4, 800, 3
	var machines []*redislimit.Limiter
	for range count {
		machines = append(machines, machine(t, server, bucket(perMilli, ms, burst), option, leasing))
	}

	random := rand.New(rand.NewPCG(1, 2))
	type instant struct{ millis, before, after int64 }
	var instants []instant
	var total, worst int64
	for range 300 {
		clock.Advance(time.Duration(1+random.IntN(1<<random.IntN(9))) * ms)
		now := instant{millis: clock.Elapsed().Milliseconds(), before: total}
		for _, l := range machines {
			for n, calls := 1+random.Int64N(3), random.IntN(1<<random.IntN(10)); calls > 0; calls-- {
				if take(t, l, "k", n).Allowed {
					total += n
				}
			}
		}
		now.after = total
		require.LessOrEqual(t, total, burst+perMilli*now.millis, "from the start")
		instants = append(instants, now)
		for _, from := range instants {
			worst = max(worst, now.after-from.before-burst-perMilli*(now.millis-from.millis))
		}
	}
	assert.LessOrEqual(t, worst, int64(count*burst/8))
	assert.Positive(t, worst, "no lease was ever outstanding when it mattered")
}
