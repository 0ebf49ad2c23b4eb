//go:build sluice_sched

package sluice_test

import (
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/spec"
	"github.com/sluice/sluice/internal/sweep"
	"github.com/sluice/sluice/internal/testkit/conformance"
	"github.com/sluice/sluice/internal/testkit/model"
	"github.com/sluice/sluice/internal/testkit/sched"
)

// smallRules fill quickly and have short slots. All their instants are whole nanoseconds, so answers are exact.
func smallRules(limit int64) (rules []sluice.Rule) {
	for _, rule := range conformance.EachKind(limit, time.Second) {
		rules = append(rules, conformance.Edit(rule, func(s *spec.Spec) { s.Slots = 2 }))
	}
	return rules
}

// timedState is the model, and the latest time at which it was charged.
type timedState struct {
	model.State
	charged  time.Duration
	receipts map[int64]model.Receipt // by when each was called for; never changed in place
}

func (s timedState) equal(other timedState) bool {
	return s.charged == other.charged && s.Equal(other.State) && maps.EqualFunc(s.receipts, other.receipts, func(a, b model.Receipt) bool {
		return a.At.Equal(b.At) && a.After.Equal(b.After)
	})
}

// apply returns the state after a call at one time, and whether the model gives the call's answer.
func (s timedState) apply(c scriptedCall, at time.Duration) (next timedState, agrees bool) {
	now := midnight.Add(at)
	if c.noRoom {
		return s, s.Peek(now, 0).ResetAfter == 0 // only an idle key can have been evicted
	}
	next = s
	var want scriptedCall
	switch c.verb {
	case verbTake:
		next.State, want.decision = s.Take(now, c.n)
	case verbAllow:
		next.State, want.decision.Allowed = s.AllowN(now, c.n)
	case verbPeek:
		want.decision = s.Peek(now, c.n)
	case verbCharge:
		next.State, want.wait = s.Charge(now, c.n)
	case verbRefund:
		next.State = s.Refund(now, c.n)
	case verbReceipt:
		next.State, want.decision = s.Take(now, c.n)
		next.receipts = map[int64]model.Receipt{c.called: {At: now, N: c.n, After: next.State}}
		maps.Copy(next.receipts, s.receipts)
	case verbSettle:
		if receipt, ok := s.receipts[c.settles]; ok {
			next.State = s.Settle(now, receipt, max(receipt.N-c.n, 0))
		}
	case verbReset:
		next.State, next.charged = s.Reset(), 0
	case verbSetRule:
		next.State = s.SetRule(now, c.rule)
	case verbAdvance, verbChurn:
	}
	asks := c.verb == verbTake || c.verb == verbReceipt || c.verb == verbAllow || c.verb == verbPeek
	if asks && !c.decision.Allowed && at < s.charged {
		return s, false // a newer state was compared with an older time
	}
	if c.verb == verbCharge || (c.verb != verbPeek && c.decision.Allowed) {
		next.charged = max(s.charged, at)
	}
	return next, want.decision == c.decision && want.wait == c.wait
}

// candidateTimes returns the times at which a call may have been decided: the clock values that it read.
// A sweep during the call may raise those to the time of the sweep, and a change of rule may be finished by
// another caller, at a value that the clock had meanwhile.
func candidateTimes(call scriptedCall, history []scriptedCall, swept bool) []time.Duration {
	times := slices.Clone(call.readings)
	anyValue := call.verb == verbSetRule || len(times) == 0
	if anyValue {
		times = append(times, call.start)
	}
	for _, other := range history {
		for _, at := range []time.Duration{other.end, other.end - sweep.Grace} {
			if (swept || anyValue) && call.start < at && at <= call.end {
				times = append(times, at)
			}
		}
	}
	slices.Sort(times)
	return slices.Compact(times)
}

// mayFindItsReceiptVoid reports whether a call is a Settle, and a Reset or a change of rule overlapped it or its charge.
// Those void receipts at other instants than that at which they take effect, so the Settle may give nothing back.
func mayFindItsReceiptVoid(call scriptedCall, history []scriptedCall) bool {
	return call.settles != 0 && slices.ContainsFunc(history, func(other scriptedCall) bool {
		return (other.verb == verbReset || other.verb == verbSetRule) && other.called < call.returned && other.returned > call.settles
	})
}

