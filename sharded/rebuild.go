package sharded

import (
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/extendible"
	"github.com/sluice/sluice/internal/step"
	"github.com/sluice/sluice/internal/sweep"
	"github.com/sluice/sluice/internal/word"
)

const (
	// A shard splits when its keys take more than this, so that a rebuild is over in microseconds.
	maxShardBytes = 24 << 10

	// Fewer keys than this would give eviction too little to choose from.
	minKeysToSplit = 64

	// Below this size the table fits in the CPU's caches, so it uses a low load factor: the extra slots cost
	// little memory, and save probes.
	sparseBytes = 256 << 10
)

// density is a load factor: the percentage of a shard's slots that are filled when it is built, and at most.
type density struct{ built, full int }

var (
	sparse = density{built: 20, full: 30}
	dense  = density{built: 57, full: 78}
)

// drained holds the keys of shards that are being rebuilt. No other goroutine can reach it.
type drained[A Algorithm] struct {
	algorithm A
	ops       step.States
	stride    int
	slots     []Word // with no gaps
	evicted   []Word // the merge of the evicted states, or nil
	blank     []Word
	buffer    *[]Word
}

var buffers = sync.Pool{New: func() any { return new([]Word) }}

func (c *drained[A]) keys() int { return len(c.slots) / c.stride }

func (c *drained[A]) slot(i int) []Word { return c.slots[i*c.stride : (i+1)*c.stride] }

func (c *drained[A]) addEvicted(state []Word, now time.Duration) {
	if c.evicted == nil {
		c.evicted = make([]Word, len(state))
	}
	c.ops.Merge(c.evicted, state, now)
}

// drain moves every key out of some locked shards, and drops those that have been idle for the grace period.
func (t *Table[A]) drain(now, grace time.Duration, shards ...*shard[A]) drained[A] {
	idleAt := now - grace
	first := &shards[0].Data
	c := drained[A]{algorithm: first.algorithm, ops: first.ops, stride: int(first.stride), blank: first.blank, buffer: buffers.Get().(*[]Word)}
	held, end := 0, 0
	for _, s := range shards {
		held += s.Data.keys
	}
	*c.buffer = slices.Grow((*c.buffer)[:0], held*c.stride)[:held*c.stride]
	for _, locked := range shards {
		s := &locked.Data
		// While new keys start precharged, an idle key differs from a new one, and dropping it would undo its Reset.
		precharged := s.precharged && !sweep.ConfirmIdle(t.clock, now, func() bool { return !s.stillPrecharged(idleAt) })
		keepIdle := precharged && grace > 0
		for hash, state := range s.entries {
			slot := (*c.buffer)[end : end+c.stride]
			slot[0].Init(hash)
			c.ops.Move(slot[1:], state)
			if keepIdle || !sweep.ConfirmIdle(t.clock, now, func() bool { return c.ops.Idle(slot[1:], idleAt) }) {
				end += c.stride
			}
		}
		if precharged {
			c.addEvicted(s.initial, idleAt)
		}
	}
	c.slots = (*c.buffer)[:end]
	if idle := held - c.keys(); idle > 0 {
		t.keys.Add(-int64(idle))
		t.droppedIdle.Add(uint64(idle))
	}
	return c
}

// rebuild replaces some adjacent locked shards by one of the whole range, or by its halves if it is too large,
// and unlocks them.
func (t *Table[A]) rebuild(c *drained[A], whole extendible.Range, old ...*shard[A]) {
	var few [2]*shard[A]
	built := t.build(few[:0], c, c.slots, whole)
	buffers.Put(c.buffer)
	t.shards.Replace(built, old...)
}

func maxShardKeys(algorithm Algorithm) int {
	return max(int(maxShardBytes/slotBytes(algorithm)), minKeysToSplit)
}

// build appends the shards that hold slots, a part of the drained keys, with room for more.
func (t *Table[A]) build(built []*shard[A], c *drained[A], filled []Word, hashes extendible.Range) []*shard[A] {
	keys := len(filled) / c.stride
	// The depth is bounded by the keys, so that hashes which agree in their top bits cannot inflate the directory.
	if keys > maxShardKeys(c.algorithm) && t.keys.Load()>>hashes.Depth > 1 {
		lower, upper := hashes.Halves()
		middle := partition(filled, c.stride, upper.First)
		return t.build(t.build(built, c, filled[:middle], lower), c, filled[middle:], upper)
	}

	fill := dense
	if t.keys.Load()*slotBytes(c.algorithm) < sparseBytes && c.stride*8 <= 64 {
		fill = sparse
	}
	// The allocator rounds up, so use all that it gives.
	array := slices.Grow([]Word(nil), max((keys+1)*100/fill.built, keys+2)*c.stride)
	size := cap(array) / c.stride
	next := &shard[A]{Range: hashes, Data: slots[A]{
		words: array[:size*c.stride], size: uint64(size), stride: uint64(c.stride),
		algorithm: c.algorithm, ops: c.ops, initial: c.blank, blank: c.blank,
		keys: keys, freeSlots: max(size*fill.full/100-keys, 1),
	}}
	s := &next.Data
	if fast, ok := c.ops.(step.Algorithm); ok {
		s.fast, s.fastMaxN = fast, uint64(fast.Capacity())
	}
	if c.evicted != nil {
		s.initial, s.precharged = c.evicted, true
	}
	for slot := range slices.Chunk(filled, c.stride) {
		at, _ := s.probe(slot[0].Load())
		word.Copy(s.words[at:], slot)
	}
	return append(built, next)
}

// partition puts the slots whose hash is below boundary first, and returns where the others begin.
func partition(slots []Word, stride int, boundary uint64) (middle int) {
	for at := 0; at < len(slots); at += stride {
		if slots[at].Load() >= boundary {
			continue
		}
		for i := range stride {
			low, high := slots[at+i].Load(), slots[middle+i].Load()
			slots[middle+i].Init(low)
			slots[at+i].Init(high)
		}
		middle += stride
	}
	return middle
}
