package sharded

import (
	"hash/maphash"
	"sync"
	"sync/atomic"

	"github.com/cespare/xxhash/v2"
	"github.com/puzpuzpuz/xsync/v3"

	"github.com/sluice/sluice/internal/word"
)

// mapShards shortens the pause when a map doubles, since only one shard is copied at a time.
const mapShards = 16

// Map is a concurrent map of whole keys, whose loads take no lock. A value never moves, so it may hold
// atomic words.
//
// xxhash picks the shard. It has no secret, so anybody can make keys that share one; within a shard keys
// are placed by a secretly seeded hash, so such keys cost no more than others.
type Map[V any] struct {
	seed    maphash.Seed
	indexes [mapShards]atomic.Pointer[index[V]]
	shards  [mapShards]*xsync.MapOf[hashedKey, *entry[V]]

	_       [64]byte // loads read the above; new keys write the below
	writers [mapShards]shardWriter
}

// shardWriter is locked to change a shard or its index.
type shardWriter struct {
	sync.Mutex
	keys int
	_    [48]byte
}

// hashedKey carries its seeded hash, so that a growing shard does not hash its keys again.
type hashedKey struct {
	hash uint64
	text string
}

// NewMap returns an empty map.
func NewMap[V any]() *Map[V] {
	m := &Map[V]{seed: maphash.MakeSeed()}
	for i := range m.shards {
		m.shards[i] = xsync.NewMapOfWithHasher[hashedKey, *entry[V]](func(key hashedKey, _ uint64) uint64 { return key.hash })
		m.indexes[i].Store(newIndex[V](0))
	}
	return m
}

// shardFor leaves out a key's first len%8 bytes, which xxhash would take one by one in a loop that the
// CPU mispredicts.
func shardFor(key string) uint64 {
	if len(key) >= 8 {
		key = key[len(key)%8:]
	}
	return xxhash.Sum64String(key) % mapShards
}

func (m *Map[V]) place(key string) (shard, hash uint64) {
	return shardFor(key), maphash.Comparable(m.seed, key)
}

// Load returns the key's value, or nil.
func (m *Map[V]) Load(key string) *V {
	shard, hash := shardFor(key), maphash.Comparable(m.seed, key) // place, without its call
	word.Yield()
	b := m.indexes[shard].Load().bucketOf(hash)
	for left := b.candidates(hash); left != 0; left &= left - 1 {
		if e := b.first(left); e != nil && e.hasKey(key) {
			return &e.value
		}
	}
	if e, held := m.shards[shard].Load(hashedKey{hash, key}); held {
		return &e.value
	}
	return nil
}

// Add gives a key a value, which fill sets before anybody else can see it. It reports false, and changes
// nothing, if the key has one. The map keeps a copy of key.
func (m *Map[V]) Add(key string, fill func(value *V)) bool {
	e, ownKey := newEntry[V](key)
	fill(&e.value)

	shard, hash := m.place(key)
	m.writers[shard].Lock()
	defer m.writers[shard].Unlock()
	if _, held := m.shards[shard].LoadOrStore(hashedKey{hash, ownKey}, e); held {
		return false
	}
	m.indexes[shard].Load().bucketOf(hash).add(hash, e)
	m.recount(shard, +1)
	return true
}

// CompareAndDelete deletes the key if old is its value.
func (m *Map[V]) CompareAndDelete(key string, old *V) {
	shard, hash := m.place(key)
	m.writers[shard].Lock()
	defer m.writers[shard].Unlock()
	if e, held := m.shards[shard].Load(hashedKey{hash, key}); held && &e.value == old {
		m.indexes[shard].Load().bucketOf(hash).remove(e)
		m.shards[shard].Delete(hashedKey{hash, key})
		m.recount(shard, -1)
	}
}

// recount replaces the shard's index if that is now too small or too large. The caller holds the shard's mutex.
func (m *Map[V]) recount(shard uint64, change int) {
	w := &m.writers[shard]
	if w.keys += change; m.indexes[shard].Load().fits(w.keys) {
		return
	}
	next := newIndex[V](w.keys)
	for key, e := range m.shards[shard].Range {
		next.bucketOf(key.hash).add(key.hash, e)
	}
	m.indexes[shard].Store(next)
}

// All visits every key. The map may change meanwhile.
func (m *Map[V]) All(yield func(key string, value *V) bool) {
	for _, shard := range m.shards {
		for key, e := range shard.Range {
			if !yield(key.text, &e.value) {
				return
			}
		}
	}
}
