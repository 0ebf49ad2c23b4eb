package redislimit

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/gate"
)

// recheckInterval is the longest that a waiter sleeps at a stretch. Nothing tells it of another
// machine's Refund, or of a new answer from ruleFor.
const recheckInterval = time.Second

// line is what a key's waiters share.
type line struct {
	wasReset bool // since the first of them booked, so that its booking is gone
}

// wakeAll has every sleeper look at its rule again.
func (s *store) wakeAll() {
	s.waiters.WakeAll()
}

// wakeAfterReset has the key's sleeper book again.
func (s *store) wakeAfterReset(id string) {
	queue := s.waiters.Find(id)
	queue.With(func(l *line) { l.wasReset = true })
	queue.Wake()
}

// WaitN blocks until n units pass for key, or ctx ends. It fails at once with [sluice.ErrNeverFits] or
// [sluice.ErrWouldMissDeadline] when waiting is of no use.
//
// A process's waiters on a key go in arrival order, and only the first of them calls Redis. On a
// bucket it books its turn, so no Take on any machine can starve it. A cancelled waiter gives its
// booking back, unless another machine's waiter has booked behind it. On a window or an All the first
// waiter asks again when there is room, and may find it taken.
func (s *store) WaitN(ctx context.Context, key string, n int64) error {
	w := waiter{store: s, key: key, id: keyID(key), n: n}

	// While nobody queues, callers go to Redis side by side. Behind a queue they only look, to fail early.
	first := verbTake
	if s.waiters.Find(w.id) != nil {
		first = verbPeek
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
		passed, retryAfter, err := w.try(ctx, verbTake)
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
	queue   *gate.Queue[line] // set once it is first in line
}

func (w *waiter) sleep(ctx context.Context, d time.Duration) error {
	_, err := w.queue.Sleep(ctx, min(d, recheckInterval))
	return err
}

// wasReset reports whether the key was reset since it was last asked.
func (w *waiter) wasReset() (was bool) {
	w.queue.With(func(l *line) { was, l.wasReset = l.wasReset, false })
	return was
}

// try makes one attempt. At the head of the queue that may book a turn, and sleep until it.
func (w *waiter) try(ctx context.Context, verb verb) (passed bool, retryAfter time.Duration, err error) {
	p, err := w.begin(ctx, w.key)
	if err != nil {
		return false, 0, err
	}
	if !p.fits(w.n) {
		return false, 0, sluice.ErrNeverFits
	}
	deadline, hasDeadline := ctx.Deadline()
	if w.n == 0 || (verb == verbPeek && !hasDeadline) {
		return w.n == 0, 0, nil
	}
	timeLeft := func() time.Duration {
		if hasDeadline {
			return time.Until(deadline)
		}
		return sluice.Never
	}

	req := request{verb: verb, n: w.n, atOnce: true}
	if w.queue != nil && p.loneBucket() != nil {
		w.wasReset()
		req.patience = max(timeLeft(), 0)
	}
	d, err := w.byRedis(ctx, p, &req)
	if errors.Is(err, ErrUnavailable) {
		d, err = w.byPolicy(ctx, p, verb, err)
	}
	if err == nil && !d.Allowed && d.RetryAfter > max(timeLeft(), 0) {
		err = sluice.ErrWouldMissDeadline
	}
	return err == nil && d.Allowed && verb == verbTake, d.RetryAfter, err
}

// byRedis makes an attempt, and sleeps out the turn that it books, if any. A turn that is given up is
// a refusal with no wait.
func (w *waiter) byRedis(ctx context.Context, p *plan, req *request) (d sluice.Decision, err error) {
	if req.verb == verbTake {
		// Only Close takes the write lock, and it may be waiting for the ruleFor that made this call.
		if !w.booking.TryRLock() {
			return d, ErrClosed
		}
		defer w.booking.RUnlock()
		if w.closed.Load() {
			return d, ErrClosed
		}
	}
	var paid receipt
	if err = w.decide(ctx, p, w.id, req, &d, &paid); err != nil || paid.booked() == 0 {
		return d, err
	}
	if d.Allowed, err = w.awaitTurn(ctx, p, paid.booked()); !d.Allowed {
		w.unbook(p, w.id, w.n, paid)
	}
	return d, err
}

// dismissWaiters wakes every sleeper, who must find the store closed, and waits until their bookings
// are back.
func (s *store) dismissWaiters() {
	s.beginClosing()
	s.wakeAll()
	s.booking.Lock()
	defer s.booking.Unlock()
	s.abandoned.Wait()
}

// awaitTurn sleeps until a booking is due. It stops early if the rule changes or the key is reset.
func (w *waiter) awaitTurn(ctx context.Context, booked *plan, wait time.Duration) (bool, error) {
	// Close waits for this booking, and must not wait for a slow ruleFor as well.
	lookup, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(w.closing, cancel)()
	for due := time.Now().Add(wait); time.Now().Before(due); {
		p, err := w.begin(lookup, w.key)
		if w.closed.Load() {
			return false, ErrClosed
		}
		if err != nil || !p.sameAs(booked) || w.wasReset() {
			return false, cmp.Or(ctx.Err(), err)
		}
		if err := w.sleep(ctx, time.Until(due)); err != nil {
			return false, err
		}
	}
	return true, nil
}

// byPolicy makes an attempt that Redis could not answer.
func (w *waiter) byPolicy(ctx context.Context, p *plan, verb verb, cause error) (sluice.Decision, error) {
	if w.policy != ReturnError && (verb == verbPeek || w.policy == FallBack && w.queue == nil) {
		return sluice.Decision{}, nil // on to the queue
	}
	if w.policy != FallBack {
		return w.askPolicy(ctx, p, w.key, request{n: w.n}, nil, cause)
	}
	covered := w.link.whileCovered(w.prefix + w.id)
	if covered == nil {
		return sluice.Decision{}, nil // Redis is back already
	}
	w.fallbacks.Add(1)
	local, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(covered, cancel)()
	switch err := w.local.WaitN(local, w.key, w.n); {
	case errors.Is(err, sluice.ErrNeverFits): // too large for this machine's share, but not for the rule
		return sluice.Decision{RetryAfter: outageRetry}, nil
	case err != nil && covered.Err() != nil:
		return sluice.Decision{}, nil // to try again, or to hear of Close
	default:
		return sluice.Decision{Allowed: err == nil}, err
	}
}

// booked returns how long a waiter must sleep for the turn that it has paid for.
func (r receipt) booked() time.Duration {
	if r.reply == "" || r.lease != nil {
		return 0
	}
	return r.reply.after(0).duration(r.reply.wait(0))
}

// unbook gives back what a waiter paid. If that fails the charge stays, which errs on the safe side.
func (s *store) unbook(p *plan, id string, n int64, paid receipt) {
	req := request{verb: verbUndo, n: n, undoes: paid.reply}
	if paid.booked() > 0 {
		req.verb = verbUnbook
	}
	_ = s.credit(context.Background(), p, id, &req)
}
