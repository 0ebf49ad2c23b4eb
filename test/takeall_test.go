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
	forKinds(t, keyStoreKinds, parsedRules("sliding-log 5/m"), func(t *testing.T, kind storeKind, rule sluice.Rule) {
		firm, users := newProbe(t, kind, sluice.SlidingLog{Limit: 10, Per: time.Minute}), newProbe(t, kind, rule)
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
	queue, small := sluice.LeakyBucket{Limit: 10, Per: time.Second, Capacity: 100}, sluice.FixedWindow{Limit: 3, Per: time.Minute}
	a, b, c := newProbe(t, keyedKind, queue), newProbe(t, registryKind, small), newProbe(t, keyedKind, sluice.FixedWindow{Limit: 9, Per: time.Hour})
	a.take(5)
	assert.Equal(t, sluice.Decision{Allowed: true, Remaining: 1, Delay: 500 * ms, ResetAfter: time.Hour, Rule: small},
		sluice.Must(sluice.TakeAll(t.Context(), a.claim(1), b.claim(2), c.claim(5))))
	refusal := sluice.Must(sluice.TakeAll(t.Context(), a.claim(1), b.claim(2), c.claim(5)))
	assert.Equal(t, sluice.Decision{Remaining: 1, RetryAfter: time.Hour, ResetAfter: time.Hour, Rule: c.peek(0).Rule}, refusal)

	assert.True(t, sluice.Must(sluice.TakeAll(t.Context())).Allowed)
	require.ErrorContains(t, errorOf(sluice.TakeAll(t.Context(), a.claim(1), sluice.Claim{})), "claim 1 has a nil Store")
}

func TestTwoClaimsOnOneKeyThatFitOnlySingly(t *testing.T) {
	p := newProbe(t, keyedKind, sluice.FixedWindow{Limit: 3, Per: time.Minute})
	d := sluice.Must(sluice.TakeAll(t.Context(), p.claim(2), p.claim(2)))
	assert.False(t, d.Allowed)
	assert.EqualValues(t, 3, p.peek(0).Remaining)
}

// racedStore passes every Peek, and then answers Take as a rival or an outage would have it.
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
	forStores(t, rulesAndAll(5, time.Second), func(t *testing.T, kind storeKind, rule sluice.Rule) {
		for _, failure := range []error{nil, errDatabase} {
			p := newProbe(t, kind, rule)
			p.take(1)
			before := p.peek(1)
			d, err := sluice.TakeAll(t.Context(), p.claim(2), sluice.Claim{Store: racedStore{take: func() error { return failure }}, N: 1})
			require.ErrorIs(t, err, failure)
			assert.False(t, d.Allowed)
			assert.Equal(t, before, p.peek(1))
		}
	})
}

func TestAnUndoAfterTheWindowTurnedLeavesTheNewOneAlone(t *testing.T) {
	rules := parsedRules("fixed-window 5/s", "sliding-window 5/s slots=1", "weighted-window 5/s")
	forKinds(t, keyStoreKinds, rules, func(t *testing.T, kind storeKind, rule sluice.Rule) {
		p := newProbe(t, kind, rule).at(999 * ms)
		var turned sluice.Decision
		rival := racedStore{take: func() error {
			p.at(1001 * ms).take(2)
			turned = p.peek(1)
			return nil
		}}
		require.False(t, sluice.Must(sluice.TakeAll(t.Context(), p.claim(1), sluice.Claim{Store: rival, N: 1})).Allowed)
		assert.Equal(t, turned, p.peek(1))
	})
}
