// Package promlimit measures a [sluice.Store] for Prometheus. Its series are labelled by limiter
// and never by key, so their number does not grow with the clients.
package promlimit

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/puzpuzpuz/xsync/v3"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/admit"
	"github.com/sluice/sluice/internal/clock"
)

// Store is a [sluice.ReceiptStore] that measures the calls to another store, and the
// [prometheus.Collector] of those measurements.
type Store struct {
	inner sluice.Store
	clock *clock.Clock

	allowed, refused                  *xsync.Counter
	undone                            prometheus.Counter
	waits                             prometheus.Histogram
	waitErrors                        prometheus.Counter
	take, peek, charge, refund, reset operation

	collectors []prometheus.Collector
}

// operation holds the series of one method.
type operation struct {
	times  *histogram
	errors prometheus.Counter
}

// Wrap measures store under the label limiter=name, and registers the result with registerer unless
// that is nil. Each name can be registered once.
func Wrap(store sluice.Store, name string, registerer prometheus.Registerer) (*Store, error) {
	if store == nil {
		return nil, errors.New("promlimit: the Store is nil")
	}
	s, err := newStore(store, name)
	if err == nil && registerer != nil {
		err = registerer.Register(s)
	}
	if err != nil {
		return nil, fmt.Errorf("promlimit: limiter %q: %w", name, err)
	}
	return s, nil
}

// Take counts as a decision.
func (s *Store) Take(ctx context.Context, key string, n int64) (sluice.Decision, error) {
	c := s.begin(ctx)
	decision, err := s.inner.Take(ctx, key, n)
	s.decided(ctx, c, decision.Allowed, err)
	return decision, err
}

// TakeWithReceipt counts as a decision. Its Settle is timed as a charge or a refund.
func (s *Store) TakeWithReceipt(ctx context.Context, key string, n int64) (sluice.Decision, sluice.Receipt, error) {
	c := s.begin(ctx)
	decision, receipt, err := sluice.TakeWithReceipt(ctx, s.inner, key, n)
	if s.decided(ctx, c, decision.Allowed, err); !decision.Allowed {
		return decision, receipt, err
	}
	return decision, sluice.NewReceipt(func(ctx context.Context, cost int64) error {
		c, op := s.begin(ctx), &s.refund
		if cost > n {
			op = &s.charge
		} else if cost == 0 {
			s.undone.Inc()
		}
		return s.finish(ctx, op, c, receipt.Settle(ctx, cost))
	}), err
}

// CountRefusal counts a request that was refused on the store's behalf. httplimit and grpclimit call it when
// the store would allow a request, but only with too long a Delay.
func (s *Store) CountRefusal() { s.refused.Inc() }

// Remote forwards [sluice.IsRemote].
func (s *Store) Remote() bool { return sluice.IsRemote(s.inner) }

// Peek does not count as a decision, so [sluice.TakeAll], which peeks first, counts only once.
func (s *Store) Peek(ctx context.Context, key string, n int64) (sluice.Decision, error) {
	c := s.begin(ctx)
	decision, err := s.inner.Peek(ctx, key, n)
	return decision, s.finish(ctx, &s.peek, c, err)
}

// WaitN counts as a decision unless its context ends first. Its time, mostly sleep, has its own
// histogram.
func (s *Store) WaitN(ctx context.Context, key string, n int64) error {
	began := s.clock.Now()
	err := s.inner.WaitN(ctx, key, n)
	s.waits.Observe(max(0, s.clock.Now()-began).Seconds())
	switch {
	case err == nil:
		s.allowed.Inc()
	case errors.Is(err, sluice.ErrNeverFits), errors.Is(err, sluice.ErrWouldMissDeadline):
		s.refused.Inc()
	case !errors.Is(err, ctx.Err()):
		s.waitErrors.Inc()
	}
	return err
}

// Charge is timed, and does not count as a decision.
func (s *Store) Charge(ctx context.Context, key string, n int64) (time.Duration, error) {
	c := s.begin(ctx)
	wait, err := s.inner.Charge(ctx, key, n)
	return wait, s.finish(ctx, &s.charge, c, err)
}

// Refund is timed, and does not count as a decision.
func (s *Store) Refund(ctx context.Context, key string, n int64) error {
	c := s.begin(ctx)
	return s.finish(ctx, &s.refund, c, s.inner.Refund(ctx, key, n))
}

// Reset is timed, and does not count as a decision.
func (s *Store) Reset(ctx context.Context, key string) error {
	c := s.begin(ctx)
	return s.finish(ctx, &s.reset, c, s.inner.Reset(ctx, key))
}

func (s *Store) decided(ctx context.Context, c call, allowed bool, err error) {
	switch {
	case s.finish(ctx, &s.take, c, err) != nil:
	case allowed:
		s.allowed.Inc()
	default:
		s.refused.Inc()
	}
}

// call is the start of one call to the inner store.
type call struct {
	began  time.Duration
	ctxErr error
}

func (s *Store) begin(ctx context.Context) call { return call{s.clock.Now(), ctx.Err()} }

// finish records a call and returns its err.
func (s *Store) finish(ctx context.Context, op *operation, c call, err error) error {
	op.times.observe(s.clock.Now() - c.began)
	if err != nil && admit.IsStoreFailure(ctx, c.ctxErr, err) {
		op.errors.Inc()
	}
	return err
}
