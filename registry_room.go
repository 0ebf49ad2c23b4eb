package sluice

// How a Registry stays within its cap, and lets keys go.

import (
	"math"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/sweep"
	"github.com/sluice/sluice/sharded"
)

const (
	// keyOverhead is about what a key takes beside its text and its state: its cell, its row, and its
	// share of a map and an index that have just doubled.
	keyOverhead = 224

	// A search for room stops once it has freed one key in this many.
	freeOneIn = 16

	// lookTime is about what a search or a sweep spends on a key: two cache misses.
	lookTime = 200 * time.Nanosecond

	// After a search that ran out of keys, a flood of new ones is refused without another for this long
	// for each key held. That keeps searching under a tenth of a core.
	searchPausePerKey = 10 * lookTime
)

type registryRoom struct {
	maxKeys      int64 // 0 to cap the bytes instead
	keys, bytes  atomic.Int64
	stateless    atomic.Int64 // keys whose rule is Blocked or Unlimited
	droppedIdle  atomic.Uint64
	droppedAtCap atomic.Uint64
	nextSearch   atomic.Int64
}

func footprint(key string, p *plan) int64 { return keyOverhead + int64(len(key)) + 8*int64(p.words) }

func statelessCount(p *plan) int64 {
	if p.stateless {
		return 1
	}
	return 0
}

func (room *registryRoom) take(key string, p *plan) bool {
	for {
		keys := room.keys.Load()
		if room.maxKeys > 0 && keys >= room.maxKeys || room.maxKeys == 0 && room.bytes.Load()+footprint(key, p) > sharded.DefaultMaxBytes {
			return false
		}
		if room.keys.CompareAndSwap(keys, keys+1) {
			room.bytes.Add(footprint(key, p))
			room.stateless.Add(statelessCount(p))
			return true
		}
	}
}

// mayHaveIdleKeys ends the pause between searches, since a key has become idle ahead of its time.
func (room *registryRoom) mayHaveIdleKeys() {
	if room.nextSearch.Load() != 0 {
		room.nextSearch.Store(0)
	}
}

// fitsChange reports whether a key may take a rule with a larger state.
func (room *registryRoom) fitsChange(from, to *plan) bool {
	growth := footprint("", to) - footprint("", from)
	return room.maxKeys > 0 || growth <= 0 || room.bytes.Load()+growth <= sharded.DefaultMaxBytes
}

func (room *registryRoom) resize(from, to *plan) {
	room.bytes.Add(footprint("", to) - footprint("", from))
	room.stateless.Add(statelessCount(to) - statelessCount(from))
}

// reserve counts a new key, if there is room or room can be made.
func (g *Registry) reserve(key string, p *plan) bool {
	if g.room.take(key, p) {
		return true
	}
	g.makingRoom.Lock()
	defer g.makingRoom.Unlock()
	for !g.room.take(key, p) {
		now, keys := g.clock.Now(), g.room.keys.Load()
		wanted, freed := keys/freeOneIn+1, int64(0)
		// A stateless key displaces others of its kind only when they are many: a search reads every key.
		if stateless := g.room.stateless.Load(); stateless >= wanted || stateless > 0 && !p.stateless {
			freed = g.drop(now, 0, wanted, &g.room.droppedAtCap, func(_ string, _ *keyCell, r *row) bool { return r.plan.stateless })
		}
		if freed == 0 && int64(now) >= g.room.nextSearch.Load() {
			freed = g.drop(now, 0, wanted, &g.room.droppedIdle, func(_ string, _ *keyCell, r *row) bool { return !r.plan.stateless })
			if freed < wanted {
				g.room.nextSearch.Store(int64(now) + keys*int64(searchPausePerKey))
			}
		}
		if freed == 0 {
			return false
		}
	}
	return true
}

// drop drops up to most of the wanted keys that have been idle for the grace, and returns how many.
func (g *Registry) drop(now, grace time.Duration, most int64, counter *atomic.Uint64, wanted func(string, *keyCell, *row) bool) (dropped int64) {
	for key, c := range g.cells.All {
		r := c.dropIfIdle(now, grace, func(r *row) bool { return wanted(key, c, r) })
		if r == nil {
			continue
		}
		g.cells.CompareAndDelete(key, c)
		g.room.keys.Add(-1)
		g.room.bytes.Add(-footprint(key, r.plan))
		g.room.stateless.Add(-statelessCount(r.plan))
		counter.Add(1)
		if dropped++; dropped == most {
			break
		}
	}
	return dropped
}

func (g *Registry) sweep(now time.Duration) {
	// A key outlasts its rule by the grace and by its lookup, so that one in steady use has a rule to fall
	// back on. A lookup moves the time on before it ends, so that is loaded last.
	g.drop(now, sweep.Grace, math.MaxInt64, &g.room.droppedIdle, func(key string, c *keyCell, _ *row) bool {
		_, underWay := g.lookups.Load(key)
		return !underWay && time.Duration(c.keepUntil.Load()) <= now-sweep.Grace
	})
	g.waiters.Prune()
}
