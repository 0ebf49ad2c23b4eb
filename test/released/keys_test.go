package released

import (
	"context"
	"maps"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
)

func TestKeyed(t *testing.T) {
	inBubble(t, "the verbs", func(t *testing.T) {
		clients := sluice.Must(sluice.NewKeyed[string](sluice.TokenBucket{Limit: 10, Per: 10 * time.Second}))
		assert.True(t, clients.Allow("a"))
		assert.True(t, clients.AllowN("a", 2))
		assert.EqualValues(t, 4, clients.Take("a", 3).Remaining)
		assert.EqualValues(t, 10, clients.Peek("b", 1).Remaining)
		assert.Equal(t, 1, clients.Len())
		assert.Equal(t, 2*time.Second, clients.Charge("a", 6))
		clients.Refund("a", 2)

		start := time.Now()
		require.NoError(t, clients.Wait(t.Context(), "a"))
		require.NoError(t, clients.WaitN(t.Context(), "a", 2))
		assert.Equal(t, 3*time.Second, time.Since(start))

		raised := sluice.TokenBucket{Limit: 30, Per: 10 * time.Second}
		require.NoError(t, clients.SetRule(raised))
		assert.Equal(t, raised, clients.Rule())
		assert.EqualValues(t, 20, clients.Peek("a", 1).Remaining)
		clients.Reset("a")
		assert.EqualValues(t, 30, clients.Peek("a", 1).Remaining)
	})

	t.Run("types of key", func(t *testing.T) {
		rule := sluice.TokenBucket{Limit: 1, Per: day}
		networks := sluice.Must(sluice.NewKeyed[netip.Prefix](rule))
		assert.True(t, networks.Allow(netip.MustParsePrefix("2001:db8::/64")))
		assert.False(t, networks.Allow(netip.MustParsePrefix("2001:db8::/64")))
		assert.True(t, networks.Allow(netip.MustParsePrefix("2001:db8:1::/64")))

		type client struct {
			address netip.Addr
			tenant  int
		}
		clients, address := sluice.Must(sluice.NewKeyed[client](rule)), netip.MustParseAddr("192.0.2.1")
		assert.True(t, clients.Allow(client{address, 1}))
		assert.False(t, clients.Allow(client{address, 1}))
		assert.True(t, clients.Allow(client{address, 2}))

		_, err := sluice.NewKeyed[float64](rule)
		assert.Error(t, err)
	})

	inBubble(t, "a flood of keys does not free a limited client", func(t *testing.T) {
		const limited, maxKeys = -1, 1000
		clients := sluice.Must(sluice.NewKeyed[int](sluice.TokenBucket{Limit: 100, Per: day}, sluice.WithMaxKeys(maxKeys)))
		assert.True(t, clients.AllowN(limited, 100))
		for key := range 10 * maxKeys {
			clients.Allow(key)
		}
		assert.False(t, clients.Allow(limited))
		assert.LessOrEqual(t, clients.Stats().Keys, maxKeys)
		assert.Positive(t, clients.Stats().DroppedAtCap)
		assert.Zero(t, clients.Stats().DroppedIdle)
	})

	t.Run("failed logins", func(t *testing.T) {
		failures := sluice.Must(sluice.NewKeyed[string](sluice.SlidingLog{Limit: 2, Per: 15 * time.Minute}))
		for _, passwordIsRight := range []bool{true, false, true, false} {
			require.True(t, failures.Allow("account"))
			if passwordIsRight {
				failures.Refund("account", 1)
			}
		}
		assert.False(t, failures.Allow("account"))
	})

	inBubble(t, "LLM tokens", func(t *testing.T) {
		budget := sluice.Must(sluice.NewKeyed[string](sluice.TokenBucket{Limit: 10_000, Per: day}))
		assert.True(t, budget.AllowN("customer", 1000))
		budget.Refund("customer", 700)
		assert.EqualValues(t, 9700, budget.Peek("customer", 1).Remaining)
		assert.True(t, budget.AllowN("customer", 1000))
		budget.Charge("customer", 11_000)
		assert.False(t, budget.Allow("customer"))
	})
}

func TestRegistry(t *testing.T) {
	free, paid := sluice.SlidingWindow{Limit: 100, Per: time.Hour}, sluice.SlidingWindow{Limit: 5000, Per: time.Hour}
	newPlans := func(database map[string]sluice.Rule, opts ...sluice.Option) *sluice.Registry {
		return sluice.Must(sluice.NewRegistry(func(_ context.Context, apiKey string) (sluice.Rule, error) {
			if rule, ok := database[apiKey]; ok {
				return rule, nil
			}
			return sluice.Blocked{}, nil
		}, opts...))
	}

	inBubble(t, "Refresh", func(t *testing.T) {
		database := map[string]sluice.Rule{"key-1": free}
		plans := newPlans(database)
		assert.EqualValues(t, 99, take(t, plans, "key-1", 1).Remaining)
		database["key-1"] = paid
		assert.EqualValues(t, 98, take(t, plans, "key-1", 1).Remaining)
		plans.Refresh("key-1")
		assert.EqualValues(t, 4997, take(t, plans, "key-1", 1).Remaining)
		assert.False(t, take(t, plans, "unknown", 1).Allowed)
	})

	inBubble(t, "WithRuleTTL", func(t *testing.T) {
		database := map[string]sluice.Rule{"key-1": free}
		plans := newPlans(database, sluice.WithRuleTTL(time.Second))
		require.NoError(t, plans.Wait(t.Context(), "key-1"))
		database["key-1"] = paid
		time.Sleep(2 * time.Second)
		assert.Equal(t, paid, sluice.Must(plans.Rule(t.Context(), "key-1")))
	})

	inBubble(t, "the cap", func(t *testing.T) {
		plans := sluice.Must(sluice.NewRegistry(always(free), sluice.WithMaxKeys(2)))
		take(t, plans, "a", 1)
		take(t, plans, "b", 2)
		assert.Equal(t, 2, plans.Len())
		assert.Equal(t, sluice.Stats{Keys: 2}, plans.Stats())

		held := maps.Collect(plans.All())
		assert.Len(t, held, 2)
		assert.EqualValues(t, 99, held["a"].Remaining)
		assert.EqualValues(t, 98, held["b"].Remaining)

		// The released code refuses a third key, and today's evicts for it.
		if _, err := plans.Take(t.Context(), "c", 1); err != nil {
			require.ErrorIs(t, err, sluice.ErrTooManyKeys)
		}
		assert.Equal(t, 2, plans.Len())
		assert.EqualValues(t, 97, take(t, plans, "b", 1).Remaining)
	})

	t.Run("an error of ruleFor", func(t *testing.T) {
		_, err := failingStore().Take(t.Context(), "new", 1)
		assert.ErrorIs(t, err, errDatabase)
	})
}
