package sluice_test

import (
	"context"
	"errors"
	"maps"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/admittest"
)

var errDatabase = errors.New("the database is down")

// ruleDatabase answers ruleFor. It reads its rule at once, and returns it after a delay.
type ruleDatabase struct {
	mu      sync.Mutex
	rule    sluice.Rule
	err     error
	delay   time.Duration
	lookups int
}

func (db *ruleDatabase) set(rule sluice.Rule, err error) {
	db.mu.Lock()
	defer db.mu.Unlock()
	db.rule, db.err = rule, err
}

func (db *ruleDatabase) ruleFor(ctx context.Context, _ string) (sluice.Rule, error) {
	db.mu.Lock()
	rule, err := db.rule, db.err
	db.lookups++
	db.mu.Unlock()
	select {
	case <-time.After(db.delay):
		return rule, err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func daily(limit int64) sluice.Rule { return sluice.SlidingLog{Limit: limit, Per: 24 * time.Hour} }

func withRegistry(t *testing.T, db *ruleDatabase, test func(t *testing.T, g *sluice.Registry), opts ...sluice.Option) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, sluice.Must(sluice.NewRegistry(db.ruleFor, opts...))) })
}

func remainingAfterTake(t *testing.T, g *sluice.Registry, key string) int64 {
	t.Helper()
	d, err := g.Take(context.Background(), key, 1)
	assert.NoError(t, err)
	return d.Remaining
}

func TestRuleForRunsOnceForConcurrentCallers(t *testing.T) {
	db := &ruleDatabase{rule: daily(100), delay: time.Second}
	withRegistry(t, db, func(t *testing.T, g *sluice.Registry) {
		var wg sync.WaitGroup
		for range 50 {
			wg.Go(func() { remainingAfterTake(t, g, "k") })
		}
		wg.Wait()
		assert.EqualValues(t, 49, remainingAfterTake(t, g, "k"))
		assert.Equal(t, 1, db.lookups)
	})
}

func TestAnAnswerIsKeptForTheTTLAndUseCarriesOver(t *testing.T) {
	db := &ruleDatabase{rule: daily(10)}
	withRegistry(t, db, func(t *testing.T, g *sluice.Registry) {
		assert.EqualValues(t, 9, remainingAfterTake(t, g, "k"))
		db.set(daily(100), nil)
		time.Sleep(time.Hour - 1)
		assert.EqualValues(t, 8, remainingAfterTake(t, g, "k"))
		time.Sleep(time.Nanosecond)
		assert.EqualValues(t, 97, remainingAfterTake(t, g, "k"))

		remainingAfterTake(t, g, "other")
		db.set(daily(50), nil)
		g.Refresh("k", "unknown")
		assert.EqualValues(t, 46, remainingAfterTake(t, g, "k"))
		assert.EqualValues(t, 98, remainingAfterTake(t, g, "other"))
		g.Refresh()
		assert.EqualValues(t, 47, remainingAfterTake(t, g, "other"))
	}, sluice.WithRuleTTL(time.Hour))
}

func TestAllowOnARegistryFollowsTheTTLAndReturnsALookupsError(t *testing.T) {
	db := &ruleDatabase{rule: daily(3)}
	withRegistry(t, db, func(t *testing.T, g *sluice.Registry) {
		assert.True(t, sluice.Must(g.AllowN(t.Context(), "k", 3)))
		db.set(daily(4), nil)
		time.Sleep(time.Minute - 1)
		assert.False(t, sluice.Must(g.Allow(t.Context(), "k")))
		time.Sleep(time.Nanosecond)
		assert.True(t, sluice.Must(g.Allow(t.Context(), "k")))

		db.set(nil, errDatabase)
		allowed, err := g.Allow(t.Context(), "new")
		require.ErrorIs(t, err, errDatabase)
		assert.False(t, allowed)
	})
}

func TestAnIdleKeyKeepsItsAnswerForTheTTL(t *testing.T) {
	db := &ruleDatabase{rule: sluice.Blocked{}}
	withRegistry(t, db, func(t *testing.T, g *sluice.Registry) {
		remainingAfterTake(t, g, "k")
		time.Sleep(59 * time.Second)
		remainingAfterTake(t, g, "k")
		assert.Equal(t, 1, db.lookups)
		time.Sleep(3 * time.Minute)
		assert.Zero(t, g.Len())
	})
}

