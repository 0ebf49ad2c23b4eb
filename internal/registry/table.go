package registry

// The table uses extendible hashing (package extendible), with linear probing inside each shard. A known key with a
// state of one word costs one cache miss: all that a decision needs is in its slot, which is one cache line.
//
// Layout: a slot is the key's two hashes, its rule and that rule's expiry, its state or a pointer to it, and the key
// itself, which only listing reads. The first hash has a secret seed, so nobody can make keys collide. The second
// makes an accidental collision of both as unlikely as that of 128 random bits.
//
// Invariant: a key has one live state. A slot is filled once, first hash last, under its shard's mutex, and is never
// used again, so ABA cannot happen. Afterwards only its state and, under the mutex, its expiry change. To change the
// rule, the holder of the mutex marks the state as moved, fills another slot, and leaves a tombstone in the first.
//
// A lookup takes no lock. A charge takes effect at its own compare-and-swap. If the state has been marked, that
// fails, and its caller waits for the mutex and looks the key up again.

import (
	"hash/maphash"
	"math"
	"slices"
	"unsafe"

	"github.com/cespare/xxhash/v2"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/extendible"
	"github.com/sluice/sluice/internal/rulecache"
	"github.com/sluice/sluice/internal/word"
)

const (
	// Two hashes are reserved: for an empty slot, and for a tombstone.
	emptySlot, tombstone = 0, 1

	// A shard splits when it has more keys than this, so that a rebuild is over in microseconds.
	maxShardKeys = 400

	// The percentage of a shard's slots that are filled when it is built, and at most.
	builtLoad, fullLoad = 58, 80
)

type slot struct {
	hash   word.Word
	check  uint64
	expiry word.Word
	inline [1]word.Word // the state, if it is one word
	wide   *word.Word   // the first word of a larger state
	rule   *engine.Compiled
	key    string
}

type shard = extendible.Shard[slots]

// slots is the contents of a shard. All but the array is guarded by the shard's mutex.
type slots struct {
	array     []slot // one at least is empty
	keys      int
	freeSlots int   // slots that may yet be filled
	garbage   int64 // bytes of the states that tombstones keep from the garbage collector
}

func (g *Registry) idOf(key string) engine.ID {
	return engine.ID{Hash: max(maphash.String(g.seed, key), tombstone+1), Check: xxhash.Sum64String(key)}
}

func (s *slot) state() []word.Word {
	if s.wide == nil {
		return s.inline[:]
	}
	return unsafe.Slice(s.wide, s.rule.Words())
}

func (s *slot) expires() rulecache.Expiry { return rulecache.Expiry(s.expiry.Load()) }

// init sets up an empty slot, which is not found until its hash is stored. The state is new.
func (s *slot) init(check uint64, key string, rule *engine.Compiled, expiry rulecache.Expiry) {
	s.check, s.key, s.rule = check, key, rule
	s.expiry.Init(uint64(expiry))
	if words := rule.Words(); words > len(s.inline) {
		s.wide = &make([]word.Word, words)[0]
	}
}

// copyFrom copies a slot whose state no other goroutine can reach, or is wide.
func (s *slot) copyFrom(from *slot) {
	s.check, s.wide, s.rule, s.key = from.check, from.wide, from.rule, from.key
	s.hash.Init(from.hash.Load())
	s.expiry.Init(from.expiry.Load())
	s.inline[0].Init(from.inline[0].Load())
}

// probe returns the key's slot, or the empty one where it would go.
func (s *slots) probe(id engine.ID) (_ *slot, found bool) {
	for i := id.Hash & math.MaxUint32 * uint64(len(s.array)) >> 32; ; {
		at := &s.array[i]
		if hash := at.hash.Load(); hash == emptySlot || hash == id.Hash && at.check == id.Check {
			return at, hash != emptySlot
		}
		if i++; i == uint64(len(s.array)) {
			i = 0
		}
	}
}

// nextEmpty returns the first empty slot that a probe for the hash would reach.
func (s *slots) nextEmpty(hash uint64) *slot {
	i := hash & math.MaxUint32 * uint64(len(s.array)) >> 32
	for s.array[i].hash.Load() != emptySlot {
		i = (i + 1) % uint64(len(s.array))
	}
	return &s.array[i]
}

