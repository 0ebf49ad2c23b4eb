package sluice_test

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/model"
)

// changingRules are sliding rules of 100 units in about a minute, whose slots do not line up.
var changingRules = map[string][]sluice.Rule{
	"Per":      parsedRules("sliding-window 100/60s", "sliding-window 100/61s"),
	"Slots":    parsedRules("sliding-window 100/m slots=7", "sliding-window 100/m slots=11", "sliding-window 100/m slots=13"),
	"both":     parsedRules("sliding-window 100/60001ms slots=9", "sliding-window 100/67s slots=997", "sliding-window 100/63s"),
	"logs":     parsedRules("sliding-log 100/60s", "sliding-log 100/61s"),
	"the kind": parsedRules("sliding-log 100/62s", "sliding-window 100/m", "sliding-window 100/61s slots=10"),
}

// underChanges calls Allow at even gaps, and changes the rule at random after every so many calls.
func underChanges(t *testing.T, rules []sluice.Rule, gap time.Duration, check func(t *testing.T, calls []model.Call)) {
	t.Helper()
	for _, callsPerRule := range []int{1, 7, 25} {
		probeStores(t, rules[:1], func(t *testing.T, p *probe) {
			var calls []model.Call
			random := rand.New(rand.NewPCG(1, 2))
			for i := range scaled(3000) {
				if i%callsPerRule == 0 {
					require.NoError(t, p.SetRule(rules[random.IntN(len(rules))]))
				}
				calls = append(calls, p.timedTake(1))
				p.clock.Advance(gap)
			}
			check(t, calls)
		})
	}
}

func TestASlidingRuleThatChangesOftenPassesAClientAtHalfItsRate(t *testing.T) {
	for name, rules := range changingRules {
		underChanges(t, rules, 1200*ms, func(t *testing.T, calls []model.Call) {
			assert.Equal(t, len(calls), len(model.Admitted(calls)), name) //nolint:testifylint // Len would print every call.
		})
	}
}

func TestASlidingRuleThatChangesOftenIsNeverOverAndKeepsPassing(t *testing.T) {
	for name, rules := range changingRules {
		underChanges(t, rules, 211*ms, func(t *testing.T, calls []model.Call) {
			require.NoError(t, model.CheckNeverOver(parsed("sliding-log 100/m"), calls), name)

			// No rule holds a charge for more than 70 s, and an inherited time is rounded up by less than a slot.
			periods := int(calls[len(calls)-1].End / (80 * time.Second))
			assert.GreaterOrEqual(t, len(model.Admitted(calls)), 100*periods, name)
		})
	}
}

func TestChangesOfRuleManyTimesInASlotDoNotPostponeACharge(t *testing.T) {
	for name, rules := range changingRules {
		probeStores(t, rules[:1], func(t *testing.T, p *probe) {
			p.take(100)
			for i := 1; p.clock.Elapsed() < 75*time.Second; i++ {
				p.clock.Advance(50 * ms)
				require.NoError(t, p.SetRule(rules[i%len(rules)]))
				if p.clock.Elapsed() < time.Minute {
					require.Zero(t, p.remaining(), name)
				}
			}
			assert.EqualValues(t, 100, p.remaining(), name)
		})
	}
}

func TestWhatIsUsedLastsThroughBlockedAndUnlimited(t *testing.T) {
	for _, between := range [][]sluice.Rule{{sluice.Blocked{}}, {sluice.Unlimited{}}, {sluice.Unlimited{}, sluice.Blocked{}, sluice.Unlimited{}}} {
		forStores(t, eachKindAndAll(1000, 24*time.Hour), func(t *testing.T, typ storeType, rule sluice.Rule) {
			p, unchanged := newProbe(t, typ, rule), newProbe(t, typ, rule)
			p.take(900)
			unchanged.take(900)
			for _, stateless := range between {
				require.NoError(t, p.SetRule(stateless))
				p.clock.Advance(20 * time.Second)
				p.passes(5)
			}
			require.NoError(t, p.SetRule(rule))
			assert.EqualValues(t, 100, p.remaining())
			assert.Equal(t, unchanged.at(p.clock.Elapsed()).peek(1), p.peek(1))
		})
	}
}
