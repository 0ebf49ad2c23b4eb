package sharded

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/word"
)

const (
	// A shard splits when its keys take more than this, so that a rebuild is over in microseconds.
	maxShardBytes = 24 << 10

	// Fewer keys than this would give eviction too little to choose from.
	minKeysToSplit = 64

	// While all keys take less than this the table sits in the CPU's caches, where a collision costs
	// more than the memory that avoids it.
	sparseBytes = 256 << 10
)

// density is the percentage of a shard's slots that are filled when it is built, and at most.
type density struct{ built, full int }

var (
	sparse = density{built: 20, full: 30}
	dense  = density{built: 57, full: 78}
)

// cargo is the keys of shards that are being rebuilt. No other goroutine can reach it.
type cargo[A Algorithm] struct {
	algorithm A
	stride    int
	slots     []Word // with no gaps
	envelope  []Word // covers the keys dropped at the cap, or nil
	blank     []Word
	buffer    *[]Word
}

var buffers = sync.Pool{New: func() any { return new([]Word) }}

func (c *cargo[A]) keys() int { return len(c.slots) / c.stride }

func (c *cargo[A]) slot(i int) []Word { return c.slots[i*c.stride : (i+1)*c.stride] }

func (c *cargo[A]) cover(state []Word, now time.Duration) {
	if c.envelope == nil {
		c.envelope = make([]Word, len(state))
	}
	c.algorithm.Cover(c.envelope, state, now)
}

// unload moves every key out of some locked shards, and drops those that have been idle for the grace.
func (t *Table[A]) unload(now, grace time.Duration, shards ...*shard[A]) cargo[A] {
	idleAt := now - grace
	c := cargo[A]{algorithm: shards[0].algorithm, stride: int(shards[0].stride), blank: shards[0].blank, buffer: buffers.Get().(*[]Word)}
	held, end, forgotten := 0, 0, false
	for _, s := range shards {
		held += s.keys
	}
	*c.buffer = slices.Grow((*c.buffer)[:0], held*c.stride)[:held*c.stride]
	for _, s := range shards {
		// While newcomers start in debt, an idle key is better off than a new one: it has been reset.
		owes := s.owes(idleAt)
		keepIdle := owes && grace > 0
		for hash, state := range s.states {
			slot := (*c.buffer)[end : end+c.stride]
			slot[0].Init(hash)
			c.algorithm.Move(slot[1:], state)
			if keepIdle || !c.algorithm.Idle(slot[1:], idleAt) {
				end += c.stride
			}
		}
		if owes {
			c.cover(s.newcomer, idleAt)
		} else if s.inDebt {
			forgotten = true
		}
	}
	c.slots = (*c.buffer)[:end]
	if idle := held - c.keys(); idle > 0 || forgotten {
		t.clock.NeverBefore(now)
		t.keys.Add(-int64(idle))
		t.droppedIdle.Add(uint64(idle))
	}
	return c
}

// reload replaces some locked shards, the first of which begins at the given depth, and unlocks them.
func (t *Table[A]) reload(c *cargo[A], depth uint8, old ...*shard[A]) {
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

// build appends the shards that hold slots, a part of the cargo, with room for more.
func (t *Table[A]) build(built []*shard[A], c *cargo[A], slots []Word, depth uint8, first uint64) []*shard[A] {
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
		algorithm: c.algorithm, newcomer: c.blank, blank: c.blank,
		depth: depth, first: first, keys: keys, vacancy: max(size*fill.full/100-keys, 1),
	}
	if c.envelope != nil {
		s.newcomer, s.inDebt = c.envelope, true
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
