//go:build sluice_sched

package sluice_test

import (
	"context"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/clock"
	"github.com/sluice/sluice/internal/step"
	"github.com/sluice/sluice/internal/testkit/sched"
	"github.com/sluice/sluice/internal/word"
)

// interruptAtEachStep runs a test in a new bubble for each atomic step of the function that it passes to interrupt.
// The goroutine that takes that step runs the interruption first, which therefore must not need a lock that it holds.
// The scheduler cannot do this, since it knows neither a bubble's time nor a sweep's goroutine.
func interruptAtEachStep(t *testing.T, test func(t *testing.T, interrupt func(stalled, interruption func()))) {
	t.Helper()
	for at, reached := int64(1), true; reached; at++ {
		synctest.Test(t, func(t *testing.T) {
			test(t, func(stalled, interruption func()) {
				var steps atomic.Int64
				word.SetHook(func() {
					if steps.Add(1) == at {
						interruption()
					}
				})
				stalled()
				word.SetHook(nil)
				if reached = steps.Load() >= at; !reached {
					require.Greater(t, at, int64(1), "there was no step to interrupt")
					interruption()
				}
			})
		})
		require.False(t, t.Failed(), "step %d", at)
	}
}

// hourlyTime is the time of an hourly window, in a bubble that starts on the hour.
type hourlyTime struct {
	step.WallTime
	clock *clock.Clock
}

func newHourlyTime() *hourlyTime {
	h := &hourlyTime{clock: clock.New(nil)}
	h.Init(time.Hour, step.Horizon(step.Lifetime))
	h.FollowWall(h.clock)
	return h
}

func (h *hourlyTime) now() time.Duration { return h.At(h.clock.Now()) }

func TestSchedNoPathGoesBackPastTheWindowOfADrop(t *testing.T) {
	for _, firstStep := range []time.Duration{0, -time.Minute} {
		interruptAtEachStep(t, func(t *testing.T, interrupt func(stalled, interruption func())) {
			h := newHourlyTime()
			time.Sleep(65 * time.Minute)
			stepWallNow(t, firstStep)
			var dropped time.Duration
			interrupt(func() { h.now() }, func() {
				h.clock.NeverBefore(h.clock.Now())
				dropped = h.now().Truncate(time.Hour)
				stepWallNow(t, -10*time.Minute)
			})
			for range 3 {
				assert.GreaterOrEqual(t, h.now(), dropped)
				if cached, ok := h.Cached(h.clock.Now()); ok {
					assert.GreaterOrEqual(t, cached, dropped)
				}
				time.Sleep(time.Second)
			}
		})
	}
}

func TestSchedAStalledCheckOfTheWallClockUndoesNoLaterOne(t *testing.T) {
	for _, firstStep := range []time.Duration{0, time.Hour} {
		interruptAtEachStep(t, func(t *testing.T, interrupt func(stalled, interruption func())) {
			h := newHourlyTime()
			time.Sleep(time.Minute)
			stepWallNow(t, firstStep)
			var later time.Duration
			interrupt(func() { h.now() }, func() {
				stepWallNow(t, 2*time.Hour)
				later = h.now()
			})
			assert.Equal(t, later, h.now())
		})
	}
}

// mustRegistry is a Registry whose calls must not fail.
type mustRegistry struct {
	*sluice.Registry
	t *testing.T
}

// newOneRuleRegistry seldom looks a rule up again, so that calls for a known key take no lock.
func newOneRuleRegistry(t *testing.T, rule sluice.Rule) mustRegistry {
	t.Helper()
	g, err := sluice.NewRegistry(func(context.Context, string) (sluice.Rule, error) { return rule, nil }, sluice.WithRuleTTL(30*time.Minute))
	require.NoError(t, err)
	return mustRegistry{g, t}
}

func (g mustRegistry) Take(key string, n int64) sluice.Decision {
	d, err := g.Registry.Take(context.Background(), key, n)
	assert.NoError(g.t, err)
	return d
}

func (g mustRegistry) Peek(key string, n int64) sluice.Decision {
	d, err := g.Registry.Peek(context.Background(), key, n)
	assert.NoError(g.t, err)
	return d
}

