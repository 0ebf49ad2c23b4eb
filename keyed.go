package sluice

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/keyhash"
	"github.com/sluice/sluice/internal/step"
	"github.com/sluice/sluice/internal/word"
	"github.com/sluice/sluice/sharded"
)

// Keyed applies one rule to each of a crowd of keys: addresses, accounts. Its verbs are those of
// [Limiter], with the key first. It is safe for concurrent use, and there is nothing to close.
//
// It keeps no keys, only a secretly seeded 64-bit hash of each, so a key's length costs no memory. Two
// keys that share a hash share a limit: the odds that any two among a million do are 3 in 10^8.
//
// A key whose state is the same as new is dropped, and the memory comes back by itself. At the cap
// ([WithMaxKeys]) the keys that owe least are dropped too, but nobody is forgiven: newcomers then start
// out owing as much as any of those did.
type Keyed[K comparable] struct {
	hasher keyhash.Hasher[K]
	rows   keyedRows
}

// keyedRows is Keyed once the key is a hash.
type keyedRows struct {
	table    *sharded.Table[*plan]
	waiters  waiters[uint64]
	plan     atomic.Pointer[plan]
	changing sync.Mutex
}

// Stats counts the keys that a [Keyed] or a [Registry] holds and has dropped.
type Stats = sharded.Stats

// NewKeyed returns a limiter for each key of type K: a string, an integer, a bool, a netip.Addr (whose
// zone is ignored), a netip.Prefix, or an array or a struct of those. It takes the options [WithClock]
// and [WithMaxKeys].
func NewKeyed[K comparable](rule Rule, opts ...Option) (*Keyed[K], error) {
	s, err := configure("NewKeyed", opts, clockOption, maxKeysOption)
	if err != nil {
		return nil, err
	}
	k := new(Keyed[K])
	if k.hasher, err = keyhash.New[K](); err != nil {
		return nil, fmt.Errorf("sluice: NewKeyed: %w", err)
	}
	p, err := compile(rule, s.clock)
	if err != nil {
		return nil, err
	}
	k.rows.plan.Store(p)
	k.rows.table, err = sharded.NewTable(p, s.clock, sharded.Config{MaxKeys: s.maxKeys, OnSweep: k.rows.waiters.Prune})
	return k, err
}

// Allow is [Limiter.Allow] for key.
func (k *Keyed[K]) Allow(key K) bool { return k.AllowN(key, 1) }

// AllowN is [Limiter.AllowN] for key.
func (k *Keyed[K]) AllowN(key K, n int64) bool {
	hash := k.hasher.Hash(key)
	if p, state := k.rows.table.Find(hash); state != nil && !p.clock.Manual() {
		var r row
		k.rows.point(&r, hash, p, state)
		return r.allow(n)
	}
	_, outcome, _, _, _ := k.rows.judgeFully(hash, n, step.Allow, nil)
	return outcome == step.Admitted
}

// Take is [Limiter.Take] for key.
func (k *Keyed[K]) Take(key K, n int64) (d Decision) {
	d.set(k.rows.judge(k.hasher.Hash(key), n, step.Take))
	return d
}

// Peek is [Limiter.Peek] for key. It does not add the key.
func (k *Keyed[K]) Peek(key K, n int64) (d Decision) {
	d.set(k.rows.judge(k.hasher.Hash(key), n, step.Peek))
	return d
}

// Wait is [Limiter.Wait] for key.
func (k *Keyed[K]) Wait(ctx context.Context, key K) error { return k.WaitN(ctx, key, 1) }

// WaitN is [Limiter.WaitN] for key. Waiters on different keys do not hold each other up.
func (k *Keyed[K]) WaitN(ctx context.Context, key K, n int64) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	rows := &k.rows
	if (rows.waiters.Empty() || rows.waiters.Find(k.hasher.Hash(key)) == nil) && k.AllowN(key, n) {
		return nil
	}
	hash := k.hasher.Hash(key)
	first, _ := rows.look(hash)
	return rows.waiters.wait(ctx, hash, n, first, func() (row, error) { return rows.locate(hash), nil })
}

