package sharded

import (
	"hash/maphash"

	"github.com/cespare/xxhash/v2"
	"github.com/puzpuzpuz/xsync/v3"
)

// mapShards divides the pause of a map that doubles, and the work of a search for keys to drop.
const mapShards = 16

// Map is a concurrent map of whole keys, whose loads take no lock.
//
// xxhash picks the shard. It has no secret, so anybody can make keys that share one; within a shard keys
// are placed by a secretly seeded hash, so such keys cost no more than others.
type Map[V comparable] struct {
	seed   maphash.Seed
	shards [mapShards]*xsync.MapOf[hashedKey, V]
}

// hashedKey carries its seeded hash, so that the CPU works on both hashes at once, and a growing shard
// does not hash its keys again.
type hashedKey struct {
	hash uint64
	text string
}

// NewMap returns an empty map.
func NewMap[V comparable]() *Map[V] {
	m := &Map[V]{seed: maphash.MakeSeed()}
	for i := range m.shards {
		m.shards[i] = xsync.NewMapOfWithHasher[hashedKey, V](func(key hashedKey, _ uint64) uint64 { return key.hash })
	}
	return m
}

// shardIndex leaves out a key's odd first bytes, which xxhash would take one by one in a loop that the
// CPU mispredicts.
func shardIndex(key string) uint64 {
	if len(key) >= 8 {
		key = key[len(key)%8:]
	}
	return xxhash.Sum64String(key) % mapShards
}

func (m *Map[V]) place(key string) (*xsync.MapOf[hashedKey, V], hashedKey) {
	return m.shards[shardIndex(key)], hashedKey{maphash.Comparable(m.seed, key), key}
}

// Load returns the key's value, or the zero value.
func (m *Map[V]) Load(key string) V {
	value, _ := m.shards[shardIndex(key)].Load(hashedKey{maphash.Comparable(m.seed, key), key})
	return value
}

// LoadOrStore returns the key's value, after storing value if it had none. The map keeps key itself.
func (m *Map[V]) LoadOrStore(key string, value V) (actual V, loaded bool) {
	shard, hashed := m.place(key)
	return shard.LoadOrStore(hashed, value)
}

// CompareAndDelete deletes the key if its value is old.
func (m *Map[V]) CompareAndDelete(key string, old V) {
	shard, hashed := m.place(key)
	shard.Compute(hashed, func(value V, loaded bool) (V, bool) { return value, !loaded || value == old })
}

// All visits every key. The map may change meanwhile.
func (m *Map[V]) All(yield func(key string, value V) bool) {
	for _, shard := range m.shards {
		for key, value := range shard.Range {
			if !yield(key.text, value) {
				return
			}
		}
	}
}