func TestAFailedLookupFailsOnlyANewKey(t *testing.T) {
	for _, failure := range []struct {
		rule      sluice.Rule
		err, want error
	}{{nil, errDatabase, errDatabase}, {nil, nil, sluice.ErrInvalidRule}, {daily(0), nil, sluice.ErrInvalidRule}} {
		logged := admittest.DefaultLog(t)
		db := &ruleDatabase{rule: daily(10)}
		withRegistry(t, db, func(t *testing.T, g *sluice.Registry) {
			remainingAfterTake(t, g, "known")
			db.set(failure.rule, failure.err)
			g.Refresh()
			assert.EqualValues(t, 8, remainingAfterTake(t, g, "known"))
			assert.EqualValues(t, 7, remainingAfterTake(t, g, "known"))
			d, err := g.Take(t.Context(), "new", 1)
			require.ErrorIs(t, err, failure.want)
			assert.Zero(t, d)
			assert.Equal(t, 1, strings.Count(strings.Join(logged.Lines(), "\n"), "ruleFor fails"))

			db.set(daily(20), nil)
			assert.EqualValues(t, 19, remainingAfterTake(t, g, "new"))
			g.Refresh("known")
			assert.EqualValues(t, 16, remainingAfterTake(t, g, "known"))
		})
	}
}

func TestARefreshDuringALookupRepeatsTheLookup(t *testing.T) {
	for _, keys := range [][]string{{"k"}, nil} {
		db := &ruleDatabase{rule: daily(10), delay: time.Second}
		withRegistry(t, db, func(t *testing.T, g *sluice.Registry) {
			go remainingAfterTake(t, g, "k")
			synctest.Wait()
			db.set(daily(100), nil)
			g.Refresh(keys...)
			time.Sleep(5 * time.Second)
			assert.EqualValues(t, 98, remainingAfterTake(t, g, "k"))
		})
	}
}

func TestASlowLookupDelaysOnlyItsOwnCaller(t *testing.T) {
	db := &ruleDatabase{rule: daily(10), delay: time.Second}
	withRegistry(t, db, func(t *testing.T, g *sluice.Registry) {
		remainingAfterTake(t, g, "k")
		g.Refresh("k")
		go remainingAfterTake(t, g, "k")
		synctest.Wait()
		start := time.Now()
		assert.EqualValues(t, 8, remainingAfterTake(t, g, "k"))
		assert.Zero(t, time.Since(start))
		time.Sleep(2 * time.Second)
	})
}

func TestOneCallersCancellationIsNotAnothersError(t *testing.T) {
	db := &ruleDatabase{rule: daily(10), delay: time.Second}
	withRegistry(t, db, func(t *testing.T, g *sluice.Registry) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		go func() { assert.ErrorIs(t, errorOf(g.Take(ctx, "k", 1)), context.DeadlineExceeded) }()
		synctest.Wait()
		assert.EqualValues(t, 9, remainingAfterTake(t, g, "k"))
	})
}

func TestARuleForThatPanicsLeavesTheKeyUsable(t *testing.T) {
	calls := 0
	g := sluice.Must(sluice.NewRegistry(func(context.Context, string) (sluice.Rule, error) {
		if calls++; calls == 1 {
			panic("a bug")
		}
		return daily(10), nil
	}))
	require.Panics(t, func() { remainingAfterTake(t, g, "k") })
	assert.EqualValues(t, 9, remainingAfterTake(t, g, "k"))
}

func TestAFullRegistryDropsStatelessAndIdleKeysFirst(t *testing.T) {
	db := &ruleDatabase{rule: sluice.Blocked{}}
	withRegistry(t, db, func(t *testing.T, g *sluice.Registry) {
		for i := range 100 {
			remainingAfterTake(t, g, "blocked"+strconv.Itoa(i))
		}
		db.set(sluice.TokenBucket{Limit: 1, Per: time.Second}, nil)
		for i := range 10 {
			remainingAfterTake(t, g, strconv.Itoa(i))
		}
		assert.Equal(t, sluice.Stats{Keys: 10, DroppedAtCap: 100}, g.Stats())

		db.set(sluice.Unlimited{}, nil)
		assert.Positive(t, remainingAfterTake(t, g, "staff"), "a rule with no state needs no room")
		assert.Equal(t, sluice.Stats{Keys: 10, DroppedAtCap: 100}, g.Stats())

		db.set(daily(5), nil)
		time.Sleep(time.Second)
		assert.EqualValues(t, 4, remainingAfterTake(t, g, "eleventh"))
		assert.Equal(t, sluice.Stats{Keys: 1, DroppedIdle: 10, DroppedAtCap: 100}, g.Stats())
	}, sluice.WithMaxKeys(10))
}

