package engine

// An All has several words, which no single compare-and-swap can change. So a request first checks every
// member without writing, and then charges them in order. If a racing caller makes a later member refuse,
// the charges on the earlier ones are undone, unless the state has been moved meanwhile.
//
// If the rule changes between two of those charges, the request starts again under the new rule. What it
// had charged so far has been inherited by the new state and stays there, which can only admit less.

import (
	"time"

	"github.com/sluice/sluice/internal/step"
	"github.com/sluice/sluice/internal/word"
)

// Snapshot is each member's first word, and the time read after them.
type Snapshot struct {
	Seen [MaxMembers]uint64
	Now  time.Duration
}

// Load takes a snapshot of r. It reports false if the state has moved.
func (s *Snapshot) Load(r *Ref) bool {
	for i := range r.Rule.Members {
		if s.Seen[i] = r.State[r.Rule.Members[i].first].Load(); s.Seen[i] == word.Moved {
			return false
		}
	}
	s.Now = r.Rule.Clock.Now()
	return true
}

// Scope selects members of a rule.
type Scope bool

// A waiter books on the buckets, and takes from the windows separately.
const (
	EveryMember Scope = false
	WindowsOnly Scope = true
)

func (s Scope) skips(m *Member) bool { return s == WindowsOnly && m.Bucket != nil }

func (r *Ref) decideAll(n int64, call *Call) step.Outcome {
	c, mode := r.Rule, call.Mode
	charges := n > 0 && mode&step.Write != 0 && c.Capacity > 0
	var snap Snapshot
	var t step.Tally
	for failures := 1; ; failures++ {
		if !snap.Load(r) {
			if call.By = &c.Members[0]; mode == step.Allow && r.resumeHot(n, 0) {
				return step.Admitted
			}
			r.Follow()
			return step.Stale
		}
		// A charge works out the other results itself, so a check that comes before one needs only the outcome.
		check := mode.ReadOnly()
		if charges {
			check |= step.OutcomeOnly
		}
		ok := r.Check(&t, &snap, n, check, EveryMember)
		if ok && t.Refused && check != mode.ReadOnly() {
			ok = r.Check(&t, &snap, n, mode.ReadOnly(), EveryMember)
		}
		if ok && t.Refused && t.Wait < step.ClockSkew {
			snap.Now = c.Clock.Ordered()
			ok = r.Check(&t, &snap, n, mode.ReadOnly(), EveryMember)
		}
		if ok && charges && mode.Charges(t.Outcome()) {
			if !r.ChargeEach(&t, &snap, n, mode, EveryMember, call.Receipt) {
				return step.Stale
			}
			ok = mode.Charges(t.Outcome()) // Otherwise a racing caller has made a member refuse.
		}
		if ok {
			break
		}
		word.Backoff(failures)
	}
	if !t.Refused && c.sampled(snap.Seen[0]) {
		r.sample(snap.Now, call)
	}
	call.By, call.Remaining = &c.Members[t.Tightest], t.Remaining
	call.Wait, call.ResetAfter, call.MoreAfter = t.Wait, t.ResetAfter, t.MoreAfter
	return t.Outcome()
}

// Check sets t to the members' answers, in a mode that does not write. It reports false after a conflict.
func (r *Ref) Check(t *step.Tally, snap *Snapshot, n int64, mode step.Mode, scope Scope) bool {
	*t = step.Tally{}
	for i := range r.Rule.Members {
		m := &r.Rule.Members[i]
		if scope.skips(m) {
			continue
		}
		outcome, remaining, wait, resetAfter, moreAfter := m.Algorithm.Step(m.Of(r.State), snap.Seen[i], snap.Now, n, mode)
		if outcome == step.Conflict {
			return false
		}
		t.Add(i, outcome == step.Refused, remaining, wait, resetAfter, moreAfter)
		if t.Refused && mode&step.OutcomeOnly != 0 {
			break
		}
	}
	return true
}

// ChargeEach charges the members after a Check, and updates its tally t. If a member refuses after all, it
// undoes the other charges and only sets t.Refused. It reports false if the rule has changed or the key has been dropped.
func (r *Ref) ChargeEach(t *step.Tally, snap *Snapshot, n int64, mode step.Mode, scope Scope, receipt *Receipt) bool {
	c, began := r.Rule, r.State
	var charged step.Tally
	var chargedFor [MaxMembers]time.Duration
	for i := range c.Members {
		m, now := &c.Members[i], snap.Now
		if scope.skips(m) {
			continue
		}
		outcome, remaining := step.Conflict, int64(0)
		var wait, resetAfter, moreAfter time.Duration
		if &r.State[0] == &began[0] { // The snapshot says nothing about any other state.
			outcome, remaining, wait, resetAfter, moreAfter = m.Algorithm.Step(m.Of(r.State), snap.Seen[i], now, n, mode)
		}
		if outcome == step.Conflict {
			var retry step.Result
			if done := r.decideMember(&retry, i, n, mode); done {
				return true
			}
			outcome, remaining, now = retry.Outcome, retry.Remaining, retry.At
			wait, resetAfter, moreAfter = retry.Wait, retry.ResetAfter, retry.MoreAfter
		}
		if outcome == step.Stale {
			return false
		}
		if !mode.Charges(outcome) {
			c.UndoInPlace(began, i, scope.skips, n, &chargedFor)
			t.Refused = true
			return true
		}
		r.afterCharge(m, outcome, now, wait)
		chargedFor[i] = now + wait
		if mode&step.OutcomeOnly == 0 {
			charged.Add(i, outcome == step.Refused, remaining, wait, resetAfter, moreAfter)
		}
	}
	if mode&step.OutcomeOnly == 0 {
		// Field by field: a copy of the struct would wait for the stores above to finish.
		t.Tightest, t.Refused, t.Remaining = charged.Tightest, charged.Refused, charged.Remaining
		t.Wait, t.ResetAfter, t.MoreAfter = charged.Wait, charged.ResetAfter, charged.MoreAfter
	}
	if receipt != nil {
		receipt.rule, receipt.n, receipt.scope, receipt.at = c, n, scope, chargedFor
	}
	return true
}
