package sharded

import (
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func set[V any](value V) func(*V) { return func(v *V) { *v = value } }

func numbered(count int) []string {
	keys := make([]string, count)
	for i := range keys {
		keys[i] = strconv.Itoa(i)
	}
	return keys
}

// indexed counts the entries that a load reaches without xsync, and the buckets that they are in.
func (m *Map[V]) indexed() (entries, buckets int) {
	for shard := range m.indexes {
		x := *m.indexes[shard].Load()
		buckets += len(x)
		for i := range x {
			for slot := range x[i].slots {
				if x[i].slots[slot].Load() != nil {
					entries++
				}
			}
		}
	}
	return entries, buckets
}

func TestMapAgreesWithAPlainMap(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	m, want := NewMap[int](), map[string]int{}
	for step := range 20_000 {
		key := strings.Repeat(strconv.Itoa(random.IntN(10)), random.IntN(2*maxText))
		_, held := want[key]
		require.Equal(t, held, m.Load(key) != nil)
		switch random.IntN(3) {
		case 0:
			require.Equal(t, !held, m.Add(key, set(step)))
			if !held {
				want[key] = step
			}
		case 1:
			m.CompareAndDelete(key, m.Load(key))
			delete(want, key)
		default:
			m.CompareAndDelete(key, new(int))
		}
	}
	got := map[string]int{}
	for key, value := range m.All {
		require.Same(t, value, m.Load(key))
		got[key] = *value
	}
	assert.Equal(t, want, got)
}

func TestAnEntryHasItsOwnKeyAndNoOther(t *testing.T) {
	zeros := strings.Repeat("\x00", 2*spilled)
	for length := range len(zeros) {
		key := zeros[:length]
		e, ownKey := newEntry[int](key)
		require.Equal(t, key, ownKey)
		var matched []int
		for other := range len(zeros) {
			if e.hasKey(zeros[:other]) {
				matched = append(matched, other)
			}
		}
		require.Equal(t, []int{length}, matched)
		if length > 0 {
			require.NotSame(t, unsafe.StringData(key), unsafe.StringData(ownKey))
			require.False(t, e.hasKey(key[1:]+"x"), "length %d", length)
		}
	}
}

func TestTheIndexGrowsAndShrinksWithItsMap(t *testing.T) {
	m, keys := NewMap[int](), numbered(50_000)
	for i, key := range keys {
		m.Add(key, set(i))
	}
	entries, _ := m.indexed()
	assert.Greater(t, entries, len(keys)*9/10)
	assert.Less(t, entries, len(keys), "no key was left to xsync, so that path is untested")

	for i, key := range keys {
		value := m.Load(key)
		require.Equal(t, &i, value)
		m.CompareAndDelete(key, value)
		require.Nil(t, m.Load(key))
	}
	entries, buckets := m.indexed()
	assert.Zero(t, entries)
	assert.Equal(t, mapShards, buckets)
}

func TestLoadsFindTheirOwnKeyWhileOthersAreAddedAndDeleted(t *testing.T) {
	m, keys := NewMap[string](), numbered(3000)
	staying, churning := keys[:100], keys[100:]
	for _, key := range staying {
		m.Add(key, set(key))
	}
	var stop atomic.Bool
	var reader, writers sync.WaitGroup
	reader.Go(func() {
		for i := 0; !stop.Load() && !t.Failed(); i++ {
			key := staying[i%len(staying)]
			assert.Equal(t, &key, m.Load(key))
			if key = churning[i%len(churning)]; m.Load(key) != nil {
				assert.Contains(t, []*string{nil, &key}, m.Load(key))
			}
		}
	})
	for _, own := range [][]string{churning[:1450], churning[1450:]} {
		writers.Go(func() {
			for range 10 {
				for _, key := range own {
					assert.True(t, m.Add(key, set(key)))
				}
				for _, key := range own {
					m.CompareAndDelete(key, m.Load(key))
					assert.Nil(t, m.Load(key))
				}
			}
		})
	}
	writers.Wait()
	stop.Store(true)
	reader.Wait()
}

func TestABucketFitsACacheLine(t *testing.T) {
	assert.LessOrEqual(t, unsafe.Sizeof(bucket[int]{}), uintptr(64))
}
