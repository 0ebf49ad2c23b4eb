package redislimit

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/redislimit/internal/conn"
	"github.com/sluice/sluice/redislimit/internal/script"
)

// outageRetry is the RetryAfter of a request that is refused only because Redis is unavailable.
const outageRetry = time.Second

// inDoubt reports whether a call that failed with err may have made a charge.
func (c *call) inDoubt(err error) bool {
	return errors.Is(err, conn.ErrInDoubt) && c.N > 0 && (c.Verb == script.Charge || c.Verb == script.Take && c.rule.Fits(c.N))
}

// askPolicy answers a take or a peek that Redis could not.
func (s *store) askPolicy(c *call, cause error) (d sluice.Decision, err error) {
	s.fallbacks.Add(1)
	inDoubt := c.inDoubt(cause)
	switch {
	case s.policy == ReturnError:
		err = cause
	case s.policy != FallBack || errors.Is(cause, conn.ErrOverloaded):
		// Were an overload answered from local memory, enough requests at once would get past any limit.
		d = fixedDecision(c, s.policy == AdmitAll)
	default:
		s.withEstimate(c, func(r *record, now time.Duration) {
			if d = r.Decide(&c.Request, inDoubt); d.Allowed && c.Verb == script.Take {
				r.noteCharge(c.N, inDoubt)
				c.local = localCharge{r, r.resets, now}
			}
		})
	}
	if d.Degraded = err == nil; inDoubt {
		s.awaitOutcome(*c, d.Allowed)
	}
	return d, err
}

// localCharge is a charge that the fallback made.
type localCharge struct {
	record *record
	resets int
	at     time.Duration
}

func (r *record) noteCharge(n int64, inDoubt bool) {
	if r.charged = plus(r.charged, n); inDoubt {
		r.awaited++
	}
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

func (s *store) chargePolicy(c *call, cause error) (wait time.Duration, _ error) {
	s.fallbacks.Add(1)
	switch inDoubt := c.inDoubt(cause); s.policy {
	case FallBack:
		s.withEstimate(c, func(r *record, _ time.Duration) {
			wait = r.Charge(c.N, inDoubt)
			r.noteCharge(c.N, inDoubt)
		})
		if inDoubt {
			s.awaitOutcome(*c, true)
		}
		return wait, nil
	case AdmitAll:
		return 0, nil
	case RefuseAll:
		return outageRetry, nil
	default:
		return 0, cause
	}
}

// giveBackPolicy takes a refund or an undo that Redis could not. One that may have run is not sent again. The
// policies that keep no state can only return the error.
func (s *store) giveBackPolicy(c *call, cause error) error {
	s.fallbacks.Add(1)
	switch inDoubt := errors.Is(cause, conn.ErrInDoubt); {
	case s.policy != FallBack:
		return cause
	case inDoubt:
		if c.Verb == script.Refund {
			s.withEstimate(c, func(r *record, now time.Duration) {
				r.GiveBack(c.N, c.N, now)
				r.charged = max(r.charged-c.N, 0)
			})
		}
		c.id, c.late = strings.Clone(c.id), true
		go s.finishLate([]call{*c})
	case c.Verb == script.Refund:
		s.withEstimate(c, func(r *record, now time.Duration) { r.giveBack(c.N, c.N, now) })
	default:
		s.sendLater(c)
	}
	return nil
}

// giveBackLocal returns n units of a charge that the fallback made, unless the key was reset since.
func (s *store) giveBackLocal(c *call, n int64) {
	s.withEstimate(c, func(r *record, _ time.Duration) {
		if r == c.local.record && r.resets == c.local.resets {
			r.giveBack(n, c.N, c.local.at)
		}
	})
	s.reconcileKey(context.Background(), c.id)
	s.refusals.invalidate(c.id)
	s.waiters.Find(c.id).Wake()
}

// resetLocal makes a key new to the fallback. If Redis was not reset, it is given back what this machine has
// charged the key during the outage.
func (s *store) resetLocal(id string, inRedis bool) {
	f, now := s.fallback, s.clock.Now()
	if f == nil {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	r := f.records[id]
	if r == nil {
		return
	}
	if inRedis {
		f.queued -= len(r.queue)
		r.ledger = ledger{awaited: r.awaited}
	} else {
		r.Advance(r.Rule(), int64(s.Machines()), now)
		r.giveBack(r.charged, r.charged, now)
		f.unsent[r.id] = r
	}
	r.Estimate, r.asOf = script.NewEstimate(r.Rule(), r.Offset()), now
	r.resets++
}
