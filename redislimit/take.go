package redislimit

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/redislimit/internal/script"
)

// ask answers a take or a peek. The Decision is filled in place, since copying it through each layer would
// double the cost of a leased take.
func (s *store) ask(ctx context.Context, key string, c *call, d *sluice.Decision) (err error) {
	if c.rule, err = s.begin(ctx, key, c.Verb); err != nil {
		return err
	}
	c.id = keyID(key)
	if err = s.decide(ctx, c, d); err != nil && errors.Is(err, ErrUnavailable) {
		*d, err = s.askPolicy(c, err)
	}
	return err
}

// settle is [sluice.Receipt.Settle] for the charge that c made.
func (s *store) settle(ctx context.Context, key string, c *call, cost int64) error {
	if cost >= c.N {
		_, err := s.Charge(ctx, key, cost-c.N)
		return err
	}
	rule, err := s.begin(ctx, key, script.Undo)
	switch n := c.N - cost; {
	case err != nil || !rule.Unchanged(c.rule):
	case c.local.record != nil:
		s.giveBackLocal(c, n)
	case c.reply != "" && (c.lease == nil || !c.lease.putBack(n)):
		return s.giveBack(c.undo(n))
	}
	return err
}

// roundTrip is what a take or a peek has learnt before it calls Redis.
type roundTrip struct {
	leaseAdvice
	cacheMiss
	sent      time.Duration
	refreshes bool // it leads the singleflight that refreshes an expired refusal
}

// decide answers from the first of these that can: the rule alone, a lease, a cached refusal, or Redis.
//
// If another caller is already renewing the key's lease or refreshing its refusal, that answer may serve
// this call too, so it waits and tries again. Otherwise many callers on one key would keep Redis busy.
// It may still need a whole round trip of its own, so it waits for a tenth of the timeout in all.
func (s *store) decide(ctx context.Context, c *call, d *sluice.Decision) error {
	if !c.rule.Stateful() {
		*d = c.rule.Decide(&c.Request, "", false)
		return nil
	}
	leasable := s.leases != nil && c.N > 0 && c.rule.Fits(c.N) && c.rule.IsTokenBucket()
	var waitEnds <-chan time.Time
	for mayWait := true; ; {
		now := s.clock.Now()
		if leasable && s.fromLease(c, now, d) {
			return nil
		}
		miss, hit := s.refusals.lookup(c, now, d)
		if hit {
			return nil
		}

		t := roundTrip{cacheMiss: miss, sent: now}
		if leasable && c.Verb == script.Take {
			t.leaseAdvice = s.adviseOnLease(c, now, mayWait)
		}
		leader := t.retryWhen
		if leader == nil && mayWait && t.expired != nil && c.Verb == script.Take && !c.waiter && !t.hot {
			leader = t.expired.joinRefresh()
			t.refreshes = leader == nil
		}
		if leader == nil {
			return s.fromRedis(ctx, c, &t, d)
		}
		if waitEnds == nil {
			waitEnds = time.After(s.timeout / 10)
		}
		select {
		case <-leader:
		case <-waitEnds:
			mayWait = false
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (s *store) fromRedis(ctx context.Context, c *call, t *roundTrip, d *sluice.Decision) error {
	if t.refreshes {
		defer s.refusals.endRefresh(c.id, t.expired)
	}
	c.Doublings = t.doublings
	s.reconcileKey(ctx, c.id) // Redis must know what the fallback admitted before it admits more.
	s.send(ctx, c, t.sent)
	if err := c.sent.Await(ctx); err != nil {
		s.abandon(*c, t.renews)
		return err
	}
	reply, err := s.read(c, c.sent.Result)
	leased := s.endRenewal(t.renews, c, reply)
	if err != nil {
		return err
	}

	charged := c.Verb == script.Take && c.N > 0 && c.rule.Fits(c.N) && reply.Granted()
	*d = c.rule.Decide(&c.Request, reply, charged)
	if charged {
		c.reply, d.Remaining = reply, d.Remaining+leased
		if !t.refreshes { // Callers must find the expired refusal, and wait, until the new one is there.
			s.refusals.drop(c.id)
		}
	}
	paused := false
	if t.hot && !c.waiter && s.refusals != nil {
		if reply, paused = pauseIfNearlyEmpty(c, reply); paused && !charged {
			*d = c.rule.Decide(&c.Request, reply, false)
		}
	}
	// A refresh that took the last unit caches the refusal that the callers waiting on it would get.
	if paused || !d.Allowed || t.refreshes {
		s.refusals.add(c, t.cacheMiss, reply, t.sent, s.clock.Now())
	}
	return nil
}

// abandon finishes in the background a call whose context has ended. A renewal must end. A waiter's charge is
// taken back, and so is one whose receipt nobody will get.
func (s *store) abandon(c call, renews *leasedKey) {
	c.id = strings.Clone(c.id)
	books := c.waiter && c.Verb == script.Take
	undoes := books || c.withReceipt && c.N > 0 && c.rule.Fits(c.N)
	finish := func() {
		var err error
		c.reply, err = s.read(&c, c.sent.Result)
		s.endRenewal(renews, &c, c.reply)
		if undoes && c.reply.Granted() {
			_ = s.giveBack(c.unbooking()) // nobody is left to tell of an error
		} else if undoes && c.inDoubt(err) {
			s.awaitOutcome(c, false)
		}
	}
	if books {
		s.abandoned.Go(finish)
	} else if undoes || renews != nil {
		go finish()
	}
}
