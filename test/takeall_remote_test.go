package sluice_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
)

const roundTrip = time.Millisecond

// distantStore is a store in memory that is one round trip away. It calls beforeTake, if that is set, when a
// take arrives.
type distantStore struct {
	sluice.Store
	beforeTake func()
}

func (*distantStore) Remote() bool { return true }

func (s *distantStore) Peek(ctx context.Context, key string, n int64) (sluice.Decision, error) {
	time.Sleep(roundTrip)
	return s.Store.Peek(ctx, key, n)
}

func (s *distantStore) Take(ctx context.Context, key string, n int64) (sluice.Decision, error) {
	if time.Sleep(roundTrip); s.beforeTake != nil {
		s.beforeTake()
	}
	return s.Store.Take(ctx, key, n)
}

func TestTakeAllOnRemoteStores(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var stores []*distantStore
		var claims []sluice.Claim
		for _, limit := range []int64{9, 2, 9, 9} {
			store := &distantStore{Store: sluice.AsStore(sluice.Must(sluice.NewKeyed[string](sluice.SlidingLog{Limit: limit, Per: time.Hour})))}
			stores, claims = append(stores, store), append(claims, sluice.Claim{Store: store, Key: "k", N: 1})
		}
		check := func(what string, allowed bool, left ...int64) {
			start := time.Now()
			d, err := sluice.TakeAll(t.Context(), claims...)
			require.NoError(t, err)
			assert.Equal(t, allowed, d.Allowed, what)
			assert.Equal(t, 2*roundTrip, time.Since(start), what)
			for i, store := range stores {
				assert.Equal(t, left[i], sluice.Must(store.Store.Peek(t.Context(), "k", 1)).Remaining, "%s: claim %d", what, i)
			}
		}
		check("all pass", true, 8, 1, 8, 8)

		stores[1].beforeTake = func() { sluice.Must(stores[1].Store.Take(t.Context(), "k", 1)) }
		check("another caller takes the last unit", false, 8, 0, 8, 8)

		stores[0].beforeTake = func() { t.Error("a refused caller took from another limit") }
		check("one refuses", false, 8, 0, 8, 8)

		stores[2].beforeTake = func() { panic("in a store") }
		assert.PanicsWithValue(t, "in a store", func() { _, _ = sluice.TakeAll(t.Context(), claims[2:]...) })
	})
}
