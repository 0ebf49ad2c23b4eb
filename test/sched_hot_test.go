//go:build sluice_sched

package sluice_test

// A goroutine's stripe depends on the address of its stack, so a seed repeats these schedules only in part.

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/sched"
)

// hotLimit is small enough that a race can use it up, and leaves room to be hot for half of it.
const hotLimit = 12

var (
	allowOne = scriptedCall{verb: verbAllow, n: 1}

	// allowMany is more than an allowance, so on a hot limiter it always settles.
	allowMany = scriptedCall{verb: verbAllow, n: testAllowance + 1}
)

func allowOnes(calls int) []scriptedCall { return slices.Repeat([]scriptedCall{allowOne}, calls) }

// drain uses up the allowances, and then the rest. Units that can be spent twice show only then.
func (s *runner) drain() {
	for range 4 * hotLimit {
		if s.perform(allowOne); !s.history[len(s.history)-1].decision.Allowed {
			return
		}
	}
	require.Fail(s.t, "the limiter does not refuse", s)
}

// admitted returns the units that have passed.
func (s *runner) admitted() (units int64) {
	for _, call := range s.history {
		if call.verb != verbPeek && call.decision.Allowed {
			units += call.n
		}
	}
	return units
}

// hotLinearizable is linearizable with the manual's two exceptions that apply on a stopped clock. A Refund may be lost
// if a call that could turn the limiter hot overlaps it. Under WithStripes, only the outcome of a Take is exact.
func (s *runner) hotLinearizable(rule sluice.Rule, striped bool) bool {
	history := slices.Clone(s.history)
	for i, call := range history {
		if striped && call.verb == verbTake {
			history[i].verb, history[i].decision = verbAllow, sluice.Decision{Allowed: call.decision.Allowed}
		}
	}
	for i, call := range history {
		history[i].mayBeLost = call.verb == verbRefund && slices.ContainsFunc(history, func(other scriptedCall) bool {
			return other.verb == verbAllow && other.decision.Allowed && other.called < call.returned && other.returned > call.called
		})
	}
	return linearizable(rule, history, false)
}

// exploreHot races three workers under each seeded schedule, half of them WithStripes, and then drains the limiter.
// A worker mostly calls AllowN, and otherwise draws from others.
func exploreHot(t *testing.T, typ storeType, rule sluice.Rule, others []scriptedCall, check func(s *runner, striped bool, seed uint64)) {
	t.Helper()
	for seed := range 2 * *schedules {
		random, striped := rand.New(rand.NewPCG(seed, 5)), seed%2 == 1
		var opts []sluice.Option
		if striped {
			opts = append(opts, sluice.WithStripes())
		}
		s := newRunner(t, typ, rule, opts...)
		s.perform(allowOnes(random.IntN(5))...)
		scripts := make([][]scriptedCall, 3)
		for i := range scripts {
			for range 4 {
				calls := []scriptedCall{allowOne, allowOne, allowOne, allowMany, takeOne}
				if random.IntN(4) == 0 {
					calls = others
				}
				scripts[i] = append(scripts[i], calls[random.IntN(len(calls))])
			}
		}
		s.run(sched.Random(seed), scripts...)
		s.drain()
		check(s, striped, seed)
	}
}

func TestSchedHotLimitersAreNeverOverAsWindowsEnd(t *testing.T) {
	steps := []scriptedCall{advanceBy(250 * ms), advanceBy(500 * ms), advanceBy(time.Second), advanceBy(2 * time.Second)}
	forHotLimiters(t, hotRules(hotLimit, time.Second), func(t *testing.T, typ storeType, rule sluice.Rule) {
		exploreHot(t, typ, rule, steps, func(s *runner, _ bool, seed uint64) { checkNeverOver(s, rule, seed) })
	})
}

// otherVerbs each turn a hot limiter cold.
func otherVerbs(rule sluice.Rule) []scriptedCall {
	return []scriptedCall{
		{verb: verbPeek, n: 1},
		{verb: verbCharge, n: hotLimit + 1},
		{verb: verbRefund, n: 2},
		{verb: verbReset},
		{verb: verbSetRule, rule: withLimit(rule, hotLimit/2)},
	}
}

