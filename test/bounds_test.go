package sluice_test

import (
	"context"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/conformance"
	"github.com/sluice/sluice/internal/testkit/model"
)

func TestExtremeRulesWorkThroughTwentyFiveYears(t *testing.T) {
	forStores(t, conformance.BoundRules(), func(t *testing.T, typ storeType, rule sluice.Rule) {
		capacity := model.Capacity(rule)
		for _, stride := range []time.Duration{conformance.Horizon, conformance.Horizon / 8} {
			p, exact := newProbe(t, typ, rule), model.New(rule)
			for elapsed := time.Duration(0); elapsed <= conformance.Horizon; elapsed += stride {
				require.True(t, p.at(elapsed).take(capacity).Allowed, "at %v", elapsed)
				exact, _ = exact.Take(p.clock.Now(), capacity)

				got, want := p.take(1), exact.Peek(p.clock.Now(), 1)
				require.False(t, got.Allowed, "at %v", elapsed)
				require.InDelta(t, 0, got.RetryAfter-want.RetryAfter, 2, "at %v", elapsed)
				require.InDelta(t, 0, got.ResetAfter-want.ResetAfter, 2, "at %v", elapsed)
			}
		}
	})
}

// A word that keeps only the low bits of a slot's number would take an old slot for the current one.
func TestAnOldSlotIsNeverMistakenForTheCurrentOne(t *testing.T) {
	for per, limit := range map[time.Duration]int64{time.Millisecond: 10, time.Second: 1000} {
		forStores(t, conformance.EachKind(limit, per), func(t *testing.T, typ storeType, rule sluice.Rule) {
			for _, slot := range []time.Duration{per / 10, per} {
				for idle := 32 * slot; idle <= conformance.Horizon; idle *= 2 {
					p := newProbe(t, typ, rule)
					p.take(limit)
					require.True(t, p.at(idle).take(limit).Allowed, "after %v", idle)
				}
			}
		})
	}
}

func TestDebtSaturatesAtAYearOrMore(t *testing.T) {
	forStores(t, only(isBucket, conformance.BoundRules()), func(t *testing.T, typ storeType, rule sluice.Rule) {
		for _, start := range []time.Duration{0, conformance.Horizon} {
			p := newProbe(t, typ, rule).at(start)
			for range 3 {
				p.charge(math.MaxInt64)
				d := p.take(1)
				require.False(t, d.Allowed)
				require.Zero(t, d.Remaining)
				require.GreaterOrEqual(t, d.RetryAfter, 365*24*time.Hour)
			}
			p.refund(math.MaxInt64)
			require.Equal(t, model.Capacity(rule), p.peek(1).Remaining)
		}
	})
}

func TestADaysWindowEndsAtMidnightUTC(t *testing.T) {
	forStores(t, parsedRules("fixed-window 1/day"), func(t *testing.T, typ storeType, rule sluice.Rule) {
		clock := conformance.NewClock(midnight.Add(-time.Hour - 7).In(time.FixedZone("east", 19_800)))
		p := newProbe(t, typ, rule, sluice.WithClock(clock.Now))
		assert.Equal(t, time.Hour+7, p.take(1).ResetAfter)
	})
}

func TestAnInvalidRulesErrorNamesTheField(t *testing.T) {
	type row struct {
		rule  sluice.Rule
		field string
	}
	rows := []row{
		{nil, "nil"},
		{sluice.RuleValue{}.Rule(), "nil"},
		{sluice.All{}, "All"},
		{sluice.All{sluice.Unlimited{}, nil}, "nil"},
		{sluice.All{sluice.All{sluice.SlidingLog{Limit: 1}}}, "Per"},
		{sluice.TokenBucket{Limit: 1, Per: time.Second, Burst: -1}, "Burst"},
		{sluice.TokenBucket{Limit: 1, Per: time.Second, Burst: math.MaxInt64}, "Burst"},
		{sluice.LeakyBucket{Limit: 1, Per: time.Second, Capacity: -1}, "Capacity"},
		{sluice.LeakyBucket{Limit: 1, Per: time.Second, Capacity: math.MaxInt64}, "Capacity"},
		{sluice.SlidingWindow{Limit: 1, Per: time.Second, Slots: -1}, "Slots"},
		{sluice.SlidingWindow{Limit: 1, Per: time.Second, Slots: math.MaxInt}, "Slots"},
		{sluice.PerSecond(math.NaN(), 0), "Limit"},
		{sluice.PerSecond(0, 5), "Limit"},
		{sluice.PerSecond(-0.5, 5), "Limit"},
		{sluice.PerSecond(math.Inf(-1), 5), "Limit"},
		{sluice.PerSecond(1e300, 5), "Limit"},
		{sluice.PerSecond(1e-300, 5), "Per"},
		{sluice.PerSecond(5, -1), "Burst"},
	}
	for _, bad := range []int64{0, -1, math.MinInt64, math.MaxInt64} {
		for _, rule := range conformance.EachKind(bad, time.Second) {
			rows = append(rows, row{rule, "Limit"})
		}
		for _, rule := range conformance.EachKind(1, time.Duration(bad)) {
			rows = append(rows, row{rule, "Per"})
		}
	}
	for _, r := range rows {
		_, fromNew := sluice.New(r.rule)
		_, fromKeyed := sluice.NewKeyed[int](r.rule)
		registry := sluice.Must(sluice.NewRegistry(func(context.Context, string) (sluice.Rule, error) { return r.rule, nil }))
		_, fromRegistry := registry.Take(t.Context(), "key", 1)
		fromSetRule := sluice.Must(sluice.New(sluice.Blocked{})).SetRule(r.rule)
		for _, err := range []error{fromNew, fromKeyed, fromRegistry, fromSetRule} {
			require.ErrorIs(t, err, sluice.ErrInvalidRule, "%#v", r.rule)
			require.ErrorContains(t, err, r.field, "%#v", r.rule)
		}
	}
}

func TestParseRuleAcceptsExactlyTheValidRules(t *testing.T) {
	conformance.Check(t, 1000, func(t *rapid.T) {
		rule := conformance.Rules(time.Nanosecond).Draw(t, "rule")
		parsed, err := sluice.ParseRule(rule.String())
		if sluice.Validate(rule) != nil {
			require.ErrorIs(t, err, sluice.ErrInvalidRule)
			return
		}
		require.NoError(t, err)
		require.Equal(t, rule, parsed)
	})
}

func TestPerSecondHonoursAnyPlausibleRate(t *testing.T) {
	conformance.Check(t, 2000, func(t *rapid.T) {
		rate := math.Pow(10, rapid.Float64Range(-7, 10).Draw(t, "magnitude"))
		rule, ok := sluice.PerSecond(rate, 1).(sluice.TokenBucket)
		require.True(t, ok)
		require.NoError(t, sluice.Validate(rule))
		require.InEpsilon(t, rate, float64(rule.Limit)/rule.Per.Seconds(), 1e-14)
	})
}
