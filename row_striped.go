package sluice

import (
	"time"

	"github.com/sluice/sluice/internal/step"
)

// judgeStriped is judge for a TokenBucket with stripes: the caller's own lease, then the bucket, then
// anybody's lease.
func (r *row) judgeStriped(n int64, mode step.Mode) (by Rule, outcome step.Outcome, remaining int64, wait, resetAfter time.Duration) {
	m := &r.plan.members[0]
	now := r.plan.clock.Now()
	usesLeases := mode&(step.Write|step.Force) == step.Write && now < step.Lifetime
	if !usesLeases || !r.stripes.Spend(now, n) {
		by, outcome, remaining, wait, resetAfter = r.judgeFully(n, mode, nil)
		if outcome == step.Admitted || !usesLeases || !r.stripes.Scavenge(now, n) {
			return by, outcome, remaining, wait, resetAfter
		}
	}
	if mode&step.Terse == 0 {
		_, _, remaining, _, resetAfter = r.judgeFully(0, step.Peek, nil)
	}
	return m.rule, step.Admitted, remaining, 0, resetAfter
}
