package sluice

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/clock"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/engine/wait"
	"github.com/sluice/sluice/internal/step"
	"github.com/sluice/sluice/sharded"
)

// Keyed applies one rule to each of many keys, such as addresses or accounts. Its verbs are those of
// [Limiter], with the key first. It is safe for concurrent use, and there is nothing to close.
//
// It keeps no keys, only a secretly seeded 64-bit hash of each, so a key's length costs no memory. Two
// keys that share a hash share a limit: the odds that any two among a million do are 3 in 10^8.
//
// A key whose state is the same as new is dropped, and its memory is freed. At the cap ([WithMaxKeys]) it
// evicts the keys that have used least. An evicted key does not get a fresh quota: new keys then start out
// having used as much as any evicted one had.
type Keyed[K comparable] struct {
	table   engine.Table[K]
	waiters wait.Queues[uint64]
	logger  *slog.Logger

	changing sync.Mutex
	rule     atomic.Pointer[engine.Compiled]
}

// Stats counts the keys that a [Keyed] or a [Registry] holds and has dropped.
type Stats = sharded.Stats

// NewKeyed returns a limiter for each key of type K: a string, an integer, a bool, a netip.Addr (whose
// zone is ignored), a netip.Prefix, or an array or a struct of those. It takes the options [WithClock],
// [WithLogger] and [WithMaxKeys].
//
// Without WithMaxKeys, it refuses a rule whose state is so large that fewer than 1,000 keys would fit.
func NewKeyed[K comparable](rule Rule, opts ...Option) (*Keyed[K], error) {
	s, err := configure("NewKeyed", opts)
	if err != nil {
		return nil, err
	}
	k := &Keyed[K]{logger: s.logger}
	compiled, err := engine.Compile[All](rule, clock.New(s.now))
	if err != nil {
		return nil, err
	}
	k.rule.Store(compiled)
	if err := k.table.Init(compiled, sharded.Config{MaxKeys: s.maxKeys, OnSweep: k.waiters.Prune}); err != nil {
		return nil, fmt.Errorf("sluice: NewKeyed: %w", err)
	}
	return k, nil
}

// Allow is [Limiter.Allow] for key.
func (k *Keyed[K]) Allow(key K) bool { return k.table.Allow(key, 1) }

// AllowN is [Limiter.AllowN] for key.
func (k *Keyed[K]) AllowN(key K, n int64) bool { return k.table.Allow(key, n) }

// Take is [Limiter.Take] for key.
func (k *Keyed[K]) Take(key K, n int64) (d Decision) {
	k.decide(key, n, step.Take, &d)
	return d
}

// Peek is [Limiter.Peek] for key. It does not add the key.
func (k *Keyed[K]) Peek(key K, n int64) (d Decision) {
	k.decide(key, n, step.Peek, &d)
	return d
}

func (k *Keyed[K]) decide(key K, n int64, mode step.Mode, d *Decision) {
	call := engine.Call{Mode: mode}
	d.set(k.table.Decide(key, n, &call), &call)
}

// Wait is [Limiter.Wait] for key.
func (k *Keyed[K]) Wait(ctx context.Context, key K) error { return k.WaitN(ctx, key, 1) }

// WaitN is [Limiter.WaitN] for key. Waiters on different keys do not hold each other up.
func (k *Keyed[K]) WaitN(ctx context.Context, key K, n int64) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if (k.waiters.Empty() || k.waiters.Find(k.table.Hash(key)) == nil) && k.AllowN(key, n) {
		return nil
	}
	hash := k.table.Hash(key)
	first, _ := k.table.RefIfHeld(hash)
	return k.waiters.Wait(ctx, hash, n, first, func() (engine.Ref, error) { return k.table.Locate(engine.ID{Hash: hash}), nil })
}

// Charge is [Limiter.Charge] for key.
func (k *Keyed[K]) Charge(key K, n int64) time.Duration {
	call := engine.Call{Mode: step.Charge}
	k.table.Decide(key, n, &call)
	return call.Wait
}

// Refund is [Limiter.Refund] for key.
func (k *Keyed[K]) Refund(key K, n int64) {
	k.giveBack(k.table.Hash(key), func(r engine.Ref) { r.Refund(n) })
}

func (k *Keyed[K]) giveBack(hash uint64, refund func(engine.Ref)) {
	if r, held := k.table.RefIfHeld(hash); held {
		refund(r)
		k.waiters.Find(hash).Wake()
	}
}

// Reset is [Limiter.Reset] for key.
func (k *Keyed[K]) Reset(key K) {
	hash := k.table.Hash(key)
	k.waiters.Reset(hash, func() { k.table.Reset(hash) })
}

// Rule returns the rule in force.
func (k *Keyed[K]) Rule() Rule { return ruleOf(k.rule.Load()) }

// SetRule is [Limiter.SetRule] for every key. It takes time in proportion to the keys held, but each
// key waits only for the thousand or two that share its shard.
func (k *Keyed[K]) SetRule(rule Rule) error {
	k.changing.Lock()
	defer k.changing.Unlock()
	current := k.rule.Load()
	if isCompiledFrom(current, rule) {
		return nil
	}
	next, err := engine.Compile[All](rule, current.Clock)
	if err != nil {
		return err
	}
	next = next.After(current)
	if err := k.table.CheckRoom(next); err != nil {
		return err
	}
	k.table.Convert(next, &k.waiters.RuleLock, func(hash uint64, dst []sharded.Word, from *engine.Compiled, src []sharded.Word, now time.Duration) {
		k.waiters.Inherit(hash, next, dst, from, src, now)
	})
	k.waiters.WakeAll()
	k.rule.Store(next)
	logRuleChange(k.logger, current.Rule, next.Rule)
	return nil
}

// Len returns the number of keys held.
func (k *Keyed[K]) Len() int { return k.Stats().Keys }

// Stats counts the keys held, those dropped idle, and those evicted at the cap.
func (k *Keyed[K]) Stats() Stats {
	k.table.SweepIfDue()
	return k.table.Stats()
}
