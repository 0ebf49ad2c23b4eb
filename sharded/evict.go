package sharded

import (
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/intmath"
	"github.com/sluice/sluice/internal/sweep"
	"github.com/sluice/sluice/internal/word"
)

const (
	// At the cap a shard gives up one key in this many, which leaves the table over 90% full.
	evictOneIn = 12

	// A sweep rebuilds a shard if at least one key in this many is idle.
	sweepOneIn = 16

	// lookTime is about what a sweep spends on a key.
	lookTime = 10 * time.Nanosecond
)

// makeRoom rebuilds a locked shard that could not take a new key, and unlocks it.
func (t *Table[A]) makeRoom(s *shard[A]) {
	if t.keys.Load() < t.maxKeys.Load() {
		t.grow(s)
		return
	}
	// Just after the cap is lowered there may be several keys too many, and one shard must not lose them all.
	if t.keys.Load() > t.maxKeys.Load() {
		s.mu.Unlock()
		s = t.lock(rand.Uint64())
	}
	// The keys are elsewhere only when the cap is small beside the number of shards.
	for s.keys == 0 {
		s.mu.Unlock()
		if t.keys.Load() < t.maxKeys.Load() {
			return
		}
		s = t.lock(s.first + s.width())
	}
	now, held := t.clock.Now(), s.keys
	wanted := max(held/evictOneIn, 1)
	c := t.unload(now, 0, s)
	if idle := held - c.keys(); 4*idle < wanted {
		t.evict(&c, held-wanted, now)
	}
	t.reload(&c, s.depth, s)
}

// grow rebuilds a locked shard with room for more keys, and unlocks it.
func (t *Table[A]) grow(s *shard[A]) {
	c := t.unload(t.clock.Now(), sweep.Grace, s)
	t.reload(&c, s.depth, s)
}

// evict keeps the keys that owe most. The others are not forgiven: the envelope, from which the shard's
// newcomers start, is raised to cover each of them.
func (t *Table[A]) evict(c *cargo[A], keep int, now time.Duration) {
	keys := c.keys()
	drop := keys - keep
	if drop <= 0 {
		return
	}
	owed := make([]float64, 2*keys)
	for i := range keys {
		owed[i] = c.algorithm.Used(c.slot(i)[1:], now).Float()
	}
	ranked := append(owed[keys:keys], owed[:keys]...)
	slices.Sort(ranked)
	threshold := ranked[drop-1]
	below, _ := slices.BinarySearch(ranked, threshold)

	kept, ties := 0, drop-below
	for i := range keys {
		if owed[i] > threshold || owed[i] == threshold && ties == 0 {
			word.Copy(c.slot(kept), c.slot(i))
			kept++
			continue
		}
		if owed[i] == threshold {
			ties--
		}
		c.cover(c.slot(i)[1:], now)
	}
	c.slots = c.slots[:kept*c.stride]
	t.clock.NeverBefore(now)
	t.keys.Add(-int64(drop))
	t.droppedAtCap.Add(uint64(drop))
}

// eachShard calls visit with each shard in turn, locked. Visit unlocks it. The guard, if there is one,
// is held from before each shard is locked until after its visit.
func (t *Table[A]) eachShard(guard sync.Locker, visit func(s *shard[A])) {
	for hash := uint64(0); ; {
		if guard != nil {
			guard.Lock()
		}
		s := t.lock(hash)
		visit(s)
		if guard != nil {
			guard.Unlock()
		}
		if hash = s.first + s.width(); hash == 0 {
			return
		}
	}
}

func (t *Table[A]) sweep(now time.Duration) {
	// A manual clock's sweep rides on a caller, who must not wait for a change of algorithm.
	if !t.upkeep.TryLock() {
		return
	}
	defer t.upkeep.Unlock()
	t.eachShard(nil, func(s *shard[A]) {
		idle := 0
		for _, state := range s.states {
			if s.algorithm.Idle(state, now-sweep.Grace) {
				idle++
			}
		}
		if idle > 0 && idle*sweepOneIn >= s.keys && !s.owes(now-sweep.Grace) {
			c := t.unload(now, sweep.Grace, s)
			t.reload(&c, s.depth, s)
		} else {
			s.mu.Unlock()
		}
		t.merge(s.first+s.width()-1, now)
	})
	t.shrinkDirectory()
	if t.config.OnSweep != nil {
		t.config.OnSweep()
	}
}

// merge joins the shard that has hash with the one before it, for as long as they are the two halves
// of a small one.
func (t *Table[A]) merge(hash uint64, now time.Duration) {
	for {
		upper := t.lock(hash)
		if upper.first&upper.width() == 0 {
			upper.mu.Unlock()
			return
		}
		lower := t.lock(upper.first - 1)
		if lower.depth != upper.depth || lower.keys+upper.keys > maxShardKeys(upper.algorithm)/4 {
			lower.mu.Unlock()
			upper.mu.Unlock()
			return
		}
		c := t.unload(now, sweep.Grace, lower, upper)
		t.reload(&c, upper.depth-1, lower, upper)
	}
}

// Convert changes the table's algorithm, a shard at a time. Inherit sets a new state dst to carry on
// from src; the hash is 0 for a newcomer's. If fewer of the new states fit under the default cap, the keys that owe least are dropped
// as they are at the cap. The guard, if there is one, is held while each shard is converted.
func (t *Table[A]) Convert(next A, guard sync.Locker, inherit func(hash uint64, dst []Word, from A, src []Word, now time.Duration)) {
	t.upkeep.Lock()
	defer t.upkeep.Unlock()
	maxKeys := t.capFor(next)
	blank, keys := make([]Word, next.Words()), t.keys.Load()

	t.eachShard(guard, func(s *shard[A]) {
		old := t.unload(t.clock.Now(), sweep.Grace, s)
		// Read after the move, so that no charge is later than the change.
		now := t.clock.Latest()
		if keys > maxKeys {
			t.evict(&old, int(intmath.Floor(uint64(old.keys()), uint64(maxKeys), uint64(keys))), now)
			// The cap follows the keys down. Were it lowered at once, one new key would have to make all the room.
			t.maxKeys.Store(max(maxKeys, t.keys.Load()))
		}
		c := cargo[A]{algorithm: next, stride: len(blank) + 1, blank: blank, buffer: old.buffer}
		c.slots = make([]Word, old.keys()*c.stride)
		for i := range old.keys() {
			hash := old.slot(i)[0].Load()
			c.slot(i)[0].Init(hash)
			inherit(hash, c.slot(i)[1:], old.algorithm, old.slot(i)[1:], now)
		}
		if old.envelope != nil {
			c.envelope = make([]Word, len(blank))
			inherit(emptySlot, c.envelope, old.algorithm, old.envelope, now)
		}
		t.reload(&c, s.depth, s)
	})
	t.maxKeys.Store(maxKeys)
}
