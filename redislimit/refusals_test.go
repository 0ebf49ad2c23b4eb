package redislimit_test

import (
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/conformance"
	"github.com/sluice/sluice/internal/testkit/model"
	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/redislimit"
)

func TestAFloodOfRefusalsReachesRedisOnceASecond(t *testing.T) {
	server := redistest.Start(t)
	clock, option := stoppedClock()
	l := machine(t, server, slow(1), option)
	take(t, l, "k", 1)
	before := server.ScriptCalls()
	for i := range 3000 {
		require.Equal(t, time.Hour-clock.Elapsed(), take(t, l, "k", 1).RetryAfter)
		require.Equal(t, sluice.Never, peek(t, l, "k", int64(2+i)).RetryAfter)
		clock.Advance(ms)
	}
	assert.Equal(t, 3, server.ScriptCalls()-before)
}

func TestOneCallRefreshesAnExpiredRefusalForAll(t *testing.T) {
	server := redistest.Start(t)
	clock, option := stoppedClock()
	l := machine(t, server, bucket(10, time.Second, 1), option)
	require.Equal(t, 1, passes(t, l, "k", 2))
	before := server.ScriptCalls()
	var passed atomic.Int64
	for range 20 {
		clock.Advance(100 * ms)
		var flood sync.WaitGroup
		for range 50 {
			flood.Go(func() {
				if d, err := l.Take(t.Context(), "k", 1); assert.NoError(t, err) && d.Allowed {
					passed.Add(1)
				}
			})
		}
		flood.Wait()
	}
	assert.EqualValues(t, 20, passed.Load())
	assert.Equal(t, 20, server.ScriptCalls()-before)
}

func TestACachedRefusalHoldsOnlyForThatCostOrMore(t *testing.T) {
	l := machine(t, redistest.Start(t), slow(100))
	take(t, l, "k", 90)
	assert.False(t, take(t, l, "k", 50).Allowed)
	assert.True(t, take(t, l, "k", 1).Allowed)
	assert.EqualValues(t, 9, take(t, l, "k", 50).Remaining)
	assert.False(t, take(t, l, "k", -1).Allowed)
	assert.True(t, take(t, l, "k", 0).Allowed)
	assert.True(t, take(t, l, "k", 9).Allowed)
}

func TestALargerCostIsToldItsOwnWait(t *testing.T) {
	server := redistest.Start(t)
	for _, rule := range conformance.EachKind(5, time.Minute) {
		clock, option := stoppedClock()
		l, state := open(t, server.URL(), freshName(), rule, strict(option)...), model.New(rule)
		for range 5 {
			state, _ = state.Take(clock.Advance(time.Second), 1)
			take(t, l, "k", 1)
		}
		for _, n := range []int64{1, 3, 3, 2, 6, 4} {
			assert.Equal(t, ceiled(state.Peek(clock.Now(), n)), take(t, l, "k", n), "%v, n = %d", rule, n)
		}

		before := server.ScriptCalls()
		for i := range int64(1000) {
			n := 1 + i%5
			require.GreaterOrEqual(t, take(t, l, "k", n).RetryAfter, state.Peek(clock.Now(), n).RetryAfter)
		}
		assert.LessOrEqual(t, server.ScriptCalls()-before, 10, "a flood of changing costs, on %v", rule)
	}
}

func TestGivingBackOrChangingTheRuleClearsARefusal(t *testing.T) {
	server := redistest.Start(t)
	_, frozen := stoppedClock()
	for name, clear := range map[string]func(*redislimit.Limiter, sluice.Receipt) error{
		"Refund":  func(l *redislimit.Limiter, _ sluice.Receipt) error { return l.Refund(t.Context(), "k", 1) },
		"Reset":   func(l *redislimit.Limiter, _ sluice.Receipt) error { return l.Reset(t.Context(), "k") },
		"Undo":    func(_ *redislimit.Limiter, undo sluice.Receipt) error { return undo.Settle(t.Context(), 0) },
		"SetRule": func(l *redislimit.Limiter, _ sluice.Receipt) error { return l.SetRule(slow(2)) },
	} {
		l := open(t, server.URL(), name, slow(1), strict(frozen)...)
		_, undo, err := l.TakeWithReceipt(t.Context(), "k", 1)
		require.NoError(t, err)
		require.False(t, take(t, l, "k", 1).Allowed)
		require.NoError(t, clear(l, undo))
		assert.True(t, take(t, l, "k", 1).Allowed, name)
	}
}

func TestAnotherMachinesResetIsSeenWithinASecond(t *testing.T) {
	server := redistest.Start(t)
	clock, option := stoppedClock()
	l := machine(t, server, slow(1), option)
	require.Equal(t, 1, passes(t, l, "k", 2))
	require.NoError(t, machine(t, server, slow(1), option).Reset(t.Context(), "k"))
	clock.Advance(999 * ms)
	assert.False(t, take(t, l, "k", 1).Allowed)
	clock.Advance(ms)
	assert.True(t, take(t, l, "k", 1).Allowed)
}

func TestACachedRefusalNeverChangesWhatPasses(t *testing.T) {
	client := newClient(t, redistest.Start(t))
	kinds := conformance.EachKind(10, 700*ms)
	conformance.Check(t, 30, func(t *rapid.T) {
		rule := rapid.SampledFrom(append(kinds, sluice.All(kinds))).Draw(t, "rule")
		clock, option := stoppedClock()
		l, err := redislimit.New(client, freshName(), rule, strict(option)...)
		require.NoError(t, err)
		state := model.New(rule)
		for range 80 {
			now := clock.Advance(time.Duration(rapid.IntRange(0, 200).Draw(t, "step")) * ms)
			n := rapid.Int64Range(0, 11).Draw(t, "n")
			got, err := l.Take(t.Context(), "k", n)
			require.NoError(t, err)
			var want sluice.Decision
			state, want = state.Take(now, n)
			require.Equal(t, want.Allowed, got.Allowed)
			require.GreaterOrEqual(t, got.RetryAfter, ceiled(want).RetryAfter, "a retry would come too soon")
			require.Equal(t, want.RetryAfter == sluice.Never, got.RetryAfter == sluice.Never)
		}
	})
}
