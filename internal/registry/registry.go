// Package registry implements sluice.Registry: a map from whole keys to cells, each with a rule of its own.
// Package rulecache decides when a key's rule is looked up, and eviction.go keeps the map within its cap.
package registry

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/clock"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/engine/wait"
	"github.com/sluice/sluice/internal/rulecache"
	"github.com/sluice/sluice/internal/spec"
	"github.com/sluice/sluice/internal/step"
	"github.com/sluice/sluice/internal/sweep"
	"github.com/sluice/sluice/sharded"
)

// A sleeping waiter looks its rule up again after the TTL, but no more often than this.
const minRuleCheck = 100 * time.Millisecond

// Registry holds a rule and a state for each key.
type Registry struct {
	entries *sharded.Map[entry]
	sweeper *sweep.Sweeper
	clock   *clock.Clock
	rules   resolver
	waiters wait.Queues[string]

	_        [64]byte // calls on known keys read the above; new keys write the below
	capacity capacity
}

// resolver is a rulecache.Resolver, without the type parameter that only package sluice can name.
type resolver interface {
	Resolve(ctx context.Context, key string) (*engine.Compiled, error)
	Refresh(keys ...string)
	MayDrop(key string, expiry *rulecache.Expiry, now time.Duration) bool
}

// entry is one key. With a short key it fills one pair of cache lines.
type entry struct {
	expiry rulecache.Expiry
	engine.InlineCell
}

func (e *entry) Expiry() *rulecache.Expiry { return &e.expiry }

func (e *entry) Rule() *engine.Compiled {
	if r := e.Load(); r != nil {
		return r.Rule
	}
	return nil
}

// New returns an empty registry of at most maxKeys keys. If that is 0, it holds as many as fit in 256 MiB.
func New[R spec.Rule](config rulecache.Config[R, engine.Compiled], maxKeys int) *Registry {
	g := &Registry{entries: sharded.NewMap[entry](), clock: config.Clock}
	g.rules = rulecache.NewResolver(config, (*ruleEntries)(g))
	g.waiters.MaxSleep = max(config.TTL, minRuleCheck)
	g.capacity.maxKeys = int64(maxKeys)
	g.sweeper = sweep.New(config.Clock, scanTimePerKey, func() int { return int(g.capacity.keys.Load()) }, g.sweep)
	return g
}

// Decide is [engine.Ref.Decide] for key. The call must not be nil. With an error, the outcome is Stale.
func (g *Registry) Decide(ctx context.Context, key string, n int64, call *engine.Call) (step.Outcome, error) {
	g.sweeper.SweepIfDue()
	if e := g.entries.Load(key); e != nil {
		call.RuleExpires = e.expiry.Expires()
		if r := e.Load(); r != nil {
			if outcome := r.Decide(n, call); outcome != step.Stale {
				return outcome, nil
			}
		}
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

// Resolve returns the key's Ref, after looking its rule up if that is due.
func (g *Registry) Resolve(ctx context.Context, key string) (engine.Ref, error) {
	for {
		g.sweeper.SweepIfDue()
		rule, err := g.rules.Resolve(ctx, key)
		if err != nil {
			return engine.Ref{}, err
		}
		if r := g.held(key); r != nil {
			return *r, nil
		}
		if rule.Stateless {
			// A full registry serves such a key without holding it.
			var cell engine.Cell
			cell.Init(rule, engine.Compact)
			return *cell.Load(), nil
		}
	}
}

// held returns the key's Ref, whether its rule has expired or not, or nil.
func (g *Registry) held(key string) *engine.Ref {
	if e := g.entries.Load(key); e != nil {
		return e.Load()
	}
	return nil
}

// Wait is WaitN for key.
func (g *Registry) Wait(ctx context.Context, key string, n int64) error {
	if g.waiters.Find(key) == nil {
		if outcome, err := g.Decide(ctx, key, n, &engine.Call{Mode: step.Allow}); err != nil || outcome == step.Admitted {
			return err
		}
	}
	first, err := g.Resolve(ctx, key)
	if err != nil {
		return err
	}
	return g.waiters.Wait(ctx, strings.Clone(key), n, first, func() (engine.Ref, error) { return g.Resolve(ctx, key) })
}

// GiveBack calls refund, which gives units back, with the key's Ref if the key is held.
func (g *Registry) GiveBack(key string, refund func(engine.Ref)) {
	if r := g.held(key); r != nil {
		refund(*r)
		g.capacity.allowScan()
		g.waiters.Find(key).Wake()
	}
}

// Reset makes the key's state new, and keeps its rule.
func (g *Registry) Reset(key string) {
	if e := g.entries.Load(key); e != nil {
		g.waiters.Reset(key, func() { e.Reset(engine.Compact) })
		g.capacity.allowScan()
	}
}

// Refresh expires the rules of keys, or with none of every key, and wakes their waiters.
func (g *Registry) Refresh(keys ...string) {
	g.rules.Refresh(keys...)
	if len(keys) == 0 {
		g.waiters.WakeAll()
	}
	for _, key := range keys {
		g.waiters.Find(key).Wake()
	}
}

// All visits each key that is held.
func (g *Registry) All(yield func(string, *engine.Ref) bool) {
	g.sweeper.SweepIfDue()
	for key, e := range g.entries.All {
		if r := e.Load(); r != nil && !yield(key, r) {
			return
		}
	}
}

// ruleEntries is a Registry as its resolver sees it. It implements rulecache.Entries.
type ruleEntries Registry

func (s *ruleEntries) Load(key string) rulecache.Entry[engine.Compiled] {
	if e := s.entries.Load(key); e != nil {
		return e
	}
	return nil
}

func (s *ruleEntries) Expiries(yield func(*rulecache.Expiry) bool) {
	s.entries.All(func(_ string, e *entry) bool { return yield(&e.expiry) })
}

func (s *ruleEntries) Store(key string, rule *engine.Compiled, setExpiry func(*rulecache.Expiry)) error {
	g := (*Registry)(s)
	if e := g.entries.Load(key); e != nil {
		if old := e.Rule(); old != nil && old != rule {
			if !g.capacity.fitsChange(old, rule) {
				return fmt.Errorf("%w: no memory is left for the state of %v", ErrTooManyKeys, rule.Rule)
			}
			if g.waiters.SetRule(key, &e.Cell, rule, engine.Compact) {
				g.capacity.resize(old, rule)
			}
		}
		// Under the cell's lock, so that a sweep that has already found the key expired finishes first.
		held := false
		e.Locked(func(r *engine.Ref) {
			setExpiry(&e.expiry)
			held = r != nil
		})
		if held {
			return nil
		}
		g.entries.CompareAndDelete(key, e)
	}

	switch {
	case g.reserve(key, rule):
		g.entries.Add(key, func(e *entry) {
			e.Init(rule)
			setExpiry(&e.expiry)
		})
		g.sweeper.Arm()
	case !rule.Stateless:
		return ErrTooManyKeys
	}
	return nil
}
