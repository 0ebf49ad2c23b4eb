package rulecache_test

import (
	"context"
	"errors"
	"log/slog"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/internal/clock"
	"github.com/sluice/sluice/internal/rulecache"
)

const ttl = time.Minute

var errDatabase = errors.New("the database is down")

// version stands for a rule, and for its compiled form.
type version int64

func (v version) String() string { return strconv.FormatInt(int64(v), 10) }

// fixture is a cache whose ruleFor reads the current version at once, and returns it after a delay.
type fixture struct {
	*rulecache.Cache[version, version]
	t                *testing.T
	current, lookups atomic.Int64
	down             atomic.Bool
	delay            time.Duration
}

func withCache(t *testing.T, maxKeys int, test func(t *testing.T, f *fixture)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{t: t}
		f.Cache = rulecache.NewCache(rulecache.Config[version, version]{
			RuleFor: f.ruleFor,
			Compile: func(v version) (*version, error) { return &v, nil },
			Matches: func(compiled *version, v version) bool { return *compiled == v },
			Clock:   clock.New(nil), TTL: ttl, Logger: slog.New(slog.DiscardHandler),
		}, maxKeys)
		test(t, f)
	})
}

func (f *fixture) ruleFor(ctx context.Context, _ string) (version, error) {
	f.lookups.Add(1)
	current := version(f.current.Load())
	time.Sleep(f.delay)
	if f.down.Load() {
		return 0, errDatabase
	}
	return current, ctx.Err()
}

// expect may be called from any goroutine.
func (f *fixture) expect(key string, want version) {
	f.t.Helper()
	if got, err := f.Rule(f.t.Context(), key); assert.NoError(f.t, err) {
		assert.Equal(f.t, want, *got, "the rule of %q", key)
	}
}

func (f *fixture) held() (keys int) {
	f.Update(func(e rulecache.Expiry) rulecache.Expiry { keys++; return e })
	return keys
}

func TestAnAnswerIsTrustedForExactlyTheTTL(t *testing.T) {
	withCache(t, 0, func(t *testing.T, f *fixture) {
		f.expect("k", 0)
		f.current.Store(1)
		time.Sleep(ttl - 1)
		f.expect("k", 0)
		time.Sleep(time.Nanosecond)
		f.expect("k", 1)
		assert.EqualValues(t, 2, f.lookups.Load())
	})
}

func TestKeysWithTheSameRuleShareOneCompiledRule(t *testing.T) {
	withCache(t, 0, func(t *testing.T, f *fixture) {
		for i, key := range []string{"a", "b", "c"} {
			f.current.Store(int64(i % 2))
			f.expect(key, version(i%2))
		}
		a, _ := f.Load("a")
		c, _ := f.Load("c")
		assert.Same(t, a, c)
	})
}

func TestAtTheCapAFewKeysAreEvictedAndLookedUpAgain(t *testing.T) {
	const maxKeys = 64
	withCache(t, maxKeys, func(t *testing.T, f *fixture) {
		for i := range 10 * maxKeys {
			f.expect(strconv.Itoa(i), 0)
			require.LessOrEqual(t, f.held(), maxKeys)
			require.Greater(t, f.held(), min(i, maxKeys*9/10))
		}
		f.current.Store(1)
		for i := range 10 * maxKeys {
			key := strconv.Itoa(i)
			if rule, _ := f.Load(key); rule == nil {
				f.expect(key, 1)
			}
		}
	})
}

func TestASweepDropsOnlyKeysThatAreNoLongerUsed(t *testing.T) {
	withCache(t, 0, func(t *testing.T, f *fixture) {
		f.expect("unused", 0)
		f.expect("used", 0)
		f.down.Store(true)
		for range 30 {
			time.Sleep(ttl / 3)
			f.expect("used", 0)
		}
		unused, _ := f.Load("unused")
		assert.Nil(t, unused)
		time.Sleep(3 * ttl)
		assert.Zero(t, f.held())
	})
}

func TestAnErrorReachesOnlyANewKeyAndIsNotCached(t *testing.T) {
	withCache(t, 0, func(t *testing.T, f *fixture) {
		f.expect("known", 0)
		f.current.Store(1)
		f.down.Store(true)
		f.Refresh()
		f.expect("known", 0)
		_, err := f.Rule(t.Context(), "new")
		require.ErrorIs(t, err, errDatabase)

		f.down.Store(false)
		f.expect("new", 1)
		time.Sleep(time.Second)
		f.expect("known", 0) // starts a lookup, and does not wait for it
		synctest.Wait()
		f.expect("known", 1)
	})
}

func TestRefreshExpiresTheNamedKeysOrEveryKey(t *testing.T) {
	withCache(t, 0, func(_ *testing.T, f *fixture) {
		f.expect("a", 0)
		f.expect("b", 0)
		f.current.Store(1)
		f.Refresh("a", "unknown")
		f.expect("a", 1)
		f.expect("b", 0)
		f.Refresh()
		f.expect("b", 1)
	})
}

