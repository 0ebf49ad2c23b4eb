package sluice

// Waiters on a key take turns at a gate. The one whose turn it is sleeps until the windows have room,
// books its units on the buckets, which puts them in debt and so holds Allow off, sleeps until those
// units are earned, and then takes from the windows.

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/internal/step"
)

type waiters[K comparable] struct{ gate.Gate[K, turn] }

// turn is what a key's queue keeps for the waiter at its head, and hands on to the next.
type turn struct {
	booking booking
	pace    pace
}

// request is one call of WaitN.
type request struct {
	n        int64
	deadline time.Time // zero for none
	queued   bool      // it waited for its turn
	slept    bool      // its last sleep ran to the end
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
		w.Find(key).With(func(t *turn) { err = req.meets(t.soonest(first, n)) })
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
			q.With(func(t *turn) { t.booking.cancel(); t.pace = pace{} })
		}
		w.Leave(key, q, linger)
	}()

	for ctx.Err() == nil {
		r, err := find()
		if err != nil {
			return err
		}
		var sleep time.Duration
		q.With(func(t *turn) {
			served, sleep, err = t.advance(r, &req)
			linger = served && t.pace.behind()
		})
		if served || err != nil {
			return err
		}
		if sleep > 0 {
			if req.slept, err = q.Sleep(ctx, sleep); err != nil {
				return err
			}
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
		// The rule changed with the booking made, which now counts as used. If it is due, it stands.
		served, *b = b.due <= snap.now && !b.row.plan.hasWindows(), booking{}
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
		req.slept = false
		t.pace.booked(start, b.due)
	}
	if left := b.due - snap.now; left > 0 && !req.slept {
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

// around runs a change to one key's state or rule. The sleeper's booking is given back before, since
// the change would count it as used, and the sleeper books again after.
func (w *waiters[K]) around(key K, change func()) {
	w.Find(key).With((*turn).release)
	change()
	w.Find(key).Kick()
}

// aroundAll is around for a change to every key.
func (w *waiters[K]) aroundAll(change func()) {
	for _, q := range w.All {
		q.With((*turn).release)
	}
	change()
	for _, q := range w.All {
		q.Kick()
	}
}

// release cancels a booking that is not yet due. One that is due only waits for a late timer.
func (t *turn) release() {
	if b := &t.booking; b.open() && b.due > b.row.plan.clock.Now() {
		b.cancel()
	}
	t.pace = pace{}
}

func isBucket(m *member) bool { return m.meter != nil && m.meter.Bookable() }

func (p *plan) hasWindows() bool {
	return slices.ContainsFunc(p.members, func(m member) bool { return !isBucket(&m) })
}
