package registry

// The table uses extendible hashing (package extendible), and each shard is a Swiss table: a word of tags, one byte of
// each slot's hash, picks the slot among a group of eight. So a known key with a state of one word costs one cache line
// beside the tags, which are small enough to stay in a cache: all that a decision needs is in its slot.
//
// Layout: a slot is the key's two hashes, its rule and that rule's expiry, its state or a pointer to it, and the key
// itself, which only listing reads. The first hash has a secret seed, so nobody can make keys collide. The second
// makes an accidental collision of both as unlikely as that of 128 random bits.
//
// Invariant: a key has one live state. A slot is filled once, tag last, under its shard's mutex, and is never
// used again, so ABA cannot happen. Afterwards only its state and, under the mutex, its expiry change. To change the
// rule or rewrite the state, the holder of the mutex marks the state as moved, fills another slot, and leaves a tombstone
// in the first. A rebuild moves each inline state. The new slot of a larger one points to the same words.
//
// A lookup takes no lock. A charge takes effect at its own compare-and-swap. If the state has been marked, that
// fails, and its caller waits for the mutex and looks the key up again.

import (
	"hash/maphash"
	"math"
	"math/bits"
	"slices"
	"sync"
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
	builtLoad, fullLoad = 60, 88

	groupSlots = 8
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

// slots is the contents of a shard. All but the two slices is guarded by the shard's mutex.
type slots struct {
	tags      []word.Word
	array     []slot // one at least is empty
	keys      int
	freeSlots int   // slots that may yet be filled
	garbage   int64 // bytes of the states that tombstones keep from the garbage collector
}

func (g *Registry) idOf(key string) engine.ID {
	return engine.ID{Hash: max(maphash.Comparable(g.seed, key), tombstone+1), Check: xxhash.Sum64String(key)}
}

func (s *slot) state() []word.Word {
	if s.wide == nil {
		return s.inline[:]
	}
	return unsafe.Slice(s.wide, s.rule.Words())
}

func (s *slot) expires() rulecache.Expiry { return rulecache.Expiry(s.expiry.Load()) }

// init sets up an empty slot, which is not found until its tag is stored. The state is new.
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

const eachByte = 0x01_01_01_01_01_01_01_01

// tagOf takes bits that neither the directory nor the choice of a group uses. A tag is never 0, which is an empty slot.
func tagOf(hash uint64) uint64 { return hash>>32&0x7f | 0x80 }

func (s *slots) homeGroup(hash uint64) int {
	return int(hash & math.MaxUint32 * uint64(len(s.tags)) >> 32)
}

// probe returns the key's slot, or nil.
func (s *slots) probe(id engine.ID) *slot {
	for group := s.homeGroup(id.Hash); ; {
		s.array[group*groupSlots].hash.Load() // In a large table, this starts the slots' TLB miss while the tags are fetched.
		tags := s.tags[group].Load()
		// A byte that equals the tag becomes 0, and sets its top bit here. So may the byte after it, which is harmless.
		differences := tags ^ tagOf(id.Hash)*eachByte
		for matches := (differences - eachByte) &^ differences & (eachByte << 7); matches != 0; matches &= matches - 1 {
			if at := &s.array[group*groupSlots+bits.TrailingZeros64(matches)/8]; at.hash.Load() == id.Hash && at.check == id.Check {
				return at
			}
		}
		switch {
		case s.tags[group].Load() != tags: // The key may have been given another slot of this group meanwhile.
		case tags>>56 == 0:
			return nil
		default:
			group = (group + 1) % len(s.tags)
		}
	}
}

// add calls fill on the first empty slot that a probe for the hash would reach, and then publishes the slot.
func (s *slots) add(hash uint64, fill func(*slot)) {
	tags, next, at := s.nextEmpty(hash)
	fill(at)
	at.hash.Store(hash)
	tags.Store(next)
	s.freeSlots--
}

// nextEmpty also returns the slot's word of tags, and what that must become. A group fills from its first slot.
func (s *slots) nextEmpty(hash uint64) (tags *word.Word, next uint64, at *slot) {
	for group := s.homeGroup(hash); ; group = (group + 1) % len(s.tags) {
		seen := s.tags[group].Load()
		if filled := bits.Len64(seen) / 8; filled < groupSlots {
			return &s.tags[group], seen | tagOf(hash)<<(8*filled), &s.array[group*groupSlots+filled]
		}
	}
}

func newSlots(keys int) slots {
	// The allocator rounds up, so use all that it gives.
	array := slices.Grow([]slot(nil), (keys*100/builtLoad/groupSlots+1)*groupSlots)
	groups := cap(array) / groupSlots
	return slots{tags: make([]word.Word, groups), array: array[:groups*groupSlots], keys: keys, freeSlots: groups*groupSlots*fullLoad/100 - keys}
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
		if at := s.Data.probe(id); at != nil {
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
	old := s.Data.probe(id)
	if replaced = old != nil && old.rule == from; replaced {
		s.Data.add(id.Hash, func(next *slot) {
			next.init(id.Check, old.key, rule, old.expires())
			fill(next.state(), old)
		})
		old.hash.Store(tombstone)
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

// keptBuffers spares a growing table a third of its garbage.
var keptBuffers = sync.Pool{New: func() any { return new([]slot) }}

// rebuild replaces some adjacent locked shards by one of the whole range, or by its halves if it is too large, and
// unlocks them. The filter may be nil.
func (g *Registry) rebuild(whole extendible.Range, f *filter, old ...*shard) {
	count := 0
	for _, s := range old {
		count += s.Data.keys
	}
	buffer := keptBuffers.Get().(*[]slot)
	kept := slices.Grow(*buffer, count)
	defer func() {
		clear(kept[:count])
		*buffer = kept[:0]
		keptBuffers.Put(buffer)
	}()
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
	s := &shard{Range: hashes, Data: newSlots(keys)}
	for i := range kept {
		if at := &kept[i]; inRange(at) {
			tags, next, place := s.Data.nextEmpty(at.hash.Load())
			tags.Init(next)
			place.copyFrom(at)
		}
	}
	return append(built, s)
}
