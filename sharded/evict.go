package sharded

import (
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/extendible"
	"github.com/sluice/sluice/internal/intmath"
	"github.com/sluice/sluice/internal/step"
	"github.com/sluice/sluice/internal/sweep"
	"github.com/sluice/sluice/internal/word"
)

const (
	// At the cap a shard evicts one key in this many, which leaves the table over 90% full.
	evictOneIn = 12

	// A sweep rebuilds a shard if at least one key in this many is idle.
	sweepOneIn = 16

	// sweepTimePerKey is about what a sweep spends on a key.
	sweepTimePerKey = 10 * time.Nanosecond
)

// makeRoom rebuilds a locked shard that could not take a new key, and unlocks it.
func (t *Table[A]) makeRoom(s *shard[A]) {
	if t.keys.Load() < t.maxKeys.Load() {
		t.grow(s)
		return
	}
	// Just after the cap is lowered there may be several keys too many, and one shard must not lose them all.
	if t.keys.Load() > t.maxKeys.Load() {
		s.Unlock()
		s = t.shards.Lock(rand.Uint64())
	}
	// This shard can be empty only when the cap is small relative to the number of shards. Evict from the next.
	for s.Data.keys == 0 {
		s.Unlock()
		if t.keys.Load() < t.maxKeys.Load() {
			return
		}
		s = t.shards.Lock(s.Next())
	}
	now, held := t.clock.Now(), s.Data.keys
	wanted := max(held/evictOneIn, 1)
	c := t.drain(now, 0, s)
	if idle := held - c.keys(); 4*idle < wanted {
		t.evict(&c, held-wanted, now)
	}
	t.rebuild(&c, s.Range, s)
}

// grow rebuilds a locked shard with room for more keys, and unlocks it.
func (t *Table[A]) grow(s *shard[A]) {
	c := t.drain(t.clock.Now(), sweep.Grace, s)
	t.rebuild(&c, s.Range, s)
}

// evict drops the keys that have used least. An evicted key does not get a fresh quota: the table cannot tell
// it from a new key, so every new key of the shard starts from the merge of the evicted states.
func (t *Table[A]) evict(c *drained[A], keep int, now time.Duration) {
	keys := c.keys()
	drop := keys - keep
	if drop <= 0 {
		return
	}
	t.clock.NeverBefore(now) // before the merge, which keeps only what counts at now
	used := make([]float64, 2*keys)
	for i := range keys {
		used[i] = c.ops.Used(c.slot(i)[1:], now).Float()
	}
	ranked := append(used[keys:keys], used[:keys]...)
	slices.Sort(ranked)
	threshold := ranked[drop-1]
	below, _ := slices.BinarySearch(ranked, threshold)

	kept, ties := 0, drop-below
	for i := range keys {
		if used[i] > threshold || used[i] == threshold && ties == 0 {
			word.Copy(c.slot(kept), c.slot(i))
			kept++
			continue
		}
		if used[i] == threshold {
			ties--
		}
		c.addEvicted(c.slot(i)[1:], now)
	}
	c.slots = c.slots[:kept*c.stride]
	t.keys.Add(-int64(drop))
	t.droppedAtCap.Add(uint64(drop))
}

func (t *Table[A]) sweep(now time.Duration) {
	// With a manual clock the sweep runs inside a user's call, which must not wait for Convert.
	if !t.maintaining.TryLock() {
		return
	}
	defer t.maintaining.Unlock()
	t.shards.Each(nil, func(s *shard[A]) {
		idle := 0
		for _, state := range s.Data.entries {
			if s.Data.ops.Idle(state, now-sweep.Grace) {
				idle++
			}
		}
		if idle > 0 && idle*sweepOneIn >= s.Data.keys && !s.Data.stillPrecharged(now-sweep.Grace) {
			c := t.drain(now, sweep.Grace, s)
			t.rebuild(&c, s.Range, s)
		} else {
			s.Unlock()
		}
		small := func(lower, upper *slots[A]) bool { return lower.keys+upper.keys <= maxShardKeys(upper.algorithm)/4 }
		t.shards.Join(s.Next()-1, small, func(whole extendible.Range, lower, upper *shard[A]) {
			c := t.drain(now, sweep.Grace, lower, upper)
			t.rebuild(&c, whole, lower, upper)
		})
	})
	t.shards.Shrink()
	if t.config.OnSweep != nil {
		t.config.OnSweep()
	}
}

// Convert changes the table's algorithm, a shard at a time. Inherit sets a new state dst to carry on from
// src; the hash is 0 for the state that new keys start from. If fewer of the new states fit under the default
// cap, the excess is evicted. The guard, if there is one, is held while each shard is converted.
func (t *Table[A]) Convert(next A, guard sync.Locker, inherit func(hash uint64, dst []Word, from A, src []Word, now time.Duration)) {
	t.maintaining.Lock()
	defer t.maintaining.Unlock()
	maxKeys := t.capFor(next)
	blank, keys := make([]Word, step.StatesOf(next).Words()), t.keys.Load()

	t.shards.Each(guard, func(s *shard[A]) {
		old := t.drain(t.clock.Now(), sweep.Grace, s)
		// Read after the move, so that no charge is later than the change.
		now := t.clock.AfterCharges(t.clock.Now())
		if keys > maxKeys {
			t.evict(&old, int(intmath.Floor(uint64(old.keys()), uint64(maxKeys), uint64(keys))), now)
			// Lower the cap gradually. If it dropped at once, the next new key would have to evict the whole excess.
			t.maxKeys.Store(max(maxKeys, t.keys.Load()))
		}
		c := drained[A]{algorithm: next, ops: step.StatesOf(next), stride: len(blank) + 1, blank: blank, buffer: old.buffer}
		c.slots = make([]Word, old.keys()*c.stride)
		for i := range old.keys() {
			hash := old.slot(i)[0].Load()
			c.slot(i)[0].Init(hash)
			inherit(hash, c.slot(i)[1:], old.algorithm, old.slot(i)[1:], now)
		}
		if old.evicted != nil {
			c.evicted = make([]Word, len(blank))
			inherit(emptySlot, c.evicted, old.algorithm, old.evicted, now)
		}
		t.rebuild(&c, s.Range, s)
	})
	t.maxKeys.Store(maxKeys)
}
