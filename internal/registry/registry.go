// Package registry implements sluice.Registry: a table of whole keys, each with a rule of its own (table.go).
// Package rulecache decides when a key's rule is looked up, and eviction.go keeps the table within its cap.
package registry

import (
	"context"
	"fmt"
	"hash/maphash"
	"time"

	"github.com/sluice/sluice/internal/clock"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/engine/wait"
	"github.com/sluice/sluice/internal/extendible"
	"github.com/sluice/sluice/internal/rulecache"
	"github.com/sluice/sluice/internal/spec"
	"github.com/sluice/sluice/internal/step"
	"github.com/sluice/sluice/internal/sweep"
	"github.com/sluice/sluice/internal/word"
)

// A sleeping waiter looks its rule up again after the TTL, but no more often than this.
const minRuleCheck = 100 * time.Millisecond

// Registry holds a rule and a state for each key.
type Registry struct {
	shards  extendible.Directory[slots]
	seed    maphash.Seed
	sweeper *sweep.Sweeper
	clock   *clock.Clock
	rules   resolver
	waiters wait.Queues[engine.ID]

	_        [64]byte // calls on known keys read the above; new keys write the below
	capacity capacity
	voids    engine.Voids
}

// resolver is a rulecache.Resolver, without the type parameter that only package sluice can name.
type resolver interface {
	Resolve(ctx context.Context, key string) (*engine.Compiled, error)
	Refresh(keys ...string)
	MayDrop(key string, expiry rulecache.Expiry, now time.Duration) bool
}

// New returns an empty registry of at most maxKeys keys. If that is 0, it holds as many as fit in 256 MiB.
func New[R spec.Rule](config rulecache.Config[R, engine.Compiled], maxKeys int) *Registry {
	g := &Registry{seed: maphash.MakeSeed(), clock: config.Clock}
	g.shards.Init(&shard{Data: newSlots(0)})
	g.rules = rulecache.NewResolver(config, (*ruleEntries)(g))
	g.waiters.MaxSleep = max(config.TTL, minRuleCheck)
	g.capacity.maxKeys = int64(maxKeys)
	g.sweeper = sweep.New(config.Clock, sweepTimePerKey, func() int { return int(g.capacity.keys.Load()) }, g.sweep)
	return g
}

// Decide is [engine.Ref.Decide] for key. The call must not be nil. With an error, the outcome is Stale.
func (g *Registry) Decide(ctx context.Context, key string, n int64, call *engine.Call) (step.Outcome, error) {
	g.sweeper.SweepIfDue()
	id := g.idOf(key)
	if at := g.shards.Find(id.Hash).Data.probe(id); at != nil {
		var r engine.Ref
		g.point(&r, id, at)
		call.RuleExpires = at.expires().At()
		if outcome := r.Decide(n, call); outcome != step.Stale {
			return outcome, nil
		}
	}
	if call.Mode&step.Force != 0 {
		ctx = context.WithoutCancel(ctx)
	}
	// The resolved rule serves this call even if it has already expired again.
	for call.RuleExpires = 0; ; {
		r, err := g.Resolve(ctx, key)
		if err != nil {
			return step.Stale, err
		}
		if outcome := r.Decide(n, call); outcome != step.Stale {
			return outcome, nil
		}
	}
}

// point fills in a zero Ref in place, which is faster than copying one.
func (g *Registry) point(r *engine.Ref, id engine.ID, at *slot) {
	r.Rule, r.State, r.Store, r.ID = at.rule, at.state(), g, id
}

// Resolve returns the key's Ref, after looking its rule up if that is due.
func (g *Registry) Resolve(ctx context.Context, key string) (r engine.Ref, _ error) {
	for id := g.idOf(key); ; {
		g.sweeper.SweepIfDue()
		rule, err := g.rules.Resolve(ctx, key)
		if err != nil {
			return r, err
		}
		if at := g.find(id); at != nil {
			g.point(&r, id, at)
			return r, nil
		}
		if rule.Stateless {
			// A full registry serves such a key without holding it.
			return engine.Ref{Rule: rule, State: make([]word.Word, rule.Words()), Store: g, ID: id}, nil
		}
	}
}

// Locate implements [engine.Store].
func (g *Registry) Locate(id engine.ID) (r engine.Ref) {
	s := g.shards.Lock(id.Hash)
	defer s.Unlock()
	if at := s.Data.probe(id); at != nil {
		g.point(&r, id, at)
	}
	return r
}

// Rewrite implements [engine.Store].
func (g *Registry) Rewrite(id engine.ID, rule *engine.Compiled, edit func([]word.Word)) {
	g.replace(id, rule, rule, func(dst []word.Word, old *slot) {
		rule.Move(dst, old.state())
		edit(dst)
	})
}

// Voids implements [engine.Store].
func (g *Registry) Voids() *engine.Voids { return &g.voids }

// Wait is WaitN for key.
func (g *Registry) Wait(ctx context.Context, key string, n int64) error {
	if g.waiters.Empty() || g.waiters.Find(g.idOf(key)) == nil {
		if outcome, err := g.Decide(ctx, key, n, &engine.Call{Mode: step.Allow}); err != nil || outcome == step.Admitted {
			return err
		}
	}
	first, err := g.Resolve(ctx, key)
	if err != nil {
		return err
	}
	return g.waiters.Wait(ctx, first.ID, n, first, func() (engine.Ref, error) { return g.Resolve(ctx, key) })
}