func linearizable(rule sluice.Rule, history []scriptedCall, swept bool) bool {
	var operations []porcupine.Operation
	for _, call := range history {
		if call.verb == verbAdvance || call.verb == verbChurn {
			continue
		}
		call.readings = candidateTimes(call, history, swept)
		operations = append(operations, porcupine.Operation{Input: call, Call: call.called, Return: call.returned})
	}
	specification := porcupine.NondeterministicModel{
		Init: func() []any { return []any{timedState{State: model.New(rule)}} },
		Step: func(state, input, _ any) (states []any) {
			call := input.(scriptedCall)
			if call.mayBeLost || mayFindItsReceiptVoid(call, history) {
				states = append(states, state)
			}
			for _, at := range call.readings {
				if next, agrees := state.(timedState).apply(call, at); agrees {
					states = append(states, next)
				}
			}
			return states
		},
		Equal: func(a, b any) bool { return a.(timedState).equal(b.(timedState)) },
	}
	return porcupine.CheckOperations(specification.ToModel(), operations)
}

// randomScript draws calls from verbs, with steps of the clock between them: within a slot, to the
// next, and far enough to empty a ring.
func randomScript(random *rand.Rand, calls int, verbs []callVerb) (script []scriptedCall) {
	steps := []time.Duration{125, 250, 500, 500, 500, 1000, 1500}
	for range calls {
		if random.IntN(3) == 0 {
			script = append(script, advanceBy(steps[random.IntN(len(steps))]*time.Millisecond))
		}
		script = append(script, scriptedCall{verb: verbs[random.IntN(len(verbs))], n: 1 + random.Int64N(5)/3})
	}
	return script
}

var commonVerbs = []callVerb{verbTake, verbTake, verbTake, verbTake, verbAllow, verbAllow, verbPeek, verbCharge, verbRefund}

// scenario is three workers that draw their calls from verbs, and perhaps a fourth that disturbs them.
type scenario struct {
	verbs   []callVerb
	disturb func(*rand.Rand) []scriptedCall
	options []sluice.Option
	check   func(s *runner, rule sluice.Rule, seed uint64)
}

// explore runs the scenario under each seeded schedule, and returns the keys that were dropped.
func (sc scenario) explore(t *testing.T, typ storeType, rule sluice.Rule) (dropped sluice.Stats) {
	t.Helper()
	overlaps, verbs := 0, sc.verbs
	for seed := range *schedules {
		random := rand.New(rand.NewPCG(seed, 1))
		s := newRunner(t, typ, rule, sc.options...)
		s.perform(randomScript(random, random.IntN(4), verbs)...)
		scripts := [][]scriptedCall{randomScript(random, 4, verbs), randomScript(random, 4, verbs), randomScript(random, 4, verbs)}
		if sc.disturb != nil {
			scripts = append(scripts, sc.disturb(random))
		}
		s.run(sched.Random(seed), scripts...)
		if s.Stats != nil {
			dropped.DroppedIdle += s.Stats().DroppedIdle
			dropped.DroppedAtCap += s.Stats().DroppedAtCap
		}

		s.peekAsSlotsExpire()
		sc.check(s, rule, seed)
		if slices.ContainsFunc(s.history, func(c scriptedCall) bool { return c.returned > c.called+1 }) {
			overlaps++
		}
	}
	require.Positive(t, overlaps, "no two calls overlapped, so nothing was tested")
	return dropped
}

func (s *runner) linearizable(rule sluice.Rule) bool {
	return linearizable(rule, s.history, s.Stats != nil && s.Stats().DroppedIdle > 0)
}

func checkLinearizable(s *runner, rule sluice.Rule, seed uint64) {
	require.True(s.t, s.linearizable(rule), "seed %d: no order of these calls agrees with the model:\n%v", seed, s)
}

func checkNeverOver(s *runner, rule sluice.Rule, _ uint64) {
	var calls []model.Call
	for _, c := range s.history {
		calls = append(calls, model.Call{Start: c.start, End: c.end, N: c.n, Allowed: c.verb != verbPeek && c.decision.Allowed})
	}
	if len(model.Admitted(calls)) > 0 {
		require.NoError(s.t, model.CheckNeverOver(rule, calls))
	}
}

func TestSchedLinearizableAsSlotsEnd(t *testing.T) {
	forStores(t, smallRules(4), func(t *testing.T, typ storeType, rule sluice.Rule) {
		scenario{verbs: commonVerbs, check: checkLinearizable}.explore(t, typ, rule)
	})
}

func TestSchedLinearizableWithReset(t *testing.T) {
	verbs := append([]callVerb{verbReset, verbReset}, commonVerbs...)
	forStores(t, smallRules(4), func(t *testing.T, typ storeType, rule sluice.Rule) {
		scenario{verbs: verbs, check: checkLinearizable}.explore(t, typ, rule)
	})
}

