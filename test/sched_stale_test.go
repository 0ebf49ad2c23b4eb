//go:build sluice_sched

package sluice_test

// Calls that go on from what they saw before a Reset, or before the first receipt.

import (
	"context"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/clock"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/engine/wait"
	"github.com/sluice/sluice/internal/step"
	"github.com/sluice/sluice/internal/testkit/sched"
)

// The bucket is empty before the Reset, and is emptied again with it. So the waiter must neither pass nor leave units.
func TestSchedAWaiterBooksNothingInAStateThatWasReset(t *testing.T) {
	for _, stalled := range []string{"waiter", "waiter that is cancelled", "reset"} {
		t.Run(stalled, func(t *testing.T) {
			var cell engine.Cell
			var queues wait.Queues[int]
			cell.Init(sluice.Must(engine.Compile[sluice.All](parsed("token-bucket 4/day"), clock.New(nil))), false)
			allow := func(n int64) bool { return cell.Load().Decide(n, nil) == step.Admitted }
			require.True(t, allow(4))
			ctx, cancel := context.WithCancel(t.Context())
			defer time.AfterFunc(300*ms, cancel).Stop()
			reset := func() { cell.Reset(); assert.True(t, allow(4)) }
			var once sync.Once
			done := make(chan error)
			waiter := func() {
				done <- queues.Wait(ctx, 0, 4, *cell.Cold(), func() (engine.Ref, error) {
					r := *cell.Cold()
					if stalled != "reset" {
						once.Do(func() { queues.Reset(0, reset) })
					}
					if stalled == "waiter that is cancelled" {
						cancel()
					}
					return r, nil
				})
			}
			if stalled == "reset" {
				queues.Reset(0, func() {
					go waiter()
					for range 100_000 { // The waiter must be shut out, so there is no event to wait for.
						runtime.Gosched()
					}
					reset()
				})
			} else {
				go waiter()
			}
			require.ErrorIs(t, <-done, context.Canceled)
			assert.False(t, allow(1), "the units of others were given back")
		})
	}
}

func TestSchedTheFirstReceiptDoesNotEraseACharge(t *testing.T) {
	for before := range 12 {
		for after := range 25 {
			p := newProbe(t, keyedType, parsed("fixed-window 4/day; fixed-window 9/s"))
			p.take(1)
			var receipt sluice.Receipt
			policy := inTurns(turn{0, before}, turn{1, untilDone}, turn{0, after}, turn{2, untilDone})
			require.NoError(t, runWorkers(new(sched.Scheduler), policy, func() { p.charge(4) },
				func() { _, receipt, _ = sluice.TakeWithReceipt(context.Background(), p.Store, p.key, 3) },
				func() { p.settle(receipt, 0) }))
			require.Zero(t, p.remaining(), "after %d and %d steps", before, after)
		}
	}
}

// One Take has closed the window's head. Another has seen that, and then follows the state through a Reset.
func TestSchedAnAllBringsNoOldCountThroughAReset(t *testing.T) {
	for closerSteps := range 25 {
		for takeSteps := range 12 {
			p := newProbe(t, keyedType, parsed("token-bucket 1000/s; weighted-window 100/s"))
			for i := range 20 { // so that the shard has room, and is not rebuilt
				p.on(string(rune('A' + i))).take(1)
			}
			p.take(90)
			p.clock.Advance(time.Second)
			p.peek(0)
			policy := inTurns(turn{0, closerSteps}, turn{1, takeSteps}, turn{2, untilDone}, turn{1, untilDone})
			require.NoError(t, runWorkers(new(sched.Scheduler), policy, func() { p.take(1) }, func() { p.take(1) }, p.reset))
			require.GreaterOrEqual(t, p.remaining(), int64(98), "after %d and %d steps", closerSteps, takeSteps)
		}
	}
}
