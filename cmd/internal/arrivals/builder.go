package arrivals

import (
	"errors"
	"math"
	"slices"
	"sync"
)

// MaxRequests is the most that a Table can hold.
const MaxRequests = 2_000_000_000

// ErrTooMany means that a Builder was given more requests than its limit.
var ErrTooMany = errors.New("too many requests")

// Batch holds requests that have not yet been added to a Builder. Each goroutine fills its own.
type Batch struct {
	times  []int64
	hashes []uint32
	keys   keyList
}

// Add copies one request into the batch.
func (b *Batch) Add(at int64, key []byte) {
	b.times = append(b.times, at)
	b.hashes = append(b.hashes, hashKey(key))
	b.keys.add(key)
}

// Len returns the number of requests in the batch.
func (b *Batch) Len() int { return len(b.times) }

// Requests are kept in chunks because a growing slice would, while it was copied, need room for two copies.
const chunkSize = 1 << 14

type chunk struct {
	times   [chunkSize]int64
	clients [chunkSize]uint32
}

// Builder collects requests in any order, in 12 bytes each. It is safe for concurrent use.
type Builder struct {
	mu     sync.Mutex
	limit  int
	count  int
	chunks []*chunk
	index  keyIndex
}

// NewBuilder returns a Builder that takes at most limit requests.
func NewBuilder(limit int) *Builder { return &Builder{limit: min(limit, MaxRequests)} }

// Take moves the batch's requests into the Builder, or returns [ErrTooMany].
func (b *Builder) Take(batch *Batch) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if batch.Len() > b.limit-b.count {
		return ErrTooMany
	}
	for i, at := range batch.times {
		place := b.count % chunkSize
		if place == 0 {
			b.chunks = append(b.chunks, new(chunk))
		}
		c := b.chunks[len(b.chunks)-1]
		c.times[place], c.clients[place] = at, b.index.number(batch.keys.at(i), batch.hashes[i])
		b.count++
	}
	*batch = Batch{batch.times[:0], batch.hashes[:0], keyList{batch.keys.text[:0], batch.keys.ends[:0]}}
	return nil
}

// Table groups the requests by client and sorts them. The Builder cannot be used afterwards.
func (b *Builder) Table() *Table {
	clients := b.index.len()
	t := &Table{times: make([]int64, b.count), keys: b.index.keyList}
	filled := func(i int) int { return min(chunkSize, b.count-i*chunkSize) }

	// A counting sort. next[c+1] is where client c's next time goes, and so ends as where c+1 starts.
	next := make([]uint32, clients+2)
	for i, c := range b.chunks {
		for _, client := range c.clients[:filled(i)] {
			next[client+2]++
		}
	}
	for c := 1; c < len(next); c++ {
		next[c] += next[c-1]
	}
	for i, c := range b.chunks {
		for j, client := range c.clients[:filled(i)] {
			t.times[next[client+1]] = c.times[j]
			next[client+1]++
		}
	}
	t.starts = next[:clients+1]
	b.chunks, b.index = nil, keyIndex{}

	first := int64(math.MaxInt64)
	for c := range clients {
		times := t.Times(c)
		sortNearlySorted(times)
		first, t.last = min(first, times[0]), max(t.last, times[len(times)-1])
	}
	t.first = min(first, t.last)
	return t
}

// sortNearlySorted is an insertion sort, which is linear on a log whose lines are a little out of
// order, as most are. It falls back to the general sort once that would be faster.
func sortNearlySorted(times []int64) {
	moves := 8 * len(times)
	for i := 1; i < len(times); i++ {
		at, j := times[i], i
		for ; j > 0 && times[j-1] > at; j-- {
			times[j] = times[j-1]
		}
		times[j] = at
		if moves -= i - j; moves < 0 {
			slices.Sort(times)
			return
		}
	}
}
