package sluice

import (
	"context"
	"errors"
	"iter"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/puzpuzpuz/xsync/v3"

	"github.com/sluice/sluice/internal/clock"
	"github.com/sluice/sluice/internal/step"
	"github.com/sluice/sluice/internal/sweep"
	"github.com/sluice/sluice/internal/word"
	"github.com/sluice/sluice/sharded"
)

// A sleeping waiter looks its rule up again after the TTL, but no more often than this.
const minRuleCheck = 100 * time.Millisecond

// Registry gives each key a rule of its own: plans, tenants. It is a [Store], is safe for concurrent
// use, and there is nothing to close. It keeps whole keys, so it can list them; for one rule over a
// crowd, [Keyed] is faster and smaller.
//
// A key is dropped once its state is the same as new and its rule has expired. At the cap
// ([WithMaxKeys]), keys that are [Blocked] or [Unlimited] give way, then idle ones; after that a new key
// gets [ErrTooManyKeys].
type Registry struct {
	cells   *sharded.Map[keyCell]
	sweeper *sweep.Sweeper
	clock   *clock.Clock
	ruleFor func(ctx context.Context, key string) (Rule, error)
	ruleTTL time.Duration
	lookups *xsync.MapOf[string, *lookup]
	plans   *xsync.MapOf[string, *plan] // by the rule's text, so that keys on one rule share its plan
	waiters waiters[string]

	_          [64]byte // known keys read the above; new keys write the below
	room       registryRoom
	failing    atomic.Bool // a known key's last lookup failed, and that has been logged
	makingRoom sync.Mutex
	lastPlan   atomic.Pointer[plan]
}

// NewRegistry returns a registry that asks ruleFor for each key's rule, and trusts the answer for a
// minute. It takes the options [WithClock], [WithMaxKeys] and [WithRuleTTL].
//
// ruleFor may be slow and may fail. It runs outside every lock, with the context of the call that
// needed it, and once for all callers who meet on a key. An error, or a nil or invalid rule, is never
// kept: a new key gets the error, and a known one goes on under its old rule, with a warning to log/slog.
func NewRegistry(ruleFor func(ctx context.Context, key string) (Rule, error), opts ...Option) (*Registry, error) {
	if ruleFor == nil {
		return nil, errors.New("sluice: NewRegistry: ruleFor is nil")
	}
	s, err := configure("NewRegistry", opts, clockOption, maxKeysOption, ruleTTLOption)
	if err != nil {
		return nil, err
	}
	g := &Registry{
		cells:   sharded.NewMap[keyCell](),
		clock:   s.clock,
		ruleFor: ruleFor,
		ruleTTL: s.ruleTTL,
		lookups: xsync.NewMapOf[string, *lookup](),
		plans:   xsync.NewMapOf[string, *plan](),
	}
	g.waiters.maxSleep = max(s.ruleTTL, minRuleCheck)
	g.room.maxKeys = int64(s.maxKeys)
	g.sweeper = sweep.New(s.clock, lookTime, func() int { return int(g.room.keys.Load()) }, g.sweep)
	return g, nil
}

// Take is [Limiter.Take] for key.
func (g *Registry) Take(ctx context.Context, key string, n int64) (d Decision, err error) {
	// The first half of judge, without its call: this is the verb that services run on.
	g.sweeper.Ride()
	if c := g.cells.Load(key); c != nil {
		if expires, r := c.current(); r != nil {
			if d.set(r.judge(n, step.Take, expires)); d.Rule != nil {
				return d, nil
			}
		}
	}
	d.set(g.judgeFully(ctx, key, n, step.Take, nil, &err))
	return d, err
}

// Peek is [Limiter.Peek] for key.
func (g *Registry) Peek(ctx context.Context, key string, n int64) (d Decision, err error) {
	d.set(g.judge(ctx, key, n, step.Peek, &err))
	return d, err
}

// TakeWithUndo makes the registry an [Undoer].
func (g *Registry) TakeWithUndo(ctx context.Context, key string, n int64) (d Decision, _ Undo, err error) {
	var taken receipt
	g.sweeper.Ride()
	if d.set(g.judgeFully(ctx, key, n, step.Take, &taken, &err)); !d.Allowed {
		return d, nil, err
	}
	kept := taken.stub()
	return d, func(context.Context) error {
		if r := g.held(key); r != nil {
			undo(*r, n, kept)
			g.waiters.Find(key).Kick()
		}
		return nil
	}, nil
}

// Wait is [Limiter.Wait] for key.
func (g *Registry) Wait(ctx context.Context, key string) error { return g.WaitN(ctx, key, 1) }

