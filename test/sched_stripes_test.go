//go:build sluice_sched

package sluice_test

import (
	"context"
	"math/rand/v2"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/sched"
	"github.com/sluice/sluice/internal/word"
)

// Units that are spent twice show only once the bucket and every lease have been drained as well.
func TestSchedStripesAreNeverOver(t *testing.T) {
	// One core has the fewest stripes, so this burst splits on any machine, and callers often share one.
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	rule := sluice.TokenBucket{Limit: 8, Per: time.Second, Burst: 256}
	for seed := range 5 * *schedules {
		random := rand.New(rand.NewPCG(seed, 3))
		s := newRunner(t, limiterType, rule, sluice.WithStripes())
		s.perform(takeOne)
		require.Less(t, s.peek(1).Remaining, rule.Burst-1, "no lease was taken, so nothing is tested")

		scripts := make([][]scriptedCall, 4)
		for i := range scripts {
			for range 4 {
				scripts[i] = append(scripts[i], scriptedCall{verb: verbTake, n: 4})
			}
			if seed%2 == 0 {
				scripts[i] = append(scripts[i], randomScript(random, 3, []callVerb{verbTake})...)
			}
		}
		s.run(sched.Random(seed), scripts...)

		for _, n := range []int64{16, 1} {
			for passed := true; passed; passed = s.history[len(s.history)-1].decision.Allowed {
				s.perform(scriptedCall{verb: verbTake, n: n})
			}
		}
		checkNeverOver(s, rule, seed)
	}
}

var slowBucket = sluice.TokenBucket{Limit: 1, Per: time.Second, Burst: 10_000}

// drainInFewCalls is drain for a worker, which has too few steps to take 10,000 units one by one. Its first
// request is small enough to take a lease.
func drainInFewCalls(l *sluice.Limiter) (passed int) {
	if l.Allow() {
		passed++
	}
	for n := 4096; n > 0; n /= 4 {
		for l.AllowN(int64(n)) {
			passed += n
		}
	}
	return passed
}

// leaseOnStripes has each of some goroutines take a unit, and with it a lease on its own stripe.
func leaseOnStripes(l *sluice.Limiter, goroutines int) {
	taken, release := make(chan bool), make(chan struct{})
	defer close(release)
	for range goroutines {
		go func() {
			taken <- l.Allow()
			<-release // or the next would get the same stack
		}()
		<-taken
	}
}

// raceOnStripes runs other at each step of parked, and gives check the number of units that then pass at once.
func raceOnStripes(t *testing.T, leases int, parked, other func(*sluice.Limiter), check func(passed int)) {
	t.Helper()
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	raceAtEachStep(t, func() (_, _, _ func()) {
		l, _ := newStriped(slowBucket)
		leaseOnStripes(l, leases)
		return func() { parked(l) }, func() { other(l) }, func() { check(drain(l)) }
	})
}

func TestSchedARefundNeverFillsAStripedBucketAboveFull(t *testing.T) {
	allow, charge := func(l *sluice.Limiter) { l.Allow() }, func(l *sluice.Limiter) { l.Charge(1) }
	refund := func(l *sluice.Limiter) { l.Refund(5000) }
	for _, leases := range []int{0, 2, 40} {
		for _, race := range [][2]func(*sluice.Limiter){{refund, allow}, {allow, refund}, {refund, charge}, {charge, refund}} {
			raceOnStripes(t, leases, race[0], race[1], func(passed int) { assert.InDelta(t, 9999.5, passed, 0.5) })
		}
	}
}

func TestSchedARecallGivesBackNothingThatARefundAlreadyHas(t *testing.T) {
	raceOnStripes(t, 40, func(l *sluice.Limiter) { l.Charge(1) }, func(l *sluice.Limiter) {
		l.Refund(5000)
		assert.True(t, l.AllowN(6000))
	}, func(passed int) { assert.InDelta(t, 3999.5, passed, 0.5) })
}

func TestSchedALeaseInstalledAfterARecallIsNotSpentTwice(t *testing.T) {
	for range 10 { // the parked call takes a lease only if its stripe has none
		raceAtEachStep(t, func() (allow, charge, check func()) {
			l, clock := newStriped(slowBucket)
			leaseOnStripes(l, 3)
			return func() { l.Allow() }, func() { l.Charge(1) }, func() {
				clock.Advance(l.Peek(0).ResetAfter)
				assert.Equal(t, 10_000, drain(l))
			}
		})
	}
}

