// Package redislimit holds one limit across many machines, on Redis 6.2 or later, or Valkey: a single
// server, Sentinel or Cluster.
//
// A [Limiter] is a [sluice.Store]. Every rule means what it does in memory, to the microsecond. A
// decision is one atomic script call on the server's clock, so the machines' own clocks do not matter.
// It costs a round trip, unless it repeats a refusal or is served by a lease ([WithLeases]).
//
// A call waits for Redis for at most its timeout. While Redis is unavailable a [FailurePolicy] answers,
// by default from local memory, and the limiter returns to Redis by itself.
package redislimit

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/valkey-io/valkey-go"

	"github.com/sluice/sluice"
)

// Limiter applies one rule to every key. Limiters of one name on one Redis share their keys, and
// limiters of different names never do. It is safe for concurrent use.
type Limiter struct {
	*store

	plan     atomic.Pointer[plan]
	changing sync.Mutex
	keyed    *sluice.Keyed[string] // the fallback
	machines int
}

var _ sluice.Undoer = (*Limiter)(nil)

// New returns a Limiter on the caller's client, which it may share. It does not call Redis.
//
// The client's ConnLifetime must be 0, as it is by default: with it set, the client can send a
// charge twice.
func New(client valkey.Client, name string, rule sluice.Rule, opts ...Option) (*Limiter, error) {
	s, c, err := onClient(client, name, opts)
	if err != nil {
		return nil, err
	}
	return newLimiter(s, c, rule)
}

// Open is [New] with a client of its own, which connects at the first call, so a service can start
// while Redis is down. No error shows a password.
//
//	redis://user:password@host:6379/0       one server, or any node of a cluster
//	rediss://host?addr=host2&addr=host3     a cluster, with TLS
//	redis://:password@sentinel1:26379?addr=sentinel2:26379&master_set=main&sentinel_password=other
func Open(url, name string, rule sluice.Rule, opts ...Option) (*Limiter, error) {
	s, c, err := onURL(url, name, opts)
	if err != nil {
		return nil, err
	}
	return newLimiter(s, c, rule)
}

func onClient(client valkey.Client, name string, opts []Option) (*store, *config, error) {
	c, err := newConfig(opts)
	switch {
	case err != nil:
		return nil, nil, err
	case client == nil:
		return nil, nil, errors.New("redislimit: the client is nil")
	case c.adjustClient != nil:
		return nil, nil, errors.New("redislimit: WithClientOptions needs Open: the client is already made")
	}
	s, err := newStore(borrowed{client}, name, c)
	return s, c, err
}

func onURL(url, name string, opts []Option) (*store, *config, error) {
	c, err := newConfig(opts)
	if err != nil {
		return nil, nil, err
	}
	to, err := newDialer(url, c)
	if err != nil {
		return nil, nil, err
	}
	s, err := newStore(to, name, c)
	return s, c, err
}

func newLimiter(s *store, c *config, rule sluice.Rule) (*Limiter, error) {
	p, err := newPlan(rule, nil, s.now())
	if err != nil {
		return nil, err
	}
	if c.leases && !p.isTokenBucket() {
		return nil, fmt.Errorf("%w: %v: WithLeases needs a TokenBucket", sluice.ErrInvalidRule, rule)
	}
	l := &Limiter{store: s, machines: c.machines}
	if l.keyed, err = sluice.NewKeyed[string](shareOf(p.rule, c.machines), c.maxKeys, c.ruleTTL); err != nil {
		return nil, err
	}
	l.plan.Store(p)
	s.local = sluice.AsStore(l.keyed)
	s.planFor = func(context.Context, string) (*plan, error) { return l.plan.Load(), nil }
	return l, nil
}

// Rule returns the rule in force on this machine.
func (l *Limiter) Rule() sluice.Rule {
	return mapLeaves(l.plan.Load().rule, func(leaf sluice.Rule) sluice.Rule { return leaf })
}

// SetRule changes the rule on this machine, and carries over what each key has used, as
// [sluice.Limiter.SetRule] does. It does not call Redis: a key is carried over when it is next used.
// Leases rest while the rule is no TokenBucket.
func (l *Limiter) SetRule(rule sluice.Rule) error {
	l.changing.Lock()
	defer l.changing.Unlock()
	p, err := newPlan(rule, l.plan.Load(), l.now())
	if err != nil {
		return err
	}
	if err := l.keyed.SetRule(shareOf(p.rule, l.machines)); err != nil {
		return err
	}
	l.plan.Store(p)
	l.wakeAll()
	return nil
}
