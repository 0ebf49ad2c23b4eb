package sluice_test

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/conformance"
)

const ms = time.Millisecond

// bubble is one key of one store inside a synctest bubble, which starts at midnight.
type bubble struct {
	*probe
	start time.Time
}

// waiter is a call of WaitN in a goroutine of its own.
type waiter struct {
	cancel context.CancelFunc
	done   chan struct{}
	at     time.Duration
	err    error
}

func inBubbles(t *testing.T, rules []sluice.Rule, test func(t *testing.T, b bubble), opts ...sluice.Option) {
	t.Helper()
	forStores(t, rules, func(t *testing.T, typ storeType, rule sluice.Rule) {
		synctest.Test(t, func(t *testing.T) {
			test(t, bubble{newDefaultClockProbe(t, typ, rule, opts...), time.Now()})
		})
	})
}

// waiter starts a wait, and returns once it has ended or joined the queue.
func (b bubble) waiter(n int64) *waiter {
	ctx, cancel := context.WithCancel(b.t.Context())
	w := &waiter{cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(w.done)
		w.err = b.Store.WaitN(ctx, b.key, n)
		w.at = time.Since(b.start)
	}()
	synctest.Wait()
	return w
}

func (b bubble) goesAt(w *waiter, at time.Duration) {
	b.t.Helper()
	<-w.done
	require.NoError(b.t, w.err)
	assert.Equal(b.t, at, w.at)
}

func (b bubble) waitWithin(timeout time.Duration, n int64) error {
	ctx, cancel := context.WithTimeout(b.t.Context(), timeout)
	defer cancel()
	return b.Store.WaitN(ctx, b.key, n)
}

var bucketsOfOne = parsedRules("token-bucket 10/s burst=1", "leaky-bucket 10/s capacity=1", "token-bucket 10/s burst=1; fixed-window 1000/day")

func TestWaitWithACancelledContextChargesNothing(t *testing.T) {
	inBubbles(t, eachKindAndAll(1, time.Second), func(t *testing.T, b bubble) {
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		require.ErrorIs(t, b.Store.WaitN(ctx, b.key, 1), context.Canceled)
		assert.True(t, b.take(1).Allowed)
	})
}

func TestWaitFailsAtOnceWhenItCannotSucceed(t *testing.T) {
	inBubbles(t, eachKindAndAll(1, time.Second), func(t *testing.T, b bubble) {
		b.take(1)
		before := b.peek(1)
		require.ErrorIs(t, b.waitWithin(100*ms, 1), sluice.ErrWouldMissDeadline)
		require.ErrorIs(t, b.waitWithin(time.Hour, 3), sluice.ErrNeverFits)
		require.ErrorIs(t, b.waitWithin(time.Hour, -1), sluice.ErrNeverFits)
		require.NoError(t, b.waitWithin(time.Hour, 0))
		assert.Equal(t, before, b.peek(1))

		ahead := b.waiter(1)
		require.ErrorIs(t, b.waitWithin(100*ms, 1), sluice.ErrWouldMissDeadline)
		require.ErrorIs(t, b.waitWithin(time.Hour, 3), sluice.ErrNeverFits)
		assert.Zero(t, time.Since(b.start))
		b.goesAt(ahead, before.RetryAfter)
	})
}

func TestAWaiterAheadThatMayLeaveIsNoReasonToFail(t *testing.T) {
	inBubbles(t, bucketsOfOne, func(t *testing.T, b bubble) {
		b.take(1)
		time.AfterFunc(50*ms, b.waiter(1).cancel)
		require.NoError(t, b.waitWithin(150*ms, 1))
		assert.Equal(t, 100*ms, time.Since(b.start))
	})
}

func TestACancelledWaiterCostsNothing(t *testing.T) {
	inBubbles(t, bucketsOfOne, func(t *testing.T, b bubble) {
		b.goesAt(b.waiter(1), 0)
		first, second, middle, last := b.waiter(1), b.waiter(1), b.waiter(1), b.waiter(1)
		time.Sleep(30 * ms)
		first.cancel()
		middle.cancel()
		b.goesAt(second, 100*ms)
		b.goesAt(last, 200*ms)
		synctest.Wait()
		require.ErrorIs(t, first.err, context.Canceled)
		require.ErrorIs(t, middle.err, context.Canceled)
	})
	inBubbles(t, append(eachKindAndAll(4, time.Second), parsed("token-bucket 4/s; token-bucket 100/s burst=4")), func(t *testing.T, b bubble) {
		b.take(4)
		untouched := b.on(conformance.OtherKey)
		untouched.take(4)
		w := b.waiter(3)
		time.Sleep(100 * ms)
		w.cancel()
		<-w.done
		assert.Equal(t, untouched.peek(1), b.peek(1))
	})
}

