package conformance

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
)

// shorthands are the verbs that stores have beside those of [sluice.Store].
type shorthands interface {
	Allow(ctx context.Context, key string) (bool, error)
	AllowN(ctx context.Context, key string, n int64) (bool, error)
	Wait(ctx context.Context, key string) error
}

// runEndedContext checks what [sluice.Store] says of a context that was cancelled or is past its deadline.
func (c Config) runEndedContext(t *testing.T) {
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	expired, stop := context.WithDeadline(t.Context(), time.Unix(0, 0))
	defer stop()

	const limit = 10
	bucket, window := sluice.TokenBucket{Limit: limit, Per: day}, sluice.FixedWindow{Limit: limit, Per: day}
	for _, ended := range []context.Context{cancelled, expired} {
		for _, rule := range []sluice.Rule{bucket, window, sluice.All{bucket, window}} {
			t.Run(ended.Err().Error()+"/"+rule.String(), func(t *testing.T) {
				subject, err := c.New(rule, NewClock(time.Unix(1_800_000_000, 0)))
				require.NoError(t, err)
				if subject.Close != nil {
					defer subject.Close()
				}
				checkEndedContext(ended, t, subject.Store, limit)
			})
		}
	}
}

func checkEndedContext(ended context.Context, t *testing.T, store sluice.Store, limit int64) {
	requireUsed := func(want int64, after string) {
		t.Helper()
		d, err := store.Peek(t.Context(), MainKey, 0)
		require.NoError(t, err)
		require.Equal(t, want, limit-d.Remaining, "the units used after %s", after)
	}

	// The key is new, so a registry has yet to look its rule up.
	_, err := store.Charge(ended, MainKey, 1)
	require.NoError(t, err)
	requireUsed(1, "a Charge of a new key")
	require.NoError(t, store.Reset(ended, MainKey))

	checkRequestsFail(ended, t, store)
	requireUsed(0, "requests on a new key")

	_, receipt, err := sluice.TakeWithReceipt(t.Context(), store, MainKey, 2)
	require.NoError(t, err)
	checkRequestsFail(ended, t, store)
	requireUsed(2, "requests on a known key")

	require.NoError(t, receipt.Settle(ended, 0))
	requireUsed(0, "Settle")

	_, err = store.Charge(ended, MainKey, 5)
	require.NoError(t, err)
	requireUsed(5, "Charge")

	require.NoError(t, store.Refund(ended, MainKey, 2))
	requireUsed(3, "Refund")

	require.NoError(t, store.Reset(ended, MainKey))
	requireUsed(0, "Reset")
}

// checkRequestsFail checks that each verb that asks for units returns the context's error, and no decision.
func checkRequestsFail(ended context.Context, t *testing.T, store sluice.Store) {
	check := func(verb string, result any, err error) {
		t.Helper()
		require.ErrorIs(t, err, ended.Err(), verb)
		assert.Zero(t, result, verb)
	}
	d, err := store.Take(ended, MainKey, 1)
	check("Take", d, err)
	d, err = store.Peek(ended, MainKey, 1)
	check("Peek", d, err)
	d, receipt, err := sluice.TakeWithReceipt(ended, store, MainKey, 1)
	check("TakeWithReceipt", d, err)
	assert.Zero(t, receipt)
	require.ErrorIs(t, store.WaitN(ended, MainKey, 1), ended.Err(), "WaitN")

	if more, ok := store.(shorthands); ok {
		allowed, err := more.Allow(ended, MainKey)
		check("Allow", allowed, err)
		allowed, err = more.AllowN(ended, MainKey, 2)
		check("AllowN", allowed, err)
		require.ErrorIs(t, more.Wait(ended, MainKey), ended.Err(), "Wait")
	}
}