func TestAllListsEachKeyWithoutALookup(t *testing.T) {
	db := &ruleDatabase{rule: daily(1)}
	withRegistry(t, db, func(t *testing.T, g *sluice.Registry) {
		remainingAfterTake(t, g, "drained")
		require.NoError(t, errorOf(g.Peek(t.Context(), "fresh", 1)))
		g.Refresh()
		assert.Equal(t, map[string]sluice.Decision{
			"drained": {RetryAfter: 24 * time.Hour, ResetAfter: 24 * time.Hour, MoreAfter: 24 * time.Hour, Rule: daily(1)},
			"fresh":   {Allowed: true, Remaining: 1, Rule: daily(1)},
		}, maps.Collect(g.All()))
		assert.Equal(t, 2, db.lookups)
	})
}

func TestABusyKeyKeepsItsRuleThroughAnOutage(t *testing.T) {
	admittest.DefaultLog(t)
	db := &ruleDatabase{rule: sluice.Blocked{}}
	withRegistry(t, db, func(t *testing.T, g *sluice.Registry) {
		remainingAfterTake(t, g, "k")
		db.set(nil, errDatabase)
		for range 60 {
			time.Sleep(10 * time.Second)
			assert.Zero(t, remainingAfterTake(t, g, "k"))
		}
		time.Sleep(5 * time.Minute)
		assert.Zero(t, g.Len())
	})
}

func TestABusyKeyKeepsItsRuleThroughLookupsThatAreSlowToFail(t *testing.T) {
	admittest.DefaultLog(t)
	for _, rule := range []sluice.Rule{sluice.Blocked{}, sluice.Unlimited{}, sluice.TokenBucket{Limit: 100, Per: time.Second}} {
		db := &ruleDatabase{rule: rule}
		withRegistry(t, db, func(t *testing.T, g *sluice.Registry) {
			remainingAfterTake(t, g, "k")
			db.set(nil, errDatabase)
			db.delay = 5 * time.Second
			for range 1000 {
				time.Sleep(100 * time.Millisecond)
				d, err := g.Take(t.Context(), "k", 1)
				require.NoError(t, err)
				require.Equal(t, rule, d.Rule)
			}
		})
	}
}

func TestAnAnswerThatIsRefreshedDuringEveryLookupIsStillTheFallback(t *testing.T) {
	admittest.DefaultLog(t)
	synctest.Test(t, func(t *testing.T) {
		var g *sluice.Registry
		var failure error
		g = sluice.Must(sluice.NewRegistry(func(context.Context, string) (sluice.Rule, error) {
			g.Refresh("k")
			return sluice.Blocked{}, failure
		}))
		for _, failure = range []error{nil, nil, nil, nil, errDatabase} {
			assert.Zero(t, remainingAfterTake(t, g, "k"))
			time.Sleep(50 * time.Second)
			assert.Equal(t, 1, g.Len())
		}
	})
}

func TestAWaiterFollowsANewRuleAfterTheTTL(t *testing.T) {
	db := &ruleDatabase{rule: daily(1)}
	withRegistry(t, db, func(t *testing.T, g *sluice.Registry) {
		remainingAfterTake(t, g, "k")
		db.set(sluice.Blocked{}, nil)
		start := time.Now()
		require.ErrorIs(t, g.Wait(t.Context(), "k"), sluice.ErrNeverFits)
		assert.Equal(t, time.Minute, time.Since(start))
	})
}

func TestResetMakesRoomInAFullRegistry(t *testing.T) {
	withRegistry(t, &ruleDatabase{rule: daily(5)}, func(t *testing.T, g *sluice.Registry) {
		remainingAfterTake(t, g, "first")
		require.NoError(t, g.Reset(t.Context(), "first"))
		assert.EqualValues(t, 4, remainingAfterTake(t, g, "second"))
		assert.EqualValues(t, 3, remainingAfterTake(t, g, "third"), "it starts from the state of the key that it evicts")
	}, sluice.WithMaxKeys(1))
}

