package released

import (
	"context"
	"errors"
	"io"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/redislimit"
)

const day = 24 * time.Hour

// inBubble runs a subtest on synctest's clock, which starts at midnight UTC and moves only in sleeps.
func inBubble(t *testing.T, name string, test func(t *testing.T)) {
	t.Helper()
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}

func newStore(rule sluice.Rule) sluice.Store {
	return sluice.AsStore(sluice.Must(sluice.NewKeyed[string](rule)))
}

func perHour(limit int64) sluice.Store {
	return newStore(sluice.SlidingLog{Limit: limit, Per: time.Hour})
}

func always(rule sluice.Rule) func(context.Context, string) (sluice.Rule, error) {
	return func(context.Context, string) (sluice.Rule, error) { return rule, nil }
}

var errDatabase = errors.New("the database is down")

// failingStore answers every request with errDatabase.
func failingStore() sluice.Store {
	return sluice.Must(sluice.NewRegistry(func(context.Context, string) (sluice.Rule, error) { return nil, errDatabase }))
}

func take(t *testing.T, store sluice.Store, key string, n int64) sluice.Decision {
	t.Helper()
	d, err := store.Take(t.Context(), key, n)
	require.NoError(t, err)
	return d
}

func remaining(t *testing.T, store sluice.Store, key string) int64 {
	t.Helper()
	d, err := store.Peek(t.Context(), key, 0)
	require.NoError(t, err)
	return d.Remaining
}

// onlyRedis adds the options that keep a slow machine from answering out of the local fallback.
func onlyRedis(opts ...redislimit.Option) []redislimit.Option {
	return append(opts, redislimit.WithTimeout(time.Minute), redislimit.WithFailurePolicy(redislimit.ReturnError))
}

func closeAtEnd(t *testing.T, store io.Closer) {
	t.Helper()
	t.Cleanup(func() { assert.NoError(t, store.Close()) })
}
