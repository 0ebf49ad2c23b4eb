package sluice

// Waiters on a key take turns at a gate. The one whose turn it is sleeps until the windows have room,
// books its units on the buckets, which puts them in debt and so holds Allow off, sleeps until those
// units are earned, and then takes from the windows.

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/step"
)

type waiters[K comparable] struct {
	gate.Gate[K, turn]

	// maxSleep, if set, is how often a sleeper looks its rule up again.
	maxSleep time.Duration

	// changing is held to change a rule, and shared to work on a turn. So a change finds every booking
	// whole, and may lock a queue although it holds the lock of the state.
	changing sync.RWMutex
}

func (w *waiters[K]) with(q *gate.Queue[turn], f func(*turn)) {
	if q != nil {
		w.changing.RLock()
		defer w.changing.RUnlock()
		q.With(f)
	}
}

// turn is what a key's queue keeps for the waiter at its head, and hands on to the next.
type turn struct {
	booking booking
	pace    pace
}

// request is one call of WaitN.
type request struct {
	n        int64
	deadline time.Time     // zero for none
	queued   bool          // it waited for its turn
	reached  time.Duration // the time that it has slept until, whatever a manual clock says
}

func (w *request) check(p *plan) error {
	if w.n < 0 || w.n > p.capacity {
		return fmt.Errorf("%w: n is %d, and %v takes 0 to %d", ErrNeverFits, w.n, p.rule, p.capacity)
	}
	return nil
}

func (w *request) meets(wait time.Duration) error {
	if wait > 0 && !w.deadline.IsZero() && wait >= time.Until(w.deadline) {
		return fmt.Errorf("%w: it would take %v or more", ErrWouldMissDeadline, wait)
	}
	return nil
}

// wait is WaitN for a request that could not simply pass. First is the key's row, for reading only;
// find returns one that may be charged.
func (w *waiters[K]) wait(ctx context.Context, key K, n int64, first row, find func() (row, error)) (err error) {
	req := request{n: n}
	if err := req.check(first.plan); err != nil || n == 0 {
		return err
	}
	var hasDeadline bool
	if req.deadline, hasDeadline = ctx.Deadline(); hasDeadline {
		w.with(w.Find(key), func(t *turn) { err = req.meets(t.soonest(first, n)) })
		if err != nil {
			return err
		}
	}

	q, queued, err := w.Enter(ctx, key)
	if err != nil {
		return err
	}
	req.queued = queued
	served, linger := false, false
	defer func() {
		if !served {
			w.with(q, func(t *turn) { t.booking.cancel(); t.pace = pace{} })
		}
		w.Leave(key, q, linger)
	}()

	for ctx.Err() == nil {
		r, err := find()
		if err != nil {
			return err
		}
		var sleep time.Duration
		w.with(q, func(t *turn) {
			served, sleep, err = t.advance(r, &req)
			linger = served && t.pace.behind()
		})
		if served || err != nil {
			return err
		}
		if sleep == 0 {
			continue
		}
		sleep = min(sleep, cmp.Or(w.maxSleep, Never))
		slept, err := q.Sleep(ctx, sleep)
		if err != nil {
			return err
		}
		if slept {
			req.reached += sleep
		}
	}
	return ctx.Err()
}

// advance takes a request as far as it can go now. If it is not served, call again after the sleep.
func (t *turn) advance(r row, req *request) (served bool, sleep time.Duration, err error) {
	p, b := r.plan, &t.booking
	var snap snapshot
	if !snap.load(&r) {
		r.follow()
		return false, 0, nil
	}
	if b.open() && b.row.plan != p {
		// A change of rule leaves a booking behind if it was already due, or if its key was dropped at the cap.
		served, *b = b.due <= max(snap.now, req.reached) && !b.row.plan.hasWindows(), booking{}
		return served, 0, nil
	}
	if err := req.check(p); err != nil {
		return false, 0, err
	}
	var windows, whole tally
	if !r.look(&windows, &snap, req.n, step.Peek, isBucket) {
		return false, 0, nil
	}

	switch {
	case b.open():
		b.hasten(p, &snap)
	case windows.refused:
		t.pace = pace{}
		r.look(&whole, &snap, req.n, step.Prompt, nil)
		return false, windows.wait, req.meets(whole.wait)
	default:
		start := t.pace.start(p, snap.now, req.queued)
		if !b.book(r, req.n, start) {
			return false, 0, nil
		}
		req.reached = snap.now
		t.pace.booked(start, b.due)
	}
	req.reached = max(req.reached, snap.now)
	if left := b.due - req.reached; left > 0 {
		return false, left, req.meets(left)
	}

	if !windows.refused && r.chargeEach(&windows, &snap, req.n, step.Take, isBucket, new(receipt)) && !windows.refused {
		t.pace.served(p, b.due, snap.now)
		*b = booking{}
		return true, 0, nil
	}
	b.cancel()
	return false, 0, nil
}

// soonest returns a wait that a request could not beat even if everybody ahead of it gave up.
func (t *turn) soonest(r row, n int64) (wait time.Duration) {
	var snap snapshot
	if !snap.load(&r) || t.booking.open() && t.booking.row.plan != r.plan {
		return 0
	}
	for i := range r.plan.members {
		m := &r.plan.members[i]
		_, _, own, _ := m.algorithm.Step(m.of(r.state), t.booking.without(i, m, snap.seen[i]), snap.now, n, step.Prompt)
		wait = max(wait, own)
	}
	return wait
}

func isBucket(m *member) bool { return m.meter != nil && m.meter.Bookable() }

func (p *plan) hasWindows() bool {
	return slices.ContainsFunc(p.members, func(m member) bool { return !isBucket(&m) })
}
