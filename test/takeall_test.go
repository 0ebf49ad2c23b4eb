package sluice_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
)

func (p *probe) claim(n int64) sluice.Claim { return sluice.Claim{Store: p.Store, Key: p.key, N: n} }

func TestAllChargesNobodyForARefusal(t *testing.T) {
	loose, tight := sluice.FixedWindow{Limit: 10, Per: time.Minute}, sluice.TokenBucket{Limit: 5, Per: time.Minute}
	probeStores(t, []sluice.Rule{sluice.All{loose, tight}}, func(t *testing.T, p *probe) {
		assert.Equal(t, 5, p.passes(8))
		assert.Equal(t, tight, p.peek(1).Rule)
		require.NoError(t, p.SetRule(loose))
		assert.EqualValues(t, 5, p.peek(0).Remaining)
	})
}

func TestOneUsersRefusalsDoNotSpendTheFirmsQuota(t *testing.T) {
	forTypes(t, typesWithKeys, parsedRules("sliding-log 5/m"), func(t *testing.T, typ storeType, rule sluice.Rule) {
		firm, users := newProbe(t, typ, sluice.SlidingLog{Limit: 10, Per: time.Minute}), newProbe(t, typ, rule)
		for _, user := range []struct {
			name  string
			calls int
		}{{"a", 8}, {"b", 5}} {
			passed := 0
			for range user.calls {
				if sluice.Must(sluice.TakeAll(t.Context(), firm.claim(1), users.on(user.name).claim(1))).Allowed {
					passed++
				}
			}
			assert.Equal(t, 5, passed, user.name)
		}
	})
}

func TestTakeAllReportsTheTightestAndTheLongestDelay(t *testing.T) {
	leaky, small := sluice.LeakyBucket{Limit: 10, Per: time.Second, Capacity: 100}, sluice.FixedWindow{Limit: 3, Per: time.Minute}
	a, b, c := newProbe(t, keyedType, leaky), newProbe(t, registryType, small), newProbe(t, keyedType, sluice.FixedWindow{Limit: 9, Per: time.Hour})
	a.take(5)
	assert.Equal(t, sluice.Decision{Allowed: true, Remaining: 1, Delay: 500 * ms, ResetAfter: time.Hour, MoreAfter: time.Minute, Rule: small},
		sluice.Must(sluice.TakeAll(t.Context(), a.claim(1), b.claim(2), c.claim(5))))
	refusal := sluice.Must(sluice.TakeAll(t.Context(), a.claim(1), b.claim(2), c.claim(5)))
	assert.Equal(t, sluice.Decision{Remaining: 1, RetryAfter: time.Hour, ResetAfter: time.Hour, MoreAfter: time.Hour, Rule: c.peek(0).Rule}, refusal)

	assert.True(t, sluice.Must(sluice.TakeAll(t.Context())).Allowed)
	require.ErrorContains(t, errorOf(sluice.TakeAll(t.Context(), a.claim(1), sluice.Claim{})), "claim 1 has a nil Store")
}

func TestTwoClaimsOnOneKeyThatFitOnlySingly(t *testing.T) {
	p := newProbe(t, keyedType, sluice.FixedWindow{Limit: 3, Per: time.Minute})
	d := sluice.Must(sluice.TakeAll(t.Context(), p.claim(2), p.claim(2)))
	assert.False(t, d.Allowed)
	assert.EqualValues(t, 3, p.peek(0).Remaining)
}

// racedStore passes every Peek, and then answers Take with a refusal, as after a race, or with an error.
type racedStore struct {
	sluice.Store
	take func() error
}

func (s racedStore) Peek(context.Context, string, int64) (sluice.Decision, error) {
	return sluice.Decision{Allowed: true, Remaining: 1000}, nil
}

func (s racedStore) Take(context.Context, string, int64) (sluice.Decision, error) {
	return sluice.Decision{RetryAfter: time.Second}, s.take()
}

func TestTakeAllUndoesWhatItTookBeforeALateRefusalOrAnError(t *testing.T) {
	forStores(t, eachKindAndAll(5, time.Second), func(t *testing.T, typ storeType, rule sluice.Rule) {
		for _, failure := range []error{nil, errDatabase} {
			p := newProbe(t, typ, rule)
			p.take(1)
			before := p.peek(1)
			d, err := sluice.TakeAll(t.Context(), p.claim(2), sluice.Claim{Store: racedStore{take: func() error { return failure }}, N: 1})
			require.ErrorIs(t, err, failure)
			assert.False(t, d.Allowed)
			assert.Equal(t, before, p.peek(1))
		}
	})
}

func TestAnUndoAfterTheWindowHasEndedLeavesTheNextOneAlone(t *testing.T) {
	rules := parsedRules("fixed-window 5/s", "sliding-window 5/s slots=1", "weighted-window 5/s")
	forTypes(t, typesWithKeys, rules, func(t *testing.T, typ storeType, rule sluice.Rule) {
		p := newProbe(t, typ, rule).at(999 * ms)
		raced := racedStore{take: func() error {
			p.at(1001 * ms).take(2)
			return nil
		}}
		require.False(t, sluice.Must(sluice.TakeAll(t.Context(), p.claim(1), sluice.Claim{Store: raced, N: 1})).Allowed)
		neverTaken := newProbe(t, typ, rule).at(1001 * ms)
		neverTaken.take(2)
		assert.Equal(t, neverTaken.peek(1), p.peek(1))
	})
}

func TestTakeEachGivesEachClaimItsOwnDecisionAndReceipt(t *testing.T) {
	forStores(t, eachKindAndAll(5, time.Second), func(t *testing.T, typ storeType, rule sluice.Rule) {
		for _, count := range []int{0, 1, 2, 5} {
			var probes []*probe
			var claims []sluice.Claim
			for range count {
				p := newProbe(t, typ, rule)
				p.take(1)
				probes, claims = append(probes, p), append(claims, p.claim(2))
			}
			requireRemaining := func(want int64) {
				for i, p := range probes {
					require.Equal(t, want, p.peek(0).Remaining, "claim %d of %d", i, count)
				}
			}

			ctx, cancel := context.WithCancel(t.Context())
			results := make([]sluice.Result, count)
			d, err := sluice.TakeEach(ctx, claims, results)
			cancel()
			require.NoError(t, err)
			require.True(t, d.Allowed)
			requireRemaining(2)
			for i := range results {
				require.EqualValues(t, 2, results[i].Decision.Remaining)
				require.NoError(t, results[i].Receipt.Settle(ctx, 0))
			}
			requireRemaining(4)
		}
	})
}

func TestTakeEachReturnsNoReceiptUnlessItIsAllowed(t *testing.T) {
	p := newProbe(t, keyedType, sluice.FixedWindow{Limit: 3, Per: time.Minute})
	for name, c := range map[string]struct {
		other sluice.Claim
		err   error
	}{
		"a refusal":      {p.on("other").claim(4), nil},
		"a late refusal": {sluice.Claim{Store: racedStore{take: func() error { return nil }}, N: 1}, nil},
		"an error":       {sluice.Claim{Store: racedStore{take: func() error { return errDatabase }}, N: 1}, errDatabase},
	} {
		results := make([]sluice.Result, 2)
		d, err := sluice.TakeEach(t.Context(), []sluice.Claim{p.claim(1), c.other}, results)
		require.ErrorIs(t, err, c.err, name)
		assert.False(t, d.Allowed, name)
		assert.Zero(t, results[0].Receipt, name)
		assert.EqualValues(t, 3, p.peek(0).Remaining, name)
	}
}
