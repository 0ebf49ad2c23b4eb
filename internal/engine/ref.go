package engine

import (
	"github.com/sluice/sluice/internal/step"
	"github.com/sluice/sluice/internal/word"
	"github.com/sluice/sluice/sharded"
)

// Ref points to a compiled rule and one limit's state. It goes stale when the state moves.
//
// A Ref that other goroutines can reach is never changed. Decide works on any Ref; the methods that follow
// the state through a move change the Ref, so call them on a private copy.
type Ref struct {
	Rule  *Compiled // nil if the key has been dropped
	State []word.Word

	store   locator
	hash    uint64           // of the key, if the store is a Table
	stripes *sharded.Stripes // nil but under WithStripes
}

// locator is a store that can find a state again after it has moved.
type locator interface {
	// Locate waits for the move to end.
	Locate(hash uint64) Ref
}

// Follow points r at its state's new place. It reports false if the rule has changed or the key has been
// dropped, in which case whatever the caller has done to other members no longer applies.
func (r *Ref) Follow() bool {
	before := r.Rule
	*r = r.store.Locate(r.hash)
	return r.Rule == before
}

// RetryCAS is [step.RetryCAS] on one member, which follows the state through moves. It reports false if the
// rule has changed or the key has been dropped.
func (r *Ref) RetryCAS(m *Member, attempt func(state []word.Word, seen uint64) bool) bool {
	for {
		state := m.Of(r.State)
		if step.RetryCAS(state, func(seen uint64) bool { return attempt(state, seen) }) {
			return true
		}
		if !r.Follow() {
			return false
		}
	}
}

// decideMember is [step.Decide] on one member, which follows the state through moves. The outcome is Stale
// if the rule has changed or the key has been dropped.
func (r *Ref) decideMember(m *Member, n int64, mode step.Mode) step.Result {
	for {
		result := step.Decide(m.Algorithm, m.Of(r.State), r.Rule.Clock.Ordered, n, mode)
		if result.Outcome != step.Stale || !r.Follow() {
			return result
		}
	}
}
