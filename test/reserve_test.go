package sluice_test

import (
	"context"
	"fmt"
	"math/rand/v2"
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
	"github.com/sluice/sluice/internal/testkit/model"
)

// limitersInBubbles runs test on a new Limiter for each rule, inside a synctest bubble.
func limitersInBubbles(t *testing.T, rules []sluice.Rule, test func(t *testing.T, l *sluice.Limiter)) {
	t.Helper()
	require.NotEmpty(t, rules)
	for _, rule := range rules {
		t.Run(fmt.Sprint(rule), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { test(t, sluice.Must(sluice.New(rule))) })
		})
	}
}

func TestCancellingAnEarlierReservationLetsNoTwoShareAnInstant(t *testing.T) {
	limitersInBubbles(t, bucketsOfOne, func(t *testing.T, l *sluice.Limiter) {
		first, second, third := l.Reserve(1), l.Reserve(1), l.Reserve(1)
		assert.Equal(t, []time.Duration{0, 100 * ms, 200 * ms}, []time.Duration{first.Delay(), second.Delay(), third.Delay()})
		second.Cancel()
		assert.Equal(t, 100*ms, l.Reserve(1).Delay(), "the cancelled instant is taken over")
		fourth := l.Reserve(1)
		assert.Equal(t, 300*ms, fourth.Delay())

		fourth.Cancel()
		fifth := l.Reserve(1)
		assert.Equal(t, 300*ms, fifth.Delay(), "the last place is given back")
		fourth.Cancel()
		assert.Equal(t, 400*ms, l.Reserve(1).Delay(), "a second Cancel does nothing")

		time.Sleep(250 * ms)
		assert.Zero(t, third.Delay())
		assert.Equal(t, 50*ms, fifth.Delay())
	})
}

// pacedRules admit one unit every 10 ms, with no burst.
var pacedRules = parsedRules("token-bucket 100/s burst=1", "leaky-bucket 100/s capacity=1", "token-bucket 100/s burst=1; fixed-window 100000/day",
	"token-bucket 200/s burst=1; token-bucket 100/s burst=1", "token-bucket 100/s burst=1; token-bucket 1000/s burst=1000")

func TestReservationsCancelledInAnyOrderAllComeBack(t *testing.T) {
	for _, order := range [][]int{{0, 1}, {1, 0}, {0, 1, 2, 3}, {2, 0, 3, 1}, {1, 3, 0, 2}} {
		limitersInBubbles(t, append(parsedRules("token-bucket 1/s"), pacedRules...), func(t *testing.T, l *sluice.Limiter) {
			require.True(t, l.Allow())
			before := l.Peek(1).RetryAfter
			held := reserveEach(l, len(order))
			for _, i := range order {
				held[i].Cancel()
			}
			assert.Equal(t, before, l.Peek(1).RetryAfter, order)
		})
	}
}

func reserveEach(l *sluice.Limiter, count int) (held []*sluice.Reservation) {
	for range count {
		held = append(held, l.Reserve(1))
	}
	return held
}

// Two callers follow the manual's recipe, and each time both reserve before either cancels.
func TestCallersThatCancelLongReservationsGetTheWholeRate(t *testing.T) {
	limitersInBubbles(t, pacedRules, func(t *testing.T, l *sluice.Limiter) {
		admitted := 0
		for range 1000 {
			for _, r := range reserveEach(l, 2) {
				if r.Delay() > 50*ms {
					r.Cancel()
				} else {
					admitted++
				}
			}
			time.Sleep(ms)
		}
		assert.Equal(t, 105, admitted)
		assert.Equal(t, 50*ms, l.Peek(1).RetryAfter)
	})
}

// The newest reservation is never the first to be cancelled, so only taking over keeps the debt from growing.
func TestArrivalsThatCancelTheirReservationsLaterGetTheWholeRate(t *testing.T) {
	limitersInBubbles(t, pacedRules, func(t *testing.T, l *sluice.Limiter) {
		var admitted atomic.Int64
		var callers sync.WaitGroup
		for range 400 {
			callers.Go(func() {
				if reserveWithin(l, 1, 50*ms) {
					admitted.Add(1)
				}
			})
			time.Sleep(5 * ms)
			synctest.Wait()
		}
		callers.Wait()
		assert.InDelta(t, 203, admitted.Load(), 2, "2 s at 100 a second, and at most the 50 ms after them")
		assert.LessOrEqual(t, l.Peek(1).RetryAfter, 50*ms)
	})
}

