//go:build sluice_sched

package sluice_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/sched"
	"github.com/sluice/sluice/internal/word"
)

var schedules = flag.Uint64("schedules", 25, "seeded schedules to try for each rule and store")

type callVerb string

const (
	verbTake    callVerb = "Take"
	verbAllow   callVerb = "AllowN"
	verbPeek    callVerb = "Peek"
	verbCharge  callVerb = "Charge"
	verbRefund  callVerb = "Refund"
	verbReceipt callVerb = "TakeWithReceipt"
	verbSettle  callVerb = "Settle" // settles the worker's oldest receipt, at n less than it took
	verbReset   callVerb = "Reset"
	verbSetRule callVerb = "SetRule"
	verbAdvance callVerb = "advance" // moves the clock by n nanoseconds
	verbChurn   callVerb = "churn"   // adds n one-off keys, which rebuilds shards and sweeps
)

// scriptedCall is one call on a probe's key, and once it has run, its results.
type scriptedCall struct {
	verb callVerb
	n    int64
	rule sluice.Rule

	worker           int
	called, returned int64 // places in the order of events
	start, end       time.Duration
	readings         []time.Duration
	decision         sluice.Decision
	wait             time.Duration
	noRoom           bool  // the store was at its cap, so there was no decision
	settles          int64 // of a Settle: when its TakeWithReceipt was called, or 0 if there was none
	mayBeLost        bool  // of a Refund: a limiter may have turned hot during it
}

// heldReceipt is a receipt that a worker has yet to settle.
type heldReceipt struct {
	sluice.Receipt
	called, n int64
}

func (c scriptedCall) String() string {
	return fmt.Sprintf("worker %d, events %d-%d, clock %v %v %v: %s(%d, %v) = %+v %v",
		c.worker, c.called, c.returned, c.start, c.readings, c.end, c.verb, c.n, c.rule, c.decision, c.wait)
}

// runner runs scripts against one store, one atomic step at a time. Only one worker runs at once.
type runner struct {
	*probe
	scheduler sched.Scheduler

	// The scheduler cannot order a worker that blocks, or has just been woken, with the others.
	mu       sync.Mutex
	running  map[int]*scriptedCall // by worker
	history  []scriptedCall
	receipts map[int][]heldReceipt // by worker
	events   int64
	oneOffs  int // only one worker churns
}

func newRunner(t *testing.T, typ storeType, rule sluice.Rule, opts ...sluice.Option) *runner {
	t.Helper()
	s := &runner{running: map[int]*scriptedCall{}, receipts: map[int][]heldReceipt{}}
	s.probe = newProbe(t, typ, rule, append(opts, sluice.WithClock(s.readClock))...)
	return s
}

// readClock is a step of its own, so a worker can stall on either side of it.
func (s *runner) readClock() time.Time {
	if s.probe == nil {
		return midnight
	}
	s.scheduler.Yield()
	now := s.clock.Elapsed()
	s.mu.Lock()
	if call := s.running[s.scheduler.Worker()]; call != nil {
		call.readings = append(call.readings, now)
	}
	s.mu.Unlock()
	s.scheduler.Yield()
	return midnight.Add(now)
}

// perform runs calls on this goroutine.
func (s *runner) perform(calls ...scriptedCall) {
	worker := s.scheduler.Worker()
	for _, call := range calls {
		s.scheduler.Yield()
		s.mu.Lock()
		s.events++
		call.worker, call.called, call.start = worker, s.events, s.clock.Elapsed()
		s.running[worker] = &call
		s.mu.Unlock()

		s.dispatch(&call)

		s.mu.Lock()
		s.events++
		call.returned, call.end = s.events, s.clock.Elapsed()
		s.history = append(s.history, call)
		s.mu.Unlock()
	}
}

