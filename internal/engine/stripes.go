package engine

import (
	"time"

	"github.com/sluice/sluice/internal/step"
	"github.com/sluice/sluice/internal/word"
)

// decideStriped continues Decide for a TokenBucket with stripes. It tries the caller's own lease, then the
// bucket, then any other lease.
func (r *Ref) decideStriped(seen uint64, now time.Duration, n int64, call *Call) step.Outcome {
	if call.mode()&(step.Write|step.Force) != step.Write {
		return r.decideSlow(n, call)
	}
	if now = r.leaseTime(now); !r.stripes.Spend(now, n) {
		outcome := step.Unsure
		if call == nil {
			outcome = r.Rule.algorithm.TryAllow(r.State, seen, now, n)
		}
		if !outcome.Decided() {
			outcome = r.decideSlow(n, call)
		}
		if outcome == step.Admitted || !r.stripes.Steal(now, n) {
			return outcome
		}
	}
	if call != nil {
		r.decideSlow(0, call) // A cost of 0 charges nothing, and fills in the results.
	}
	return step.Admitted
}

// leaseTime returns the time by which leases expire. It never goes back, so an expired lease stays expired.
func (r *Ref) leaseTime(now time.Duration) time.Duration {
	r.Rule.Clock.NoteCharge(now)
	return r.Rule.Clock.AfterCharges(now)
}

// RecallLeases gives the stripes' unspent units, if any, back to state: r's own, or a moved copy of it.
func (r *Ref) RecallLeases(state []word.Word) {
	if r.stripes != nil {
		r.stripes.Recall(&state[0], func() time.Duration { return r.leaseTime(r.Rule.Clock.Now()) })
	}
}
