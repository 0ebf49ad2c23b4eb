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

// longAgo is before any key's last write. Machines learn of a key's new rule at different times. A rule
// that has been in force since longAgo makes them all convert the key alike, as of its last write.
const longAgo = -100 * 365 * 24 * time.Hour

// Registry is a [Limiter] that gives each key a rule of its own, as [sluice.Registry] does in memory.
// It is safe for concurrent use.
type Registry struct {
	*store

	rules *rulecache.Cache[sluice.Rule, script.Rule]
}

var _ sluice.ReceiptStore = (*Registry)(nil)

// NewRegistry is [New] with a rule for each key. It treats ruleFor as [sluice.NewRegistry] does: an
// answer is cached for a minute ([WithRuleTTL]), and an error is never cached. [WithLeases] applies to the
// keys whose rule is a TokenBucket.
func NewRegistry(client valkey.Client, name string, ruleFor func(ctx context.Context, key string) (sluice.Rule, error), opts ...Option) (*Registry, error) {
	c, err := NewConnection(Valkey(client), opts...)
	if err != nil {
		return nil, err
	}
	defer c.Close()
	return c.NewRegistry(name, ruleFor)
}

// OpenRegistry is [NewRegistry] with a client of its own, as for [Open].
func OpenRegistry(url, name string, ruleFor func(ctx context.Context, key string) (sluice.Rule, error), opts ...Option) (*Registry, error) {
	c, err := Connect(url, opts...)
	if err != nil {
		return nil, err
	}
	defer c.Close()
	return c.NewRegistry(name, ruleFor)
}

// NewRegistry returns a Registry on the connection. The options are added to the connection's.
func (c *Connection) NewRegistry(name string, ruleFor func(ctx context.Context, key string) (sluice.Rule, error), opts ...Option) (*Registry, error) {
	if ruleFor == nil {
		return nil, errors.New("redislimit: ruleFor is nil")
	}
	s, err := c.newStore(name, opts)
	if err != nil {
		return nil, err
	}
	g := &Registry{store: s}
	g.rules = rulecache.NewCache(rulecache.Config[sluice.Rule, script.Rule]{
		RuleFor: ruleFor,
		Compile: func(rule sluice.Rule) (*script.Rule, error) { return script.Compile(rule, longAgo) },
		Matches: (*script.Rule).CompiledFrom,
		Clock:   s.clock, TTL: min(s.ruleTTL, step.Lifetime), Logger: s.logger,
	}, s.keyCap())
	s.ruleOf = g.rules.Rule
	if err := c.attach(s); err != nil {
		return nil, err
	}
	return g, nil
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
	if len(keys) == 0 {
		g.waiters.WakeAll()
	}
	for _, key := range keys {
		g.waiters.Find(keyID(key)).Wake()
	}
}
