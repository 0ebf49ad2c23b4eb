package redislimit

import (
	"context"
	"strings"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/redislimit/internal/conn"
	"github.com/sluice/sluice/redislimit/internal/script"
)

// leaseOf returns the key's latest lease, which may have ended, or nil.
func (s *store) leaseOf(id string) *lease {
	if s.leases != nil {
		if k, _ := s.leases.get(id); k != nil {
			return k.lease.Load()
		}
	}
	return nil
}

// fromLease answers a take or a peek from the key's lease, if that holds enough.
func (s *store) fromLease(c *call, now time.Duration, d *sluice.Decision) bool {
	l := s.leaseOf(c.id)
	if !l.valid(c.rule, now) {
		return false
	}
	left := l.left.Load()
	ok := left >= c.N
	if c.Verb == script.Take {
		left, ok = l.spend(c.N)
	}
	if ok {
		// Other machines have gone on taking, so the bucket is not credited with the time since the grant.
		d.Allowed, d.Remaining, d.ResetAfter, d.MoreAfter, d.Rule = true, l.remaining+left, l.resetAfter, l.moreAfter, c.rule.Smallest
		c.reply, c.lease = l.charge.reply, l
	}
	return ok
}

// pauseIfNearlyEmpty returns a reply that refuses a hot key for a short while, if its bucket is nearly
// empty. Asking for units as they are regained would cost a call for every few; after a pause there are
// enough to lease. The pause is too short for the bucket to overflow, so no unit is lost.
func pauseIfNearlyEmpty(c *call, reply script.Reply) (_ script.Reply, paused bool) {
	pause := min(leaseTerm/10, c.rule.RefillTime(c.rule.Capacity)/(2*leaseShare)).Truncate(time.Microsecond)
	if regainsSeveral := 2*c.rule.RefillTime(c.N) < pause; !regainsSeveral {
		return reply, false
	}
	return c.rule.Postpone(c.N, reply, pause)
}

// endRenewal publishes the lease that the reply grants, if any, and returns its units. It does nothing if
// k is nil.
func (s *store) endRenewal(k *leasedKey, c *call, reply script.Reply) int64 {
	if k == nil {
		return 0
	}
	if !reply.Granted() || reply.Copies() == 1 {
		k.publish(nil)
		return 0
	}
	d := c.rule.Decide(&script.Request{}, reply, true)
	l := &lease{charge: *c, granted: (reply.Copies() - 1) * c.N, received: s.clock.Now(), remaining: d.Remaining, resetAfter: d.ResetAfter, moreAfter: d.MoreAfter}
	l.charge.id, l.charge.reply, l.charge.sent = strings.Clone(c.id), reply, conn.Pending{}
	l.left.Store(l.granted)
	k.publish(l)
	time.AfterFunc(leaseTerm, func() {
		k.mu.Lock()
		defer k.mu.Unlock()
		s.closeLease(k, l, s.clock.Now())
	})
	return l.granted
}

// returnUnspent sends the undo of a lease's units, unless the bucket has regained them anyway. Nobody need
// wait for it: if it fails, the units stay charged, which errs on the safe side.
func (s *store) returnUnspent(l *lease, units int64) conn.Pending {
	now := s.clock.Now()
	if units == 0 || l.charge.rule.RefillTime(units) < (now-l.received).Truncate(time.Microsecond) {
		return conn.Pending{}
	}
	undo := l.charge.undo(units)
	undo.Took = units
	s.send(context.Background(), undo, now)
	return undo.sent
}

// returnLeases closes every lease, and waits until the unspent units are back.
func (s *store) returnLeases() {
	if s.leases == nil {
		return
	}
	var returns []conn.Pending
	for k := range s.leases.values {
		if l := k.lease.Load(); l != nil {
			unspent, _ := l.close()
			returns = append(returns, s.returnUnspent(l, unspent))
		}
	}
	for _, sent := range returns {
		_, _ = sent.Result()
	}
}