func TestRulesWithLargerStatesStayWithinARegistrysDefaultMemory(t *testing.T) {
	admittest.DefaultLog(t)
	db := &ruleDatabase{rule: daily(1)}
	withRegistry(t, db, func(t *testing.T, g *sluice.Registry) {
		for i := range 40 {
			remainingAfterTake(t, g, strconv.Itoa(i))
		}
		db.set(daily(1_000_000), nil)
		g.Refresh()
		for i := range 40 {
			assert.Equal(t, daily(1_000_000), sluice.Must(g.Rule(t.Context(), strconv.Itoa(i))))
		}
		large := 0
		for _, d := range g.All() {
			if d.Rule == daily(1_000_000) {
				large++
			}
		}
		assert.Positive(t, large)
		assert.LessOrEqual(t, large, (256<<20)/8_000_000)
	})
}

func TestARefreshedKeyKeepsItsOldRuleToFallBackOn(t *testing.T) {
	admittest.DefaultLog(t)
	db := &ruleDatabase{rule: sluice.Blocked{}}
	withRegistry(t, db, func(t *testing.T, g *sluice.Registry) {
		remainingAfterTake(t, g, "k")
		db.set(nil, errDatabase)
		g.Refresh()
		time.Sleep(30 * time.Second)
		assert.Zero(t, remainingAfterTake(t, g, "k"))
	})
}

func TestAFailingRuleForIsCalledLessAndLessOftenAndDelaysOnlyOneCall(t *testing.T) {
	admittest.DefaultLog(t)
	db := &ruleDatabase{rule: daily(10), delay: 50 * ms}
	withRegistry(t, db, func(t *testing.T, g *sluice.Registry) {
		remainingAfterTake(t, g, "k")
		db.set(nil, errDatabase)
		time.Sleep(time.Minute)
		delayed := 0
		for range 3000 {
			start := time.Now()
			if remainingAfterTake(t, g, "k"); time.Since(start) > 0 {
				delayed++
			}
			time.Sleep(100 * ms)
		}
		assert.Equal(t, 1, delayed)
		assert.Equal(t, 1+11, db.lookups, "in five minutes, with pauses that double from a second to the TTL")

		db.set(daily(100), nil)
		time.Sleep(time.Minute)
		remainingAfterTake(t, g, "k")
		time.Sleep(db.delay + ms)
		assert.EqualValues(t, 89, remainingAfterTake(t, g, "k"))
	})
}

func TestALookupOutlivesCallersWhoseDeadlinesAreShorter(t *testing.T) {
	db := &ruleDatabase{rule: daily(100), delay: 30 * ms}
	withRegistry(t, db, func(t *testing.T, g *sluice.Registry) {
		allowInAHurry := func() (bool, error) {
			defer time.Sleep(time.Second)
			ctx, cancel := context.WithTimeout(t.Context(), 10*ms)
			defer cancel()
			return g.Allow(ctx, "k")
		}
		require.ErrorIs(t, errorOf(allowInAHurry()), context.DeadlineExceeded)
		assert.True(t, sluice.Must(allowInAHurry()))

		db.set(sluice.Blocked{}, nil)
		time.Sleep(time.Minute)
		assert.True(t, sluice.Must(allowInAHurry()), "the old rule answers during the lookup")
		assert.False(t, sluice.Must(allowInAHurry()))
	})
}

func TestALookupThatHangsTimesOutAndIsLogged(t *testing.T) {
	logged := admittest.DefaultLog(t)
	db := &ruleDatabase{rule: daily(10)}
	withRegistry(t, db, func(t *testing.T, g *sluice.Registry) {
		remainingAfterTake(t, g, "k")
		db.delay = time.Hour
		g.Refresh()
		start := time.Now()
		assert.EqualValues(t, 8, remainingAfterTake(t, g, "k"))
		assert.Equal(t, 10*time.Second, time.Since(start))
		assert.Contains(t, strings.Join(logged.Lines(), "\n"), "deadline exceeded")
	})
}
