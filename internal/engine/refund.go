package engine

import (
	"time"

	"github.com/sluice/sluice/internal/step"
	"github.com/sluice/sluice/internal/word"
)

// Receipt identifies one charge: its rule, its cost, and the time for which each member was charged.
type Receipt struct {
	rule  *Compiled
	Stamp uint64 // of the store's Voids, from before the charge
	n     int64
	scope Scope
	at    [MaxMembers]time.Duration
}

// undoMember is Algorithm.Undo on one member, repeated after conflicts. The outcome is Stale if the rule has
// changed or the key has been dropped. Nothing is given back unless wanted, if there is one, agrees to the word.
func (r *Ref) undoMember(m *Member, refund step.Refund, wanted func(seen uint64) bool) (outcome step.Outcome) {
	if !r.RetryCAS(m, func(state []word.Word, seen uint64) bool {
		if outcome = step.Admitted; wanted != nil && !wanted(seen) {
			return true
		}
		outcome = m.Algorithm.Undo(state, seen, r.Rule.Clock.Now(), refund)
		return outcome != step.Conflict
	}) {
		return step.Stale
	}
	return outcome
}

// UndoMember gives back the part of a charge on one member that still counts, if wanted is nil or agrees to
// the member's word. It takes no lock, and so does not reach a window's earlier slots. It reports false if the
// rule has changed or the key has been dropped.
func (r *Ref) UndoMember(m *Member, n int64, at time.Duration, wanted func(seen uint64) bool) bool {
	return r.undoMember(m, step.Refund{Units: n, Charged: n, At: at}, wanted) != step.Stale
}

// UndoInPlace is for a call that fails after it has charged some members of this state. It gives those charges back,
// up to the member end, unless the state has been moved. The move may have been a Reset, after which the units would be
// somebody else's.
func (c *Compiled) UndoInPlace(state []word.Word, end int, skip func(*Member) bool, n int64, at *[MaxMembers]time.Duration) {
	for i := range end {
		if m := &c.Members[i]; !skip(m) {
			step.RetryCAS(m.Of(state), func(seen uint64) bool {
				return m.Algorithm.Undo(m.Of(state), seen, c.Clock.Now(), step.Refund{Units: n, Charged: n, At: at[i]}) != step.Conflict
			})
		}
	}
}

// Settle gives back up to units of a charge, as far as that charge still counts. After a change of rule that
// is not known, so nothing is given back.
func (r Ref) Settle(receipt *Receipt, units int64) {
	rule, voids, id, stamp := receipt.rule, r.Store.Voids(), r.ID, receipt.Stamp
	// Checked after the word is loaded, so that a Reset after the check makes the compare-and-swap fail.
	valid := func(uint64) bool { return voids.Valid(id, stamp) }
	for i := 0; r.Rule == rule && i < len(rule.Members); i++ {
		m, refund := &rule.Members[i], step.Refund{Units: units, Charged: receipt.n, At: receipt.at[i]}
		if !receipt.scope.skips(m) && r.undoMember(m, refund, valid) == step.Unsure {
			r.undoEarlier(m, refund, stamp)
		}
	}
}

// undoEarlier gives back units in one of a window's earlier slots, which can be changed only while the state is moved.
func (r *Ref) undoEarlier(m *Member, refund step.Refund, stamp uint64) {
	rule, store, id := r.Rule, r.Store, r.ID
	store.Rewrite(id, rule, func(state []word.Word) {
		if store.Voids().Valid(id, stamp) {
			m.Algorithm.(step.EarlierUndoer).UndoEarlier(m.Of(state), rule.Clock.Now(), refund)
		}
	})
}

// Refund gives back up to n of the newest units on every member.
func (r Ref) Refund(n int64) {
	if n <= 0 {
		return
	}
	for i := 0; r.Rule != nil && i < len(r.Rule.Members); {
		switch {
		case r.UndoMember(&r.Rule.Members[i], n, step.Newest, nil):
			i++
		case i > 0:
			return // The rule has changed, and starting again under the new one could refund a member twice.
		}
	}
}

// force makes a Charge.
func (r *Ref) force(n int64, call *Call) step.Outcome {
	voids := r.Store.Voids()
	if r.Rule.Stateless || !r.Rule.HasWindows() {
		return r.decideRule(n, call) // Short of a year's debt, it can displace no earlier charge: see afterForce.
	}
	if !voids.InUse() {
		// The store's first receipt may be given out meanwhile, and must not be settled before it is voided.
		voids.suspend()
		defer voids.resume()
		if !voids.InUse() {
			return r.decideRule(n, call)
		}
	}
	return r.forceByMove(n, call)
}

// forceByMove makes a forced charge that does not fit on a moved state, so that it and its voiding of receipts take
// effect together. In place, a full window's word would not even change, and a Settle under way would still succeed.
func (r *Ref) forceByMove(n int64, call *Call) step.Outcome {
	call.Mode = step.Charge &^ step.Force
	outcome := r.decideRule(n, call)
	if call.Mode = step.Charge; outcome != step.Refused || n <= 0 {
		return outcome
	}
	moved, movedCall, movedOutcome := Ref{Rule: r.Rule, Store: r.Store, ID: r.ID}, Call{Mode: step.Charge}, step.Stale
	r.Store.Rewrite(r.ID, r.Rule, func(state []word.Word) {
		moved.State = state
		movedOutcome = moved.decideRule(n, &movedCall)
	})
	if movedOutcome == step.Stale && r.Follow() {
		// The key was dropped as idle, and may have been given a receipt since.
		r.Store.Voids().suspend()
		defer r.Store.Voids().resume()
		return r.decideRule(n, call)
	}
	movedCall.RuleExpires = call.RuleExpires
	*call = movedCall
	return movedOutcome
}

// afterForce is called after a member was charged although it refused. A window counts no further than its
// limit, and a bucket no further than its deepest debt. So the charge may have displaced earlier ones, whose
// receipts would then give back units that are not theirs.
func (r *Ref) afterForce(m *Member, wait time.Duration) {
	if m.Bucket == nil || wait > step.MaxDebt {
		r.Store.Voids().Void(r.ID)
	}
}
