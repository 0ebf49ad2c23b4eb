package redislimit_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/redislimit"
)

// verbs is what a Limiter and a Registry have in common.
type verbs interface {
	sluice.ReceiptStore
	allower
	AllowN(ctx context.Context, key string, n int64) (bool, error)
	Wait(ctx context.Context, key string) error
}

// onBothStores runs a test on a Limiter and on a Registry. Each has the rule for a key of its own.
func onBothStores(t *testing.T, url string, rule sluice.Rule, opts []redislimit.Option, test func(t *testing.T, store verbs, key string)) {
	t.Helper()
	t.Run("Limiter", func(t *testing.T) { test(t, open(t, url, "test", rule, opts...), freshName()) })
	t.Run("Registry", func(t *testing.T) {
		var table customers
		key := freshName()
		table.rules.Store(key, rule)
		test(t, table.open(t, url, opts...), key)
	})
}

// onRedisAndTheFallback is onBothStores, with Redis available and then during an outage.
func onRedisAndTheFallback(t *testing.T, rule sluice.Rule, test func(t *testing.T, store verbs, key string)) {
	t.Helper()
	t.Run("Redis", func(t *testing.T) { onBothStores(t, redistest.Start(t).URL(), rule, strict(), test) })
	t.Run("fallback", func(t *testing.T) { onBothStores(t, downURL(t), rule, nil, test) })
}

func errorOf[T any](_ T, err error) error { return err }

var slowLeakyBucket = sluice.LeakyBucket{Limit: 1, Per: time.Hour, Capacity: 5}

func TestAllowPassesALeakyBucketOnlyWithNoDelay(t *testing.T) {
	onRedisAndTheFallback(t, slowLeakyBucket, func(t *testing.T, store verbs, key string) {
		assert.False(t, sluice.Must(store.AllowN(t.Context(), key, 6)))
		assert.True(t, sluice.Must(store.AllowN(t.Context(), key, 2)))
		assert.Zero(t, allows(t, store, key, 10))
		assert.True(t, sluice.Must(store.AllowN(t.Context(), key, 0)))
		assert.Equal(t, 3, passes(t, store, key, 10), "Take accepts a Delay, and the refusals charged nothing")
	})
}

func TestAllowUnderThePoliciesThatKeepNoState(t *testing.T) {
	for policy, want := range map[redislimit.FailurePolicy]struct {
		allowed bool
		err     error
	}{
		redislimit.AdmitAll:    {true, nil},
		redislimit.RefuseAll:   {false, nil},
		redislimit.ReturnError: {false, redislimit.ErrUnavailable},
	} {
		opts := []redislimit.Option{redislimit.WithFailurePolicy(policy)}
		onBothStores(t, downURL(t), slowLeakyBucket, opts, func(t *testing.T, store verbs, key string) {
			for range 2 {
				allowed, err := store.AllowN(t.Context(), key, 5)
				require.ErrorIs(t, err, want.err)
				assert.Equal(t, want.allowed, allowed)
			}
			allowed, _ := store.AllowN(t.Context(), key, 6)
			assert.False(t, allowed)
		})
	}
}

func TestARefusalOfAllowIsCachedForAllowAlone(t *testing.T) {
	server := redistest.Start(t)
	clock, option := stoppedClock()
	l := machine(t, server, sluice.LeakyBucket{Limit: 10, Per: time.Second, Capacity: 5}, option)
	require.Equal(t, 1, allows(t, l, "k", 2))
	before := server.ScriptCalls()
	clock.Advance(100*ms - time.Microsecond)
	assert.Zero(t, allows(t, l, "k", 100))
	assert.Equal(t, before, server.ScriptCalls())
	assert.True(t, peek(t, l, "k", 1).Allowed)
	clock.Advance(time.Microsecond)
	assert.Equal(t, 1, allows(t, l, "k", 100))
	assert.Equal(t, before+2, server.ScriptCalls())
}

func TestAContextThatHasEndedStopsADecision(t *testing.T) {
	onRedisAndTheFallback(t, slow(10), func(t *testing.T, store verbs, key string) {
		take(t, store, key, 1)
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		_, _, undoErr := store.TakeWithReceipt(ctx, key, 1)
		for verb, err := range map[string]error{
			"Allow": errorOf(store.Allow(ctx, key)), "AllowN": errorOf(store.AllowN(ctx, key, 2)),
			"Take": errorOf(store.Take(ctx, key, 1)), "TakeWithReceipt": undoErr, "Peek": errorOf(store.Peek(ctx, key, 1)),
			"Wait": store.Wait(ctx, key), "WaitN": store.WaitN(ctx, key, 2),
		} {
			assert.Equal(t, context.Canceled, err, verb)
		}
		assert.EqualValues(t, 9, peek(t, store, key, 1).Remaining)
	})
}

func TestAContextThatHasEndedDoesNotStopARecord(t *testing.T) {
	onRedisAndTheFallback(t, sluice.SlidingLog{Limit: 10, Per: day}, func(t *testing.T, store verbs, key string) {
		ctx, cancel := context.WithCancel(t.Context())
		_, undo, err := store.TakeWithReceipt(ctx, key, 2)
		require.NoError(t, err)
		cancel()
		leaves := func(want int64, err error) {
			t.Helper()
			require.NoError(t, err)
			assert.Equal(t, want, peek(t, store, key, 1).Remaining)
		}
		leaves(10, undo.Settle(ctx, 0))
		leaves(5, errorOf(store.Charge(ctx, key, 5)))
		leaves(6, store.Refund(ctx, key, 1))
		if err = store.Reset(ctx, key); peek(t, store, key, 1).Degraded {
			require.ErrorIs(t, err, redislimit.ErrUnavailable)
			err = nil
		}
		leaves(10, err)
	})
}

func TestOnlyTheLookupOfANewKeysRuleFailsACharge(t *testing.T) {
	ruleFor := func(ctx context.Context, _ string) (sluice.Rule, error) { return slow(10), ctx.Err() }
	g := sluice.Must(redislimit.OpenRegistry(redistest.Start(t).URL(), "test", ruleFor, strict()...))
	defer func() { require.NoError(t, g.Close()) }()
	take(t, g, "known", 1)
	g.Refresh()
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	require.NoError(t, errorOf(g.Charge(ctx, "known", 2)))
	assert.EqualValues(t, 7, peek(t, g, "known", 1).Remaining)
	require.ErrorIs(t, errorOf(g.Charge(ctx, "new", 2)), context.Canceled)
}
