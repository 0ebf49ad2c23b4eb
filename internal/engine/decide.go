package engine

import (
	"time"

	"github.com/sluice/sluice/internal/clock"
	"github.com/sluice/sluice/internal/step"
	"github.com/sluice/sluice/internal/word"
)

// Call holds the parameters and the results of one decision. It is passed down by pointer, since returning
// a struct through each layer would cost as much as the decision.
type Call struct {
	Mode        step.Mode
	RuleExpires time.Duration // from this time on the outcome is Stale; 0 for never
	Receipt     *Receipt      // if not nil, it is filled in for an admission

	By                          *Member // the member that decided
	Remaining                   int64
	Wait, ResetAfter, MoreAfter time.Duration
}

func (c *Call) expired(now time.Duration) bool { return c.RuleExpires != 0 && now >= c.RuleExpires }

// Decide decides a request for n units. A nil call means the mode Allow, with no other results. The outcome
// is Refused or Admitted, or Stale if the key has been dropped or its rule has expired.
//
// This function is the fast path: one attempt, for a rule of one member, on any clock. Whatever that does
// not decide goes to decideSlow.
func (r *Ref) Decide(n int64, call *Call) (outcome step.Outcome) {
	if h := r.hot; h != nil {
		if call == nil && uint64(n-1) < h.allowance && h.stripes.Spend(h.stripes.Own(), uint64(n)) {
			return step.Admitted
		}
		return r.decideHot(n, call)
	}
	c := r.Rule
	if uint64(n-1) >= c.fastPathMaxN {
		return r.decideSlow(n, call)
	}
	seen := r.State[0].Load()

	// This is c.Clock.Now with its common case inlined. The call alone would be a tenth of the time.
	now, scaled := time.Duration(0), false
	if c.usesCounter {
		now, scaled = clock.Scale(clock.Counter())
	}
	if !scaled {
		if now = c.Clock.Now(); now > step.Lifetime {
			return r.decideSlow(n, call)
		}
	}

	switch {
	case seen == word.Moved:
		return r.decideSlow(n, call)
	case call == nil:
		if outcome = c.algorithm.TryAllow(r.State, seen, now, n); outcome == step.Unsure {
			// Under pressure at a high rate every refusal comes here, so this does not go the long way.
			now = c.Clock.Ordered()
			outcome, _, _, _, _ = c.algorithm.Step(r.State, seen, now, n, step.Allow)
		}
	case call.expired(now) || call.Receipt != nil || call.Mode == step.Charge && r.Store.Voids().InUse():
		return r.decideSlow(n, call)
	default:
		call.By = &c.Members[0]
		outcome, call.Remaining, call.Wait, call.ResetAfter, call.MoreAfter = c.algorithm.Step(r.State, seen, now, n, call.Mode)
		switch {
		case outcome != step.Refused:
		case call.Mode&step.Force != 0:
			r.afterForce(call.By, call.Wait)
		case call.Wait < step.ClockSkew:
			outcome = step.Unsure // A refusal by so little may be due to an early reading of the clock.
		}
	}

	if !outcome.Decided() {
		if outcome == step.Conflict {
			word.Backoff(1)
		}
		return r.decideSlow(n, call)
	}
	if !scaled && call.mode().Charges(outcome) {
		c.Clock.NoteCharge(now)
	}
	if outcome == step.Admitted && c.sampled(seen) {
		r.sample(now, call)
	}
	return outcome
}

func (c *Call) mode() step.Mode {
	if c == nil {
		return step.Allow
	}
	return c.Mode
}

// decideSlow is Decide for every rule, cost and race.
func (r *Ref) decideSlow(n int64, call *Call) step.Outcome {
	if call == nil {
		call = &Call{Mode: step.Allow}
	}
	if call.RuleExpires != 0 && call.expired(r.Rule.Clock.Now()) {
		return step.Stale
	}
	if call.Receipt != nil {
		call.Receipt.Stamp = r.Store.Voids().Stamp()
	}
	// Each attempt that ends Stale has followed the state to its new rule, or found that the key is gone.
	outcome := step.Stale
	for own := *r; own.Rule != nil && outcome == step.Stale; {
		if call.Mode == step.Charge {
			outcome = own.force(n, call)
		} else {
			outcome = own.decideRule(n, call)
		}
	}
	return outcome
}

func (r *Ref) decideRule(n int64, call *Call) step.Outcome {
	if len(r.Rule.Members) > 1 {
		return r.decideAll(n, call)
	}
	return r.decideOne(n, call)
}

func (r *Ref) decideOne(n int64, call *Call) step.Outcome {
	c := r.Rule
	var result step.Result
	r.decideMember(&result, 0, n, call.Mode)
	if result.Outcome == step.Stale {
		return step.Stale
	}
	if n > 0 && call.Mode.Charges(result.Outcome) {
		r.afterCharge(&c.Members[0], result.Outcome, result.At, result.Wait)
	}
	if call.Receipt != nil {
		call.Receipt.rule, call.Receipt.n, call.Receipt.at[0] = c, n, result.At+result.Wait
	}
	call.By, call.Remaining = &c.Members[0], result.Remaining
	call.Wait, call.ResetAfter, call.MoreAfter = result.Wait, result.ResetAfter, result.MoreAfter
	return result.Outcome
}

func (r *Ref) afterCharge(m *Member, outcome step.Outcome, at, wait time.Duration) {
	r.Rule.Clock.NoteCharge(at)
	if outcome == step.Refused {
		r.afterForce(m, wait)
	}
}
