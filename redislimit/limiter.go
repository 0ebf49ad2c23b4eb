// Package redislimit enforces one limit across many machines, on Redis 6.2 or later, or Valkey: a single
// server, Sentinel or Cluster.
//
// A [Limiter] is a [sluice.Store]. Every rule means what it does in memory, to the microsecond. A
// decision is one atomic script call on the server's clock, so the machines' own clocks do not matter.
// It costs a round trip, unless a cached refusal or a lease ([WithLeases]) answers it.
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
	"github.com/sluice/sluice/redislimit/internal/conn"
	"github.com/sluice/sluice/redislimit/internal/script"
)

// Limiter applies one rule to every key. Limiters of one name on one Redis share their keys, and
// limiters of different names never do. It is safe for concurrent use.
type Limiter struct {
	*store

	rule     atomic.Pointer[script.Rule]
	changing sync.Mutex            // held by SetRule
	keyed    *sluice.Keyed[string] // the fallback
}

var _ sluice.ReceiptStore = (*Limiter)(nil)

// New returns a Limiter on the caller's client, which it may share. It does not call Redis.
//
// The client's ConnLifetime must be 0, as it is by default: with it set, the client can send a
// charge twice.
func New(client valkey.Client, name string, rule sluice.Rule, opts ...Option) (*Limiter, error) {
	return newLimiter(borrow(client), name, rule, opts)
}

// Open is [New] with a client of its own, which connects at the first call, so a service can start
// while Redis is down. No error shows a password.
//
//	redis://user:password@host:6379/0       one server, or any node of a cluster
//	rediss://host?addr=host2&addr=host3     a cluster, with TLS
//	redis://:password@sentinel1:26379?addr=sentinel2:26379&master_set=main&sentinel_password=other
func Open(url, name string, rule sluice.Rule, opts ...Option) (*Limiter, error) {
	return newLimiter(dial(url), name, rule, opts)
}

// A clientSource makes a store's client, once the options have been read.
type clientSource func(*config) (conn.Client, error)

func borrow(client valkey.Client) clientSource {
	return func(c *config) (conn.Client, error) {
		switch {
		case client == nil:
			return nil, errors.New("redislimit: the client is nil")
		case c.adjustClient != nil:
			return nil, errors.New("redislimit: WithClientOptions needs Open: the client is already made")
		}
		return conn.Borrow(client), nil
	}
}

func dial(url string) clientSource {
	return func(c *config) (conn.Client, error) { return conn.Open(url, c.timeout, c.adjustClient) }
}

func newLimiter(source clientSource, name string, rule sluice.Rule, opts []Option) (*Limiter, error) {
	s, err := newStore(source, name, opts)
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
	if l.keyed, err = sluice.NewKeyed[string](shareOf(rule, s.machines), s.forFallback...); err != nil {
		return nil, err
	}
	l.rule.Store(compiled)
	s.fallback = sluice.AsStore(l.keyed).(fallback)
	s.ruleOf = func(context.Context, string) (*script.Rule, error) { return l.rule.Load(), nil }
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
	if err := l.keyed.SetRule(shareOf(rule, l.machines)); err != nil {
		return err
	}
	l.rule.Store(compiled)
	l.waiters.WakeAll()
	return nil
}
