package redislimit_test

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/conformance"
	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/redislimit"
)

// waiting starts a waiter, and returns once it is in the queue behind the given number of others. It counts
// goroutines, so its test must not be parallel.
func waiting(ctx context.Context, t *testing.T, l *redislimit.Limiter, n int64, ahead int) <-chan error {
	t.Helper()
	result := make(chan error, 1)
	go func() { result <- l.WaitN(ctx, "k", n) }()
	redistest.Await(t, "the waiter has queued", func() bool { return goroutines(t, asleepInTheGate) > ahead })
	return result
}

func awaitBooking(t *testing.T, l *redislimit.Limiter, debt time.Duration) {
	t.Helper()
	redistest.Await(t, "the waiter has booked", func() bool { return peek(t, l, "k", 0).ResetAfter == debt })
}

func TestAWaitThatIsOfNoUseFailsAtOnceAndCostsNothing(t *testing.T) {
	url := redistest.Start(t).URL()
	_, frozen := stoppedClock()
	kinds := conformance.EachKind(3, 366*day)
	for _, rule := range append(kinds, sluice.All(kinds)) {
		l := open(t, url, freshName(), rule, strict(frozen)...)
		cancelled, cancel := context.WithCancel(t.Context())
		cancel()
		require.ErrorIs(t, l.WaitN(cancelled, "k", 1), context.Canceled)
		require.ErrorIs(t, l.WaitN(t.Context(), "k", 4), sluice.ErrNeverFits)
		require.ErrorIs(t, l.WaitN(t.Context(), "k", -1), sluice.ErrNeverFits)
		require.NoError(t, l.WaitN(t.Context(), "k", 3))
		before := peek(t, l, "k", 0)

		soon, stop := context.WithTimeout(t.Context(), time.Minute)
		require.ErrorIs(t, l.WaitN(soon, "k", 1), sluice.ErrWouldMissDeadline)

		patient, cancel := context.WithCancel(t.Context())
		head := waiting(patient, t, l, 1, 0)
		require.ErrorIs(t, l.WaitN(soon, "k", 1), sluice.ErrWouldMissDeadline, "behind a queue")
		require.NoError(t, l.WaitN(soon, "k", 0))
		cancel()
		stop()
		require.ErrorIs(t, <-head, context.Canceled)
		redistest.Await(t, "the booking is back", func() bool { return peek(t, l, "k", 0) == before })
	}
}

// The server's clock stands still, so the debt shows that each waiter booked behind the one before.
func TestEachWaiterOnABucketBooksItsOwnUnits(t *testing.T) {
	url := redistest.Start(t).URL()
	_, frozen := stoppedClock()
	for _, rule := range []sluice.Rule{bucket(1, ms, 1), sluice.LeakyBucket{Limit: 1, Per: ms}} {
		name := freshName()
		var callers sync.WaitGroup
		for range 2 {
			l := open(t, url, name, rule, strict(frozen)...)
			for range 4 {
				callers.Go(func() { assert.NoError(t, l.Wait(t.Context(), "k")) })
			}
		}
		callers.Wait()
		assert.Equal(t, 8*ms, peek(t, open(t, url, name, rule, strict(frozen)...), "k", 0).ResetAfter, rule)
	}
}

func TestAWaiterOnAWindowOrAnAllAsksAgainUntilThereIsRoom(t *testing.T) {
	server := redistest.Start(t)
	kinds := conformance.EachKind(1, ms)
	for _, rule := range append(kinds, sluice.All(kinds)) {
		if !hasWindow(rule) {
			continue
		}
		clock, option := stoppedClock()
		l := open(t, server.URL(), freshName(), rule, strict(option, redislimit.WithoutRefusalMemory())...)
		take(t, l, "k", 1)
		clock.Advance(peek(t, l, "k", 1).RetryAfter - time.Microsecond)
		before, result := server.ScriptCalls(), make(chan error, 1)
		go func() { result <- l.Wait(t.Context(), "k") }()
		redistest.Await(t, "the waiter has asked several times", func() bool { return server.ScriptCalls() > before+3 })
		require.Empty(t, result, rule)
		clock.Advance(time.Microsecond)
		require.NoError(t, <-result)
		assert.Zero(t, peek(t, l, "k", 1).Remaining, rule)
	}
}

