//go:build sluice_sched

package sluice_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/admittest"
	"github.com/sluice/sluice/internal/testkit/conformance"
	"github.com/sluice/sluice/internal/testkit/sched"
	"github.com/sluice/sluice/internal/word"
)

// raceAtEachStep sets up a race once for each step of its first worker, and runs the second while the
// first is parked there.
func raceAtEachStep(t *testing.T, setUp func() (parked, other, check func())) {
	t.Helper()
	defer word.SetHook(nil)
	for steps, reached := 0, true; reached; steps++ {
		parked, other, check := setUp()
		var scheduler sched.Scheduler
		parking := sched.Parking{Steps: steps}
		word.SetHook(scheduler.Yield)
		require.NoError(t, scheduler.Run(parking.Pick, parked, other), "step %d", steps)
		word.SetHook(nil)
		check()
		require.False(t, t.Failed(), "step %d", steps)
		reached = parking.Parked
	}
}

func TestSchedASweepNeverDropsAnAnswerThatIsJustRenewed(t *testing.T) {
	raceAtEachStep(t, func() (sweep, renew, check func()) {
		clock, lookups := conformance.NewClock(midnight), new(atomic.Int64)
		g := sluice.Must(sluice.NewRegistry(func(context.Context, string) (sluice.Rule, error) {
			lookups.Add(1)
			return daily(1), nil
		}, sluice.WithClock(clock.Now)))
		renew = func() {
			_, err := g.Rule(t.Context(), "key")
			assert.NoError(t, err)
		}
		renew()
		clock.Advance(time.Hour)
		return func() { g.Len() }, renew, func() {
			renew()
			assert.EqualValues(t, 2, lookups.Load())
			assert.Equal(t, 1, g.Len())
		}
	})
}

func TestSchedARefreshOvertakenByARenewalKeepsTheFallback(t *testing.T) {
	admittest.DefaultLog(t)
	raceAtEachStep(t, func() (refresh, renew, check func()) {
		clock, failure := conformance.NewClock(midnight), new(atomic.Pointer[error])
		failure.Store(new(error))
		g := sluice.Must(sluice.NewRegistry(func(context.Context, string) (sluice.Rule, error) {
			return sluice.Blocked{}, *failure.Load()
		}, sluice.WithClock(clock.Now)))
		renew = func() { remainingAfterTake(t, g, "key") }
		renew()
		clock.Advance(time.Minute)
		return func() { g.Refresh("key") }, renew, func() {
			failure.Store(&errDatabase)
			clock.Advance(30 * time.Second)
			renew()
		}
	})
}

// drainedRegistry holds a key that has nothing left and whose rule is due to be looked up. Upgrade lifts
// its limit. A waiter that misses the upgrade sleeps on, which the scheduler reports as a deadlock.
func drainedRegistry(t *testing.T) (g *sluice.Registry, wait, upgrade func()) {
	t.Helper()
	var upgraded atomic.Bool
	g = sluice.Must(sluice.NewRegistry(func(context.Context, string) (sluice.Rule, error) {
		if upgraded.Load() {
			return sluice.Unlimited{}, nil
		}
		return daily(1), nil
	}, sluice.WithClock(conformance.NewClock(midnight).Now)))
	wait = func() { assert.NoError(t, g.Wait(t.Context(), "key")) }
	wait()
	g.Refresh("key")
	return g, wait, func() {
		upgraded.Store(true)
		g.Refresh("key")
	}
}

func TestSchedARefreshReachesAWaiterWhereverItIs(t *testing.T) {
	raceAtEachStep(t, func() (wait, upgrade, check func()) {
		_, wait, upgrade = drainedRegistry(t)
		return wait, upgrade, func() {}
	})
}

func TestSchedARefreshReachesAWaiterWhereverAnothersLookupIs(t *testing.T) {
	raceAtEachStep(t, func() (lookUp, upgradeAndWait, check func()) {
		g, wait, upgrade := drainedRegistry(t)
		return func() {
				_, err := g.Rule(t.Context(), "key")
				assert.NoError(t, err)
			}, func() {
				upgrade()
				wait()
			}, func() {}
	})
}