// all visits each key's slot.
func (s *slots) all(yield func(*slot) bool) {
	for i := range s.array {
		if at := &s.array[i]; at.hash.Load() > tombstone && !yield(at) {
			return
		}
	}
}

// find returns the key's slot, or nil. It takes no lock unless the key's shard is being replaced.
func (g *Registry) find(id engine.ID) *slot {
	for {
		s := g.shards.Find(id.Hash)
		if at, found := s.Data.probe(id); found {
			return at
		}
		if !s.Retired() {
			return nil
		}
		g.shards.Lock(id.Hash).Unlock()
	}
}

// lockWithRoom returns the hash's shard, locked, with a slot to spare.
func (g *Registry) lockWithRoom(hash uint64) *shard {
	for {
		s := g.shards.Lock(hash)
		if s.Data.freeSlots > 0 {
			return s
		}
		g.rebuild(s.Range, nil, s)
	}
}

// replace gives a held key a new slot under rule, whose state fill sets from the old slot. It does nothing if the key
// is not held, or if its rule is not from.
func (g *Registry) replace(id engine.ID, from, rule *engine.Compiled, fill func(dst []word.Word, old *slot)) (replaced bool) {
	s := g.lockWithRoom(id.Hash)
	old, found := s.Data.probe(id)
	if replaced = found && old.rule == from; replaced {
		next := s.Data.nextEmpty(id.Hash)
		next.init(id.Check, old.key, rule, old.expires())
		fill(next.state(), old)
		next.hash.Store(id.Hash)
		old.hash.Store(tombstone)
		s.Data.freeSlots--
		s.Data.garbage += stateBytes(from)
	}
	if s.Data.garbage > int64(len(s.Data.array))*slotBytes/4 {
		g.rebuild(s.Range, nil, s)
	} else {
		s.Unlock()
	}
	return replaced
}

// A filter picks the keys that a rebuild drops. Their states may be in use, so wanted is only a hint. It is asked
// again once the state has been moved, and then drop is told of the key.
type filter struct {
	wanted func(*slot) bool
	drop   func(*slot)
	done   func() // called before the new shards are published
}

// rebuild replaces some adjacent locked shards by one of the whole range, or by its halves if it is too large, and
// unlocks them. The filter may be nil.
func (g *Registry) rebuild(whole extendible.Range, f *filter, old ...*shard) {
	count := 0
	for _, s := range old {
		count += s.Data.keys
	}
	kept := make([]slot, 0, count)
	for _, s := range old {
		for at := range s.Data.all {
			kept = kept[:len(kept)+1]
			moved, wanted := &kept[len(kept)-1], f != nil && f.wanted(at)
			moved.copyFrom(at)
			if at.wide != nil && wanted {
				moved.wide = &make([]word.Word, at.rule.Words())[0]
			}
			if at.wide == nil || wanted {
				at.rule.Move(moved.state(), at.state())
			}
			if wanted && f.wanted(moved) {
				f.drop(moved)
				kept = kept[:len(kept)-1]
			}
		}
	}
	if f != nil && f.done != nil {
		f.done()
	}
	g.shards.Replace(build(nil, kept, whole), old...)
}

// build appends the shards that hold the kept slots whose hashes are in the range, with room for more.
func build(built []*shard, kept []slot, hashes extendible.Range) []*shard {
	inRange := func(at *slot) bool { return at.hash.Load()-hashes.First <= hashes.Next()-1-hashes.First }
	keys := 0
	for i := range kept {
		if inRange(&kept[i]) {
			keys++
		}
	}
	if keys > maxShardKeys {
		lower, upper := hashes.Halves()
		return build(build(built, kept, lower), kept, upper)
	}
	// The allocator rounds up, so use all that it gives.
	array := slices.Grow([]slot(nil), max((keys+1)*100/builtLoad, keys+2))
	s := &shard{Range: hashes, Data: slots{array: array[:cap(array)], keys: keys, freeSlots: max(cap(array)*fullLoad/100-keys, 1)}}
	for i := range kept {
		if at := &kept[i]; inRange(at) {
			s.Data.nextEmpty(at.hash.Load()).copyFrom(at)
		}
	}
	return append(built, s)
}