func TestSchedAStalledRecallGivesBackNoLeaseThatHasExpired(t *testing.T) {
	raceAtEachStep(t, func() (recall, drainLater, check func()) {
		l, clock := newStriped(slowBucket)
		passed := 0
		recall = func() {
			l.Allow()
			l.Charge(1)
		}
		drainLater = func() {
			clock.Advance(24 * time.Hour)
			passed = drainInFewCalls(l)
		}
		return recall, drainLater, func() { assert.LessOrEqual(t, passed+drain(l), 10_000) }
	})
}

func TestSchedALeaseTakenDuringARecallStillCounts(t *testing.T) {
	raceAtEachStep(t, func() (recall, allow, check func()) {
		l, clock := newStriped(slowBucket)
		recall = func() {
			l.Allow()
			l.Charge(1)
		}
		return recall, func() { l.Allow() }, func() {
			clock.Advance(l.Peek(0).ResetAfter)
			assert.Equal(t, 10_000, drain(l))
		}
	})
}

func TestSchedAChangeOfRuleLosesAtMostTheLeaseBeingTaken(t *testing.T) {
	const leases, lease = 3, 256
	smaller := sluice.TokenBucket{Limit: 1, Per: time.Second, Burst: 500}
	for range 10 { // the parked call takes a lease only if its stripe has none
		raceOnStripes(t, leases, func(l *sluice.Limiter) { l.Allow() }, func(l *sluice.Limiter) { assert.NoError(t, l.SetRule(smaller)) },
			func(passed int) { assert.GreaterOrEqual(t, passed, 500-leases-lease) })
	}
}

func TestSchedACancelledWaitLosesNoLease(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, _ := newStriped(slowBucket)
		leaseOnStripes(l, 40)
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Millisecond, cancel)
		require.ErrorIs(t, l.WaitN(ctx, 10_000), context.Canceled)
		assert.Equal(t, 10_000-40, drain(l))
	})
}

func TestSchedStripesServeAgainOnceADebtIsRefunded(t *testing.T) {
	l, clock := newStriped(slowBucket)
	l.Allow()
	l.Charge(1 << 60)
	l.Refund(1 << 60)
	clock.Advance(time.Hour)
	assert.Less(t, l.Take(1).Remaining, slowBucket.Burst-1, "no lease was taken")
}

// startAndPark runs call up to one of its atomic steps. Finish lets it run to its end.
func startAndPark(steps int, call func()) (finish func()) {
	parked, resume, done := make(chan struct{}), make(chan struct{}), make(chan struct{})
	word.SetHook(func() {
		if steps--; steps == -1 {
			close(parked)
			<-resume
		}
	})
	defer word.SetHook(nil)
	go func() { defer close(done); call() }()
	select {
	case <-parked:
	case <-done:
	}
	return func() { close(resume); <-done }
}

// onOneStripe returns a way to make calls from one goroutine, whose stack is too large to move.
func onOneStripe(t *testing.T) func(call func()) {
	t.Helper()
	calls, done := make(chan func()), make(chan struct{})
	t.Cleanup(func() { close(calls) })
	go func() {
		var padding [40 << 10]byte
		for call := range calls {
			call()
			done <- struct{}{}
		}
		runtime.KeepAlive(&padding)
	}()
	return func(call func()) { calls <- call; <-done }
}

func TestSchedALeaseSpentUnderAStalledRecallIsNotGivenBack(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	for range 4 { // the race needs a goroutine whose stripe is not this one's
		onOther := onOneStripe(t)
		for leaseSteps := range 25 {
			for recallSteps := range 45 {
				passed := 0
				l, clock := newStriped(slowBucket)
				allow := func() { assert.True(t, l.Allow()) }
				allow()
				finishLease := startAndPark(leaseSteps, func() { onOther(allow) })
				finishRecall := startAndPark(recallSteps, func() { l.Charge(1) })
				finishLease()
				clock.Advance(256 * time.Second)
				onOther(func() {
					for ; passed < 200; passed++ {
						allow()
					}
				})
				finishRecall()
				require.LessOrEqual(t, passed+drain(l), 10_000, "steps %d and %d", leaseSteps, recallSteps)
			}
		}
	}
}
