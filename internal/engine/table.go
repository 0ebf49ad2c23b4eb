package engine

import (
	"github.com/sluice/sluice/internal/keyhash"
	"github.com/sluice/sluice/internal/step"
	"github.com/sluice/sluice/internal/word"
	"github.com/sluice/sluice/sharded"
)

// Table holds a state for each hashed key, all under one rule.
type Table[K comparable] struct {
	keyhash.Hasher[K]
	hashes
}

// hashes is the part of a Table that does not depend on the key's type.
type hashes struct{ *sharded.Table[*Compiled] }

// Init sets up a zero Table.
func (t *Table[K]) Init(rule *Compiled, config sharded.Config) (err error) {
	if t.Hasher, err = keyhash.New[K](); err != nil {
		return err
	}
	t.Table, err = sharded.NewTable(rule, rule.Clock, config)
	return err
}

// Decide is [Ref.Decide] for key. The outcome is never Stale.
func (t *Table[K]) Decide(key K, n int64, call *Call) step.Outcome {
	t.SweepIfDue()
	hash := t.Hash(key)
	rule, state := t.Find(hash)
	if state == nil {
		return t.decideAbsent(hash, n, call)
	}
	var r Ref
	t.point(&r, hash, rule, state)
	return r.Decide(n, call)
}

// point fills in a zero Ref in place. Building one apart and copying it would stall the CPU, whose wide loads
// would have to wait for the narrow stores.
func (t *hashes) point(r *Ref, hash uint64, rule *Compiled, state []word.Word) {
	r.Rule, r.State, r.store, r.hash = rule, state, t, hash
}

// decideAbsent adds the key only to charge it, so that refusals and peeks take no memory.
func (t *hashes) decideAbsent(hash uint64, n int64, call *Call) step.Outcome {
	var r Ref
	rule, state, held, precharged := t.FindOrInitial(hash)
	t.point(&r, hash, rule, state)
	if held {
		return r.Decide(n, call)
	}
	if call == nil {
		call = &Call{Mode: step.Allow}
	}
	mode := call.Mode
	charges := mode&step.Write != 0 && n > 0 && rule.Capacity > 0 && !rule.Stateless
	if mayRefuse := mode&step.Force == 0 && (precharged || n > rule.Capacity); mayRefuse || !charges {
		call.Mode = mode.ReadOnly()
		outcome := r.Decide(n, call)
		if call.Mode = mode; !charges || outcome == step.Refused {
			return outcome
		}
	}
	r.Rule, r.State = t.FindOrAdd(hash)
	return r.Decide(n, call)
}

// Locate returns the key's Ref, adding the key if necessary.
func (t *hashes) Locate(hash uint64) (r Ref) {
	rule, state := t.FindOrAdd(hash)
	t.point(&r, hash, rule, state)
	return r
}

// RefIfHeld returns the key's Ref if it is held. Otherwise the Ref is to the state that a new key would start
// from, which must not be charged.
func (t *hashes) RefIfHeld(hash uint64) (r Ref, held bool) {
	t.SweepIfDue()
	rule, state, held, _ := t.FindOrInitial(hash)
	t.point(&r, hash, rule, state)
	return r, held
}