// Charge is [Limiter.Charge] for key.
func (k *Keyed[K]) Charge(key K, n int64) time.Duration {
	_, _, _, wait, _ := k.rows.judge(k.hasher.Hash(key), n, step.Charge)
	return wait
}

// Refund is [Limiter.Refund] for key.
func (k *Keyed[K]) Refund(key K, n int64) {
	hash := k.hasher.Hash(key)
	if r, held := k.rows.look(hash); held {
		refund(r, n)
		k.rows.waiters.Find(hash).Kick()
	}
}

// Reset is [Limiter.Reset] for key.
func (k *Keyed[K]) Reset(key K) {
	hash := k.hasher.Hash(key)
	k.rows.waiters.reset(hash, func() { k.rows.table.Reset(hash) })
}

// Rule returns the rule in force.
func (k *Keyed[K]) Rule() Rule { return cloneRule(k.rows.plan.Load().rule) }

// SetRule is [Limiter.SetRule] for every key. It takes time in proportion to the keys held, but each
// key waits only for the thousand or two that share its shard.
func (k *Keyed[K]) SetRule(rule Rule) error {
	rows := &k.rows
	rows.changing.Lock()
	defer rows.changing.Unlock()
	current := rows.plan.Load()
	if sameRule(current.rule, rule) {
		return nil
	}
	p, err := compile(rule, current.clock)
	if err != nil {
		return err
	}
	p.changes = current.changes + 1
	rows.table.Convert(p, &rows.waiters.changing, func(hash uint64, dst []word.Word, from *plan, src []word.Word, now time.Duration) {
		rows.waiters.inherit(hash, p, dst, from, src, now)
	})
	for _, q := range rows.waiters.All {
		q.Kick()
	}
	rows.plan.Store(p)
	return nil
}

// Len returns the number of keys held.
func (k *Keyed[K]) Len() int { return k.Stats().Keys }

// Stats counts the keys held, those dropped idle, and those dropped at the cap.
func (k *Keyed[K]) Stats() Stats {
	k.rows.table.Tend()
	return k.rows.table.Stats()
}

// point sets a zero row. As with a Decision, building one apart and copying it would stall the CPU.
func (k *keyedRows) point(r *row, hash uint64, p *plan, state []word.Word) {
	r.plan, r.state, r.home, r.hash = p, state, k, hash
}

func (k *keyedRows) locate(hash uint64) (r row) {
	p, state := k.table.Hold(hash)
	k.point(&r, hash, p, state)
	return r
}

// look returns the key's row if it is held, and else that of a newcomer, which must not be charged.
func (k *keyedRows) look(hash uint64) (r row, held bool) {
	k.table.Tend()
	p, state, held, _ := k.table.Look(hash)
	k.point(&r, hash, p, state)
	return r, held
}

func (k *keyedRows) judge(hash uint64, n int64, mode step.Mode) (by Rule, outcome step.Outcome, remaining int64, wait, resetAfter time.Duration) {
	if p, state := k.table.Find(hash); state != nil && !p.clock.Manual() {
		var r row
		k.point(&r, hash, p, state)
		return r.judge(n, mode, Never)
	}
	return k.judgeFully(hash, n, mode, nil)
}

func (k *keyedRows) judgeFully(hash uint64, n int64, mode step.Mode, taken *receipt) (by Rule, outcome step.Outcome, remaining int64, wait, resetAfter time.Duration) {
	k.table.Tend()
	var r row
	p, state, held, inDebt := k.table.Look(hash)
	k.point(&r, hash, p, state)
	if held {
		return r.judgeFully(n, mode, taken)
	}
	// A key is added only to be charged, so that refusals and looks take no room.
	charges := mode&step.Write != 0 && n > 0 && p.capacity > 0 && !p.stateless
	if !charges || mode&step.Force == 0 && (inDebt || n > p.capacity) {
		by, outcome, remaining, wait, resetAfter = r.judgeFully(n, mode&^(step.Write|step.Force), taken)
		if !charges || outcome == step.Refused {
			return by, outcome, remaining, wait, resetAfter
		}
	}
	r.plan, r.state = k.table.Hold(hash)
	return r.judgeFully(n, mode, taken)
}
