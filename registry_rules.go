package sluice

// How a Registry learns a key's rule: one lookup at a time for each key, whose answer a Refresh outranks.

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"
)

const (
	// A lookup that Refresh overtakes is repeated this often. Its last answer serves one call.
	maxLookups = 3

	// Beyond this many rules, keys are taken to have one each, and sharing plans gains nothing.
	maxSharedPlans = 1024
)

// Refresh makes the next call for each of keys ask ruleFor again; with no keys, for every key. What a
// key has used carries over, as in [Limiter.SetRule]. An answer that was on its way is not trusted.
// Other calls that come while the new one is awaited go on under the old rule.
func (g *Registry) Refresh(keys ...string) {
	if len(keys) == 0 {
		for _, l := range g.lookups.Range {
			l.outdate()
		}
		for key, c := range g.cells.All {
			g.expire(key, c)
		}
	}
	for _, key := range keys {
		if l, ok := g.lookups.Load(key); ok {
			l.outdate()
		}
		if c := g.cells.Load(key); c != nil {
			g.expire(key, c)
		}
	}
}

func (g *Registry) expire(key string, c *keyCell) {
	c.expires.Store(0)
	g.waiters.Find(key).Kick()
}

// resolve returns a row that serves this call, after asking for the key's rule if that is due.
func (g *Registry) resolve(ctx context.Context, key string) (row, error) {
	for {
		known, ok := g.trusted(key)
		if ok {
			return *known, nil
		}
		l, underWay := g.lookups.LoadOrCompute(key, func() *lookup { return new(lookup) })
		if !underWay {
			return g.lead(ctx, key, l)
		}
		if known != nil {
			return *known, nil
		}
		select {
		case <-ctx.Done():
			return row{}, ctx.Err()
		case <-l.done():
		}
		if l.err != nil {
			return row{}, l.err
		}
		if l.row != nil {
			return *l.row, nil
		}
	}
}

// lead asks ruleFor on behalf of everybody who meets on the key.
func (g *Registry) lead(ctx context.Context, key string, l *lookup) (row, error) {
	// Deferred, so that a ruleFor that panics leaves nobody waiting.
	defer l.finish()
	defer g.end(key, l)

	// The last lookup may have ended since the caller looked.
	if known, ok := g.trusted(key); ok {
		return *known, nil
	}
	r, err := g.learn(ctx, key, l)
	switch known := g.held(key); {
	case err == nil:
		l.row = r
		if known != nil && g.failing.Load() {
			g.failing.Store(false)
		}
		return *r, nil
	case known != nil:
		if c := g.cells.Load(key); c != nil {
			c.keepUntil.Raise(uint64(g.clock.Now() + g.ruleTTL))
		}
		if ctx.Err() == nil && !g.failing.Swap(true) {
			slog.WarnContext(ctx, "sluice: known keys stay on their old rules while ruleFor fails", "error", err)
		}
		return *known, nil
	case ctx.Err() == nil:
		// Otherwise the error may be this caller's alone.
		l.err = err
	}
	return row{}, err
}

func (g *Registry) end(key string, l *lookup) {
	g.lookups.Compute(key, func(current *lookup, loaded bool) (*lookup, bool) { return current, !loaded || current == l })
}

func (g *Registry) learn(ctx context.Context, key string, l *lookup) (*row, error) {
	for attempt := 1; ; attempt++ {
		rule, err := g.ruleFor(ctx, key)
		if err != nil {
			return nil, fmt.Errorf("sluice: ruleFor: %w", err)
		}
		p, err := g.planFor(key, rule)
		if err != nil {
			return nil, fmt.Errorf("%w (from ruleFor)", err)
		}
		if r, err := g.accept(key, p, l, attempt == maxLookups); !errors.Is(err, errOutdated) {
			return r, err
		}
	}
}

var errOutdated = errors.New("the answer is outdated")

// accept puts an answer in force, unless a Refresh has overtaken it and there is time to ask again.
func (g *Registry) accept(key string, p *plan, l *lookup, last bool) (*row, error) {
	keepUntil := g.clock.Now() + g.ruleTTL
	expires := keepUntil
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.outdated {
		if l.outdated = false; !last {
			return nil, errOutdated
		}
		expires = 0
	}
	// Before the unlock, so that a Refresh from then on finds no lookup, and the next call makes its own.
	defer g.end(key, l)

	if c := g.cells.Load(key); c != nil {
		c.keepUntil.Raise(uint64(keepUntil))
		if old := c.load(); old != nil && !g.room.fitsChange(old.plan, p) {
			return nil, fmt.Errorf("%w: no memory is left for the state of %v", ErrTooManyKeys, p.rule)
		}
		if r := g.renew(key, c, p, expires); r != nil {
			return r, nil
		}
		g.cells.CompareAndDelete(key, c)
	}

	var r *row
	switch {
	case g.reserve(key, p):
		g.cells.Add(key, func(c *keyCell) { r = c.start(p, expires, keepUntil) })
		g.sweeper.Arm()
	case p.stateless:
		// It has nothing to remember, so it is served without being held.
		r = new(keyCell).start(p, expires, keepUntil)
	default:
		return nil, ErrTooManyKeys
	}
	return r, nil
}

// renew gives a held key its new answer. It returns nil if the key has just been dropped.
func (g *Registry) renew(key string, c *keyCell, p *plan, expires time.Duration) *row {
	old := c.load()
	if old != nil && old.plan != p {
		g.waiters.changeRule(key, func() {
			if c.setPlan(p, renewKey, g.waiters.inheritor(key, p)) {
				g.room.resize(old.plan, p)
			}
		})
	}
	// Under the lock, so that a sweep that has found the key expired ends first.
	c.moving.Lock()
	defer c.moving.Unlock()
	c.expires.Store(uint64(expires))
	return c.load()
}

// planFor returns the key's own plan if the rule is unchanged, and else one that other keys may share.
func (g *Registry) planFor(key string, rule Rule) (*plan, error) {
	if known := g.held(key); known != nil && sameRule(known.plan.rule, rule) {
		return known.plan, nil
	}
	if last := g.lastPlan.Load(); last != nil && sameRule(last.rule, rule) {
		return last, nil
	}
	p, err := compile(rule, g.clock)
	if err != nil {
		return nil, err
	}
	if g.plans.Size() >= maxSharedPlans {
		g.plans.Clear()
	}
	if shared, _ := g.plans.LoadOrStore(rule.String(), p); sameRule(shared.rule, rule) {
		p = shared
	}
	g.lastPlan.Store(p)
	return p, nil
}
