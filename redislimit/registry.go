package redislimit

import (
	"context"
	"errors"
	"time"

	"github.com/puzpuzpuz/xsync/v3"
	"github.com/valkey-io/valkey-go"

	"github.com/sluice/sluice"
)

const (
	// Beyond this many rules, keys are taken to have one each, and keeping plans gains nothing.
	maxKeptPlans = 1024

	// fallbackRuleTTL is short, since the fallback asks only the local cache of rules.
	fallbackRuleTTL = time.Second

	// longAgo is before any key's last write.
	longAgo = -100 * 365 * 24 * time.Hour
)

// Registry is a [Limiter] that gives each key a rule of its own, as [sluice.Registry] does in memory.
// It is safe for concurrent use.
type Registry struct {
	*store

	rules    *sluice.Registry // never charged: it is the cache of ruleFor's answers
	fallback *sluice.Registry
	plans    *xsync.MapOf[sluice.Rule, *plan] // by the rule, if that is no All
	allPlans *xsync.MapOf[string, *plan]      // by the text of an All
}

var _ sluice.Undoer = (*Registry)(nil)

// NewRegistry is [New] with a rule for each key. It treats ruleFor as [sluice.NewRegistry] does: an
// answer is kept for a minute ([WithRuleTTL]), and an error is never kept. [WithLeases] applies to the
// keys whose rule is a TokenBucket.
func NewRegistry(client valkey.Client, name string, ruleFor func(ctx context.Context, key string) (sluice.Rule, error), opts ...Option) (*Registry, error) {
	s, c, err := onClient(client, name, opts)
	if err != nil {
		return nil, err
	}
	return newRegistry(s, c, ruleFor)
}

// OpenRegistry is [NewRegistry] with a client of its own, as for [Open].
func OpenRegistry(url, name string, ruleFor func(ctx context.Context, key string) (sluice.Rule, error), opts ...Option) (*Registry, error) {
	s, c, err := onURL(url, name, opts)
	if err != nil {
		return nil, err
	}
	return newRegistry(s, c, ruleFor)
}

func newRegistry(s *store, c *config, ruleFor func(context.Context, string) (sluice.Rule, error)) (*Registry, error) {
	if ruleFor == nil {
		return nil, errors.New("redislimit: ruleFor is nil")
	}
	g := &Registry{store: s, plans: xsync.NewMapOf[sluice.Rule, *plan](), allPlans: xsync.NewMapOf[string, *plan]()}

	// A rule past Redis's bounds fails here, where it counts as ruleFor's error and is not kept.
	checked := func(ctx context.Context, key string) (sluice.Rule, error) {
		rule, err := ruleFor(ctx, key)
		if err == nil {
			_, err = newPlan(rule, nil, longAgo)
		}
		return rule, err
	}
	share := func(ctx context.Context, key string) (sluice.Rule, error) {
		rule, err := g.rules.Rule(ctx, key)
		return shareOf(rule, c.machines), err
	}
	var err error
	if g.rules, err = sluice.NewRegistry(checked, c.maxKeys, c.ruleTTL); err != nil {
		return nil, err
	}
	if g.fallback, err = sluice.NewRegistry(share, c.maxKeys, sluice.WithRuleTTL(fallbackRuleTTL)); err != nil {
		return nil, err
	}
	s.local, s.planFor = g.fallback, g.planOf
	return g, nil
}

func (g *Registry) planOf(ctx context.Context, key string) (*plan, error) {
	rule, err := g.rules.Rule(ctx, key)
	if err != nil {
		return nil, err
	}
	if _, isAll := rule.(sluice.All); isAll {
		return keptPlan(g.allPlans, rule.String(), rule)
	}
	return keptPlan(g.plans, rule, rule)
}

func keptPlan[K comparable](plans *xsync.MapOf[K, *plan], key K, rule sluice.Rule) (*plan, error) {
	if p, ok := plans.Load(key); ok {
		return p, nil
	}
	// Machines learn of a key's new rule at different times. So that all convert its state alike, they
	// do so as of its last write.
	p, err := newPlan(rule, nil, longAgo)
	if err != nil {
		return nil, err
	}
	p.stamp = 0 // a plan that is made again is the same plan
	if plans.Size() >= maxKeptPlans {
		plans.Clear()
	}
	plans.Store(key, p)
	return p, nil
}

// Rule returns the rule in force for key on this machine, after asking ruleFor if that is due.
func (g *Registry) Rule(ctx context.Context, key string) (sluice.Rule, error) {
	return g.rules.Rule(ctx, key)
}

// Refresh makes this machine's next call for each of keys ask ruleFor again; with no keys, for every
// key. What a key has used carries over.
func (g *Registry) Refresh(keys ...string) {
	g.rules.Refresh(keys...)
	g.fallback.Refresh(keys...)
	if len(keys) == 0 {
		g.wakeAll()
	}
	for _, key := range keys {
		g.waiters.Find(keyID(key)).Wake()
	}
}
