package sluice

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/sluice/sluice/internal/clock"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/registry"
	"github.com/sluice/sluice/internal/rulecache"
	"github.com/sluice/sluice/internal/step"
)

// Registry gives each key a rule of its own, as for customers' plans. It is a [Store], is safe for concurrent
// use, and there is nothing to close. It keeps whole keys, so it can list them; for one rule over many keys,
// [Keyed] is faster and smaller.
//
// A key is dropped once its state is the same as new and its rule has expired. At the cap ([WithMaxKeys]) it
// drops the idle keys, and then evicts the keys that have used least under one rule. Of the rules that have at
// least a sixteenth of the keys, it picks one that it is already evicting under, or else that of the new key;
// failing that, the most common rule. As in [Keyed], an evicted key does not get a fresh quota: new keys of that
// rule, and of no other, start out having used as much. If nothing may be evicted, a new key gets [ErrTooManyKeys].
type Registry struct{ keys *registry.Registry }

// NewRegistry returns a registry that asks ruleFor for each key's rule, and trusts the answer for a
// minute. It takes the options [WithClock], [WithLogger], [WithMaxKeys] and [WithRuleTTL].
//
// ruleFor may be slow and may fail. It runs outside every lock, and only once for concurrent calls on one key. Its
// context has the values of the call that needed it, but outlives that call, with a timeout of 10 s or the
// call's own if that is longer. After the timeout or a [Registry.Refresh], a new lookup may start while the old one
// still runs, and the old one's answer is discarded.
//
// If it returns an error, or a nil or invalid rule, a new key gets the error. A known key goes on under its old
// rule, with a warning in the log, and is looked up again in the background after a growing pause. A panic in
// ruleFor is raised in the call that started the lookup, if that is still waiting.
func NewRegistry(ruleFor func(ctx context.Context, key string) (Rule, error), opts ...Option) (*Registry, error) {
	if ruleFor == nil {
		return nil, errors.New("sluice: NewRegistry: ruleFor is nil")
	}
	s, err := configure("NewRegistry", opts)
	if err != nil {
		return nil, err
	}
	c := clock.New(s.now)
	return &Registry{registry.New(rulecache.Config[Rule, engine.Compiled]{
		RuleFor: ruleFor,
		Compile: func(rule Rule) (*engine.Compiled, error) { return engine.Compile[All](rule, c) },
		Matches: isCompiledFrom,
		Clock:   c, TTL: s.ruleTTL, Logger: s.logger,
	}, s.maxKeys)}, nil
}

func (g *Registry) decide(ctx context.Context, key string, n int64, call *engine.Call, d *Decision) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	outcome, err := g.keys.Decide(ctx, key, n, call)
	if err == nil {
		d.set(outcome, call)
	}
	return err
}

// Allow is [Limiter.Allow] for key.
func (g *Registry) Allow(ctx context.Context, key string) (bool, error) { return g.AllowN(ctx, key, 1) }

// AllowN is [Limiter.AllowN] for key.
func (g *Registry) AllowN(ctx context.Context, key string, n int64) (bool, error) {
	var d Decision
	err := g.decide(ctx, key, n, &engine.Call{Mode: step.Allow}, &d)
	return d.Allowed, err
}

// Take is [Limiter.Take] for key.
func (g *Registry) Take(ctx context.Context, key string, n int64) (d Decision, err error) {
	err = g.decide(ctx, key, n, &engine.Call{Mode: step.Take}, &d)
	return d, err
}

// Peek is [Limiter.Peek] for key.
func (g *Registry) Peek(ctx context.Context, key string, n int64) (d Decision, err error) {
	err = g.decide(ctx, key, n, &engine.Call{Mode: step.Peek}, &d)
	return d, err
}

// TakeWithReceipt makes the registry a [ReceiptStore].
func (g *Registry) TakeWithReceipt(ctx context.Context, key string, n int64) (d Decision, r Receipt, err error) {
	if err = g.decide(ctx, key, n, &engine.Call{Mode: step.Take, Receipt: &r.charge}, &d); !d.Allowed {
		return d, Receipt{}, err
	}
	r.settler, r.key, r.n = g, key, n
	return d, r, nil
}

func (g *Registry) settle(ctx context.Context, r Receipt, cost int64) error {
	return settleOn(ctx, g, r.key, r.n, cost, func() error {
		g.keys.GiveBack(r.key, func(ref engine.Ref) { ref.Settle(&r.charge, r.n-cost) })
		return nil
	})
}

// Wait is [Limiter.Wait] for key.
func (g *Registry) Wait(ctx context.Context, key string) error { return g.WaitN(ctx, key, 1) }

// WaitN is [Limiter.WaitN] for key. Waiters on different keys do not hold each other up.
func (g *Registry) WaitN(ctx context.Context, key string, n int64) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	return g.keys.Wait(ctx, key, n)
}

// Charge is [Limiter.Charge] for key. It fails only if the key is new and gets no rule or no room. It waits for a
// new key's rule even after ctx has ended, so that a client cannot avoid a charge by hanging up.
func (g *Registry) Charge(ctx context.Context, key string, n int64) (time.Duration, error) {
	call := engine.Call{Mode: step.Charge}
	if _, err := g.keys.Decide(ctx, key, n, &call); err != nil {
		return 0, err
	}
	return call.Wait, nil
}

// Refund is [Limiter.Refund] for key. It never fails.
func (g *Registry) Refund(_ context.Context, key string, n int64) error {
	g.keys.GiveBack(key, func(r engine.Ref) { r.Refund(n) })
	return nil
}

// Reset is [Limiter.Reset] for key. It keeps the key's rule, and never fails.
func (g *Registry) Reset(_ context.Context, key string) error {
	g.keys.Reset(key)
	return nil
}

// Rule returns the rule in force for key, asking ruleFor if that is due. It charges nothing.
func (g *Registry) Rule(ctx context.Context, key string) (Rule, error) {
	r, err := g.keys.Resolve(ctx, key)
	if err != nil {
		return nil, err
	}
	return ruleOf(r.Rule), nil
}

// Refresh makes the next call for each of keys ask ruleFor again; with no keys, for every key. What a key
// has used carries over, as in [Limiter.SetRule]. The answer of a lookup that is under way is not trusted.
// Other calls that come during the new lookup go on under the old rule.
func (g *Registry) Refresh(keys ...string) { g.keys.Refresh(keys...) }

// Len returns the number of keys held.
func (g *Registry) Len() int { return g.Stats().Keys }

// Stats counts the keys held, those dropped idle, and those evicted at the cap.
func (g *Registry) Stats() Stats { return g.keys.Stats() }

// All lists the keys held, in no order, each with what Peek(1) says under its last known rule.
func (g *Registry) All() iter.Seq2[string, Decision] {
	return func(yield func(string, Decision) bool) {
		for key, r := range g.keys.All {
			var d Decision
			call := engine.Call{Mode: step.Peek}
			if outcome := r.Decide(1, &call); outcome.Decided() {
				if d.set(outcome, &call); !yield(key, d) {
					return
				}
			}
		}
	}
}