func TestSchedHotLimitersAreLinearizableOnAStoppedClock(t *testing.T) {
	forHotLimiters(t, hotKinds(hotLimit, 3*time.Second), func(t *testing.T, typ storeType, rule sluice.Rule) {
		others := append(otherVerbs(rule), scriptedCall{verb: verbCharge, n: 1}, scriptedCall{verb: verbSetRule, rule: withLimit(rule, 2*hotLimit)})
		exploreHot(t, typ, rule, others, func(s *runner, striped bool, seed uint64) {
			require.True(t, s.hotLinearizable(rule, striped), "seed %d: no order of these calls agrees with the model:\n%v", seed, s)
		})
	})
}

// An All is not linearizable, but on a stopped clock its tightest member passes exactly its limit.
func TestSchedHotLimitersPassExactlyTheirLimit(t *testing.T) {
	forHotLimiters(t, hotRules(hotLimit, time.Second), func(t *testing.T, typ storeType, rule sluice.Rule) {
		exploreHot(t, typ, rule, []scriptedCall{allowOne, {verb: verbPeek}}, func(s *runner, _ bool, seed uint64) {
			require.EqualValues(t, hotLimit, s.admitted(), "seed %d:\n%v", seed, s)
		})
	})
}

// Several callers move the state to the first ledger, while others are still charging it.
func TestSchedNoUnitIsLostAsALimiterTurnsHot(t *testing.T) {
	forHotLimiters(t, only(isBucket, hotKinds(hotLimit, time.Second)), func(t *testing.T, typ storeType, rule sluice.Rule) {
		for seed := range 80 * *schedules {
			s := newRunner(t, typ, rule)
			s.run(sched.Random(seed), allowOnes(2), allowOnes(2), allowOnes(1), allowOnes(1), allowOnes(1))
			require.EqualValues(t, hotLimit-7, s.remaining(), "seed %d:\n%v", seed, s)
		}
	})
}

// The calls of AllowN that take a new limiter to each stage of being hot.
const (
	stillCold      = 0
	justTurnedHot  = 1 // its state has not been moved to a ledger
	withAllowances = 4
)

// parkHot parks a call at each of its steps in turn, after so many calls of AllowN. It runs the others meanwhile,
// and drains the limiter before each check. The others must not wait for any call but a Reset or a SetRule.
func parkHot(t *testing.T, typ storeType, rule sluice.Rule, stage int, parked scriptedCall, others []scriptedCall, check func(s *runner, where string)) {
	t.Helper()
	for steps, reached := 1, true; reached; steps++ {
		s := newRunner(t, typ, rule)
		s.perform(allowOnes(stage)...)
		parking := sched.Parking{Steps: steps}
		s.run(parking.Pick, []scriptedCall{parked}, others)
		where := fmt.Sprintf("%s(%d) parked at step %d", parked.verb, parked.n, steps)
		if parked.verb != verbReset && parked.verb != verbSetRule {
			require.False(t, parking.Stalled, "%s stalls others:\n%v", where, s)
		}
		s.drain()
		check(s, where)
		reached = parking.Parked
	}
}

func TestSchedNoStepOfAHotLimiterStallsAnotherCallerOrLosesAUnit(t *testing.T) {
	forHotLimiters(t, hotRules(hotLimit, time.Second), func(t *testing.T, typ storeType, rule sluice.Rule) {
		check := func(s *runner, where string) { require.EqualValues(t, hotLimit, s.admitted(), "%s:\n%v", where, s) }
		for _, stage := range []int{stillCold, justTurnedHot, withAllowances} {
			parkHot(t, typ, rule, stage, allowMany, allowOnes(3), check)
			parkHot(t, typ, rule, stage, allowOne, allowOnes(hotLimit), check)
			parkHot(t, typ, rule, stage, takeOne, allowOnes(3), check)
		}
	})
}

// The units that others spend while a settler is parked must not be dated before the clock moved.
func TestSchedAHotLimiterIsNeverOverWhereverItsWindowEnds(t *testing.T) {
	forHotLimiters(t, hotRules(2*hotLimit, time.Second), func(t *testing.T, typ storeType, rule sluice.Rule) {
		for calls := 1; calls <= 3; calls++ {
			later := append([]scriptedCall{advanceBy(2 * time.Second)}, allowOnes(calls)...)
			parkHot(t, typ, rule, withAllowances, allowMany, later, func(s *runner, _ string) { checkNeverOver(s, rule, 0) })
		}
	})
}

