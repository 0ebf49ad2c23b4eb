// Package sweep decides when a key store looks for idle keys, with no goroutine and nothing to close.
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
// between any two of its calls, and dropping it would only make the next one dearer.
const Grace = time.Second

const (
	minPeriod = time.Second
	maxPeriod = time.Minute

	// Sweeps are this many times their own length apart, which keeps them near 1% of a core.
	restFactor = 100

	// Sweeps that free less than one key in this many come further and further apart.
	poorYield = 16
)

// Sweeper calls its store's sweep from a timer that is armed only while the store holds keys. With a
// manual clock, which only the user's own calls may read, sweeps ride on those calls instead.
type Sweeper struct {
	clock    *clock.Clock
	lookTime time.Duration
	held     func() int
	sweep    func(now time.Duration)

	armed  atomic.Bool
	period atomic.Int64
	due    atomic.Int64

	timer       *atomic.Pointer[time.Timer] // apart from the Sweeper, so that its cleanup can hold it
	stopsItself sync.Once
}

// New returns a sweeper for a store that holds held() keys, and takes about lookTime to look at one.
func New(c *clock.Clock, lookTime time.Duration, held func() int, sweep func(now time.Duration)) *Sweeper {
	s := &Sweeper{clock: c, lookTime: lookTime, held: held, sweep: sweep, timer: new(atomic.Pointer[time.Timer])}
	s.period.Store(int64(minPeriod))
	return s
}

// Arm makes sure that a sweep will come. Call it after adding a key.
func (s *Sweeper) Arm() {
	if s.clock.Manual() || s.armed.Load() || !s.armed.CompareAndSwap(false, true) {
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
		s.stopsItself.Do(func() {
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

// Ride sweeps if the clock is manual and a sweep is due. Call it at the start of each verb.
func (s *Sweeper) Ride() {
	if s.clock.Manual() {
		s.ride()
	}
}

func (s *Sweeper) ride() {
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
	s.period.Store(int64(max(period, time.Duration(after)*s.lookTime*restFactor)))
}
