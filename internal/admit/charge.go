package admit

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sluice/sluice"
)

// charge is one request's claims on its limits, and what became of them. Each slice is indexed by limit.
type charge struct {
	claims  []sluice.Claim
	results []sluice.Result
	waiters []*waiter // nil unless the request has met a queue; then nil for each limit that it does not wait for
}

// take charges the claims, and sets the Decision of verdict. If the request is allowed, it is in the queue
// of each limit that delays it. Otherwise it is charged nothing.
func (g *Guard[R]) take(ctx context.Context, request R, c *charge, verdict *Verdict) (err error) {
	if g.queues.has(c.claims) {
		err = g.takeBehindOthers(ctx, request, c, verdict)
	} else {
		verdict.Decision, err = sluice.TakeEach(ctx, c.claims, c.results)
	}
	if err == nil && verdict.Decision.Allowed {
		if verdict.Decision.Delay == 0 && c.waiters == nil {
			return nil
		}
		if !g.config.Shadow {
			c.enqueue(ctx, &g.queues)
		}
		if verdict.Decision.Delay = c.delay(); !c.refuseIfLate(g.longestDelay(ctx, request), verdict) {
			return nil
		}
	} else if c.waiters == nil {
		return err
	}
	g.giveBack(ctx, request, c)
	return err
}

// takeBehindOthers is the first step of take for a key that has a queue. It uses spare units where there
// are enough. It peeks before it takes, because late requests that overlap could not all give their places
// back, and a flood of them would fill the store's queue with places that are too late for anybody.
func (g *Guard[R]) takeBehindOthers(ctx context.Context, request R, c *charge, verdict *Verdict) (err error) {
	c.waiters = make([]*waiter, len(c.claims))
	unpaid, delays := slices.Clone(c.claims), make([]time.Duration, len(c.claims))
	for i, claim := range c.claims {
		peeked := &c.results[i].Decision
		if *peeked, err = claim.Store.Peek(ctx, claim.Key, claim.N); err != nil {
			return err
		}
		// The key may have been reset or blocked since the spare units were charged.
		if peeked.Allowed && peeked.Delay == 0 || peeked.RetryAfter == sluice.Never {
			continue
		}
		if c.waiters[i], delays[i] = g.queues.joinSpare(queueID{i, claim.Key}, claim.N); c.waiters[i] != nil {
			unpaid[i].N = 0
			peeked.Allowed, peeked.Delay, peeked.RetryAfter = true, delays[i], 0
		}
	}
	if c.refuseIfLate(g.longestDelay(ctx, request), verdict) {
		return nil
	}
	verdict.Decision, err = sluice.TakeEach(ctx, unpaid, c.results)
	for i, w := range c.waiters {
		if w != nil {
			c.results[i].Decision.Delay = delays[i]
		}
	}
	return err
}

// enqueue adds the request to the queue of each limit that has just given it a place.
func (c *charge) enqueue(ctx context.Context, all *queues) {
	if c.waiters == nil {
		c.waiters = make([]*waiter, len(c.claims))
	}
	now := time.Now()
	for i, claim := range c.claims {
		if result := &c.results[i]; c.waiters[i] == nil && result.Decision.Delay > 0 {
			c.waiters[i], result.Decision.Delay = all.joinWith(queueID{i, claim.Key}, claim.Store, newPlace(ctx, claim, result, now))
		}
	}
}

func (c *charge) delay() (longest time.Duration) {
	for i := range c.results {
		longest = max(longest, c.results[i].Decision.Delay)
	}
	return longest
}

// longestDelay returns how long request may be held. Without this bound, an overloaded queue would stay
// full of requests that time out before they are served.
func (g *Guard[R]) longestDelay(ctx context.Context, request R) time.Duration {
	longest := g.config.MaxDelay
	if g.config.ServerTimeout != nil {
		longest = min(longest, g.config.ServerTimeout(request)-1)
	}
	if deadline, ok := ctx.Deadline(); ok {
		longest = min(longest, max(time.Until(deadline), 1)-1)
	}
	return longest
}

// refuseIfLate reports whether any limit's Delay is over longest. It turns those results into refusals, and
// makes verdict the refusal with the longest wait.
func (c *charge) refuseIfLate(longest time.Duration, verdict *Verdict) bool {
	delay := c.delay()
	if delay <= longest {
		return false
	}
	*verdict = Verdict{LateDelay: delay}
	for i := range c.results {
		d := &c.results[i].Decision
		late := d.Delay > longest
		if late {
			d.Allowed, d.Remaining, d.Delay, d.RetryAfter = false, 0, 0, d.Delay-longest
		}
		if d.RetryAfter > verdict.Decision.RetryAfter {
			verdict.Decision = *d
		}
		if _, isQueue := queueSpec(d.Rule); late && !isQueue {
			d.Rule = nil // it is another member of an All, which the headers must not blame
		}
	}
	return true
}

// wait returns how long it took for every queue to release the request. It reports false if ctx ends first.
func (c *charge) wait(ctx context.Context) (waited time.Duration, ok bool) {
	start := time.Now()
	for _, w := range c.waiters {
		if w == nil {
			continue
		}
		select {
		case <-w.ready:
		case <-ctx.Done():
			return 0, false
		}
	}
	return time.Since(start), true
}

// giveBack returns what a request that will not be served was charged. It outlives ctx, since the end of
// that may be the very reason.
func (g *Guard[R]) giveBack(ctx context.Context, request R, c *charge) {
	var err error
	ctx = context.WithoutCancel(ctx)
	for i := range c.results {
		if c.waiters != nil && c.waiters[i] != nil {
			err = errors.Join(err, c.waiters[i].leave(ctx))
		} else {
			err = errors.Join(err, c.results[i].Receipt.Settle(ctx, 0))
		}
	}
	if err != nil {
		g.report(ctx, request, err)
	}
}

// receipts returns one Receipt for each limit of a request that is about to be served.
func (c *charge) receipts() []sluice.Receipt {
	receipts := make([]sluice.Receipt, len(c.results))
	for i := range receipts {
		receipts[i] = c.results[i].Receipt
		if c.waiters != nil && c.waiters[i] != nil {
			receipts[i] = sluice.NewReceipt(c.waiters[i].settle)
		}
	}
	return receipts
}
