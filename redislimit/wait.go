package redislimit

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/redislimit/internal/script"
)

// recheckInterval is the longest that a waiter sleeps at a time. Nothing tells it of another machine's
// Refund, or of a new answer from ruleFor.
const recheckInterval = time.Second

// queueState is what a key's waiters share.
type queueState struct {
	wasReset bool // the key was reset after the first waiter booked, so its booking is gone
}

// Wait is WaitN for one unit.
func (s *store) Wait(ctx context.Context, key string) error { return s.WaitN(ctx, key, 1) }

// WaitN blocks until n units pass for key, or ctx ends. It fails at once with [sluice.ErrNeverFits] or
// [sluice.ErrWouldMissDeadline] when waiting is of no use.
//
// A process's waiters on a key go in arrival order, and only the first of them calls Redis. On a
// bucket it books its units ahead, so no Take on any machine can starve it. A cancelled waiter gives its
// booking back, unless another machine's waiter has booked behind it. On a window or an All the first
// waiter asks again when there is room, and may find it taken.
func (s *store) WaitN(ctx context.Context, key string, n int64) error {
	w := waiter{store: s, key: key, id: keyID(key), n: n}

	// With no queue, callers go to Redis concurrently. Behind a queue they only peek, to fail early.
	first := script.Take
	if s.waiters.Find(w.id) != nil {
		first = script.Peek
	}
	if passed, _, err := w.try(ctx, first); passed || err != nil {
		return err
	}

	w.id = strings.Clone(w.id) // the queue may outlive this call
	queue, _, err := s.waiters.Enter(ctx, w.id)
	if err != nil {
		return err
	}
	defer s.waiters.Leave(w.id, queue, false)
	for w.queue = queue; ; {
		passed, retryAfter, err := w.try(ctx, script.Take)
		if passed || err != nil {
			return err
		}
		if err := w.sleep(ctx, retryAfter); err != nil {
			return err
		}
	}
}

type waiter struct {
	*store
	key, id string
	n       int64
	queue   *gate.Queue[queueState] // set once it is first in the queue
}

func (w *waiter) sleep(ctx context.Context, d time.Duration) error {
	_, err := w.queue.Sleep(ctx, min(d, recheckInterval))
	return err
}

// wasReset reports whether the key was reset since the last call of this method.
func (w *waiter) wasReset() (was bool) {
	w.queue.With(func(q *queueState) { was, q.wasReset = q.wasReset, false })
	return was
}

// try makes one attempt. For the first in the queue, that may be to book the units and sleep until they are due.
func (w *waiter) try(ctx context.Context, verb script.Verb) (passed bool, retryAfter time.Duration, err error) {
	rule, err := w.begin(ctx, w.key, verb)
	if err != nil {
		return false, 0, err
	}
	if !rule.Fits(w.n) {
		return false, 0, sluice.ErrNeverFits
	}
	if w.n == 0 || (verb == script.Peek && timeLeft(ctx) == sluice.Never) {
		return w.n == 0, 0, nil
	}

	c := &call{Request: script.Request{Verb: verb, N: w.n, NoDelay: true}, rule: rule, id: w.id, waiter: true}
	if w.queue != nil && rule.IsBucket() {
		w.wasReset()
		c.Patience = timeLeft(ctx)
	}
	d, err := w.tryRedis(ctx, c)
	if errors.Is(err, ErrUnavailable) {
		d, err = w.askPolicy(c, err)
	}
	if err == nil && !d.Allowed && d.RetryAfter > timeLeft(ctx) {
		err = sluice.ErrWouldMissDeadline
	}
	return err == nil && d.Allowed && verb == script.Take, d.RetryAfter, err
}

func timeLeft(ctx context.Context) time.Duration {
	if deadline, ok := ctx.Deadline(); ok {
		return max(time.Until(deadline), 0)
	}
	return sluice.Never
}

// tryRedis makes an attempt, and sleeps until its booking is due, if it makes one. A booking that is given
// up is a refusal with no wait.
func (w *waiter) tryRedis(ctx context.Context, c *call) (d sluice.Decision, err error) {
	if c.Verb == script.Take {
		// Only Close takes the write lock, and it may be waiting for the ruleFor that made this call.
		if !w.bookings.TryRLock() {
			return d, ErrClosed
		}
		defer w.bookings.RUnlock()
		if w.closed.Load() {
			return d, ErrClosed
		}
	}
	if err = w.decide(ctx, c, &d); err != nil || c.bookedWait() == 0 {
		return d, err
	}
	if d.Allowed, err = w.awaitBooking(ctx, c); !d.Allowed {
		_ = w.giveBack(c.unbooking()) // If that fails the charge stays, which errs on the safe side.
	}
	return d, err
}

// bookedWait returns how long a waiter must sleep for the units that it has been charged.
func (c *call) bookedWait() time.Duration {
	if c.reply == "" || c.Patience == 0 || c.lease != nil {
		return 0
	}
	return c.rule.BookedWait(c.reply)
}

// awaitBooking sleeps until a booking is due. It stops early if the rule changes or the key is reset.
func (w *waiter) awaitBooking(ctx context.Context, c *call) (due bool, _ error) {
	// Close waits for this booking, and must not wait for a slow ruleFor as well.
	lookup, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(w.closing, cancel)()
	for until := time.Now().Add(c.bookedWait()); time.Now().Before(until); {
		rule, err := w.begin(lookup, w.key, c.Verb)
		if w.closed.Load() {
			return false, ErrClosed
		}
		if err != nil || !rule.Same(c.rule) || w.wasReset() {
			return false, cmp.Or(ctx.Err(), err)
		}
		if err := w.sleep(ctx, time.Until(until)); err != nil {
			return false, err
		}
	}
	return true, nil
}

// unbooking returns the call that gives back all that c was charged.
func (c *call) unbooking() *call {
	undo := c.undo(c.N)
	if c.bookedWait() > 0 {
		undo.Verb = script.Unbook
	}
	return undo
}

// stopWaiters wakes every waiter, which finds the store closed, and waits until their bookings are back.
func (s *store) stopWaiters() {
	s.beginClosing()
	s.waiters.WakeAll()
	s.bookings.Lock()
	defer s.bookings.Unlock()
	s.abandoned.Wait()
}
