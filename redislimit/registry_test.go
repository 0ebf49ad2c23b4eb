package redislimit_test

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/redislimit"
)

var errNoSuchCustomer = errors.New("no such customer")

// customers is a table of customers' rules.
type customers struct {
	rules   sync.Map
	lookups atomic.Int64
}

func (c *customers) ruleFor(_ context.Context, key string) (sluice.Rule, error) {
	c.lookups.Add(1)
	value, ok := c.rules.Load(key)
	if !ok {
		return nil, errNoSuchCustomer
	}
	rule, _ := value.(sluice.Rule)
	return rule, nil
}

func (c *customers) open(t *testing.T, url string, opts ...redislimit.Option) *redislimit.Registry {
	t.Helper()
	g, err := redislimit.OpenRegistry(url, "test", c.ruleFor, append(opts, quietly)...)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, g.Close()) })
	return g
}

func TestARegistryGivesEachKeyItsRuleAcrossMachines(t *testing.T) {
	server := redistest.Start(t)
	var table customers
	one := table.open(t, server.URL(), strict(leasing)...)
	two, err := redislimit.NewRegistry(newClient(t, server), "test", table.ruleFor, strict()...)
	require.NoError(t, err)
	for key, row := range map[string]struct {
		rule   sluice.Rule
		passes int
	}{
		"free":    {slow(3), 3},
		"pro":     {sluice.All{slow(9), sluice.SlidingLog{Limit: 7, Per: day}}, 7},
		"staff":   {sluice.Unlimited{}, 10},
		"removed": {sluice.Blocked{}, 0},
	} {
		table.rules.Store(key, row.rule)
		assert.Equal(t, row.passes, passes(t, one, key, 5)+passes(t, two, key, 5), key)
		assert.Equal(t, row.rule, sluice.Must(one.Rule(t.Context(), key)))
	}
	assert.EqualValues(t, 8, table.lookups.Load())
	assert.EqualValues(t, 2, server.Int("DBSIZE"))
}

func TestANewRuleCarriesOverWhatWasUsed(t *testing.T) {
	var table customers
	table.rules.Store("k", slow(3))
	g := table.open(t, redistest.Start(t).URL(), strict()...)
	require.Equal(t, 3, passes(t, g, "k", 5))
	waited := make(chan error)
	go func() { waited <- g.WaitN(t.Context(), "k", 1) }()
	redistest.Await(t, "the waiter has booked", func() bool { return peek(t, g, "k", 0).ResetAfter > 3*time.Hour })

	table.rules.Store("k", sluice.SlidingLog{Limit: 10, Per: day})
	assert.Zero(t, passes(t, g, "k", 1), "the old answer is still trusted")
	g.Refresh("k")
	require.NoError(t, <-waited)
	assert.Equal(t, 6, passes(t, g, "k", 10))
}

func TestARegistryCachesNoError(t *testing.T) {
	var table customers
	g := table.open(t, redistest.Start(t).URL(), strict(redislimit.WithRuleTTL(time.Nanosecond))...)
	_, err := g.Take(t.Context(), "k", 1)
	require.ErrorIs(t, err, errNoSuchCustomer)

	pastRedis := sluice.FixedWindow{Limit: 1, Per: 60*day + 1}
	for _, rule := range []sluice.Rule{nil, bucket(0, 0, 0), pastRedis} {
		table.rules.Store("k", rule)
		_, err = g.Take(t.Context(), "k", 1)
		require.ErrorIs(t, err, sluice.ErrInvalidRule)
	}

	table.rules.Store("k", slow(3))
	assert.Equal(t, 1, passes(t, g, "k", 1))
	table.rules.Store("k", pastRedis)
	assert.Equal(t, 2, passes(t, g, "k", 5), "a known key goes on under its old rule")
	assert.Zero(t, g.Outages())

	_, err = redislimit.OpenRegistry(downURL(t), "test", nil)
	require.ErrorContains(t, err, "ruleFor is nil")
}

func TestARegistryFallsBackToItsShareOfEachRule(t *testing.T) {
	var table customers
	table.rules.Store("free", slow(4))
	table.rules.Store("pro", slow(40))
	g := table.open(t, downURL(t), redislimit.WithFallbackShare(4))
	assert.Equal(t, 1, passes(t, g, "free", 20))
	assert.Equal(t, 10, passes(t, g, "pro", 20))
	assert.EqualValues(t, 2, table.lookups.Load())

	table.rules.Store("free", slow(40))
	g.Refresh()
	assert.Equal(t, 9, passes(t, g, "free", 20))
}
