package registry

import (
	"errors"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/sweep"
	"github.com/sluice/sluice/sharded"
)

// ErrTooManyKeys is exported and documented by package sluice.
var ErrTooManyKeys = errors.New("sluice: too many keys")

const (
	// keyOverhead is about what a key takes beside its text and its state: its entry, and its share of a map
	// and an index that have just doubled.
	keyOverhead = 224

	// A scan for room stops once it has dropped one key in this many.
	dropOneIn = 16

	// scanTimePerKey is about what a scan spends on a key: two cache misses.
	scanTimePerKey = 200 * time.Nanosecond

	// After a scan that found too few idle keys, new keys are refused without another scan for this long for
	// each key held. That keeps scanning under a tenth of a core.
	scanPausePerKey = 10 * scanTimePerKey
)

// capacity counts what a registry holds.
type capacity struct {
	maxKeys      int64 // 0 to cap the bytes instead
	keys, bytes  atomic.Int64
	stateless    atomic.Int64 // keys whose rule is Blocked or Unlimited
	droppedIdle  atomic.Uint64
	droppedAtCap atomic.Uint64
	nextScan     atomic.Int64
	evicting     sync.Mutex
}

func stateBytes(rule *engine.Compiled) int64 { return 8 * int64(rule.Words()) }

// count adds a key with this rule to the bytes and the stateless keys, or with a sign of -1 subtracts it.
func (c *capacity) count(sign, keyBytes int64, rule *engine.Compiled) {
	c.bytes.Add(sign * (keyBytes + stateBytes(rule)))
	if rule.Stateless {
		c.stateless.Add(sign)
	}
}

func keyBytes(key string) int64 { return keyOverhead + int64(len(key)) }

func (c *capacity) fitsBytes(more int64) bool {
	return c.maxKeys > 0 || more <= 0 || c.bytes.Load()+more <= sharded.DefaultMaxBytes
}

func (c *capacity) tryAdd(key string, rule *engine.Compiled) bool {
	for {
		keys := c.keys.Load()
		if c.maxKeys > 0 && keys >= c.maxKeys || !c.fitsBytes(keyBytes(key)+stateBytes(rule)) {
			return false
		}
		if c.keys.CompareAndSwap(keys, keys+1) {
			c.count(+1, keyBytes(key), rule)
			return true
		}
	}
}

// allowScan ends the pause between scans, since a key may have become idle early.
func (c *capacity) allowScan() {
	if c.nextScan.Load() != 0 {
		c.nextScan.Store(0)
	}
}

func (c *capacity) fitsChange(from, to *engine.Compiled) bool {
	return c.fitsBytes(stateBytes(to) - stateBytes(from))
}

func (c *capacity) resize(from, to *engine.Compiled) {
	c.count(+1, 0, to)
	c.count(-1, 0, from)
}

// reserve counts a new key, if there is room or room can be made. Stateless keys are evicted first, and then
// idle ones.
func (g *Registry) reserve(key string, rule *engine.Compiled) bool {
	c := &g.capacity
	if c.tryAdd(key, rule) {
		return true
	}
	c.evicting.Lock()
	defer c.evicting.Unlock()
	for !c.tryAdd(key, rule) {
		now, keys := g.clock.Now(), c.keys.Load()
		wanted, dropped := keys/dropOneIn+1, int64(0)
		// A stateless key evicts other stateless keys only when they are many, since a scan reads every key.
		if stateless := c.stateless.Load(); stateless >= wanted || stateless > 0 && !rule.Stateless {
			dropped = g.drop(now, 0, wanted, &c.droppedAtCap, func(_ string, _ *entry, held *engine.Compiled) bool { return held.Stateless })
		}
		if dropped == 0 && int64(now) >= c.nextScan.Load() {
			dropped = g.drop(now, 0, wanted, &c.droppedIdle, func(_ string, _ *entry, held *engine.Compiled) bool { return !held.Stateless })
			if dropped < wanted {
				c.nextScan.Store(int64(now) + keys*int64(scanPausePerKey))
			}
		}
		if dropped == 0 {
			return false
		}
	}
	return true
}

// drop drops up to most of the wanted keys that have been idle for the grace period, and returns how many.
func (g *Registry) drop(now, grace time.Duration, most int64, counter *atomic.Uint64, wanted func(string, *entry, *engine.Compiled) bool) (dropped int64) {
	for key, e := range g.entries.All {
		rule := e.DropIfIdle(now, grace, func(rule *engine.Compiled) bool { return wanted(key, e, rule) })
		if rule == nil {
			continue
		}
		g.entries.CompareAndDelete(key, e)
		g.capacity.keys.Add(-1)
		g.capacity.count(-1, keyBytes(key), rule)
		counter.Add(1)
		if dropped++; dropped == most {
			break
		}
	}
	return dropped
}

func (g *Registry) sweep(now time.Duration) {
	g.drop(now, sweep.Grace, math.MaxInt64, &g.capacity.droppedIdle, func(key string, e *entry, _ *engine.Compiled) bool {
		return g.rules.MayDrop(key, &e.expiry, now)
	})
	g.waiters.Prune()
}

// Stats counts the keys held and dropped.
func (g *Registry) Stats() sharded.Stats {
	g.sweeper.SweepIfDue()
	c := &g.capacity
	return sharded.Stats{Keys: int(c.keys.Load()), DroppedIdle: c.droppedIdle.Load(), DroppedAtCap: c.droppedAtCap.Load()}
}
