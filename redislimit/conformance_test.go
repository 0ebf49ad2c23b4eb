package redislimit_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/spec"
	"github.com/sluice/sluice/internal/testkit/conformance"
	"github.com/sluice/sluice/internal/testkit/model"
	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/redislimit"
)

func hasWindow(rule sluice.Rule) bool {
	return slices.ContainsFunc(spec.Members[sluice.All](rule), func(member sluice.Rule) bool {
		s, _ := spec.Of(member)
		return !s.Kind.Bucket && !s.Kind.Stateless()
	})
}

func TestConformance(t *testing.T) {
	client := newClient(t, redistest.Start(t))
	conformance.Run(t, conformance.Config{
		Resolution: time.Microsecond, Tolerance: time.Microsecond, Receipts: true, ConvertsOnWrite: true, Timelines: 25,
		New: func(rule sluice.Rule, clock *conformance.Clock) (conformance.Subject, error) {
			l, err := redislimit.New(client, freshName(), rule, strict(redislimit.WithClock(clock.Now))...)
			if err != nil {
				return conformance.Subject{}, err
			}
			// A bucket's cached refusal is exact in every field. A window's Remaining may be
			// stale, so TestACachedRefusalNeverChangesWhatPasses checks those.
			l.CacheRefusals(!hasWindow(rule))
			return conformance.Subject{
				Store:  l,
				Allow:  func(key string) bool { return sluice.Must(l.Allow(t.Context(), key)) },
				AllowN: func(key string, n int64) bool { return sluice.Must(l.AllowN(t.Context(), key, n)) },
				SetRule: func(rule sluice.Rule) error {
					defer func() { l.CacheRefusals(!hasWindow(l.Rule())) }()
					return l.SetRule(rule)
				},
			}, nil
		},
	})
}

func TestEveryStatefulKindIsServed(t *testing.T) {
	server := redistest.Start(t)
	_, frozen := stoppedClock()
	for _, kind := range spec.Kinds() {
		if kind.Stateless() {
			continue
		}
		rule := spec.Spec{Kind: kind, Limit: 3, Per: time.Hour}.Rule().(sluice.Rule)
		assert.Equal(t, 3, passes(t, open(t, server.URL(), kind.Name, rule, strict(frozen)...), "k", 5), kind.Name)
		assert.Equal(t, kind.Code, server.Text("GET", redislimit.RedisKey(kind.Name, "k"))[2], kind.Name)
	}
}

// ceiled is the model's Decision on a clock that ticks in microseconds.
func ceiled(d sluice.Decision) sluice.Decision {
	for _, field := range []*time.Duration{&d.Delay, &d.RetryAfter, &d.ResetAfter, &d.MoreAfter} {
		if *field != sluice.Never {
			*field = (*field + time.Microsecond - 1).Truncate(time.Microsecond)
		}
	}
	return d
}

// compareWithModel makes random calls, and requires each answer to be the model's exactly.
func compareWithModel(t *rapid.T, l *redislimit.Limiter, clock *conformance.Clock, calls int, step time.Duration, cost *rapid.Generator[int64]) {
	state := model.New(l.Rule())
	for range calls {
		n := cost.Draw(t, "n")
		now := clock.Advance(time.Duration(rapid.Int64Range(0, int64(step)).Draw(t, "step")).Truncate(time.Microsecond))
		verb := rapid.IntRange(0, 15).Draw(t, "verb")
		if verb == 15 {
			require.NoError(t, l.Refund(t.Context(), "k", n))
			state = state.Refund(now, n)
			continue
		}
		got, undo, err := l.TakeWithReceipt(t.Context(), "k", n)
		require.NoError(t, err)
		after, want := state.Take(now, n)
		want.Rule = got.Rule // members that tie to the microsecond may not tie to the nanosecond
		require.Equal(t, ceiled(want), got)
		if state = after; verb == 14 && got.Allowed {
			later := clock.Advance(time.Microsecond)
			state, _ = state.Charge(later, 1)
			_, err = l.Charge(t.Context(), "k", 1)
			require.NoError(t, err)
			require.NoError(t, undo.Settle(t.Context(), 0))
			state = state.Settle(later, model.Receipt{At: now, N: n, After: after}, 0)
		}
	}
}

func TestAPerWithAFractionOfAMicrosecondDoesNotDrift(t *testing.T) {
	server := redistest.Start(t)
	client := newClient(t, server)
	conformance.Check(t, 30, func(t *rapid.T) {
		per := time.Duration(rapid.SampledFrom([]int64{1500, 333_333_333, 1_000_000_001, int64(50*day) + 7}).Draw(t, "per"))
		rule := rapid.SampledFrom(conformance.EachKind(rapid.Int64Range(1, 20).Draw(t, "limit"), per)).Draw(t, "rule")
		clock, option := stoppedClock()
		l, err := redislimit.New(client, freshName(), rule, strict(option, redislimit.WithoutRefusalMemory())...)
		require.NoError(t, err)
		compareWithModel(t, l, clock, 40, per, rapid.Int64Range(1, 5))
	})
}

// The suite's timelines are too short to reach the queues that are written in place.
func TestLongQueuesMatchTheModel(t *testing.T) {
	client := newClient(t, redistest.Start(t))
	log, window := sluice.SlidingLog{Limit: 400, Per: 300 * ms}, sluice.SlidingWindow{Limit: 450, Per: 400 * ms, Slots: 400}
	for _, rule := range []sluice.Rule{log, window, sluice.All{window, bucket(2000, time.Second, 0), log}} {
		conformance.Check(t, 1, func(t *rapid.T) {
			clock, option := stoppedClock()
			l, err := redislimit.New(client, freshName(), rule, strict(option, redislimit.WithoutRefusalMemory())...)
			require.NoError(t, err)
			steady := rapid.Custom(func(t *rapid.T) int64 {
				clock.Advance(ms)
				return rapid.SampledFrom([]int64{1, 1, 1, 2, 1, 1, 3, 1, 1, 1, 90}).Draw(t, "n")
			})
			compareWithModel(t, l, clock, 550, ms, steady)
		})
	}
}
