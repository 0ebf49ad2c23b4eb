package redislimit

import (
	"context"
	"errors"
	"time"

	"github.com/valkey-io/valkey-go"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/rulecache"
	"github.com/sluice/sluice/internal/step"
	"github.com/sluice/sluice/redislimit/internal/script"
)

const (
	// fallbackRuleTTL is short, since the fallback asks only the local cache of rules.
	fallbackRuleTTL = time.Second

	// longAgo is before any key's last write. Machines learn of a key's new rule at different times. A rule
	// that has been in force since longAgo makes them all convert the key alike, as of its last write.
	longAgo = -100 * 365 * 24 * time.Hour
)

// Registry is a [Limiter] that gives each key a rule of its own, as [sluice.Registry] does in memory.
// It is safe for concurrent use.
type Registry struct {
	*store

	rules *rulecache.Cache[sluice.Rule, script.Rule]
	local *sluice.Registry // the fallback
}

var _ sluice.ReceiptStore = (*Registry)(nil)

// NewRegistry is [New] with a rule for each key. It treats ruleFor as [sluice.NewRegistry] does: an
// answer is cached for a minute ([WithRuleTTL]), and an error is never cached. [WithLeases] applies to the
// keys whose rule is a TokenBucket.
func NewRegistry(client valkey.Client, name string, ruleFor func(ctx context.Context, key string) (sluice.Rule, error), opts ...Option) (*Registry, error) {
	return newRegistry(borrow(client), name, ruleFor, opts)
}

// OpenRegistry is [NewRegistry] with a client of its own, as for [Open].
func OpenRegistry(url, name string, ruleFor func(ctx context.Context, key string) (sluice.Rule, error), opts ...Option) (*Registry, error) {
	return newRegistry(dial(url), name, ruleFor, opts)
}

func newRegistry(source clientSource, name string, ruleFor func(context.Context, string) (sluice.Rule, error), opts []Option) (*Registry, error) {
	if ruleFor == nil {
		return nil, errors.New("redislimit: ruleFor is nil")
	}
	s, err := newStore(source, name, opts)
	if err != nil {
		return nil, err
	}
	g := &Registry{store: s}
	if g.local, err = sluice.NewRegistry(g.shareFor, append(s.forFallback, sluice.WithRuleTTL(fallbackRuleTTL))...); err != nil {
		return nil, err
	}
	g.rules = rulecache.NewCache(rulecache.Config[sluice.Rule, script.Rule]{
		RuleFor: ruleFor,
		Compile: func(rule sluice.Rule) (*script.Rule, error) { return script.Compile(rule, longAgo) },
		Matches: (*script.Rule).CompiledFrom,
		Clock:   s.clock, TTL: min(s.ruleTTL, step.Lifetime), Logger: s.logger,
	}, s.maxKeys)
	s.fallback, s.ruleOf = g.local, g.rules.Rule
	return g, nil
}

// shareFor is the fallback's ruleFor.
func (g *Registry) shareFor(ctx context.Context, key string) (sluice.Rule, error) {
	rule, err := g.Rule(ctx, key)
	if err != nil {
		return nil, err
	}
	return shareOf(rule, g.machines), nil
}

// Rule returns the rule in force for key on this machine, after asking ruleFor if that is due.
func (g *Registry) Rule(ctx context.Context, key string) (sluice.Rule, error) {
	rule, err := g.rules.Rule(ctx, key)
	if err != nil {
		return nil, err
	}
	return rule.Source(), nil
}

// Refresh makes this machine's next call for each of keys ask ruleFor again; with no keys, for every
// key. What a key has used carries over.
func (g *Registry) Refresh(keys ...string) {
	g.rules.Refresh(keys...)
	g.local.Refresh(keys...)
	if len(keys) == 0 {
		g.waiters.WakeAll()
	}
	for _, key := range keys {
		g.waiters.Find(keyID(key)).Wake()
	}
}
