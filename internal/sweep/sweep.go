// Package sweep decides when a store sweeps, which means scanning its keys to drop the idle ones.
// It needs no goroutine, and there is nothing to close.
package sweep

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"
	"weak"

	"github.com/sluice/sluice/internal/clock"
)

// Grace is how long a key stays after it becomes idle. A busy key under a generous rule is idle
// between any two of its calls, and dropping it would only make the next one slower.
const Grace = time.Second

const (
	minPeriod = time.Second
	maxPeriod = time.Minute

	// Sweeps are this many times their own length apart, which keeps them near 1% of a core.
	restFactor = 100

	// After a sweep that frees less than one key in this many, the period doubles.
	poorYield = 16
)

// ConfirmIdle reports whether a store may drop a state, which idle judges at now or before. If so, the clock has been
// told of the drop.
//
// The answer that counts is the one after the clock is told. A step back of the wall clock then either comes before
// that answer, or finds the drop and keeps its window in force. The first answer only spares a manual clock from being
// held back when nothing is dropped.
func ConfirmIdle(c *clock.Clock, now time.Duration, idle func() bool) bool {
	if !idle() {
		return false
	}
	c.NeverBefore(now)
	return idle()
}

// Sweeper calls its store's sweep from a timer that is armed only while the store holds keys. With a
// manual clock, which only the user's own calls may read, sweeps run inside those calls instead.
type Sweeper struct {
	manual     bool // a copy of clock.Manual(), which saves every call a load
	clock      *clock.Clock
	timePerKey time.Duration
	held       func() int
	sweep      func(now time.Duration)

	armed  atomic.Bool
	period atomic.Int64
	due    atomic.Int64

	timer      *atomic.Pointer[time.Timer] // apart from the Sweeper, so that its cleanup can hold it
	addCleanup sync.Once
}

// New returns a sweeper for a store that holds held() keys, and takes about timePerKey to check one.
func New(c *clock.Clock, timePerKey time.Duration, held func() int, sweep func(now time.Duration)) *Sweeper {
	s := &Sweeper{manual: c.Manual(), clock: c, timePerKey: timePerKey, held: held, sweep: sweep, timer: new(atomic.Pointer[time.Timer])}
	s.period.Store(int64(minPeriod))
	return s
}

// Arm makes sure that a sweep will come. Call it after adding a key.
func (s *Sweeper) Arm() {
	if s.manual || s.armed.Load() || !s.armed.CompareAndSwap(false, true) {
		return
	}
	// The timer must not keep a dropped store alive.
	self := weak.Make(s)
	timer := time.AfterFunc(time.Duration(s.period.Load()), func() {
		if s := self.Value(); s != nil {
			s.fire()
		}
	})
	// A cleanup runs outside any synctest bubble, where touching the bubble's timer is fatal.
	if !clock.InBubble() {
		s.timer.Store(timer)
		s.addCleanup.Do(func() {
			runtime.AddCleanup(s, func(timer *atomic.Pointer[time.Timer]) { timer.Load().Stop() }, s.timer)
		})
	}
}

func (s *Sweeper) fire() {
	s.run(s.clock.Now())
	s.armed.Store(false)
	if s.held() > 0 {
		s.Arm()
	}
}

// SweepIfDue sweeps if the clock is manual and a sweep is due. Call it at the start of each verb.
func (s *Sweeper) SweepIfDue() {
	if s.manual {
		s.sweepIfDue()
	}
}

func (s *Sweeper) sweepIfDue() {
	now, due := s.clock.Now(), s.due.Load()
	if int64(now) < due || !s.due.CompareAndSwap(due, int64(now)+s.period.Load()) {
		return
	}
	s.run(now)
	s.due.Store(int64(now) + s.period.Load())
}

func (s *Sweeper) run(now time.Duration) {
	before := s.held()
	if before > 0 {
		s.sweep(now)
	}
	after, period := s.held(), minPeriod
	if after > 0 && (before-after)*poorYield < before {
		period = min(2*time.Duration(s.period.Load()), maxPeriod)
	}
	s.period.Store(int64(max(period, time.Duration(after)*s.timePerKey*restFactor)))
}
