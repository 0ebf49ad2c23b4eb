package engine

import (
	"github.com/sluice/sluice/internal/step"
	"github.com/sluice/sluice/internal/word"
)

// Ref points to a compiled rule and one limit's state. It goes stale when the state moves.
//
// A Ref that other goroutines can reach is never changed. Decide works on any Ref; the methods that follow
// the state through a move change the Ref, so call them on a private copy.
type Ref struct {
	Rule  *Compiled // nil if the key has been dropped
	State []word.Word

	Store Store
	ID    ID

	// These two are set only in a Cell.
	hot      *hot // nil unless the limiter is hot; State is then the one from before
	changing bool // the state is being moved under the mutex
}

// ID identifies a key within its store.
type ID struct {
	Hash  uint64
	Check uint64 // a second hash, in a store that must tell any two keys apart
}

// Store is what holds a state: a Cell, a Table or a registry.
type Store interface {
	// Locate returns the key's Ref, after waiting for any move to end.
	Locate(ID) Ref

	// Rewrite moves the key's state, if it is under rule, and calls edit on the copy before it publishes that.
	Rewrite(id ID, rule *Compiled, edit func(state []word.Word))

	Voids() *Voids
}

// Follow points r at its state's new place. It reports false if the rule has changed or the key has been
// dropped, in which case whatever the caller has done to other members no longer applies.
func (r *Ref) Follow() bool {
	before := r.Rule
	*r = r.Store.Locate(r.ID)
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

// decideMember is [step.Result.Decide] on one member, which follows the state through moves. The outcome is Stale if
// the rule has changed or the key has been dropped. If the limiter has turned hot, an Allow may be admitted there for
// this member and all later ones, and then done is set.
func (r *Ref) decideMember(result *step.Result, member int, n int64, mode step.Mode) (done bool) {
	for m := &r.Rule.Members[member]; ; {
		if result.Decide(m.Algorithm, m.Of(r.State), r.Rule.Clock.Ordered, n, mode); result.Outcome != step.Stale {
			return false
		}
		if mode == step.Allow && r.resumeHot(n, member) {
			result.Outcome = step.Admitted
			return true
		}
		if !r.Follow() {
			return false
		}
	}
}
