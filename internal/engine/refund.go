package engine

import (
	"time"

	"github.com/sluice/sluice/internal/step"
	"github.com/sluice/sluice/internal/word"
)

// Receipt identifies one charge: its rule, its cost, and the time for which each member was charged.
type Receipt struct {
	rule   *Compiled
	n      int64
	first  time.Duration // apart from the others, so that a rule of one member needs no slice
	others []time.Duration
}

// UndoMember gives back the part of a charge on one member that still counts. It reports false if the rule
// has changed or the key has been dropped.
func (r *Ref) UndoMember(m *Member, n int64, at time.Duration) bool {
	return r.RetryCAS(m, func(state []word.Word, seen uint64) bool {
		if r.stripes != nil {
			r.stripes.BeforeRefund(seen)
		}
		return m.Algorithm.Undo(state, seen, r.Rule.Clock.Now(), n, at)
	})
}

// Undo gives back the part of a charge that still counts. After a change of rule that part is not known, so
// nothing is given back.
func (r Ref) Undo(receipt Receipt) {
	for i, at := range append([]time.Duration{receipt.first}, receipt.others...) {
		if receipt.n > 0 && r.Rule == receipt.rule {
			r.UndoMember(&r.Rule.Members[i], receipt.n, at)
		}
	}
}

// Refund gives back up to n of the newest units on every member.
func (r Ref) Refund(n int64) {
	if n <= 0 {
		return
	}
	r.RecallLeases(r.State)
	for i := 0; r.Rule != nil && i < len(r.Rule.Members); {
		switch {
		case r.UndoMember(&r.Rule.Members[i], n, step.Newest):
			i++
		case i > 0:
			return // The rule has changed, and starting again under the new one could refund a member twice.
		}
	}
}
