//go:build sluice_sched

package sluice_test

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/conformance"
	"github.com/sluice/sluice/internal/testkit/sched"
)

var receiptVerbs = []callVerb{verbReceipt, verbReceipt, verbReceipt, verbSettle, verbSettle, verbSettle, verbTake, verbPeek}

func TestSchedReceiptsAreLinearizable(t *testing.T) {
	forTypes(t, typesWithKeys, smallRules(4), func(t *testing.T, typ storeType, rule sluice.Rule) {
		for _, disturb := range []func(*rand.Rand) []scriptedCall{
			nil,
			churn,
			func(*rand.Rand) []scriptedCall {
				return []scriptedCall{{verb: verbSetRule, rule: withLimit(rule, 8)}, {verb: verbSetRule, rule: rule}}
			},
		} {
			scenario{verbs: receiptVerbs, disturb: disturb, check: checkLinearizable}.explore(t, typ, rule)
		}
	})
}

func TestSchedReceiptsAreLinearizableWithReset(t *testing.T) {
	resets := func(*rand.Rand) []scriptedCall { return []scriptedCall{{verb: verbReset}, {verb: verbReset}} }
	forTypes(t, typesWithKeys, smallRules(4), func(t *testing.T, typ storeType, rule sluice.Rule) {
		scenario{verbs: receiptVerbs, disturb: resets, check: checkLinearizable}.explore(t, typ, rule)
	})
}

// Each Settle moves the state, while new keys make the shard grow.
func TestSchedSettlesReachAnEarlierSlotAsShardsAreRebuilt(t *testing.T) {
	forTypes(t, typesWithKeys, parsedRules("sliding-window 8/s slots=2", "weighted-window 8/s"), func(t *testing.T, typ storeType, rule sluice.Rule) {
		for seed := range 2 * *schedules {
			s := newRunner(t, typ, rule)
			s.perform(scriptedCall{verb: verbReceipt, n: 2}, scriptedCall{verb: verbReceipt, n: 2}, advanceBy(time.Second))
			held := s.receipts[s.scheduler.Worker()]
			s.receipts[0], s.receipts[1] = held[:1], held[1:]
			settle := []scriptedCall{{verb: verbSettle, n: 2}, takeOne}
			s.run(sched.Random(seed), settle, settle, []scriptedCall{takeOne, takeOne}, []scriptedCall{{verb: verbChurn, n: 12}})
			require.EqualValues(t, 4, s.remaining(), "seed %d:\n%v", seed, s)
			s.peekAsSlotsExpire()
			checkLinearizable(s, rule, seed)
		}
	})
}

// The charge after the Reset leaves the same word as the one before it did.
func TestSchedASettleThatRacesAResetGivesBackNoLaterCharge(t *testing.T) {
	forTypes(t, typesWithKeys, smallRules(4), func(t *testing.T, typ storeType, rule sluice.Rule) {
		for _, elapsed := range []time.Duration{0, time.Second} {
			raceAtEachStep(t, func() (settle, resetAndTake, check func()) {
				p := newProbe(t, typ, rule)
				receipt := p.receipt(2)
				p.at(elapsed)
				return func() { p.settle(receipt, 0) },
					func() { p.reset(); p.take(2) },
					func() { assert.EqualValues(t, 2, p.remaining()) }
			})
		}
	})
}

func TestSchedAReceiptThatRacesAResetGivesBackNoLaterCharge(t *testing.T) {
	forTypes(t, typesWithKeys, smallRules(4), func(t *testing.T, typ storeType, rule sluice.Rule) {
		raceAtEachStep(t, func() (take, reset, check func()) {
			p := newProbe(t, typ, rule)
			p.take(1)
			for i := range 20 { // so that the shard has slots to spare, and the Reset does not rebuild it
				p.on(strconv.Itoa(i)).take(1)
			}
			var receipt sluice.Receipt
			return func() { receipt = p.receipt(2) }, p.reset, func() {
				p.take(2)
				p.settle(receipt, 0)
				assert.LessOrEqual(t, p.remaining(), int64(2))
			}
		})
	})
}

func TestSchedAReservationThatRacesAResetGivesBackNoLaterCharge(t *testing.T) {
	for _, rule := range smallRules(4) {
		raceAtEachStep(t, func() (reserve, reset, check func()) {
			l, _ := newLimiter(rule)
			var r *sluice.Reservation
			return func() { r = l.Reserve(2) }, l.Reset, func() {
				l.Take(2)
				r.Cancel()
				assert.LessOrEqual(t, l.Peek(0).Remaining, int64(2), rule)
			}
		})
	}
}

func TestSchedACancelThatRacesAResetGivesBackNoLaterCharge(t *testing.T) {
	for _, rule := range slices.Concat(smallRules(4), smallAlls()) {
		raceAtEachStep(t, func() (cancel, resetAndTake, check func()) {
			l, _ := newLimiter(rule)
			return l.Reserve(2).Cancel,
				func() { l.Reset(); l.Take(2) },
				func() { assert.EqualValues(t, 2, l.Peek(0).Remaining, rule) }
		})
	}
}

func TestSchedNoTwoReservationsShareAnInstant(t *testing.T) {
	for _, rule := range append(parsedRules("token-bucket 20/s burst=1; token-bucket 10/s burst=1"), bucketsOfOne...) {
		for seed := range 8 * *schedules {
			l, _ := newLimiter(rule)
			var kept [3][]time.Duration
			var workers []func()
			for i := range kept {
				workers = append(workers, func() {
					for call := range 3 {
						if r := l.Reserve(1); seed>>(i+call)&1 == 0 {
							kept[i] = append(kept[i], r.Delay())
						} else {
							r.Cancel()
						}
					}
				})
			}
			require.NoError(t, runWorkers(new(sched.Scheduler), sched.Random(seed), workers...))
			delays := append(slices.Concat(kept[:]...), l.Reserve(1).Delay())
			slices.Sort(delays)
			for i := 1; i < len(delays); i++ {
				require.GreaterOrEqual(t, delays[i]-delays[i-1], 100*ms, "%v, seed %d: %v", rule, seed, delays)
			}
		}
	}
}

func TestSchedAWindowHoldsExactlyTheReservationsThatWereKept(t *testing.T) {
	for _, rule := range only(isWindow, conformance.EachKind(4, time.Second)) {
		for seed := range *schedules {
			l, _ := newLimiter(rule)
			var kept [3]int64
			var workers []func()
			for i := range kept {
				workers = append(workers, func() {
					l.Reserve(2).Cancel()
					if l.Reserve(2).OK() {
						kept[i] = 2
					}
				})
			}
			require.NoError(t, runWorkers(new(sched.Scheduler), sched.Random(seed), workers...))
			require.Equal(t, 4-kept[0]-kept[1]-kept[2], l.Peek(0).Remaining, "%v, seed %d", rule, seed)
		}
	}
}
