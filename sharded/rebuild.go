package sharded

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/step"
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
	c := drained[A]{algorithm: shards[0].algorithm, ops: shards[0].ops, stride: int(shards[0].stride), blank: shards[0].blank, buffer: buffers.Get().(*[]Word)}
	held, end, prechargeExpired := 0, 0, false
	for _, s := range shards {
		held += s.keys
	}
	*c.buffer = slices.Grow((*c.buffer)[:0], held*c.stride)[:held*c.stride]
	for _, s := range shards {
		// While new keys start precharged, an idle key differs from a new one, and dropping it would undo its Reset.
		precharged := s.stillPrecharged(idleAt)
		keepIdle := precharged && grace > 0
		for hash, state := range s.entries {
			slot := (*c.buffer)[end : end+c.stride]
			slot[0].Init(hash)
			c.ops.Move(slot[1:], state)
			if keepIdle || !c.ops.Idle(slot[1:], idleAt) {
				end += c.stride
			}
		}
		if precharged {
			c.addEvicted(s.initial, idleAt)
		} else if s.precharged {
			prechargeExpired = true
		}
	}
	c.slots = (*c.buffer)[:end]
	if idle := held - c.keys(); idle > 0 || prechargeExpired {
		t.clock.NeverBefore(now)
		t.keys.Add(-int64(idle))
		t.droppedIdle.Add(uint64(idle))
	}
	return c
}

// rebuild replaces some adjacent locked shards by one of the given depth, or by its halves if it is too
// large, and unlocks them.
func (t *Table[A]) rebuild(c *drained[A], depth uint8, old ...*shard[A]) {
	var few [2]*shard[A]
	built := t.build(few[:0], c, c.slots, depth, old[0].first)
	buffers.Put(c.buffer)
	for _, s := range old {
		s.retired.Store(true)
	}
	t.publish(built)
	for _, s := range old {
		s.mu.Unlock()
	}
}

func maxShardKeys(algorithm Algorithm) int {
	return max(int(maxShardBytes/slotBytes(algorithm)), minKeysToSplit)
}

// build appends the shards that hold slots, a part of the drained keys, with room for more.
func (t *Table[A]) build(built []*shard[A], c *drained[A], slots []Word, depth uint8, first uint64) []*shard[A] {
	keys := len(slots) / c.stride
	// The depth is bounded by the keys, so that hashes which agree in their top bits cannot inflate the directory.
	if keys > maxShardKeys(c.algorithm) && t.keys.Load()>>depth > 1 {
		bit := uint64(1) << (63 - depth)
		middle := partition(slots, c.stride, bit)
		built = t.build(built, c, slots[:middle], depth+1, first)
		return t.build(built, c, slots[middle:], depth+1, first|bit)
	}

	fill := dense
	if t.keys.Load()*slotBytes(c.algorithm) < sparseBytes && c.stride*8 <= 64 {
		fill = sparse
	}
	// The allocator rounds up, so use all that it gives.
	array := slices.Grow([]Word(nil), max((keys+1)*100/fill.built, keys+2)*c.stride)
	size := cap(array) / c.stride
	s := &shard[A]{
		slots: array[:size*c.stride], size: uint64(size), stride: uint64(c.stride),
		algorithm: c.algorithm, ops: c.ops, initial: c.blank, blank: c.blank,
		depth: depth, first: first, keys: keys, freeSlots: max(size*fill.full/100-keys, 1),
	}
	if c.evicted != nil {
		s.initial, s.precharged = c.evicted, true
	}
	for slot := range slices.Chunk(slots, c.stride) {
		at, _ := s.probe(slot[0].Load())
		word.Copy(s.slots[at:], slot)
	}
	return append(built, s)
}

// partition puts the slots whose hash lacks bit first, and returns where the others begin.
func partition(slots []Word, stride int, bit uint64) (middle int) {
	for at := 0; at < len(slots); at += stride {
		if slots[at].Load()&bit != 0 {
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

// publish points the directory at new shards. A reader of an older directory finds retired shards.
func (t *Table[A]) publish(shards []*shard[A]) {
	t.publishing.Lock()
	defer t.publishing.Unlock()
	for _, s := range shards {
		dir := t.directory.Load()
		if 64-s.depth < dir.shift {
			dir = dir.resized(64 - s.depth)
			t.directory.Store(dir)
		}
		word.Yield()
		for i := range uint64(1) << (64 - s.depth - dir.shift) {
			dir.shards[s.first>>dir.shift+i].Store(s)
		}
	}
}

func (d *directory[A]) resized(shift uint8) *directory[A] {
	next := &directory[A]{shift: shift, shards: make([]atomic.Pointer[shard[A]], 1<<(64-shift))}
	for i := range next.shards {
		next.shards[i].Store(d.shards[uint64(i)<<shift>>d.shift].Load())
	}
	return next
}

// shrinkDirectory makes the directory no larger than its deepest shard needs.
func (t *Table[A]) shrinkDirectory() {
	t.publishing.Lock()
	defer t.publishing.Unlock()
	dir, depth := t.directory.Load(), uint8(0)
	for i := range dir.shards {
		depth = max(depth, dir.shards[i].Load().depth)
	}
	if 64-depth > dir.shift {
		t.directory.Store(dir.resized(64 - depth))
	}
}
