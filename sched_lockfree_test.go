//go:build sluice_sched

package sluice_test

import (
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/sched"
	"github.com/sluice/sluice/internal/word"
)

// parkAtEachStep parks victim at each of its steps in turn, on a known key whose slot is about to
// turn, while two others run to their end. It returns the steps at which they could not.
func parkAtEachStep(t *testing.T, kind storeKind, rule sluice.Rule, victim scriptedCall) (stalls []int) {
	t.Helper()
	take := scriptedCall{verb: verbTake, n: 1}
	for steps := 1; ; steps++ {
		s := newStage(t, kind, rule)
		s.perform(advanceBy(250*time.Millisecond), take, advanceBy(500*time.Millisecond), take, advanceBy(250*time.Millisecond))
		parking := sched.Parking{Steps: steps}
		s.play(parking.Pick,
			[]scriptedCall{victim},
			[]scriptedCall{take, {verb: verbRefund, n: 1}, advanceBy(time.Second), take, {verb: verbPeek, n: 4}},
			[]scriptedCall{{verb: verbAllow, n: 1}, {verb: verbCharge, n: 1}, take},
		)
		s.perform(scriptedCall{verb: verbPeek, n: 4})
		if _, isAll := rule.(sluice.All); !isAll {
			require.True(t, s.linearizable(rule), "parked at step %d:\n%v", steps, s)
		}
		if parking.Stalled {
			stalls = append(stalls, steps)
		}
		if !parking.Parked {
			require.Greater(t, steps, 2, "the call took no atomic step")
			return stalls
		}
	}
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
