package admit

import (
	"context"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/intmath"
	"github.com/sluice/sluice/internal/spec"
)

// place is one charge that a store allowed with a Delay.
type place struct {
	due           time.Time     // of the first unit that is left
	interval      time.Duration // between units
	charged, left int64
	receipt       sluice.Receipt

	// byRefund is set if settling the receipt is a Refund. That shortens the queue even if others have queued
	// behind, so it is safe only for the last place.
	byRefund bool
}

// newPlace returns the place of a claim that was allowed at now.
func newPlace(ctx context.Context, claim sluice.Claim, result *sluice.Result, now time.Time) *place {
	units := max(claim.N, 1)
	p := &place{due: now.Add(result.Decision.Delay), charged: units, left: units, receipt: result.Receipt}
	if s, ok := queueSpec(result.Decision.Rule); ok {
		p.interval = drainTime(s, 1)
	} else if end, err := endOfQueue(ctx, claim.Store, claim.Key); err == nil {
		// The Decision names another member of an All, so the interval has to be measured.
		p.interval = max(end.Sub(p.due), 0) / time.Duration(units)
	}
	return p
}

// after returns when that many more of the place's units have drained.
func (p *place) after(units int64) time.Time { return p.due.Add(time.Duration(units) * p.interval) }

// giveBack settles the place at the units that requests have used.
func (p *place) giveBack(ctx context.Context) error { return p.receipt.Settle(ctx, p.charged-p.left) }

// endOfQueue returns when the store's queue for key will be empty. If another member of an All refuses,
// so that nobody can queue, it returns the present.
func endOfQueue(ctx context.Context, store sluice.Store, key string) (time.Time, error) {
	now := time.Now()
	decision, err := store.Peek(ctx, key, 1)
	if s, ok := queueSpec(decision.Rule); ok && !decision.Allowed {
		return now.Add(decision.RetryAfter).Add(drainTime(s, s.Capacity-1)), err
	}
	return now.Add(decision.Delay), err
}

// queueSpec returns the Spec of a rule that delays requests.
func queueSpec(rule sluice.Rule) (spec.Spec, bool) {
	s, ok := spec.Of(rule)
	return s, ok && s.Kind.Delays && s.Limit > 0
}

func drainTime(s spec.Spec, units int64) time.Duration {
	return time.Duration(intmath.Ceil(uint64(units), uint64(s.Per), uint64(s.Limit)))
}
