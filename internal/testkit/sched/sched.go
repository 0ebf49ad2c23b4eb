// Package sched runs a few goroutines one step at a time, in an order that a [Policy] picks, so that
// a test can force interleavings that two cores would seldom meet, and repeat them from a seed.
//
// A step ends at the next call of [Scheduler.Yield], or where the goroutine blocks, as on a mutex
// that a paused one holds. The runtime reports blocking only in its stack dump, so the scheduler reads that.
package sched

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"runtime"
	"runtime/metrics"
	"slices"
	"sync/atomic"
	"time"
)

// Status is a worker's state between two steps.
type Status int32

// A worker is in one of these states whenever a [Policy] is asked.
const (
	Ready   Status = iota // paused in Yield
	Blocked               // waiting for another worker, on a lock or a channel
	Done
	running
)

// Policy returns the index of the Ready worker that takes the next step. There is at least one.
type Policy func(workers []Status) int

// ErrStuck is returned by Run when the workers cannot finish.
var ErrStuck = errors.New("sched: the workers cannot finish")

const (
	maxSteps = 1_000_000

	// stepTimeout ends a step that spins without yielding. It is long because the machine may be busy.
	stepTimeout = 30 * time.Second
)

type worker struct {
	index  int
	id     string
	status atomic.Int32
	resume chan struct{}

	blocked bool // as last seen; only the scheduler uses it
}

// Scheduler runs one set of workers. The zero value is ready to use. Only one may run at a time.
type Scheduler struct {
	workers []*worker
	dump    []byte
}

// Yield pauses a worker until it is picked. On any other goroutine it does nothing.
func (s *Scheduler) Yield() {
	if w := s.caller(); w != nil {
		w.status.Store(int32(Ready))
		<-w.resume
	}
}

// Worker returns the calling worker's index, or -1 on any other goroutine.
func (s *Scheduler) Worker() int {
	if w := s.caller(); w != nil {
		return w.index
	}
	return -1
}

// caller tells the workers apart by their stacks: worker i runs beneath i+1 calls of nest. Go has
// no goroutine-local storage, and asking for the goroutine's id formats its whole stack.
func (s *Scheduler) caller() *worker {
	var stack [128]uintptr
	depth := 0
	for _, pc := range stack[:runtime.Callers(1, stack[:])] {
		if pc == nestReturn {
			depth++
		}
	}
	if depth == 0 {
		return nil
	}
	return s.workers[depth-1]
}

//go:noinline
func nest(depth int, f func()) {
	if depth == 0 {
		f()
		return
	}
	nest(depth-1, f)
}

// nestReturn is the address to which nest's call of itself returns.
var nestReturn = func() uintptr {
	const pastCallersAndFAndInnerNest = 3
	var pc [1]uintptr
	nest(1, func() { runtime.Callers(pastCallersAndFAndInnerNest, pc[:]) })
	return pc[0]
}()

// Run runs each function as a worker until all have returned. It limits the process to one core
// meanwhile, so that a worker that another wakes does not run beside it.
func (s *Scheduler) Run(policy Policy, work ...func()) error {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	for i, f := range work {
		s.start(i, f)
	}
	for range maxSteps {
		statuses, err := s.awaitPause()
		switch {
		case err != nil:
			return err
		case slices.Contains(statuses, Ready):
			next := s.workers[policy(statuses)]
			next.blocked = false
			next.status.Store(int32(running))
			next.resume <- struct{}{}
		case slices.Contains(statuses, Blocked):
			return fmt.Errorf("%w: deadlock\n%s", ErrStuck, s.stacks())
		default:
			return nil
		}
	}
	return fmt.Errorf("%w in %d steps\n%s", ErrStuck, maxSteps, s.stacks())
}

func (s *Scheduler) start(index int, f func()) {
	w := &worker{index: index, resume: make(chan struct{})}
	s.workers = append(s.workers, w)
	registered := make(chan struct{})
	go func() {
		defer w.status.Store(int32(Done))
		w.id = goroutineID()
		close(registered)
		<-w.resume
		nest(index+1, f)
	}()
	<-registered
}

// awaitPause waits until every worker is paused, blocked or done.
func (s *Scheduler) awaitPause() ([]Status, error) {
	for start := time.Now(); time.Since(start) < stepTimeout; {
		runtime.Gosched()
		statuses := s.statuses()
		if slices.Contains(statuses, running) {
			s.markBlocked(statuses)
		}
		if !slices.Contains(statuses, running) {
			return statuses, nil
		}
	}
	return nil, fmt.Errorf("%w: a step does not end\n%s", ErrStuck, s.stacks())
}

// markBlocked changes running to Blocked where that is so. A dump is slow, so it is not taken again
// for a worker that was blocked before, while no goroutine is waiting for the core.
func (s *Scheduler) markBlocked(statuses []Status) {
	runnable := []metrics.Sample{{Name: "/sched/goroutines/runnable:goroutines"}}
	metrics.Read(runnable)
	var dump []byte
	for i, w := range s.workers {
		if statuses[i] != running {
			continue
		}
		if !w.blocked || runnable[0].Value.Uint64() > 0 {
			if dump == nil {
				dump = s.stacks()
			}
			w.blocked = isBlocked(dump, w.id)
		}
		// A worker that has paused since would look blocked too.
		if w.blocked = w.blocked && Status(w.status.Load()) == running; w.blocked {
			statuses[i] = Blocked
		}
	}
}

func (s *Scheduler) statuses() []Status {
	statuses := make([]Status, len(s.workers))
	for i, w := range s.workers {
		statuses[i] = Status(w.status.Load())
	}
	return statuses
}

func (s *Scheduler) stacks() []byte {
	for {
		if n := runtime.Stack(s.dump, true); n < len(s.dump) {
			return s.dump[:n]
		}
		s.dump = make([]byte, max(2*len(s.dump), 16<<10))
	}
}

// blockedState matches the rest of a header such as "goroutine 7 [sync.Mutex.Lock]:". It leaves
// out the waits that end by themselves, such as for the collector.
var blockedState = regexp.MustCompile(`^[^\[\n]*\[(?:sync\.|chan |select)`)

func isBlocked(dump []byte, id string) bool {
	_, header, _ := bytes.Cut(dump, []byte("\ngoroutine "+id+" "))
	return blockedState.Match(header)
}

func goroutineID() string {
	var header [32]byte
	return string(bytes.Fields(header[:runtime.Stack(header[:], false)])[1])
}