func TestWaitersGoInArrivalOrderAndFollowANewRule(t *testing.T) {
	l := machine(t, redistest.Start(t), slow(10))
	take(t, l, "k", 10)
	var results []<-chan error
	for ahead, n := range []int64{10, 1, 5, 1} {
		results = append(results, waiting(t.Context(), t, l, n, ahead))
	}
	// Each step frees enough for the next in the queue, and so for some who came later, too.
	for i, burst := range []int64{20, 21, 26, 27} {
		for _, later := range results[i:] {
			require.Empty(t, later)
		}
		require.NoError(t, l.SetRule(slow(burst)))
		require.NoError(t, <-results[i])
	}
}

func TestAWaiterThatNoLongerFitsIsTold(t *testing.T) {
	l := machine(t, redistest.Start(t), slow(10))
	take(t, l, "k", 10)
	result := waiting(t.Context(), t, l, 5, 0)
	require.NoError(t, l.SetRule(slow(4)))
	require.ErrorIs(t, <-result, sluice.ErrNeverFits)
}

func TestAResetWakesAWaiter(t *testing.T) {
	url := redistest.Start(t).URL()
	for _, rule := range conformance.EachKind(2, 366*day) {
		l := open(t, url, freshName(), rule, strict()...)
		take(t, l, "k", 2)
		result := waiting(t.Context(), t, l, 1, 0)
		require.NoError(t, l.Reset(t.Context(), "k"))
		require.NoError(t, <-result)
		assert.EqualValues(t, 1, peek(t, l, "k", 1).Remaining, rule)
	}
}

func TestABookingKeepsItsPlaceAgainstOtherMachines(t *testing.T) {
	server := redistest.Start(t)
	clock, option := stoppedClock()
	here, there := machine(t, server, slow(5), option), machine(t, server, slow(5), option)
	take(t, here, "k", 5)
	ctx, cancel := context.WithCancel(t.Context())
	first := waiting(ctx, t, here, 5, 0)
	awaitBooking(t, here, 10*time.Hour)
	clock.Advance(4 * time.Hour)
	assert.Zero(t, passes(t, there, "k", 1), "a take got ahead of the waiter")

	// Once another has booked behind it, giving the booking back would let a third go beside that one.
	laterCtx, cancelLater := context.WithCancel(t.Context())
	second := waiting(laterCtx, t, there, 1, 0)
	awaitBooking(t, here, 7*time.Hour)
	cancel()
	require.ErrorIs(t, <-first, context.Canceled)
	assert.Equal(t, 7*time.Hour, peek(t, here, "k", 0).ResetAfter)
	cancelLater()
	require.ErrorIs(t, <-second, context.Canceled)
	awaitBooking(t, here, 6*time.Hour)
}

func TestAWaiterCancelledWhileItsCallIsInFlightCostsNothing(t *testing.T) {
	server := redistest.Start(t)
	_, frozen := stoppedClock()
	l := machine(t, server, slow(5), frozen)
	take(t, l, "k", 1)
	before := server.ScriptCalls()
	server.Freeze()
	ctx, cancel := context.WithCancel(t.Context())
	result := inFlight(t, func() error { return l.WaitN(ctx, "k", 2) })
	cancel()
	require.ErrorIs(t, <-result, context.Canceled)
	server.Thaw()
	redistest.Await(t, "it was charged and undone", func() bool { return server.ScriptCalls() == before+2 })
	assert.EqualValues(t, 4, peek(t, l, "k", 1).Remaining)
}

func TestAWaiterLeavesTheFallbackWhenRedisIsBack(t *testing.T) {
	server := redistest.Start(t)
	server.Kill()
	l := open(t, server.URL(), "test", slow(10), redislimit.WithFallbackShare(10), redislimit.WithTimeout(20*time.Second))
	require.Equal(t, 1, passes(t, l, "k", 2))
	result := waiting(t.Context(), t, l, 1, 0)
	server.Restart()
	redistest.Await(t, "the waiter has gone", func() bool { return len(result) > 0 })
	require.NoError(t, <-result)
	assert.EqualValues(t, 8, peek(t, l, "k", 1).Remaining)
}

func TestCloseStopsWaitersAtNoCost(t *testing.T) {
	server := redistest.Start(t)
	_, frozen := stoppedClock()
	l := machine(t, server, slow(1), frozen)
	take(t, l, "k", 1)
	result := waiting(t.Context(), t, l, 1, 0)
	awaitBooking(t, l, 2*time.Hour)
	require.NoError(t, l.Close())
	assert.Equal(t, time.Hour, peek(t, machine(t, server, slow(1), frozen), "k", 1).RetryAfter)
	require.ErrorIs(t, <-result, redislimit.ErrClosed)

	fallenBack := open(t, downURL(t), "test", slow(1))
	take(t, fallenBack, "k", 1)
	result = waiting(t.Context(), t, fallenBack, 1, 0)
	require.NoError(t, fallenBack.Close())
	require.ErrorIs(t, <-result, redislimit.ErrClosed)
}