func TestAReservationTakesOverNoInstantThatIsPastVoidOrOfAnotherSize(t *testing.T) {
	for name, c := range map[string]struct {
		between func(*sluice.Limiter)
		n       int64
		delay   time.Duration
	}{
		"taken over": {func(*sluice.Limiter) {}, 1, 100 * ms},
		"larger":     {func(*sluice.Limiter) {}, 2, 400 * ms},
		"past":       {func(*sluice.Limiter) { time.Sleep(101 * ms) }, 1, 199 * ms},
		"Reset":      {func(l *sluice.Limiter) { l.Reset(); l.Charge(6) }, 1, 500 * ms},
		"SetRule":    {func(l *sluice.Limiter) { assert.NoError(t, l.SetRule(sluice.TokenBucket{Limit: 2, Per: time.Second})) }, 1, 500 * ms},
	} {
		limitersInBubbles(t, parsedRules("token-bucket 10/s burst=2"), func(t *testing.T, l *sluice.Limiter) {
			require.True(t, l.AllowN(2))
			reserveEach(l, 2)[0].Cancel()
			c.between(l)
			assert.Equal(t, c.delay, l.Reserve(c.n).Delay(), name)
		})
	}
}

func TestAReservationCancelledBeforeAResetGivesNothingBackAfterIt(t *testing.T) {
	limitersInBubbles(t, pacedRules, func(t *testing.T, l *sluice.Limiter) {
		old := reserveEach(l, 3)
		old[1].Cancel()
		l.Reset()
		l.Charge(2)
		before := l.Peek(1)
		old[2].Cancel()
		assert.Equal(t, before, l.Peek(1))
	})
}

func TestAWaiterCancelledAheadOfAReservationLeavesItChargedOnEveryBucket(t *testing.T) {
	limitersInBubbles(t, parsedRules("leaky-bucket 1/s capacity=3; token-bucket 2/s burst=20"), func(t *testing.T, l *sluice.Limiter) {
		require.True(t, l.Allow())
		ctx, cancel := context.WithCancel(t.Context())
		go func() { assert.ErrorIs(t, l.Wait(ctx), context.Canceled) }()
		synctest.Wait()
		require.Equal(t, 2*time.Second, l.Reserve(1).Delay())
		cancel()
		synctest.Wait()

		// Changing the rule to the token bucket alone shows its level.
		time.Sleep(2 * time.Second)
		require.NoError(t, l.SetRule(sluice.TokenBucket{Limit: 2, Per: time.Second, Burst: 20}))
		assert.EqualValues(t, 19, l.Peek(0).Remaining)
	})
}

func TestALimiterRemembersOnlyTheLatestCancelledReservations(t *testing.T) {
	limitersInBubbles(t, parsedRules("token-bucket 1/s"), func(t *testing.T, l *sluice.Limiter) {
		const remembered, dropped = 4096, 3
		for _, r := range reserveEach(l, dropped+remembered+1) {
			r.Cancel()
		}
		assert.Equal(t, dropped*time.Second, l.Peek(1).RetryAfter)
	})
}

func TestAReservationThatIsNotOKChargesNothing(t *testing.T) {
	limitersInBubbles(t, eachKindAndAll(5, time.Second), func(t *testing.T, l *sluice.Limiter) {
		require.True(t, l.Reserve(2).OK())
		for _, n := range []int64{-1, 6} {
			r := l.Reserve(n)
			assert.False(t, r.OK())
			assert.Equal(t, sluice.Never, r.Delay())
			r.Cancel()
		}
		assert.True(t, l.Reserve(0).OK())
		assert.EqualValues(t, 3, l.Peek(0).Remaining)
	})
	assert.False(t, sluice.Must(sluice.New(sluice.Blocked{})).Reserve(1).OK())
	assert.Zero(t, sluice.Must(sluice.New(sluice.Unlimited{})).Reserve(1<<40).Delay())
}

func TestAWindowReservesOnlyWhatFitsNow(t *testing.T) {
	limitersInBubbles(t, only(isWindow, conformance.EachKind(5, time.Second)), func(t *testing.T, l *sluice.Limiter) {
		r := l.Reserve(4)
		assert.Zero(t, r.Delay())
		assert.False(t, l.Reserve(2).OK())
		time.Sleep(500 * ms)
		r.Cancel()
		assert.EqualValues(t, 5, l.Peek(0).Remaining)
	})
}