func TestSchedLinearizableAsTheRuleChanges(t *testing.T) {
	others := append(smallRules(4), sluice.Unlimited{}, sluice.Blocked{})
	forStores(t, smallRules(4), func(t *testing.T, typ storeType, rule sluice.Rule) {
		change := func(random *rand.Rand) []scriptedCall {
			similar := withLimit(rule, 2<<random.IntN(3))
			return []scriptedCall{{verb: verbSetRule, rule: similar}, {verb: verbSetRule, rule: others[random.IntN(len(others))]}}
		}
		scenario{verbs: commonVerbs, disturb: change, check: checkLinearizable}.explore(t, typ, rule)
	})
}

// churn adds keys, which outgrow their shard, with pauses that let every key go idle and be swept.
func churn(random *rand.Rand) (script []scriptedCall) {
	for range 3 {
		pause := time.Duration(random.IntN(2)) * 2 * time.Minute
		script = append(script, advanceBy(pause), scriptedCall{verb: verbChurn, n: 1 + random.Int64N(3)})
	}
	return script
}

func TestSchedLinearizableAsShardsAreRebuiltAndSwept(t *testing.T) {
	forTypes(t, typesWithKeys, smallRules(4), func(t *testing.T, typ storeType, rule sluice.Rule) {
		dropped := scenario{verbs: commonVerbs, disturb: churn, check: checkLinearizable}.explore(t, typ, rule)
		require.Positive(t, dropped.DroppedIdle, "no key was swept during a race")
	})
}

// A key that is evicted at the cap may come back having used more than it had, so only the bound holds.
func TestSchedNeverOverAsKeysAreEvictedAtTheCap(t *testing.T) {
	forTypes(t, typesWithKeys, append(smallRules(4), parsed("token-bucket 8/s; fixed-window 4/s")), func(t *testing.T, typ storeType, rule sluice.Rule) {
		dropped := scenario{
			verbs:   []callVerb{verbTake, verbTake, verbAllow},
			disturb: func(*rand.Rand) []scriptedCall { return []scriptedCall{{verb: verbChurn, n: 4}} },
			options: []sluice.Option{sluice.WithMaxKeys(1)},
			check:   checkNeverOver,
		}.explore(t, typ, rule)
		require.Positive(t, dropped.DroppedAtCap)
	})
}

// smallAlls has each kind once as the first, looser member, and once as the second.
func smallAlls() (alls []sluice.Rule) {
	tight := smallRules(4)
	for i, loose := range smallRules(8) {
		alls = append(alls, sluice.All{loose, tight[(i+2)%len(tight)]})
	}
	return alls
}

// Members are charged one after another, so an All is not linearizable, and may refuse in a race.
func TestSchedAllKeepsItsBoundsUnderAnySchedule(t *testing.T) {
	forStores(t, smallAlls(), func(t *testing.T, typ storeType, rule sluice.Rule) {
		scenario{verbs: []callVerb{verbTake, verbTake, verbAllow}, disturb: churn, check: checkNeverOver}.explore(t, typ, rule)
	})
}

// With the clock stopped an undo gives everything back, so the loose member holds just what passed.
func TestSchedAllLeavesNoChargeBehindInARace(t *testing.T) {
	tight := sluice.FixedWindow{Limit: 2, Per: time.Hour}
	loose := only(neverDelays, smallRules(8)) // a leaky bucket keeps a charge that has others queued behind it
	forStores(t, loose, func(t *testing.T, typ storeType, rule sluice.Rule) {
		takes := []scriptedCall{{verb: verbTake, n: 1}, {verb: verbTake, n: 1}}
		for seed := range *schedules {
			s := newRunner(t, typ, sluice.All{rule, tight})
			s.run(sched.Random(seed), takes, takes, takes)
			require.NoError(t, s.SetRule(rule))
			require.EqualValues(t, 6, s.peek(1).Remaining, "seed %d:\n%v", seed, s)
		}
	})
}

func TestSchedTheCheckerRejectsABadHistory(t *testing.T) {
	rule := sluice.TokenBucket{Limit: 1, Per: time.Second, Burst: 2}
	allow := func(called int64, reading time.Duration, allowed bool) scriptedCall {
		return scriptedCall{
			verb: verbAllow, n: 1, called: called, returned: 9,
			readings: []time.Duration{reading}, decision: sluice.Decision{Allowed: allowed},
		}
	}
	require.True(t, linearizable(rule, []scriptedCall{allow(1, 0, false), allow(2, 0, true), allow(3, 0, true)}, false))
	require.False(t, linearizable(rule, []scriptedCall{allow(1, 0, true), allow(2, 0, true), allow(3, 0, true)}, false), "over")
	require.False(t, linearizable(rule, []scriptedCall{allow(1, 0, false), allow(2, time.Hour, true)}, false), "a stale refusal")
}