func TestARefreshDuringALookupRepeatsTheLookup(t *testing.T) {
	for _, keys := range [][]string{{"k"}, nil} {
		withCache(t, 0, func(_ *testing.T, f *fixture) {
			f.delay = time.Second
			time.AfterFunc(f.delay/2, func() {
				f.current.Store(1)
				f.Refresh(keys...)
			})
			f.expect("k", 1)
		})
	}
}

func TestConcurrentCallersShareOneLookup(t *testing.T) {
	withCache(t, 0, func(t *testing.T, f *fixture) {
		f.delay = time.Second
		var callers sync.WaitGroup
		for range 20 {
			callers.Go(func() { f.expect("k", 0) })
		}
		synctest.Wait()
		ctx, cancel := context.WithTimeout(t.Context(), f.delay/2)
		defer cancel()
		_, err := f.Rule(ctx, "k")
		require.ErrorIs(t, err, context.DeadlineExceeded, "a caller may stop waiting for the lookup")
		callers.Wait()
		assert.EqualValues(t, 1, f.lookups.Load())

		// While a known key is looked up again, other callers get its old rule at once.
		f.current.Store(1)
		f.Refresh("k")
		callers.Go(func() { f.expect("k", 1) })
		synctest.Wait()
		f.expect("k", 0)
		callers.Wait()
		assert.EqualValues(t, 2, f.lookups.Load())
	})
}

func TestFailedLookupsBackOffAndDelayOnlyTheFirstCaller(t *testing.T) {
	withCache(t, 0, func(t *testing.T, f *fixture) {
		f.delay = 50 * time.Millisecond
		f.expect("k", 0)
		f.down.Store(true)
		time.Sleep(ttl)
		start := time.Now()
		for range 3000 {
			f.expect("k", 0)
			time.Sleep(100 * time.Millisecond)
		}
		assert.Equal(t, 5*time.Minute+f.delay, time.Since(start))
		assert.EqualValues(t, 1+11, f.lookups.Load(), "the pauses double from a second to the TTL")
	})
}

func TestALookupOutlivesItsCaller(t *testing.T) {
	withCache(t, 0, func(t *testing.T, f *fixture) {
		f.delay = 30 * time.Millisecond
		f.expect("k", 0)
		f.current.Store(1)
		time.Sleep(ttl)
		for _, want := range []version{0, 1} {
			ctx, cancel := context.WithTimeout(t.Context(), f.delay/3)
			got, err := f.Rule(ctx, "k")
			cancel()
			require.NoError(t, err)
			assert.Equal(t, want, *got)
			time.Sleep(f.delay)
		}
	})
}

func TestConcurrentNewKeysDoNotPassTheCap(t *testing.T) {
	const maxKeys, callers = 4, 8
	withCache(t, maxKeys, func(t *testing.T, f *fixture) {
		for round := range 5000 {
			var stores sync.WaitGroup
			for caller := range callers {
				stores.Go(func() { assert.NoError(t, f.Store(strconv.Itoa(round*callers+caller), new(version), 1)) })
			}
			stores.Wait()
			require.LessOrEqual(t, f.held(), maxKeys)
		}
	})
}

// fullEntries holds one key, and cannot store another rule for it.
type fullEntries struct {
	rule   version
	expiry rulecache.Expiry
	failed bool
}

func (e *fullEntries) Load(string) (*version, rulecache.Expiry) { return &e.rule, e.expiry }

func (e *fullEntries) Store(string, *version, rulecache.Expiry) error {
	e.failed = true
	return errors.New("no room")
}

func (e *fullEntries) Update(change func(rulecache.Expiry) rulecache.Expiry, _ ...string) {
	e.expiry = change(e.expiry)
}

func TestARefreshOutlastsAFailureToStoreTheAnswer(t *testing.T) {
	for _, duringLookup := range []bool{false, true} {
		var resolver *rulecache.Resolver[version, version]
		entries := new(fullEntries)
		resolver = rulecache.NewResolver(rulecache.Config[version, version]{
			RuleFor: func(context.Context, string) (version, error) {
				if duringLookup {
					resolver.Refresh("k")
				}
				return 1, nil
			},
			Compile: func(v version) (*version, error) { return &v, nil },
			Matches: func(compiled *version, v version) bool { return *compiled == v },
			// The clock is read between the failure and the back-off.
			Clock: clock.New(func() time.Time {
				if entries.failed && !duringLookup {
					resolver.Refresh("k")
				}
				return time.Time{}
			}),
			TTL: ttl, Logger: slog.New(slog.DiscardHandler),
		}, entries)
		rule, err := resolver.Resolve(context.Background(), "k")
		require.NoError(t, err)
		require.True(t, entries.failed)
		assert.Zero(t, *rule)
		assert.Negative(t, entries.expiry.At(), "a Refresh during the lookup: %v", duringLookup)
	}
}
