package baseline

import (
	"hash/maphash"
	"sync"

	"golang.org/x/sys/cpu"

	"github.com/sluice/sluice/internal/clock"
)

const shardCount = 256

// ShardedMap is a tuned token bucket for each key, in Go maps behind a mutex each. It never evicts.
type ShardedMap struct {
	clock           fallback
	seed            maphash.Seed
	interval, slack int64
	shards          [shardCount]struct {
		_       cpu.CacheLinePad
		mu      sync.Mutex
		restsAt map[string]int64
	}
}

// NewShardedMap returns a map with no keys.
func NewShardedMap(q Quota) *ShardedMap {
	m := &ShardedMap{clock: newFallback(), seed: maphash.MakeSeed(), interval: q.interval(), slack: (q.Burst - 1) * q.interval()}
	for i := range m.shards {
		m.shards[i].restsAt = map[string]int64{}
	}
	return m
}

// Allow charges key one unit if it fits.
func (m *ShardedMap) Allow(key string) bool {
	shard := &m.shards[maphash.String(m.seed, key)%shardCount]
	now := m.clock.orRead(clock.Scale(clock.Counter()))
	shard.mu.Lock()
	restsAt := shard.restsAt[key]
	fits := restsAt-now <= m.slack
	if fits {
		shard.restsAt[key] = max(restsAt, now) + m.interval
	}
	shard.mu.Unlock()
	return fits
}