// WaitN is [Limiter.WaitN] for key. Waiters on different keys do not hold each other up.
func (g *Registry) WaitN(ctx context.Context, key string, n int64) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if g.waiters.Find(key) == nil {
		var err error
		if _, outcome, _, _, _ := g.judge(ctx, key, n, step.Allow, &err); err != nil || outcome == step.Admitted {
			return err
		}
	}
	first, err := g.resolve(ctx, key)
	if err != nil {
		return err
	}
	return g.waiters.wait(ctx, strings.Clone(key), n, first, func() (row, error) { return g.resolve(ctx, key) })
}

// Charge is [Limiter.Charge] for key.
func (g *Registry) Charge(ctx context.Context, key string, n int64) (wait time.Duration, err error) {
	_, _, _, wait, _ = g.judge(ctx, key, n, step.Charge, &err)
	return wait, err
}

// Refund is [Limiter.Refund] for key. It never fails.
func (g *Registry) Refund(_ context.Context, key string, n int64) error {
	if r := g.held(key); r != nil {
		refund(*r, n)
		g.room.mayHaveIdleKeys()
		g.waiters.Find(key).Kick()
	}
	return nil
}

// Reset is [Limiter.Reset] for key. It keeps the key's rule, and never fails.
func (g *Registry) Reset(_ context.Context, key string) error {
	if c := g.cells.Load(key); c != nil {
		g.waiters.reset(key, func() { c.update(renewKey) })
		g.room.mayHaveIdleKeys()
	}
	return nil
}

func renewKey(r *row) { r.state = make([]word.Word, r.plan.words) }

// Rule returns the rule in force for key, asking ruleFor if that is due. It charges nothing.
func (g *Registry) Rule(ctx context.Context, key string) (Rule, error) {
	g.sweeper.Ride()
	r, err := g.resolve(ctx, key)
	if err != nil {
		return nil, err
	}
	return cloneRule(r.plan.rule), nil
}

// Len returns the number of keys held.
func (g *Registry) Len() int { return g.Stats().Keys }

// Stats counts the keys held, those dropped idle, and those that gave way at the cap.
func (g *Registry) Stats() Stats {
	g.sweeper.Ride()
	return Stats{Keys: int(g.room.keys.Load()), DroppedIdle: g.room.droppedIdle.Load(), DroppedAtCap: g.room.droppedAtCap.Load()}
}

// All lists the keys held, in no order, each with what Peek(1) says under its last known rule.
func (g *Registry) All() iter.Seq2[string, Decision] {
	return func(yield func(string, Decision) bool) {
		g.sweeper.Ride()
		for key, c := range g.cells.All {
			var d Decision
			if r := c.load(); r != nil {
				d.set(r.judge(1, step.Peek, Never))
			}
			if d.Rule != nil && !yield(key, d) {
				return
			}
		}
	}
}

// held returns the key's row, expired or not, or nil.
func (g *Registry) held(key string) *row {
	if c := g.cells.Load(key); c != nil {
		return c.load()
	}
	return nil
}

// trusted returns the key's row, and whether its rule has yet to expire.
func (g *Registry) trusted(key string) (r *row, ok bool) {
	c := g.cells.Load(key)
	if c == nil {
		return nil, false
	}
	expires, r := c.current()
	return r, r != nil && g.clock.Now() < expires
}

// judge reports a failure through a pointer, so that its results can go straight into a Decision.
func (g *Registry) judge(ctx context.Context, key string, n int64, mode step.Mode, failure *error) (by Rule, outcome step.Outcome, remaining int64, wait, resetAfter time.Duration) {
	g.sweeper.Ride()
	if c := g.cells.Load(key); c != nil {
		if expires, r := c.current(); r != nil {
			if by, outcome, remaining, wait, resetAfter = r.judge(n, mode, expires); outcome != step.Again {
				return by, outcome, remaining, wait, resetAfter
			}
		}
	}
	return g.judgeFully(ctx, key, n, mode, nil, failure)
}

func (g *Registry) judgeFully(ctx context.Context, key string, n int64, mode step.Mode, taken *receipt, failure *error) (by Rule, outcome step.Outcome, remaining int64, wait, resetAfter time.Duration) {
	for {
		r, err := g.resolve(ctx, key)
		if err != nil {
			*failure = err
			return nil, step.Refused, 0, 0, 0
		}
		if by, outcome, remaining, wait, resetAfter = r.judgeFully(n, mode, taken); outcome != step.Again {
			return by, outcome, remaining, wait, resetAfter
		}
	}
}
