//go:build sluice_sched

package sluice_test

import (
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/model"
	"github.com/sluice/sluice/internal/testkit/sched"
	"github.com/sluice/sluice/internal/word"
)

var takeOne = scriptedCall{verb: verbTake, n: 1}

// parkedRace is a call to park, the calls that come before it, and those that run while it is parked.
type parkedRace struct {
	options []sluice.Option
	before  []scriptedCall
	parked  scriptedCall
	others  [][]scriptedCall
}

// run parks the call at each of its steps in turn, and checks each history. It returns the
// steps at which the others could not finish, and the keys that were dropped.
func (race parkedRace) run(t *testing.T, typ storeType, rule sluice.Rule) (stalls []int, dropped uint64) {
	t.Helper()
	for steps := 1; ; steps++ {
		s := newRunner(t, typ, rule, race.options...)
		s.perform(race.before...)
		parking := sched.Parking{Steps: steps}
		s.run(parking.Pick, append([][]scriptedCall{{race.parked}}, race.others...)...)
		var stats sluice.Stats
		if s.Stats != nil {
			stats = s.Stats()
		}
		if dropped += stats.DroppedIdle; stats.DroppedAtCap > 0 {
			// An evicted key may come back having used more than it had, but never less.
			require.Less(t, s.remaining(), model.Capacity(rule), "parked at step %d:\n%v", steps, s)
		}
		s.peekAsSlotsExpire()
		if !is[sluice.All](rule) && stats.DroppedAtCap == 0 {
			require.True(t, s.linearizable(rule), "parked at step %d:\n%v", steps, s)
		}
		if parking.Stalled {
			stalls = append(stalls, steps)
		}
		if !parking.Parked {
			require.Greater(t, steps, 2, "the call took no atomic step")
			return stalls, dropped
		}
	}
}

// untilASlotEnds leaves a known key whose slot has just ended, so that the next charge advances the head.
var untilASlotEnds = []scriptedCall{
	advanceBy(250 * time.Millisecond), takeOne, advanceBy(500 * time.Millisecond), takeOne, advanceBy(250 * time.Millisecond),
}

// stallingSteps returns the steps of call at which two other callers on its key cannot finish.
func stallingSteps(t *testing.T, typ storeType, rule sluice.Rule, call scriptedCall) []int {
	t.Helper()
	stalls, _ := parkedRace{before: untilASlotEnds, parked: call, others: [][]scriptedCall{
		{takeOne, {verb: verbRefund, n: 1}, advanceBy(time.Second), takeOne, {verb: verbPeek, n: 4}},
		{{verb: verbAllow, n: 1}, {verb: verbCharge, n: 1}, takeOne},
	}}.run(t, typ, rule)
	return stalls
}

// A caller that began to advance the head resumes after every entry of the ring has been reused.
func TestSchedACallerStallsWhileTheRingWrapsAround(t *testing.T) {
	rules := parsedRules("sliding-window 4/s slots=2", "weighted-window 4/s")
	forTypes(t, []storeType{limiterType}, rules, func(t *testing.T, typ storeType, rule sluice.Rule) {
		charges := []scriptedCall{takeOne}
		for range 9 {
			charges = append(charges, advanceBy(500*time.Millisecond), takeOne)
			stalls, _ := parkedRace{before: untilASlotEnds, parked: takeOne, others: [][]scriptedCall{charges}}.run(t, typ, rule)
			require.Empty(t, stalls)
		}
	})
}

func TestSchedAChargeSurvivesEachStepOfDroppingItsKey(t *testing.T) {
	newKey := scriptedCall{verb: verbChurn, n: 1}
	swept := parkedRace{before: []scriptedCall{takeOne, advanceBy(time.Hour)}, parked: newKey, others: [][]scriptedCall{{takeOne}}}

	// At the cap a Registry drops an idle key whose rule has not expired, so a caller needs no lookup.
	atCap := swept
	atCap.options = []sluice.Option{sluice.WithMaxKeys(1), sluice.WithRuleTTL(2 * time.Hour)}

	forTypes(t, typesWithKeys, smallRules(4), func(t *testing.T, typ storeType, rule sluice.Rule) {
		races := []parkedRace{swept}
		if typ.name == registryType.name {
			races = append(races, atCap)
		}
		for _, race := range races {
			_, dropped := race.run(t, typ, rule)
			require.Positive(t, dropped)
		}
	})
}

func TestSchedGuarantee4NoStepStallsAnotherCaller(t *testing.T) {
	rules := append(only(isLockFree, smallRules(4)), parsed("token-bucket 4/s; sliding-window 4/s slots=2; weighted-window 4/s"))
	forStores(t, rules, func(t *testing.T, typ storeType, rule sluice.Rule) {
		for _, verb := range []callVerb{verbTake, verbAllow, verbPeek, verbCharge, verbRefund} {
			require.Empty(t, stallingSteps(t, typ, rule, scriptedCall{verb: verb, n: 1}), "a %s parked at these steps stalls others", verb)
		}
	})
}

// Others may wait for a log, a Reset or a change of rule. They must go on once it is done.
func TestSchedCallersThatMayWaitStillFinish(t *testing.T) {
	forStores(t, smallRules(4), func(t *testing.T, typ storeType, rule sluice.Rule) {
		stallingSteps(t, typ, rule, scriptedCall{verb: verbSetRule, rule: sluice.FixedWindow{Limit: 8, Per: time.Second}})
		stallingSteps(t, typ, rule, scriptedCall{verb: verbReset})
	})
	log := sluice.SlidingLog{Limit: 4, Per: time.Second}
	require.NotEmpty(t, stallingSteps(t, limiterType, log, scriptedCall{verb: verbTake, n: 1}), "parking did not detect the log's lock")
}

// writesDuring returns the operations on words, other than loads, that f makes.
func writesDuring(f func()) (writes []string) {
	word.SetHook(func() {
		const pastHookAndYield = 2
		pc, _, _, _ := runtime.Caller(pastHookAndYield)
		frame, _ := runtime.CallersFrames([]uintptr{pc + 1}).Next()
		if _, method, ok := strings.Cut(frame.Function, "(*Word)."); ok && method != "Load" {
			writes = append(writes, method)
		}
	})
	defer word.SetHook(nil)
	f()
	return writes
}

func TestSchedGuarantee3ARefusalWritesNothing(t *testing.T) {
	probeStores(t, append(smallRules(4), smallAlls()...), func(t *testing.T, p *probe) {
		require.NotEmpty(t, writesDuring(func() { p.take(1) }), "an admission must show as a write")
		for range 20 {
			p.take(1)
			p.clock.Advance(175 * time.Millisecond)
			tooMany := p.peek(1).Remaining + 1
			require.Empty(t, writesDuring(func() {
				require.False(t, p.take(tooMany).Allowed)
				require.False(t, p.allow(tooMany))
				p.peek(1)
			}))
		}
	})
}
