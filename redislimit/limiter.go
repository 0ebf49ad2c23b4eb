// Package redislimit enforces one limit across many machines, on Redis 6.2 or later, or Valkey: a single
// server, Sentinel or Cluster.
//
// A [Limiter] is a [sluice.Store]. Every rule means what it does in memory, to the microsecond. A
// decision is one atomic script call on the server's clock, so the machines' own clocks do not matter.
// It costs a round trip, unless a cached refusal or a lease ([WithLeases]) answers it.
//
// Once Redis has been silent for the timeout, a [FailurePolicy] answers until it is back. By default each
// machine goes on from what it last heard of each key, with its share of the rule.
package redislimit

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/valkey-io/valkey-go"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/redislimit/internal/script"
)

// Limiter applies one rule to every key. Limiters of one name on one Redis share their keys, and
// limiters of different names never do. It is safe for concurrent use.
type Limiter struct {
	*store

	rule     atomic.Pointer[script.Rule]
	changing sync.Mutex // held by SetRule
}

var _ sluice.ReceiptStore = (*Limiter)(nil)

// New returns a Limiter on the caller's client, which it may share. See [Valkey].
func New(client valkey.Client, name string, rule sluice.Rule, opts ...Option) (*Limiter, error) {
	c, err := NewConnection(Valkey(client), opts...)
	if err != nil {
		return nil, err
	}
	defer c.Close()
	return c.New(name, rule)
}

// Open is [New] with a client of its own, which connects in the background, so a service can start
// while Redis is down. No error shows a password.
//
//	redis://user:password@host:6379/0       one server, or any node of a cluster
//	rediss://host?addr=host2&addr=host3     a cluster, with TLS
//	redis://:password@sentinel1:26379?addr=sentinel2:26379&master_set=main&sentinel_password=other
func Open(url, name string, rule sluice.Rule, opts ...Option) (*Limiter, error) {
	c, err := Connect(url, opts...)
	if err != nil {
		return nil, err
	}
	defer c.Close()
	return c.New(name, rule)
}

// New returns a Limiter on the connection. The options are added to the connection's.
func (c *Connection) New(name string, rule sluice.Rule, opts ...Option) (*Limiter, error) {
	s, err := c.newStore(name, opts)
	if err != nil {
		return nil, err
	}
	compiled, err := script.Compile(rule, s.clock.Now())
	if err != nil {
		return nil, err
	}
	if s.withLeases && !compiled.IsTokenBucket() {
		return nil, fmt.Errorf("%w: %v: WithLeases needs a TokenBucket", sluice.ErrInvalidRule, rule)
	}
	l := &Limiter{store: s}
	l.rule.Store(compiled)
	s.ruleOf = func(context.Context, string) (*script.Rule, error) { return l.rule.Load(), nil }
	if err := c.attach(s); err != nil {
		return nil, err
	}
	return l, nil
}

// Rule returns the rule in force on this machine.
func (l *Limiter) Rule() sluice.Rule { return l.rule.Load().Source() }

// SetRule changes the rule on this machine, and carries over what each key has used, as
// [sluice.Limiter.SetRule] does. It does not call Redis. A key is converted when it is next used, straight
// from the rule that it was stored under, however many changes it missed. Leases are not used while the
// rule is not a TokenBucket.
func (l *Limiter) SetRule(rule sluice.Rule) error {
	l.changing.Lock()
	defer l.changing.Unlock()
	compiled, err := l.rule.Load().Next(rule, l.clock.Now())
	if err != nil {
		return err
	}
	l.rule.Store(compiled)
	l.waiters.WakeAll()
	return nil
}
