// Package extendible is the directory of extendible hashing (Fagin et al., 1979). It maps the top bits of a
// hash to a shard. Shards split and join so that each stays small, and so rebuilding one takes microseconds
// however many keys there are.
//
// Layout: the directory is an array of 2^d pointers to shards. A shard of depth k has the hashes that share
// its top k bits, and 2^(d-k) pointers.
//
// Invariant: each hash has at most one shard that is not retired. A shard is replaced by the holder of its mutex,
// which retires it before it publishes the new ones. Find takes no lock, and may return a retired shard; Lock
// never does. There is no ABA, since a shard is never used again.
package extendible

import (
	"sync"
	"sync/atomic"

	"github.com/sluice/sluice/internal/word"
)

// Range is the hashes that share their top Depth bits with First.
type Range struct {
	First uint64
	Depth uint8
}

// size is how many hashes there are in the range; 0 stands for all 2^64.
func (r Range) size() uint64 { return 1 << (64 - r.Depth) }

// Next returns the first hash after the range, which is 0 after the last one.
func (r Range) Next() uint64 { return r.First + r.size() }

// Halves splits the range. A hash is in the upper half if it is at least upper.First.
func (r Range) Halves() (lower, upper Range) {
	lower = Range{r.First, r.Depth + 1}
	return lower, Range{lower.Next(), lower.Depth}
}

// Shard holds the Data of one range of hashes.
type Shard[T any] struct {
	Data T
	Range
	retired atomic.Bool
	mu      sync.Mutex
}

// Retired reports whether the shard has been replaced.
func (s *Shard[T]) Retired() bool { return s.retired.Load() }

// Unlock unlocks a shard that [Directory.Lock] returned.
func (s *Shard[T]) Unlock() { s.mu.Unlock() }

// Directory finds the shard of a hash. Call Init before use.
type Directory[T any] struct {
	index      atomic.Pointer[index[T]]
	publishing *sync.Mutex // on another cache line than index
}

type index[T any] struct {
	shift  uint8 // 64 less the bits that index shards
	shards []atomic.Pointer[Shard[T]]
}

// Init gives a zero Directory its first shard, which has every hash.
func (d *Directory[T]) Init(only *Shard[T]) {
	x := &index[T]{shift: 64, shards: make([]atomic.Pointer[Shard[T]], 1)}
	x.shards[0].Store(only)
	d.index.Store(x)
	d.publishing = new(sync.Mutex)
}

// Len returns the number of pointers in the directory.
func (d *Directory[T]) Len() int { return len(d.index.Load().shards) }

// Find returns the hash's shard, which may have been retired.
func (d *Directory[T]) Find(hash uint64) *Shard[T] {
	word.Yield()
	x := d.index.Load()
	return x.shards[hash>>1>>((x.shift-1)&63)].Load() // two shifts, since one of 64 bits would need a branch
}

// Lock returns the hash's shard, locked.
func (d *Directory[T]) Lock(hash uint64) *Shard[T] {
	for {
		s := d.Find(hash)
		s.mu.Lock()
		if !s.retired.Load() {
			return s
		}
		s.mu.Unlock()
	}
}

// Each calls visit with each shard in turn, locked. Visit must unlock or replace it. The guard, if there is
// one, is held from before each shard is locked until after its visit.
func (d *Directory[T]) Each(guard sync.Locker, visit func(*Shard[T])) {
	for hash := uint64(0); ; {
		if guard != nil {
			guard.Lock()
		}
		s := d.Lock(hash)
		visit(s)
		if guard != nil {
			guard.Unlock()
		}
		if hash = s.Next(); hash == 0 {
			return
		}
	}
}

// Join calls replace with the hash's shard and the one before it, both locked, for as long as they are the
// two halves of one range and small reports true. It is the only method that locks two shards, so calls of it
// must not overlap.
func (d *Directory[T]) Join(hash uint64, small func(lower, upper *T) bool, replace func(whole Range, lower, upper *Shard[T])) {
	for {
		upper := d.Lock(hash)
		if upper.First&upper.size() == 0 {
			upper.Unlock()
			return
		}
		lower := d.Lock(upper.First - 1)
		if lower.Depth != upper.Depth || !small(&lower.Data, &upper.Data) {
			lower.Unlock()
			upper.Unlock()
			return
		}
		replace(Range{lower.First, lower.Depth - 1}, lower, upper)
	}
}

// Replace retires some locked shards, publishes the built ones that cover the same hashes, and unlocks the old.
func (d *Directory[T]) Replace(built []*Shard[T], old ...*Shard[T]) {
	for _, s := range old {
		s.retired.Store(true)
		defer s.Unlock()
	}
	d.publishing.Lock()
	defer d.publishing.Unlock()
	for _, s := range built {
		x := d.index.Load()
		if 64-s.Depth < x.shift {
			x = x.resized(64 - s.Depth)
			d.index.Store(x)
		}
		word.Yield()
		for i := range uint64(1) << (64 - s.Depth - x.shift) {
			x.shards[s.First>>x.shift+i].Store(s)
		}
	}
}

// Shrink makes the directory no larger than its deepest shard needs.
func (d *Directory[T]) Shrink() {
	d.publishing.Lock()
	defer d.publishing.Unlock()
	x, depth := d.index.Load(), uint8(0)
	for i := range x.shards {
		depth = max(depth, x.shards[i].Load().Depth)
	}
	if 64-depth > x.shift {
		d.index.Store(x.resized(64 - depth))
	}
}

func (x *index[T]) resized(shift uint8) *index[T] {
	next := &index[T]{shift: shift, shards: make([]atomic.Pointer[Shard[T]], 1<<(64-shift))}
	for i := range next.shards {
		next.shards[i].Store(x.shards[uint64(i)<<shift>>x.shift].Load())
	}
	return next
}