// A caller cannot choose its stripe, so this test spends the allowances itself, as Allow does.
func TestSchedAHotLimiterDatesNoMoreLateThanIsSetAside(t *testing.T) {
	const limit = 100
	forHotLimiters(t, hotRules(limit, time.Second), func(t *testing.T, typ storeType, rule sluice.Rule) {
		raceAtEachStep(t, func() (settle, spendAndRest, check func()) {
			p := newProbe(t, typ, rule)
			p.allow(1)
			stripes := stripesOf(p.limiter())
			for !stripes.Fits(0, testAllowance) || !stripes.Fits(1, testAllowance) {
				require.True(t, p.allow(allowMany.n))
				stripes.Rehash()
			}
			spendAllowances := func() {
				for i := range stripes.Len() {
					stripes.Spend(i, testAllowance)
				}
			}
			spendAllowances()
			var remaining int64
			spendAndRest = func() {
				spendAllowances()
				p.clock.Advance(time.Minute)
				remaining = p.remaining()
			}
			return func() { p.allow(1) }, spendAndRest, func() { require.GreaterOrEqual(t, remaining, int64(limit-testSetAside)) }
		})
	})
}

func TestSchedOtherVerbsAreLinearizableAtEachStepOfAHotLimiter(t *testing.T) {
	forHotLimiters(t, hotKinds(hotLimit, 3*time.Second), func(t *testing.T, typ storeType, rule sluice.Rule) {
		check := func(s *runner, where string) { require.True(t, s.hotLinearizable(rule, false), "%s:\n%v", where, s) }
		for _, verb := range otherVerbs(rule) {
			for _, stage := range []int{justTurnedHot, withAllowances} {
				parkHot(t, typ, rule, stage, verb, allowOnes(2), check)
				parkHot(t, typ, rule, stage, allowMany, []scriptedCall{verb, allowOne, allowOne}, check)
			}
		}
	})
}

// A call that races a change may be charged twice on some members of an All, so only the bound holds.
func TestSchedAHotAllIsNeverOverWhereverItsRuleChanges(t *testing.T) {
	forHotLimiters(t, hotAlls(2*hotLimit, time.Second), func(t *testing.T, typ storeType, rule sluice.Rule) {
		// The new first member is the tightest, so a call that went on from its place in the old rule would be over.
		tighter := append(sluice.All{sluice.FixedWindow{Limit: hotLimit, Per: time.Second}}, rule.(sluice.All)...)
		change := scriptedCall{verb: verbSetRule, rule: tighter}
		check := func(s *runner, where string) {
			require.LessOrEqual(t, s.admitted(), int64(hotLimit), "%s:\n%v", where, s)
			require.GreaterOrEqual(t, s.admitted(), hotLimit-allowMany.n, "%s:\n%v", where, s)
		}
		parkHot(t, typ, rule, withAllowances, change, allowOnes(2), check)
		parkHot(t, typ, rule, stillCold, allowMany, []scriptedCall{allowOne, allowOne, change, allowOne, allowOne}, check)
		parkHot(t, typ, rule, withAllowances, allowMany, []scriptedCall{change, allowOne, allowOne}, check)
	})
}

// What a Cancel or a cancelled Wait gives back may be lost if the limiter turns hot meanwhile, but no more than that.
func TestSchedAHotLimiterKeepsCountOfReservationsAndWaiters(t *testing.T) {
	const cost = 2
	forHotLimiters(t, hotRules(hotLimit, 24*time.Hour), func(t *testing.T, typ storeType, rule sluice.Rule) {
		for seed := range 2 * *schedules {
			p := newProbe(t, typ, rule)
			l := p.limiter()
			var passed, cancelled atomic.Int64
			passed.Add(p.allows(int(seed % 6)))
			ctx, cancel := context.WithCancel(t.Context())
			require.NoError(t, runWorkers(new(sched.Scheduler), sched.Random(seed),
				func() { passed.Add(p.allows(3)) },
				func() { passed.Add(p.allows(3)); cancel() },
				func() {
					if r := l.Reserve(cost); r.Delay() == 0 && seed%4 != 0 {
						passed.Add(cost)
					} else {
						r.Cancel()
						cancelled.Add(cost)
					}
				},
				func() {
					if l.WaitN(ctx, cost) == nil {
						passed.Add(cost)
					} else {
						cancelled.Add(cost)
					}
				},
			))
			total := passed.Load() + p.allows(hotLimit)
			require.LessOrEqual(t, total, int64(hotLimit), "seed %d", seed)
			require.GreaterOrEqual(t, total, hotLimit-cancelled.Load(), "seed %d", seed)
		}
	})
}
