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
// xxhash picks the shard. It has no secret, so anybody can make keys that share one; each shard hashes
// again with a secret seed, so such keys cost no more than others.
type Map[V comparable] struct {
	shards [mapShards]*xsync.MapOf[string, V]
}

// NewMap returns an empty map.
func NewMap[V comparable]() *Map[V] {
	m := new(Map[V])
	for i := range m.shards {
		seed := maphash.MakeSeed()
		m.shards[i] = xsync.NewMapOfWithHasher[string, V](func(key string, _ uint64) uint64 { return maphash.String(seed, key) })
	}
	return m
}

func (m *Map[V]) shardOf(key string) *xsync.MapOf[string, V] {
	return m.shards[xxhash.Sum64String(key)%mapShards]
}

// Load returns the key's value, or the zero value.
func (m *Map[V]) Load(key string) V {
	value, _ := m.shardOf(key).Load(key)
	return value
}

// LoadOrStore returns the key's value, after storing value if it had none. The map keeps key itself.
func (m *Map[V]) LoadOrStore(key string, value V) (actual V, loaded bool) {
	return m.shardOf(key).LoadOrStore(key, value)
}

// CompareAndDelete deletes the key if its value is old.
func (m *Map[V]) CompareAndDelete(key string, old V) {
	m.shardOf(key).Compute(key, func(value V, loaded bool) (V, bool) { return value, !loaded || value == old })
}

// All visits every key. The map may change meanwhile.
func (m *Map[V]) All(yield func(key string, value V) bool) {
	for _, shard := range m.shards {
		for key, value := range shard.Range {
			if !yield(key, value) {
				return
			}
		}
	}
}