func TestWaitersGoInOrderOfArrival(t *testing.T) {
	inBubbles(t, eachKindAndAll(10, time.Second), func(t *testing.T, b bubble) {
		b.take(10)
		var times []time.Duration
		var waiters []*waiter
		for _, n := range []int64{10, 1, 1, 7, 1, 10, 2, 1} {
			waiters = append(waiters, b.waiter(n))
		}
		for _, w := range waiters {
			<-w.done
			require.NoError(t, w.err)
			times = append(times, w.at)
		}
		assert.True(t, slices.IsSorted(times), times)
		assert.GreaterOrEqual(t, times[0], time.Second)
		assert.GreaterOrEqual(t, times[7], 3*time.Second)
	})
}

func TestAllowCannotStarveAWaiterOnABucket(t *testing.T) {
	rules := parsedRules("token-bucket 10/s", "leaky-bucket 10/s", "token-bucket 10/s; token-bucket 11/s; fixed-window 1000/day")
	inBubbles(t, rules, func(_ *testing.T, b bubble) {
		b.take(10)
		large := b.waiter(10)
		for range 90 {
			time.Sleep(10 * ms)
			b.take(1)
		}
		b.goesAt(large, time.Second)
	})
}

func TestABookingOnOneBucketCountsOnTheOthersWhenItIsDue(t *testing.T) {
	inBubbles(t, parsedRules("token-bucket 10/s; token-bucket 1000/s burst=10"), func(t *testing.T, b bubble) {
		b.take(10)
		b.goesAt(b.waiter(10), time.Second)
		b.refund(5)
		require.NoError(t, b.SetRule(parsed("token-bucket 1000/s burst=10; fixed-window 1000/s")))
		assert.EqualValues(t, 5, b.peek(0).Remaining)
	})
}

func TestWaitPacesALeakyBucketHoweverManyWait(t *testing.T) {
	inBubbles(t, parsedRules("leaky-bucket 10/s capacity=3"), func(_ *testing.T, b bubble) {
		var waiters []*waiter
		for range 20 {
			waiters = append(waiters, b.waiter(1))
		}
		for i, w := range waiters {
			b.goesAt(w, time.Duration(i)*100*ms)
		}
	})
}

func TestWaitersOnOtherKeysAreNotDelayed(t *testing.T) {
	inBubbles(t, bucketsOfOne, func(_ *testing.T, b bubble) {
		b.take(1)
		w := b.waiter(1)
		other := bubble{b.on(conformance.OtherKey), b.start}
		other.goesAt(other.waiter(1), 0)
		b.goesAt(w, 100*ms)
	})
}

func TestRefundAndResetWakeAWaiter(t *testing.T) {
	rules := parsedRules("token-bucket 1/h", "fixed-window 1/h", "sliding-log 1/h")
	inBubbles(t, rules, func(t *testing.T, b bubble) {
		b.take(1)
		for i, free := range []func(){func() { b.refund(1) }, b.reset} {
			w := b.waiter(1)
			time.Sleep(time.Second)
			free()
			b.goesAt(w, time.Duration(i+1)*time.Second)
			assert.False(t, b.take(1).Allowed)
		}
	})
}

func TestWaitersFollowANewRule(t *testing.T) {
	inBubbles(t, parsedRules("token-bucket 1/s burst=2"), func(t *testing.T, b bubble) {
		b.take(2)
		first, second, large := b.waiter(1), b.waiter(1), b.waiter(2)
		time.Sleep(500 * ms)
		require.NoError(t, b.SetRule(sluice.TokenBucket{Limit: 10, Per: time.Second, Burst: 2}))
		b.goesAt(first, 550*ms)

		synctest.Wait()
		require.NoError(t, b.SetRule(sluice.TokenBucket{Limit: 1, Per: time.Minute, Burst: 1}))
		b.goesAt(second, time.Minute+550*ms)
		<-large.done
		require.ErrorIs(t, large.err, sluice.ErrNeverFits)

		for rule, want := range map[sluice.Rule]error{sluice.Blocked{}: sluice.ErrNeverFits, sluice.Unlimited{}: nil} {
			require.NoError(t, b.SetRule(sluice.FixedWindow{Limit: 1, Per: 24 * time.Hour}))
			b.take(1)
			w, asked := b.waiter(1), time.Since(b.start)
			require.NoError(t, b.SetRule(rule))
			<-w.done
			require.ErrorIs(t, w.err, want)
			assert.Equal(t, asked, w.at)
		}
	})
}

// lateTimers returns a clock that, like a real one, has moved on by the time that a waiter wakes: it
// jumps by late whenever it is read after the bubble's time has passed.
func lateTimers(late time.Duration) (now func() time.Time, skip func(time.Duration)) {
	var mu sync.Mutex
	var last time.Time
	var ahead time.Duration
	skip = func(d time.Duration) {
		mu.Lock()
		defer mu.Unlock()
		ahead += d
	}
	return func() time.Time {
		mu.Lock()
		defer mu.Unlock()
		if now := time.Now(); !now.Equal(last) {
			last, ahead = now, ahead+late
		}
		return last.Add(ahead)
	}, skip
}

