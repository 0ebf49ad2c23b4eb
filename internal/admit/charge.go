package admit

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/spec"
)

// charge is one request's claims on its limits, and what became of them. Each slice is indexed by limit.
type charge struct {
	claims  []sluice.Claim
	results []sluice.Result
	waiters []*waiter // nil unless the request has met a queue; then nil for each limit that it does not wait for

	byRefund bool // the receipts are not the stores' own
}

// canDelay reports whether decision has a Delay, or comes from a rule that could give the next request one.
func canDelay(decision *sluice.Decision) bool {
	kind := spec.KindOf(decision.Rule)
	return decision.Delay > 0 || kind != nil && kind.Delays
}

// chargeWithoutReceipt is the charge of a request that was taken before its limit was known to delay.
func chargeWithoutReceipt(claim sluice.Claim, decision sluice.Decision) *charge {
	refund := func(ctx context.Context, cost int64) error { return claim.Store.Refund(ctx, claim.Key, claim.N-cost) }
	return &charge{claims: []sluice.Claim{claim}, results: []sluice.Result{{Decision: decision, Receipt: sluice.NewReceipt(refund)}}, byRefund: true}
}

// take charges all the claims or none, and sets the Decision of verdict.
func (g *Guard[R]) take(ctx context.Context, request R, c *charge, verdict *Verdict) (err error) {
	if !g.queues.has(c.claims) {
		verdict.Decision, err = sluice.TakeEach(ctx, c.claims, c.results)
	} else if err = g.takeBehindOthers(ctx, request, c, verdict); err != nil || !verdict.Decision.Allowed {
		g.giveBack(ctx, request, c)
	}
	return err
}

// queueOrRefuse puts an allowed request in the queue of each limit that delays it. If that would hold it too
// long, it turns verdict into a refusal, and gives the charges back.
func (g *Guard[R]) queueOrRefuse(ctx context.Context, request R, c *charge, verdict *Verdict) {
	if !g.config.Shadow {
		c.enqueue(ctx, &g.queues)
	}
	verdict.Decision.Delay = c.delay()
	if c.refuseIfLate(g.longestDelay(ctx, request), verdict) {
		g.giveBack(ctx, request, c)
	}
}

// takeBehindOthers is take for a key that has a queue. It uses spare units where there
// are enough. It peeks before it takes, because late requests that overlap could not all give their places
// back, and would stay charged.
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
			p := newPlace(ctx, claim, result, now)
			_, hasReceipts := claim.Store.(sluice.ReceiptStore)
			p.byRefund = c.byRefund || !hasReceipts
			c.waiters[i], result.Decision.Delay = all.joinWith(queueID{i, claim.Key}, claim.Store, p)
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

// refusalCounter is a store that counts its decisions, as promlimit's does.
type refusalCounter interface{ CountRefusal() }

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
			if counter, ok := c.claims[i].Store.(refusalCounter); ok {
				counter.CountRefusal()
			}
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
