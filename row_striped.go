package sluice

import (
	"time"

	"github.com/sluice/sluice/internal/step"
	"github.com/sluice/sluice/internal/word"
)

// judgeStriped is judge for a TokenBucket with stripes: the caller's own lease, then the bucket, then
// anybody's lease.
func (r *row) judgeStriped(n int64, mode step.Mode) (by Rule, outcome step.Outcome, remaining int64, wait, resetAfter time.Duration) {
	if mode&step.Force != 0 {
		r.recallLeases(r.state)
	}
	mark, ok := r.leaseMark()
	usesLeases := ok && mode&(step.Write|step.Force) == step.Write
	if !usesLeases || !r.stripes.Spend(mark, n) {
		by, outcome, remaining, wait, resetAfter = r.judgeFully(n, mode, nil)
		if outcome == step.Admitted || !usesLeases || !r.stripes.Scavenge(mark, n) {
			return by, outcome, remaining, wait, resetAfter
		}
	}
	if mode&step.Terse == 0 {
		_, _, remaining, _, resetAfter = r.judgeFully(0, step.Peek, nil)
	}
	return r.plan.members[0].rule, step.Admitted, remaining, 0, resetAfter
}

// leaseMark returns the mark by which leases lapse. A clock that steps back must not revive them.
func (r *row) leaseMark() (mark uint64, ok bool) {
	now := r.plan.clock.Latest()
	r.plan.clock.Charged(now)
	return r.plan.members[0].meter.Mark(min(now, step.Lifetime)), now < step.Lifetime
}

// recallLeases gives the stripes' unspent units back to state, which is the row's own or a moved copy.
func (r *row) recallLeases(state []word.Word) {
	if r.stripes != nil {
		r.stripes.Recall(&state[0], func() uint64 {
			mark, _ := r.leaseMark()
			return mark
		})
	}
}