func (s *runner) dispatch(call *scriptedCall) {
	switch call.verb {
	case verbTake:
		call.decision, call.noRoom = s.decide(s.Store.Take, s.key, call.n)
	case verbAllow:
		call.decision.Allowed = s.allow(call.n)
	case verbPeek:
		call.decision, call.noRoom = s.decide(s.Store.Peek, s.key, call.n)
	case verbCharge:
		call.wait = s.charge(call.n)
	case verbRefund:
		s.refund(call.n)
	case verbReceipt:
		s.takeWithReceipt(call)
	case verbSettle:
		s.settleOldest(call)
	case verbReset:
		s.reset()
	case verbSetRule:
		s.check(s.SetRule(call.rule))
	case verbAdvance:
		s.clock.Advance(time.Duration(call.n))
	case verbChurn:
		if _, single := s.Store.(limiterSet); single {
			return
		}
		for range call.n {
			s.oneOffs++
			s.decide(s.Store.Take, strconv.Itoa(s.oneOffs), 1)
		}
	}
}

func (s *runner) takeWithReceipt(call *scriptedCall) {
	decision, receipt, err := sluice.TakeWithReceipt(context.Background(), s.Store, s.key, call.n)
	s.check(err)
	s.mu.Lock()
	defer s.mu.Unlock()
	if call.decision = decision; decision.Allowed {
		s.receipts[call.worker] = append(s.receipts[call.worker], heldReceipt{receipt, call.called, call.n})
	}
}

func (s *runner) settleOldest(call *scriptedCall) {
	var oldest heldReceipt
	s.mu.Lock()
	if held := s.receipts[call.worker]; len(held) > 0 {
		oldest, s.receipts[call.worker] = held[0], held[1:]
	}
	s.mu.Unlock()
	call.settles = oldest.called
	s.settle(oldest.Receipt, max(oldest.n-call.n, 0))
}

// run performs each script as a worker.
func (s *runner) run(policy sched.Policy, scripts ...[]scriptedCall) {
	s.t.Helper()
	var workers []func()
	for _, script := range scripts {
		workers = append(workers, func() { s.perform(script...) })
	}
	require.NoError(s.t, runWorkers(&s.scheduler, policy, workers...), s)
}

// runWorkers runs the workers with each atomic operation as a step. They must call a Registry with a context that
// cannot end, or it looks rules up on a goroutine that the scheduler does not know.
func runWorkers(scheduler *sched.Scheduler, policy sched.Policy, workers ...func()) error {
	word.SetHook(scheduler.Yield)
	defer word.SetHook(nil)
	return scheduler.Run(policy, workers...)
}

// raceAtEachStep sets up a race once for each step of its first worker, and runs the second while the
// first is parked there.
func raceAtEachStep(t *testing.T, setUp func() (parked, other, check func())) {
	t.Helper()
	for steps, reached := 0, true; reached; steps++ {
		parked, other, check := setUp()
		parking := sched.Parking{Steps: steps}
		require.NoError(t, runWorkers(new(sched.Scheduler), parking.Pick, parked, other), "step %d", steps)
		check()
		require.False(t, t.Failed(), "step %d", steps)
		reached = parking.Parked
	}
}

// peekAsSlotsExpire exposes a fault in a slot that no call has read yet.
func (s *runner) peekAsSlotsExpire() {
	for range 4 {
		s.perform(scriptedCall{verb: verbPeek, n: 4}, advanceBy(500*time.Millisecond))
	}
}

// decide is Take or Peek in a store that may be at its cap.
func (s *runner) decide(verb func(context.Context, string, int64) (sluice.Decision, error), key string, n int64) (d sluice.Decision, noRoom bool) {
	d, err := verb(context.Background(), key, n)
	if errors.Is(err, sluice.ErrTooManyKeys) {
		return d, true
	}
	s.check(err)
	return d, false
}

func (s *runner) String() string {
	var text strings.Builder
	for _, call := range s.history {
		fmt.Fprintln(&text, call)
	}
	return text.String()
}

func advanceBy(d time.Duration) scriptedCall { return scriptedCall{verb: verbAdvance, n: int64(d)} }