func TestWaitersMakeUpForLateTimers(t *testing.T) {
	rules := parsedRules("token-bucket 10000/s burst=1", "leaky-bucket 10000/s capacity=1", "token-bucket 10000/s burst=1; fixed-window 1000000/day")
	forStores(t, rules, func(t *testing.T, typ storeType, rule sluice.Rule) {
		for _, goroutines := range []int{1, 2, 50} {
			synctest.Test(t, func(t *testing.T) {
				now, _ := lateTimers(ms)
				store := sluice.Must(typ.build(rule, sluice.WithClock(now))).Store
				start := now()
				var served atomic.Int64
				var wg sync.WaitGroup
				for range goroutines {
					wg.Go(func() {
						for range 1000 / goroutines {
							assert.NoError(t, store.WaitN(t.Context(), conformance.MainKey, 1)) //nolint:testifylint // This runs in another goroutine.
							assert.LessOrEqual(t, served.Add(1), 1+int64(now().Sub(start)/(100*time.Microsecond)))
						}
					})
				}
				wg.Wait()
				assert.LessOrEqual(t, now().Sub(start), 102*ms)
			})
		}
	})
}

func TestOnlyOversleepIsMadeUpAndOnlyToWaiters(t *testing.T) {
	// withoutSleeping counts the waits that pass after one that overslept, and after then().
	withoutSleeping := func(late time.Duration, then func(l *sluice.Limiter, skip func(time.Duration))) (passed int) {
		synctest.Test(t, func(t *testing.T) {
			now, skip := lateTimers(late)
			l := sluice.Must(sluice.New(sluice.TokenBucket{Limit: 1000, Per: time.Second, Burst: 1}, sluice.WithClock(now)))
			l.Allow()
			require.NoError(t, l.Wait(t.Context()))
			then(l, skip)
			for start := time.Now(); l.Wait(t.Context()) == nil && time.Since(start) == 0; {
				passed++
			}
		})
		return passed
	}
	nothing := func(*sluice.Limiter, func(time.Duration)) {}
	assert.Equal(t, 0, withoutSleeping(0, nothing))
	assert.Equal(t, 5, withoutSleeping(5*ms, nothing))
	assert.LessOrEqual(t, withoutSleeping(time.Second, nothing), 1+10, "the burst, and 10 ms at most")
	assert.Equal(t, 1, withoutSleeping(5*ms, func(_ *sluice.Limiter, skip func(time.Duration)) { skip(time.Second) }), "idle time is not made up")
	withoutSleeping(5*ms, func(l *sluice.Limiter, _ func(time.Duration)) {
		assert.True(t, l.Allow())
		assert.False(t, l.Allow())
	})
}

func TestTenThousandWaiters(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := sluice.Must(sluice.New(sluice.TokenBucket{Limit: 1000, Per: time.Second, Burst: 1}))
		start := time.Now()
		var wg sync.WaitGroup
		for range 10_000 {
			wg.Go(func() { assert.NoError(t, l.Wait(t.Context())) })
		}
		wg.Wait()
		assert.Equal(t, 9999*ms, time.Since(start))
	})
}

func TestChangesOfRuleDoNotLetAllowStarveAWaiter(t *testing.T) {
	rule, sameRate := parsed("token-bucket 10/s"), parsed("token-bucket 20/2s burst=10")
	inBubbles(t, []sluice.Rule{rule}, func(t *testing.T, b bubble) {
		current, next := rule, sameRate
		b.take(10)
		large := b.waiter(10)
		for range 9 {
			time.Sleep(100 * ms)
			require.NoError(t, b.SetRule(next))
			current, next = next, current
			assert.Zero(t, b.passes(10))
		}
		b.goesAt(large, time.Second)
		assert.Zero(t, b.passes(10))
	})
}

func TestABookedWaiterThatNoLongerFitsFailsAndCostsNothing(t *testing.T) {
	inBubbles(t, parsedRules("token-bucket 10/s"), func(t *testing.T, b bubble) {
		b.take(3)
		large := b.waiter(10)
		require.NoError(t, b.SetRule(sluice.TokenBucket{Limit: 10, Per: time.Second, Burst: 5}))
		<-large.done
		require.ErrorIs(t, large.err, sluice.ErrNeverFits)
		assert.Equal(t, 2, b.passes(10))
	})
}

func TestAWaitThatCanNeverFitSaysWhy(t *testing.T) {
	bucket := sluice.TokenBucket{Limit: 5, Per: time.Second}
	for _, c := range []struct {
		rule sluice.Rule
		n    int64
		want string
	}{
		{sluice.Blocked{}, 1, `the rule "blocked" admits nothing`},
		{sluice.All{bucket, sluice.Blocked{}}, 1, `the rule "token-bucket 5/s; blocked" admits nothing`},
		{bucket, 6, `n is 6, and the rule "token-bucket 5/s" admits at most 5 at once`},
		{bucket, -1, "n is -1, and must not be negative"},
	} {
		err := sluice.Must(sluice.New(c.rule)).WaitN(t.Context(), c.n)
		require.ErrorIs(t, err, sluice.ErrNeverFits)
		require.ErrorContains(t, err, c.want)
	}
}
