//go:build sluice_sched

package sluice_test

import (
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/sched"
	"github.com/sluice/sluice/internal/word"
)

var takeOne = scriptedCall{verb: verbTake, n: 1}

// parkingPlay is a call to park, the calls that come before it, and those that run while it is parked.
type parkingPlay struct {
	options []sluice.Option
	before  []scriptedCall
	victim  scriptedCall
	others  [][]scriptedCall
}

// atEachStep parks the victim at each of its steps in turn, and checks each history. It returns the
// steps at which the others could not finish, and the keys that were dropped.
func (play parkingPlay) atEachStep(t *testing.T, kind storeKind, rule sluice.Rule) (stalls []int, dropped uint64) {
	t.Helper()
	for steps := 1; ; steps++ {
		s := newStage(t, kind, rule, play.options...)
		s.perform(play.before...)
		parking := sched.Parking{Steps: steps}
		s.play(parking.Pick, append([][]scriptedCall{{play.victim}}, play.others...)...)
		if s.Stats != nil {
			dropped += s.Stats().DroppedIdle
		}
		s.lookAround()
		if _, isAll := rule.(sluice.All); !isAll {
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

// untilATurn leaves a known key whose slot is about to turn.
var untilATurn = []scriptedCall{
	advanceBy(250 * time.Millisecond), takeOne, advanceBy(500 * time.Millisecond), takeOne, advanceBy(250 * time.Millisecond),
}

// parkAtEachStep returns the steps of victim at which two other callers on its key cannot finish.
func parkAtEachStep(t *testing.T, kind storeKind, rule sluice.Rule, victim scriptedCall) []int {
	t.Helper()
	stalls, _ := parkingPlay{before: untilATurn, victim: victim, others: [][]scriptedCall{
		{takeOne, {verb: verbRefund, n: 1}, advanceBy(time.Second), takeOne, {verb: verbPeek, n: 4}},
		{{verb: verbAllow, n: 1}, {verb: verbCharge, n: 1}, takeOne},
	}}.atEachStep(t, kind, rule)
	return stalls
}

// A caller that began a turn wakes to find every cell of the ring reused.
func TestSchedACallerSleepsThroughLapsOfTheRing(t *testing.T) {
	rules := smallRules(4)
	forKinds(t, []storeKind{limiterKind}, []sluice.Rule{rules[3], rules[5]}, func(t *testing.T, kind storeKind, rule sluice.Rule) {
		laps := []scriptedCall{takeOne}
		for range 9 {
			laps = append(laps, advanceBy(500*time.Millisecond), takeOne)
			stalls, _ := parkingPlay{before: untilATurn, victim: takeOne, others: [][]scriptedCall{laps}}.atEachStep(t, kind, rule)
			require.Empty(t, stalls)
		}
	})
}

func TestSchedAChargeSurvivesEachStepOfDroppingItsKey(t *testing.T) {
	newKey := scriptedCall{verb: verbChurn, n: 1}
	swept := parkingPlay{before: []scriptedCall{takeOne, advanceBy(time.Hour)}, victim: newKey, others: [][]scriptedCall{{takeOne}}}

	// At the cap a Registry drops an idle key whose rule has not expired, so a caller needs no lookup.
	atCap := swept
	atCap.options = []sluice.Option{sluice.WithMaxKeys(1), sluice.WithRuleTTL(2 * time.Hour)}

	forKinds(t, storeKinds[1:], smallRules(4), func(t *testing.T, kind storeKind, rule sluice.Rule) {
		plays := []parkingPlay{swept}
		if kind.name == registryKind.name {
			plays = append(plays, atCap)
		}
		for _, play := range plays {
			_, dropped := play.atEachStep(t, kind, rule)
			require.Positive(t, dropped)
		}
	})
}

func TestSchedGuarantee4NoStepStallsAnotherCaller(t *testing.T) {
	rules := smallRules(4)
	rules[4] = sluice.All{rules[0], rules[3], rules[5]} // in place of the log
	forStores(t, rules, func(t *testing.T, kind storeKind, rule sluice.Rule) {
		for _, verb := range []callVerb{verbTake, verbAllow, verbPeek, verbCharge, verbRefund} {
			require.Empty(t, parkAtEachStep(t, kind, rule, scriptedCall{verb: verb, n: 1}), "a %s parked at these steps stalls others", verb)
		}
	})
}

// Others may wait for a log, a Reset or a change of rule. They must go on once it is done.
func TestSchedCallersThatMayWaitStillFinish(t *testing.T) {
	forStores(t, smallRules(4), func(t *testing.T, kind storeKind, rule sluice.Rule) {
		parkAtEachStep(t, kind, rule, scriptedCall{verb: verbSetRule, rule: sluice.FixedWindow{Limit: 8, Per: time.Second}})
		parkAtEachStep(t, kind, rule, scriptedCall{verb: verbReset})
	})
	log := sluice.SlidingLog{Limit: 4, Per: time.Second}
	require.NotEmpty(t, parkAtEachStep(t, limiterKind, log, scriptedCall{verb: verbTake, n: 1}), "parking cannot see a lock")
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
				require.False(t, p.AllowN != nil && p.AllowN(p.key, tooMany))
				p.peek(1)
			}))
		}
	})
}