// cancelledAfter spins, since a timer is far coarser than a round trip.
func cancelledAfter(t *testing.T, delay time.Duration) context.Context {
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		defer cancel()
		for start := time.Now(); time.Since(start) < delay; {
			runtime.Gosched()
		}
	}()
	return ctx
}

func TestCloseRightAfterACancellationLeavesNoCharge(t *testing.T) {
	server := redistest.Start(t)
	_, frozen := stoppedClock()
	observer := machine(t, server, slow(1), frozen)
	for delay := time.Duration(0); delay < 120*time.Microsecond; delay += 3 * time.Microsecond {
		l, key := machine(t, server, slow(1), frozen), delay.String()
		peek(t, l, key, 1)
		served := l.WaitN(cancelledAfter(t, delay), key, 1) == nil
		require.NoError(t, l.Close())
		require.Equal(t, served, peek(t, observer, key, 0).ResetAfter > 0, "cancelled after %v", delay)
	}
}

func TestCloseRightAfterACancellationLeavesNoBooking(t *testing.T) {
	server := redistest.Start(t)
	_, frozen := stoppedClock()
	observer := machine(t, server, slow(1), frozen)
	take(t, observer, "k", 1)
	// The cancellations are spread over the first round trips, so some land with the booking in flight.
	for delay := time.Duration(0); delay < 400*time.Microsecond; delay += 10 * time.Microsecond {
		l := machine(t, server, slow(1), frozen)
		peek(t, l, "k", 1)
		require.ErrorIs(t, l.WaitN(cancelledAfter(t, delay), "k", 1), context.Canceled)
		require.NoError(t, l.Close())
		require.Equal(t, time.Hour, peek(t, observer, "k", 0).ResetAfter, "cancelled after %v", delay)
	}
}

func TestCloseDoesNotWaitForAWaitersRuleFor(t *testing.T) {
	var stuck atomic.Bool
	asked := make(chan struct{})
	registry := sluice.Must(redislimit.OpenRegistry(redistest.Start(t).URL(), "test", func(ctx context.Context, _ string) (sluice.Rule, error) {
		if stuck.Swap(false) {
			close(asked)
			<-ctx.Done()
		}
		return slow(1), ctx.Err()
	}, strict()...))
	take(t, registry, "k", 1)
	result := make(chan error, 1)
	go func() { result <- registry.WaitN(t.Context(), "k", 1) }()
	redistest.Await(t, "the waiter has booked", func() bool { return peek(t, registry, "k", 0).ResetAfter > time.Hour })
	stuck.Store(true)
	registry.Refresh("k")
	<-asked
	require.NoError(t, registry.Close())
	require.ErrorIs(t, <-result, redislimit.ErrClosed)
}

func TestTakeAllAcrossRedisAndMemory(t *testing.T) {
	firm := machine(t, redistest.Start(t), slow(10))
	users := sluice.AsStore(sluice.Must(sluice.NewKeyed[string](slow(5))))
	for user, calls := range map[string]int{"a": 8, "b": 5} {
		passed := 0
		for range calls {
			if sluice.Must(sluice.TakeAll(t.Context(), sluice.Claim{Store: firm, Key: "firm", N: 1}, sluice.Claim{Store: users, Key: user, N: 1})).Allowed {
				passed++
			}
		}
		assert.Equal(t, 5, passed, user)
	}
}

// One Burst takes 82 years to regain, so a booking behind it would take the debt past the 142 at which it saturates.
func TestACancelledWaiterGivesBackNoMoreThanItWasCharged(t *testing.T) {
	_, frozen := stoppedClock()
	l := machine(t, redistest.Start(t), bucket(1, 30*day, 1000), frozen, redislimit.WithoutRefusalMemory())
	before := take(t, l, "k", 1000)
	ctx, cancel := context.WithCancel(t.Context())
	result := waiting(ctx, t, l, 1000, 0)
	cancel()
	require.ErrorIs(t, <-result, context.Canceled)
	assert.Equal(t, before.ResetAfter, peek(t, l, "k", 1).ResetAfter)
}
