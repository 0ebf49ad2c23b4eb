//go:build sluice_sched

package sluice_test

// Calls that are stalled while their state is moved, by a Reset, a change of rule or a limiter that turns hot.

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/testkit/conformance"
	"github.com/sluice/sluice/internal/testkit/sched"
)

// A turn lets one worker make some steps, or finish if it needs fewer.
type turn struct{ worker, steps int }

const untilDone = 10_000

// inTurns follows the turns, and then lets the workers finish in order.
func inTurns(turns ...turn) func([]sched.Status) int {
	return func(workers []sched.Status) int {
		for ; len(turns) > 0; turns = turns[1:] {
			if next := &turns[0]; next.steps > 0 && workers[next.worker] == sched.Ready {
				next.steps--
				return next.worker
			}
		}
		worker := 0
		for workers[worker] != sched.Ready {
			worker++
		}
		return worker
	}
}

func TestSchedASettleDoesNotEraseAChargeOnAFullWindow(t *testing.T) {
	forTypes(t, typesWithKeys, smallRules(4), func(t *testing.T, typ storeType, rule sluice.Rule) {
		for _, settleIsParked := range []bool{true, false} {
			raceAtEachStep(t, func() (parked, other, check func()) {
				p := newProbe(t, typ, rule)
				receipt := p.receipt(4)
				parked, other = func() { p.settle(receipt, 0) }, func() { p.charge(4) }
				if !settleIsParked {
					parked, other = other, parked
				}
				return parked, other, func() { assert.Zero(t, p.remaining()) }
			})
		}
	})
}

func TestSchedAnAllUndoesNothingAfterAReset(t *testing.T) {
	rules := parsedRules("fixed-window 8/day; fixed-window 6/s", "token-bucket 8/day; token-bucket 6/s")
	for _, allowance := range []uint64{0, 1} {
		engine.HotForTest.Store(allowance)
		t.Cleanup(func() { engine.HotForTest.Store(0) })
		forStores(t, rules, func(t *testing.T, typ storeType, rule sluice.Rule) {
			raceAtEachStep(t, func() (parked, other, check func()) {
				p, taken := newProbe(t, typ, rule), false
				p.peek(0)
				return func() { p.allow(2) }, func() {
						p.allow(1)
						p.allow(1)
						p.reset()
						taken = p.take(6).Allowed
					}, func() {
						if taken {
							assert.LessOrEqual(t, p.at(2*time.Second).passes(8), 2)
						}
					}
			})
		})
	}
}

func TestSchedAReservationThatFailsUndoesNothingAfterAReset(t *testing.T) {
	raceAtEachStep(t, func() (parked, other, check func()) {
		clock := conformance.NewClock(midnight)
		l, taken := sluice.Must(sluice.New(parsed("token-bucket 10/day; fixed-window 8/s"), sluice.WithClock(clock.Now))), false
		return func() { l.Reserve(4) }, func() {
				l.Take(5)
				l.Reset()
				taken = l.Take(8).Allowed
			}, func() {
				clock.Set(time.Second)
				assert.False(t, taken && l.AllowN(3))
			}
	})
}

func TestSchedAReceiptIsVoidIfItsKeyWasAddedDuringAReset(t *testing.T) {
	for resetSteps := range 12 {
		for takeSteps := range 60 {
			p := newProbe(t, keyedType, parsed("weighted-window 4/s"))
			for i := range 20 { // so that the shard has room, and is not rebuilt
				p.on(strconv.Itoa(i)).take(1)
			}
			var receipt sluice.Receipt
			policy := inTurns(turn{0, resetSteps}, turn{1, takeSteps})
			require.NoError(t, runWorkers(new(sched.Scheduler), policy, p.reset, func() { p.take(1); receipt = p.receipt(2) }))
			if p.take(2).Allowed {
				p.settle(receipt, 0)
				require.LessOrEqual(t, p.remaining(), int64(2), "after %d and %d steps", resetSteps, takeSteps)
			}
		}
	}
}

func TestSchedAReceiptStaysVoidWhenItsRuleComesBack(t *testing.T) {
	ctx, first := t.Context(), parsed("fixed-window 4/day")
	raceAtEachStep(t, func() (parked, other, check func()) {
		clock, rule := conformance.NewClock(midnight), first
		g := sluice.Must(sluice.NewRegistry(func(context.Context, string) (sluice.Rule, error) { return rule, nil }, sluice.WithClock(clock.Now)))
		remaining := func() int64 { return sluice.Must(g.Peek(context.Background(), "k", 0)).Remaining }
		remaining()
		rule = parsed("token-bucket 1000/s")
		g.Refresh("k")
		var receipt sluice.Receipt
		return func() { remaining() }, func() {
				var err error
				_, receipt, err = g.TakeWithReceipt(context.Background(), "k", 4)
				assert.NoError(t, err)
			}, func() {
				clock.Set(time.Hour)
				require.Zero(t, g.Len(), "the key was not dropped")
				rule = first
				require.True(t, sluice.Must(g.Take(ctx, "k", 4)).Allowed)
				require.NoError(t, receipt.Settle(ctx, 0))
				assert.Zero(t, remaining())
			}
	})
}

// The mover records an open head. A stalled Refund lowers it, and a stalled Take closes it and saves its count.
func TestSchedTurningHotCountsNoSlotTwice(t *testing.T) {
	engine.HotForTest.Store(1)
	t.Cleanup(func() { engine.HotForTest.Store(0) })
	const refund, take, allow, peek, advance = 0, 1, 2, 3, 4
	for peekSteps := range 10 {
		for takeSteps := range 30 {
			clock := conformance.NewClock(midnight)
			l := sluice.Must(sluice.New(parsed("sliding-window 100/2s slots=2"), sluice.WithClock(clock.Now)))
			l.Take(50)
			var peeked sluice.Decision
			policy := inTurns(turn{refund, 2}, turn{take, 2}, turn{allow, untilDone}, turn{peek, peekSteps}, turn{refund, untilDone},
				turn{advance, untilDone}, turn{take, takeSteps}, turn{peek, untilDone})
			require.NoError(t, runWorkers(new(sched.Scheduler), policy,
				func() { l.Refund(30) }, func() { l.Take(1) }, func() { l.Allow() }, func() { peeked = l.Peek(1) }, func() { clock.Set(time.Second) }))
			require.GreaterOrEqual(t, peeked.Remaining, int64(48), "after %d and %d steps", peekSteps, takeSteps)
		}
	}
}