// GiveBack calls refund, which gives units back, with the key's Ref if the key is held.
func (g *Registry) GiveBack(key string, refund func(engine.Ref)) {
	id := g.idOf(key)
	if at := g.find(id); at != nil {
		var r engine.Ref
		g.point(&r, id, at)
		refund(r)
		g.waiters.Find(id).Wake()
	}
}

// Reset makes the key's state new, and keeps its rule.
func (g *Registry) Reset(key string) {
	id := g.idOf(key)
	g.waiters.Reset(id, func() {
		g.voids.Around(id, func() {
			for at := g.find(id); at != nil && !g.reset(id, at); {
				at = g.find(id)
			}
		})
	})
}

// reset reports false if it must be called again with the key's new slot. Any state that is not cleared in place is
// marked as moved. Otherwise a charge could still land in it, with a receipt that is valid in the new state.
func (g *Registry) reset(id engine.ID, at *slot) bool {
	// A word that is cleared in place may be charged back to the value that a Settle under way has loaded (ABA).
	if at.wide == nil && !g.voids.InUse() && step.RetryCAS(at.state(), func(seen uint64) bool { return at.inline[0].CompareAndSwap(seen, 0) }) {
		return true
	}
	return g.replace(id, at.rule, at.rule, func(dst []word.Word, old *slot) {
		old.rule.Move(dst, old.state())
		clear(dst)
	})
}

// Refresh expires the rules of keys, or with none of every key, and wakes their waiters.
func (g *Registry) Refresh(keys ...string) {
	g.rules.Refresh(keys...)
	if len(keys) == 0 {
		g.waiters.WakeAll()
	}
	for _, key := range keys {
		g.waiters.Find(g.idOf(key)).Wake()
	}
}

// All visits each key that is held. No lock is held during a visit.
func (g *Registry) All(yield func(string, *engine.Ref) bool) {
	g.sweeper.SweepIfDue()
	var keys []string
	for from := uint64(0); ; {
		s := g.shards.Lock(from)
		keys = keys[:0]
		for at := range s.Data.all {
			if at.hash.Load() >= from { // the shard may have been joined with one that was visited
				keys = append(keys, at.key)
			}
		}
		s.Unlock()
		for _, key := range keys {
			if r := g.Locate(g.idOf(key)); r.Rule != nil && !yield(key, &r) {
				return
			}
		}
		if from = s.Next(); from == 0 {
			return
		}
	}
}

// ruleEntries is a Registry as its resolver sees it. It implements rulecache.Entries.
type ruleEntries Registry

func (e *ruleEntries) Load(key string) (*engine.Compiled, rulecache.Expiry) {
	g := (*Registry)(e)
	if at := g.find(g.idOf(key)); at != nil {
		return at.rule, at.expires()
	}
	return nil, 0
}

func (e *ruleEntries) Update(change func(rulecache.Expiry) rulecache.Expiry, keys ...string) {
	g := (*Registry)(e)
	if len(keys) == 0 {
		g.shards.Each(nil, func(s *shard) {
			defer s.Unlock()
			for at := range s.Data.all {
				at.expiry.Store(uint64(change(at.expires())))
			}
		})
	}
	for _, key := range keys {
		g.updateExpiry(g.idOf(key), change)
	}
}

func (g *Registry) updateExpiry(id engine.ID, change func(rulecache.Expiry) rulecache.Expiry) (held bool) {
	s := g.shards.Lock(id.Hash)
	defer s.Unlock()
	at := s.Data.probe(id)
	if held = at != nil; held {
		at.expiry.Store(uint64(change(at.expires())))
	}
	return held
}

// Store changes a held key's rule before its expiry. So a caller that sees the new expiry also sees the new rule.
func (e *ruleEntries) Store(key string, rule *engine.Compiled, expiry rulecache.Expiry) error {
	g := (*Registry)(e)
	id := g.idOf(key)
	if at := g.find(id); at != nil {
		if err := g.setRule(id, at.rule, rule); err != nil {
			return err
		}
		if g.updateExpiry(id, func(rulecache.Expiry) rulecache.Expiry { return expiry }) {
			return nil
		}
	}
	if !g.reserve(1, keyBytes(key)+stateBytes(rule), rule) {
		if rule.Stateless {
			return nil
		}
		return ErrTooManyKeys
	}
	s := g.lockWithRoom(id.Hash)
	s.Data.add(id.Hash, func(at *slot) {
		at.init(id.Check, key, rule, expiry)
		word.Copy(at.state(), g.capacity.initialState(rule))
	})
	s.Data.keys++
	s.Unlock()
	g.sweeper.Arm()
	return nil
}

func (g *Registry) setRule(id engine.ID, from, rule *engine.Compiled) error {
	if from == rule {
		return nil
	}
	rule = rule.After(from)
	growth := stateBytes(rule) - stateBytes(from)
	if !g.reserve(0, growth, rule) {
		return fmt.Errorf("%w: no memory is left for the state of %v", ErrTooManyKeys, rule.Rule)
	}
	g.waiters.SetRule(id, rule, func(inherit engine.InheritFunc) {
		if !g.replace(id, from, rule, func(dst []word.Word, old *slot) {
			moved := make([]word.Word, from.Words())
			from.Move(moved, old.state())
			g.voids.Void(id) // Keys share compiled rules, so a receipt would be valid again if the old one came back.
			// The clock is read after the move, so that no charge is later than the change.
			inherit(dst, from, moved, g.clock.AfterCharges(g.clock.Now()))
		}) {
			g.capacity.bytes.Add(-growth)
		}
	})
	return nil
}
