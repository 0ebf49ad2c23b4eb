//go:build sluice_sched

package sluice_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/conformance"
	"github.com/sluice/sluice/internal/word"
)

// A change between two members' charges makes the call start again, so it may be charged twice, but never less than once.
func TestSchedAllLosesNoChargeWhereverTheRuleChangesUnderIt(t *testing.T) {
	before := sluice.Must(sluice.ParseRule("token-bucket 10/h; sliding-window 10/h; fixed-window 100/h"))
	after := sluice.Must(sluice.ParseRule("fixed-window 200/h; sliding-window 11/h; token-bucket 10/h"))
	atEachStep(before, nil,
		func(l *sluice.Limiter, _ *conformance.Clock) { require.True(t, l.Take(3).Allowed) },
		func(l *sluice.Limiter, _ *conformance.Clock) { assert.NoError(t, l.SetRule(after)) },
		func(l *sluice.Limiter, step int) {
			require.Contains(t, []int64{7, 4}, l.Peek(0).Remaining, "step %d", step)
		})
}

// atEachStep runs call once for each of its atomic steps, with interruption run just before that step.
func atEachStep(rule sluice.Rule, opts []sluice.Option, call, interruption func(*sluice.Limiter, *conformance.Clock), check func(l *sluice.Limiter, step int)) {
	defer word.SetHook(nil)
	for at, interrupted := 1, true; interrupted; at++ {
		clock, steps := conformance.NewClock(midnight), 0
		l := sluice.Must(sluice.New(rule, append(opts, sluice.WithClock(clock.Now))...))
		word.SetHook(func() {
			if steps++; steps == at {
				interruption(l, clock)
			}
		})
		call(l, clock)
		word.SetHook(nil)
		if interrupted = steps >= at; interrupted {
			check(l, at)
		}
	}
}

func drain(l *sluice.Limiter) (passed int) {
	for l.Allow() {
		passed++
	}
	return passed
}

func TestSchedAnAllOvertakenByChangesGivesBackNobodyElsesUnits(t *testing.T) {
	rules := parsedRules("token-bucket 100/s burst=10; fixed-window 1000/h", "token-bucket 1/s burst=10; fixed-window 1000/h")
	for _, changes := range [][]sluice.Rule{{rules[1]}, {sluice.Unlimited{}, rules[0]}} {
		passed := 0
		atEachStep(rules[0], nil, func(l *sluice.Limiter, _ *conformance.Clock) { l.Take(6) }, func(l *sluice.Limiter, clock *conformance.Clock) {
			clock.Advance(100 * ms)
			if len(changes) == 1 {
				passed = drain(l)
			}
			for _, rule := range changes {
				require.NoError(t, l.SetRule(rule))
			}
			passed += drain(l)
		}, func(l *sluice.Limiter, step int) {
			require.Equal(t, 10, passed+drain(l), "step %d", step)
			passed = 0
		})
	}
}

func TestSchedAStalledRecallOfLeasesGivesBackNothingThatHasLapsed(t *testing.T) {
	rule, passed := sluice.TokenBucket{Limit: 1, Per: time.Second, Burst: 10_000}, 0
	atEachStep(rule, []sluice.Option{sluice.WithStripes()}, func(l *sluice.Limiter, _ *conformance.Clock) {
		l.Allow()
		l.Charge(1)
	}, func(l *sluice.Limiter, clock *conformance.Clock) {
		clock.Advance(24 * time.Hour)
		passed = drain(l)
	}, func(l *sluice.Limiter, step int) { require.LessOrEqual(t, passed+drain(l), 10_000, "step %d", step) })
}

func TestSchedALeaseTakenDuringARecallStillCounts(t *testing.T) {
	rule := sluice.TokenBucket{Limit: 1, Per: time.Second, Burst: 10_000}
	var now *conformance.Clock
	atEachStep(rule, []sluice.Option{sluice.WithStripes()}, func(l *sluice.Limiter, clock *conformance.Clock) {
		now = clock
		l.Allow()
		l.Charge(1)
	}, func(l *sluice.Limiter, _ *conformance.Clock) { l.Allow() }, func(l *sluice.Limiter, step int) {
		now.Advance(l.Peek(0).ResetAfter)
		require.Equal(t, 10_000, drain(l), "step %d", step)
	})
}
