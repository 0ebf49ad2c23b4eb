package redislimit

import (
	"context"
	"time"

	"github.com/sluice/sluice"
)

// outageRetry is the RetryAfter of a request that is refused only because Redis is away.
const outageRetry = time.Second

// askPolicy answers a take or a peek that Redis could not.
func (s *store) askPolicy(ctx context.Context, p *plan, key string, req request, undo *sluice.Undo, cause error) (d sluice.Decision, err error) {
	s.fallbacks.Add(1)
	switch {
	case s.policy == ReturnError:
		return d, cause
	case s.policy != FallBack:
		return p.blindDecision(req.n, s.policy == AdmitAll), nil
	case req.verb == verbPeek:
		d, err = s.local.Peek(ctx, key, req.n)
	case undo != nil:
		d, *undo, err = sluice.TakeWithUndo(ctx, s.local, key, req.n)
	default:
		d, err = s.local.Take(ctx, key, req.n)
	}
	if d.RetryAfter == sluice.Never && p.fits(req.n) {
		d.RetryAfter = outageRetry // too large for this machine's share, but not for the rule
	}
	return d, err
}

// blindDecision answers with no knowledge of the key, in the name of the rule's smallest member.
func (p *plan) blindDecision(n int64, admit bool) (d sluice.Decision) {
	for i := range p.members {
		if p.members[i].capacity == p.capacity {
			d.Rule = p.members[i].rule
			break
		}
	}
	if admit {
		d.Remaining = p.capacity
	}
	switch {
	case !p.fits(n):
		d.RetryAfter = sluice.Never
	case admit || n == 0:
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
		return s.local.Charge(ctx, key, n)
	case AdmitAll:
		return 0, nil
	case RefuseAll:
		return outageRetry, nil
	default:
		return 0, cause
	}
}

// fallsBack counts a Refund or a Reset that Redis could not take, and reports whether there is a local
// store to take it. The other policies keep no state, so all they can do is say that it was lost.
func (s *store) fallsBack() bool {
	s.fallbacks.Add(1)
	return s.policy == FallBack
}
