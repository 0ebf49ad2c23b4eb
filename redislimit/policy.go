package redislimit

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/redislimit/internal/script"
)

// outageRetry is the RetryAfter of a request that is refused only because Redis is unavailable.
const outageRetry = time.Second

// fallback is the store in local memory that answers under the policy FallBack.
type fallback interface {
	sluice.Store
	AllowN(ctx context.Context, key string, n int64) (bool, error)
}

// askPolicy answers a take or a peek that Redis could not.
func (s *store) askPolicy(ctx context.Context, key string, c *call, undo *sluice.Receipt, cause error) (d sluice.Decision, err error) {
	s.fallbacks.Add(1)
	switch {
	case s.policy == ReturnError:
		return d, cause
	case s.policy != FallBack:
		return fixedDecision(c, s.policy == AdmitAll), nil
	case c.Verb == script.Peek:
		d, err = s.fallback.Peek(ctx, key, c.N)
	case c.NoDelay:
		d.Allowed, err = s.fallback.AllowN(ctx, key, c.N)
	case undo != nil:
		d, *undo, err = sluice.TakeWithReceipt(ctx, s.fallback, key, c.N)
	default:
		d, err = s.fallback.Take(ctx, key, c.N)
	}
	if d.RetryAfter == sluice.Never && c.rule.Fits(c.N) {
		d.RetryAfter = outageRetry // too large for this machine's share, but not for the rule
	}
	return d, err
}

// fixedDecision is the answer of AdmitAll or RefuseAll, which know nothing of the key.
func fixedDecision(c *call, admit bool) sluice.Decision {
	d := sluice.Decision{Rule: c.rule.Smallest}
	if admit {
		d.Remaining = c.rule.Capacity
	}
	switch {
	case !c.rule.Fits(c.N):
		d.RetryAfter = sluice.Never
	case admit || c.N == 0:
		d.Allowed = true
	default:
		d.RetryAfter = outageRetry
	}
	return d
}

func (s *store) chargePolicy(ctx context.Context, key string, n int64, cause error) (time.Duration, error) {
	s.fallbacks.Add(1)
	switch s.policy {
	case FallBack:
		return s.fallback.Charge(ctx, key, n)
	case AdmitAll:
		return 0, nil
	case RefuseAll:
		return outageRetry, nil
	default:
		return 0, cause
	}
}

// fallsBack reports whether a Refund or a Reset that ended with err goes to the fallback. The other
// policies keep no state, so they can only return the error.
func (s *store) fallsBack(err error) bool {
	if !errors.Is(err, ErrUnavailable) {
		return false
	}
	s.fallbacks.Add(1)
	return s.policy == FallBack
}

// reportOutage is called with the cause when an outage begins, and with nil when it ends.
func (s *store) reportOutage(cause error) {
	logger := cmp.Or(s.logger, slog.Default())
	if cause == nil {
		logger.Info("redislimit: Redis is back, and decides again", "limiter", s.name)
	} else {
		logger.Error("redislimit: Redis is unavailable, and the failure policy decides", "limiter", s.name, "error", cause)
	}
	if s.hook != nil {
		s.hook(cause)
	}
}
