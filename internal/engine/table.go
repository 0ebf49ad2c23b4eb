package engine

import (
	"fmt"

	"github.com/sluice/sluice/internal/keyhash"
	"github.com/sluice/sluice/internal/spec"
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
type hashes struct {
	*sharded.Table[*Compiled]
	voids Voids
}

// minDefaultKeys is the fewest keys that the default cap must have room for.
const minDefaultKeys = 1000

// Init sets up a zero Table.
func (t *Table[K]) Init(rule *Compiled, config sharded.Config) (err error) {
	if t.Hasher, err = keyhash.New[K](); err != nil {
		return err
	}
	if t.Table, err = sharded.NewTable(rule, rule.Clock, config); err != nil {
		return err
	}
	return t.CheckRoom(rule)
}

// CheckRoom returns an error if the rule's state is so large that the default cap would hold too few keys. The
// table would evict in ordinary traffic, and every new key would take long to add.
func (t *hashes) CheckRoom(rule *Compiled) error {
	if keys, isDefault := t.MaxKeys(rule); isDefault && keys < minDefaultKeys {
		return fmt.Errorf("%w: %v takes %d bytes for each key, so only %d keys fit in the default memory; "+
			"use a SlidingWindow, which is small at any limit, or set WithMaxKeys", spec.ErrInvalidRule, rule.Rule, 8*rule.words, keys)
	}
	return nil
}

// Decide is [Ref.Decide] for key. The outcome is never Stale.
func (t *Table[K]) Decide(key K, n int64, call *Call) step.Outcome {
	t.SweepIfDue()
	hash := t.Hash(key)
	rule, state := t.Find(hash)
	if state == nil {
		return t.decideSlow(hash, n, call)
	}
	var r Ref
	t.point(&r, hash, rule, state)
	return r.Decide(n, call)
}

// Allow is Decide in the mode Allow.
func (t *Table[K]) Allow(key K, n int64) bool {
	hash := t.Hash(key)
	if allowed, decided := t.TryAllow(hash, n); decided {
		return allowed
	}
	t.SweepIfDue()
	return t.decideSlow(hash, n, nil) == step.Admitted
}

// point fills in a zero Ref in place. Building one apart and copying it would stall the CPU, whose wide loads
// would have to wait for the narrow stores.
func (t *hashes) point(r *Ref, hash uint64, rule *Compiled, state []word.Word) {
	r.Rule, r.State, r.Store, r.ID.Hash = rule, state, t, hash
}

// decideSlow is Decide for a key that may not be held. It adds the key only to charge it, so that refusals and peeks take no memory.
func (t *hashes) decideSlow(hash uint64, n int64, call *Call) step.Outcome {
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
func (t *hashes) Locate(id ID) (r Ref) {
	rule, state := t.FindOrAdd(id.Hash)
	t.point(&r, id.Hash, rule, state)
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

// Rewrite implements [Store].
func (t *hashes) Rewrite(id ID, rule *Compiled, edit func([]word.Word)) {
	t.Edit(id.Hash, func(current *Compiled, state []word.Word) {
		if current == rule {
			edit(state)
		}
	})
}

// Voids implements [Store].
func (t *hashes) Voids() *Voids { return &t.voids }

// Reset makes the key's state new. If there are receipts it moves even a state of one word, since a word that is cleared
// in place could be charged back to the value that a Settle under way has loaded (ABA).
func (t *hashes) Reset(hash uint64) {
	t.voids.Around(ID{Hash: hash}, func() {
		if _, _, held, _ := t.FindOrInitial(hash); held && t.voids.InUse() {
			t.Edit(hash, func(_ *Compiled, state []word.Word) { clear(state) })
		} else {
			t.Table.Reset(hash)
		}
	})
}
