// Package wait implements WaitN for the stores in memory.
//
// The waiters on a key form a queue, and only the first one acts. It sleeps until the windows have room. Then
// it books its units on the buckets (booking.go), which puts them in debt so that Allow cannot take those
// units first. It sleeps until the booking is due, and finally takes from the windows.
package wait

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/step"
)

// Package sluice exports and documents these.
var (
	ErrNeverFits         = errors.New("sluice: the request can never fit the rule")
	ErrWouldMissDeadline = errors.New("sluice: the wait would outlast the context's deadline")
)

// maxAlignedSleep is how soon a waiter notices that a step of the wall clock has moved the end of its window.
const maxAlignedSleep = 30 * time.Second

// Queues holds a store's waiters. The zero value is ready for use.
type Queues[K comparable] struct {
	gate.Gate[K, front]

	// MaxSleep, if set, is how often a sleeping waiter looks its rule up again.
	MaxSleep time.Duration

	// RuleLock is held to change a rule or reset a key, and read-held to work on a queue's front. So a change never sees
	// a booking half made, and can lock a queue while it holds the state's lock without a deadlock.
	RuleLock sync.RWMutex

	reserved  atomic.Bool // Reserve has been called
	cancelled cancelledBookings
}

// front is what a queue keeps for its first waiter, and passes on to the next.
type front struct {
	booking booking
	pacer   pacer
}

func (w *Queues[K]) cancel(f *front) {
	f.booking.cancel(w.reserved.Load)
	f.pacer = pacer{}
}

func (w *Queues[K]) withFront(q *gate.Queue[front], f func(*front)) {
	if q != nil {
		w.RuleLock.RLock()
		defer w.RuleLock.RUnlock()
		q.With(f)
	}
}

// request is one call of WaitN.
type request struct {
	n          int64
	deadline   time.Time     // zero for none
	queued     bool          // another waiter was ahead of it
	sleptUntil time.Duration // counts as the time if it is later than the clock, as a manual one may be
}

func (q *request) checkFits(rule *engine.Compiled) error {
	switch {
	case q.n < 0:
		return fmt.Errorf("%w: n is %d, and must not be negative", ErrNeverFits, q.n)
	case q.n <= rule.Capacity:
		return nil
	case rule.Capacity == 0:
		return fmt.Errorf("%w: the rule %q admits nothing", ErrNeverFits, rule.Rule)
	}
	return fmt.Errorf("%w: n is %d, and the rule %q admits at most %d at once", ErrNeverFits, q.n, rule.Rule, rule.Capacity)
}

func (q *request) checkDeadline(wait time.Duration) error {
	if wait > 0 && !q.deadline.IsZero() && wait >= time.Until(q.deadline) {
		return fmt.Errorf("%w: it would take %v or more", ErrWouldMissDeadline, wait)
	}
	return nil
}

// Wait is WaitN for a request that could not pass at once. First is the key's Ref, for reading only; find
// returns one that may be charged.
func (w *Queues[K]) Wait(ctx context.Context, key K, n int64, first engine.Ref, find func() (engine.Ref, error)) (err error) {
	req := request{n: n}
	if err := req.checkFits(first.Rule); err != nil || n == 0 {
		return err
	}
	var hasDeadline bool
	if req.deadline, hasDeadline = ctx.Deadline(); hasDeadline {
		w.withFront(w.Find(key), func(f *front) { err = req.checkDeadline(f.shortestWait(first, n)) })
		if err != nil {
			return err
		}
	}

	q, queued, err := w.Enter(ctx, key)
	if err != nil {
		return err
	}
	req.queued = queued
	served, keepQueue := false, false
	defer func() {
		if !served {
			w.withFront(q, w.cancel)
		}
		w.Leave(key, q, keepQueue)
	}()

	for ctx.Err() == nil {
		r, err := find()
		if err != nil {
			return err
		}
		var sleep time.Duration
		w.withFront(q, func(f *front) {
			served, sleep, err = f.advance(r, &req, w.reserved.Load)
			keepQueue = served && f.pacer.behind()
		})
		if served || err != nil {
			return err
		}
		if sleep == 0 {
			continue
		}
		if sleep = min(sleep, cmp.Or(w.MaxSleep, step.Never)); r.Rule.FollowsWall {
			sleep = min(sleep, maxAlignedSleep)
		}
		slept, err := q.Sleep(ctx, sleep)
		if err != nil {
			return err
		}
		if slept {
			req.sleptUntil += sleep
		}
	}
	return ctx.Err()
}

// advance takes a request as far as it can go now. If it is not served, call again after the sleep.
func (f *front) advance(r engine.Ref, req *request, reserved func() bool) (served bool, sleep time.Duration, err error) {
	rule, b := r.Rule, &f.booking
	var snap engine.Snapshot
	// Follow first: r is from before the lock, and a Reset may have replaced its state without marking it as moved.
	if !rule.Stateless && !r.Follow() || !snap.Load(&r) {
		return false, 0, nil
	}
	if b.exists() && b.ref.Rule != rule {
		// A change of rule does not carry over a booking that was already due, or whose key was evicted.
		served, *b = b.due <= max(snap.Now, req.sleptUntil) && !b.ref.Rule.HasWindows(), booking{}
		return served, 0, nil
	}
	if err := req.checkFits(rule); err != nil {
		return false, 0, err
	}
	var windows, whole step.Tally
	if !r.Check(&windows, &snap, req.n, step.Peek, engine.WindowsOnly) {
		return false, 0, nil
	}

	switch {
	case b.exists():
		b.updateDue(&snap)
	case windows.Refused:
		f.pacer = pacer{}
		r.Check(&whole, &snap, req.n, step.NoDelay, engine.EveryMember)
		return false, windows.Wait, req.checkDeadline(whole.Wait)
	default:
		start := f.pacer.start(rule, snap.Now, req.queued)
		if tooLong := b.book(r, req.n, start); !b.exists() {
			// Sleep until the wait is short enough to book.
			return false, max(tooLong-step.MaxDebt, 0), req.checkDeadline(tooLong)
		}
		req.sleptUntil = snap.Now
		f.pacer.booked(start, b.due)
	}
	req.sleptUntil = max(req.sleptUntil, snap.Now)
	if left := b.due - req.sleptUntil; left > 0 {
		return false, left, req.checkDeadline(left)
	}

	if !windows.Refused && r.ChargeEach(&windows, &snap, req.n, step.Take, engine.WindowsOnly, nil) && !windows.Refused {
		f.pacer.served(rule, b.due, snap.Now)
		*b = booking{}
		return true, 0, nil
	}
	b.cancel(reserved)
	return false, 0, nil
}

// shortestWait returns how long a request would wait if every waiter ahead of it gave up.
func (f *front) shortestWait(r engine.Ref, n int64) (wait time.Duration) {
	var snap engine.Snapshot
	if !snap.Load(&r) || f.booking.exists() && f.booking.ref.Rule != r.Rule {
		return 0
	}
	for i := range r.Rule.Members {
		m := &r.Rule.Members[i]
		_, _, own, _, _ := m.Algorithm.Step(m.Of(r.State), f.booking.wordWithout(i, snap.Seen[i]), snap.Now, n, step.NoDelay)
		wait = max(wait, own)
	}
	return wait
}