func TestCancelGivesBackNothingOfLaterCharges(t *testing.T) {
	for name, between := range map[string]func(*sluice.Limiter){
		"time passes": func(*sluice.Limiter) { time.Sleep(time.Minute) },
		"Reset":       (*sluice.Limiter).Reset,
		"SetRule":     func(l *sluice.Limiter) { assert.NoError(t, l.SetRule(daily(9))) },
	} {
		limitersInBubbles(t, eachKindAndAll(5, time.Second), func(t *testing.T, l *sluice.Limiter) {
			r := l.Reserve(3)
			between(l)
			require.True(t, l.Take(3).Allowed, name)
			before := l.Peek(1)
			r.Cancel()
			assert.Equal(t, before, l.Peek(1), name)
		})
	}
}

func TestABucketBooksNoMoreThanAYearAhead(t *testing.T) {
	limitersInBubbles(t, parsedRules("token-bucket 1/720h burst=100", "leaky-bucket 1/720h capacity=100"), func(t *testing.T, l *sluice.Limiter) {
		require.True(t, l.AllowN(100))
		before := l.Peek(1)
		assert.False(t, l.Reserve(100).OK())
		assert.Equal(t, before, l.Peek(1))
	})
}

func TestACancelledWaitOfYearsGivesBackNoUnitsThatItDidNotTake(t *testing.T) {
	rules := parsedRules("token-bucket 1/720h burst=100", "leaky-bucket 1/720h capacity=100", "token-bucket 100/h; token-bucket 1/720h burst=100")
	inBubbles(t, rules, func(t *testing.T, b bubble) {
		require.True(t, b.allow(100))
		before := b.peek(1)
		w := b.waiter(100)
		w.cancel()
		<-w.done
		require.ErrorIs(t, w.err, context.Canceled)
		assert.Equal(t, before, b.peek(1))
	})
}

// Holders of reservations, waiters and callers of Allow share a limiter, and many give up before their time.
func TestReservationsAndWaitersThatAreCancelledAtRandomAreNeverOver(t *testing.T) {
	rules := slices.Concat(conformance.EachKind(5, time.Second), bucketsOfOne, parsedRules("token-bucket 20/s burst=2; token-bucket 5/s burst=4",
		"token-bucket 5/s burst=2; token-bucket 8/s burst=20", "leaky-bucket 6/s capacity=3; token-bucket 5/s burst=4"))
	for seed := range uint64(scaled(20)) {
		limitersInBubbles(t, rules, func(t *testing.T, l *sluice.Limiter) {
			var mu sync.Mutex
			var went []model.Call
			var callers sync.WaitGroup
			random, start := rand.New(rand.NewPCG(seed, 1)), time.Now()
			for range 200 {
				time.Sleep(time.Duration(random.IntN(8)) * 25 * ms)
				n, patience := 1+random.Int64N(4)/3, time.Duration(random.IntN(1000))*ms
				ask := []func(*sluice.Limiter, int64, time.Duration) bool{reserveWithin, reserveWithin, waitUnlessCancelled, allowNow}[random.IntN(4)]
				callers.Go(func() {
					if ask(l, n, patience) {
						mu.Lock()
						defer mu.Unlock()
						went = append(went, model.Call{Start: time.Since(start), End: time.Since(start), N: n, Allowed: true})
					}
				})
				synctest.Wait()
			}
			callers.Wait()
			require.NoError(t, model.CheckNeverOver(l.Rule(), went), "seed %d", seed)
		})
	}
}

func reserveWithin(l *sluice.Limiter, n int64, patience time.Duration) bool {
	r := l.Reserve(n)
	delay := r.Delay()
	if time.Sleep(min(delay, patience)); delay > patience {
		r.Cancel()
	}
	return delay <= patience
}

func waitUnlessCancelled(l *sluice.Limiter, n int64, patience time.Duration) bool {
	ctx, cancel := context.WithCancel(context.Background())
	defer time.AfterFunc(patience, cancel).Stop()
	return l.WaitN(ctx, n) == nil
}

func allowNow(l *sluice.Limiter, n int64, _ time.Duration) bool { return l.AllowN(n) }
