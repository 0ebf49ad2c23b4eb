package sharded

// An index is a shortcut to the entries of one shard of a Map. It reaches one in two cache misses, where
// xsync, which puts a node of its own between, takes three.
//
// Layout: a bucket is one cache line: a word of tags, each one byte of a slot's hash, then seven slots.
//
// Invariant: an index holds only entries that its shard holds, but not all: one whose bucket is full is
// left out. Only the holder of the shard's mutex writes to it, and nobody once it has been replaced.
//
// A find takes effect when it loads the slot, or when the index was replaced if that came first. Tags are
// only hints. The entry's own key decides, so a slot that is reused under a reader can cause a miss, which
// the shard answers, but no wrong hit.

import (
	"math"
	"math/bits"
	"sync/atomic"

	"github.com/sluice/sluice/internal/word"
)

const (
	bucketSlots = 7

	// At this many keys to a bucket, one in twenty is left out, and the index doubles.
	fullLoad = 5
)

type index[V any] []bucket[V]

type bucket[V any] struct {
	tags  word.Word
	slots [bucketSlots]atomic.Pointer[entry[V]]
}

func newIndex[V any](keys int) *index[V] {
	x := make(index[V], 2*keys/fullLoad+1)
	return &x
}

// fits reports whether the index is neither too small nor too large for so many keys.
func (x index[V]) fits(keys int) bool { return keys <= fullLoad*len(x) && keys >= len(x)-1 }

func (x index[V]) bucketOf(hash uint64) *bucket[V] {
	return &x[hash&math.MaxUint32*uint64(len(x))>>32]
}

func tagOf(hash uint64) uint64 { return hash >> 56 }

// candidates has a bit for each slot whose tag matches, and now and then for one that does not.
func (b *bucket[V]) candidates(hash uint64) uint64 {
	const eachSlot = 0x01_01_01_01_01_01_01
	differences := b.tags.Load() ^ tagOf(hash)*eachSlot
	return (differences - eachSlot) &^ differences & (eachSlot << 7)
}

func (b *bucket[V]) first(candidates uint64) *entry[V] {
	word.Yield()
	return b.slots[bits.TrailingZeros64(candidates)/8].Load()
}

func (b *bucket[V]) add(hash uint64, e *entry[V]) {
	for i := range b.slots {
		if b.slots[i].Load() == nil {
			b.slots[i].Store(e)
			b.tags.Store(b.tags.Load()&^(0xff<<(8*i)) | tagOf(hash)<<(8*i))
			return
		}
	}
}

func (b *bucket[V]) remove(e *entry[V]) {
	for i := range b.slots {
		if b.slots[i].Load() == e {
			b.slots[i].Store(nil)
		}
	}
}
