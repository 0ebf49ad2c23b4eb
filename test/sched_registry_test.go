//go:build sluice_sched

package sluice_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/admittest"
	"github.com/sluice/sluice/internal/testkit/conformance"
)

func TestSchedASweepNeverDropsAnAnswerThatIsJustRenewed(t *testing.T) {
	raceAtEachStep(t, func() (sweep, renew, check func()) {
		clock, lookups := conformance.NewClock(midnight), new(atomic.Int64)
		g := sluice.Must(sluice.NewRegistry(func(context.Context, string) (sluice.Rule, error) {
			lookups.Add(1)
			return daily(1), nil
		}, sluice.WithClock(clock.Now)))
		renew = func() {
			_, err := g.Rule(context.Background(), "key")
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

func TestSchedARefreshThatRacesARenewalKeepsTheFallback(t *testing.T) {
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

// drainedRegistry holds a key that has nothing left and whose rule is due to be looked up. Upgrade removes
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
	wait = func() { assert.NoError(t, g.Wait(context.Background(), "key")) }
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
				_, err := g.Rule(context.Background(), "key")
				assert.NoError(t, err)
			}, func() {
				upgrade()
				wait()
			}, func() {}
	})
}
