package redislimit

import (
	"sync/atomic"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/redislimit/internal/script"
)

const (
	// refusalTTL is the longest that a refusal is cached, and so the longest that another machine's
	// Refund or Reset goes unseen.
	refusalTTL = time.Second

	// maxCostChanges is how many times in a row a refused key may change its cost, and have Redis compute
	// the exact wait for it. After that, a larger cost is told to wait until the key is idle.
	maxCostChanges = 8
)

// refusalCache repeats, without Redis, what Redis has just refused. A nil cache holds nothing.
type refusalCache struct {
	table *table[atomic.Pointer[refusal]]

	// A refusal is valid only while its set's epoch is the one that was read before Redis was asked. So
	// one that was in flight during a Refund is invalid when it arrives.
	epochs [tableSets]atomic.Uint32
}

type refusal struct {
	rule        *script.Rule
	reply       script.Reply
	cost        uint64 // it applies to this n or more; a negative n, which never fits, counts as huge
	noDelayOnly bool   // it applies only to requests that accept no Delay
	costChanges int
	epoch       uint32
	received    time.Duration
	expires     time.Duration

	// refresh is set by the first take after the refusal has expired, and closed when Redis has answered it.
	refresh atomic.Pointer[chan struct{}]
}

// cacheMiss is what a call keeps from its lookup while it goes to Redis.
type cacheMiss struct {
	epoch   uint32
	expired *refusal // one that applied to the call until recently
}

func newRefusalCache() *refusalCache {
	return &refusalCache{table: newTable[atomic.Pointer[refusal]]()}
}

func (r *refusal) applies(c *call, epoch uint32, at time.Duration) bool {
	return r != nil && at < r.expires && uint64(c.N) >= r.cost && (c.NoDelay || !r.noDelayOnly) &&
		r.epoch == epoch && r.rule.Same(c.rule)
}

// lookup reports whether a cached refusal answers the call, and sets d if so.
func (rc *refusalCache) lookup(c *call, now time.Duration, d *sluice.Decision) (miss cacheMiss, hit bool) {
	if rc == nil {
		return miss, false
	}
	slot, set := rc.table.get(c.id)
	if miss.epoch = rc.epochs[set].Load(); slot == nil {
		return miss, false
	}
	r := slot.Load()
	if !r.applies(c, miss.epoch, now) {
		if r.applies(c, miss.epoch, now-refusalTTL) {
			miss.expired = r
		}
		return miss, false
	}
	larger := uint64(c.N) > r.cost
	if larger && c.rule.WaitNeedsRedis && c.rule.Fits(c.N) && (r.costChanges < maxCostChanges || c.waiter) {
		return miss, false
	}
	predicted := c.rule.Predict(&c.Request, r.reply, max(now-r.received, 0), larger)
	if hit = predicted.RetryAfter > c.Patience; hit {
		*d = predicted
	}
	return miss, hit
}

// add caches the reply if it would refuse the call now. The time counts from when the call was sent, so
// that the refusal never outlasts its RetryAfter.
func (rc *refusalCache) add(c *call, miss cacheMiss, reply script.Reply, sent, received time.Duration) {
	if rc == nil {
		return
	}
	// A refusal of a plain take applies to every verb, so it is preferred.
	retryAfter := c.rule.Decide(&script.Request{N: c.N}, reply, false).RetryAfter
	noDelayOnly := retryAfter == 0 && c.NoDelay && !c.waiter
	if noDelayOnly {
		retryAfter = c.rule.Decide(&c.Request, reply, false).RetryAfter
	}
	expires := sent + min(retryAfter, refusalTTL)
	if expires <= received {
		return
	}
	slot := rc.table.getOrAdd(c.id, received, expires)
	if slot == nil {
		return
	}
	r := &refusal{rule: c.rule, reply: reply, cost: uint64(c.N), noDelayOnly: noDelayOnly, epoch: miss.epoch, received: received, expires: expires}
	switch old := slot.Load(); {
	case old.applies(c, miss.epoch, expires) && (!c.rule.WaitNeedsRedis || old.cost == r.cost):
		return // The old one says as much, for longer.
	case old != nil && received < old.expires && old.cost != r.cost:
		r.costChanges = old.costChanges + 1
	}
	slot.Store(r)
}

// joinRefresh is a singleflight: when a refusal expires, one take goes to Redis, and not all that come
// during that round trip. It returns nil to that one, which must call endRefresh, and a channel to the others.
func (r *refusal) joinRefresh() <-chan struct{} {
	if r.refresh.Load() == nil && r.refresh.CompareAndSwap(nil, new(make(chan struct{}))) {
		return nil
	}
	return *r.refresh.Load()
}

// endRefresh releases the callers that wait on the refresh. They find either a new refusal or none.
func (rc *refusalCache) endRefresh(id string, expired *refusal) {
	if slot, _ := rc.table.get(id); slot != nil {
		slot.CompareAndSwap(expired, nil)
	}
	close(*expired.refresh.Load())
}

// drop removes the key's refusal after a charge, which makes its Remaining and RetryAfter wrong.
func (rc *refusalCache) drop(id string) {
	if rc == nil {
		return
	}
	if slot, _ := rc.table.get(id); slot != nil {
		slot.Store(nil)
	}
}

// invalidate ends the key's refusal, and any that is in flight, after units were given back.
func (rc *refusalCache) invalidate(id string) {
	if rc != nil {
		rc.epochs[rc.table.setOf(id)].Add(1)
	}
}