func TestSchedAReceiptThatRacesAStepTakesNothingFromTheNextWindow(t *testing.T) {
	for _, rule := range dailyWindows {
		for _, delay := range []time.Duration{0, time.Millisecond} {
			interruptAtEachStep(t, func(t *testing.T, interrupt func(stalled, interruption func())) {
				g := newOneRuleRegistry(t, rule)
				g.Take("k", 1)
				g.Take("other", 1)
				time.Sleep(time.Minute + time.Second/2)
				var receipt sluice.Receipt
				interrupt(func() { g.Peek("other", 1) }, func() {
					time.Sleep(delay)
					d, taken, err := g.TakeWithReceipt(t.Context(), "k", 6)
					require.NoError(t, err)
					require.True(t, d.Allowed)
					receipt = taken
					stepWallNow(t, 2*day)
				})
				time.Sleep(time.Second)
				require.True(t, g.Take("k", 10).Allowed)
				require.NoError(t, receipt.Settle(t.Context(), 0))
				assert.Zero(t, g.Peek("k", 1).Remaining)
			})
		}
	}
}

func TestSchedASweepThatRacesAStepBackGivesNoSecondQuota(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	type store interface {
		Take(key string, n int64) sluice.Decision
		Peek(key string, n int64) sluice.Decision
	}
	// Each returns a store in which "k" has used its first hour, and a Peek of "other" needs no lock while keys are dropped.
	for name, setUp := range map[string]func(*testing.T) store{
		"Keyed": func(t *testing.T) store {
			l, err := sluice.NewKeyed[string](parsedRules("fixed-window 10/h")[0])
			require.NoError(t, err)
			l.Take("k", 10)
			time.Sleep(time.Hour)
			return l
		},
		"Registry": func(t *testing.T) store {
			// A rebuild does not move a state of several words.
			g := newOneRuleRegistry(t, parsedRules("token-bucket 1000/s; fixed-window 10/h")[0])
			g.Take("k", 10)
			time.Sleep(time.Hour)
			g.Take("other", 1)
			return g
		},
	} {
		t.Run(name, func(t *testing.T) {
			interruptAtEachStep(t, func(t *testing.T, interrupt func(stalled, interruption func())) {
				s := setUp(t)
				interrupt(func() { time.Sleep(time.Minute + 2*time.Second) }, func() {
					stepWallNow(t, -10*time.Minute)
					// With one core, the Peek runs until it ends, or waits for a shard that the sweep is replacing.
					go s.Peek("other", 1)
					for range 3 {
						runtime.Gosched()
					}
				})
				time.Sleep(2 * time.Second)
				first := s.Take("k", 10).Allowed
				time.Sleep(20 * time.Minute)
				assert.NotEqual(t, first, s.Take("k", 10).Allowed, "the second hour has one quota")
			})
		})
	}
}

func TestSchedAKeyWithNoStateDoesNotWaitForAStalledInsertion(t *testing.T) {
	limited := parsedRules("fixed-window 10/h")[0]
	for steps, counted := 0, false; !counted; steps++ {
		g, err := sluice.NewRegistry(func(_ context.Context, key string) (sluice.Rule, error) {
			if key == "free" {
				return sluice.Unlimited{}, nil
			}
			return limited, nil
		}, sluice.WithMaxKeys(1), sluice.WithClock(func() time.Time { return midnight }))
		require.NoError(t, err)
		keys, parking := mustRegistry{g, t}, sched.Parking{Steps: steps}
		var waited bool
		// The first worker parks once its key is counted. The second then waits for it, and must not delay the third.
		afterCount := func(f func()) func() {
			return func() {
				if counted = counted || g.Len() == 1; counted {
					f()
				}
			}
		}
		require.NoError(t, runWorkers(new(sched.Scheduler), parking.Pick,
			func() { keys.Take("stalled", 1) },
			afterCount(func() { keys.Take("waiting", 1) }),
			afterCount(func() {
				for range 3 {
					assert.True(t, keys.Take("free", 1).Allowed)
				}
				waited = parking.Stalled
			})))
		require.True(t, parking.Parked)
		assert.False(t, waited)
	}
}
