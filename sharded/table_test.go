package sharded

import (
	"math/rand/v2"
	"sync"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/atomic"
	"github.com/sluice/sluice/internal/step"
	"github.com/sluice/sluice/internal/word"
	"github.com/sluice/sluice/sliding"
)

// secondsTable is a table of buckets that regain a unit a second, on a
// clock of whole seconds.
type secondsTable struct {
	*Table[*atomic.Meter]
	seconds word.Word
}

func newSecondsTable(t *testing.T, maxKeys int) *secondsTable {
	t.Helper()
	bucket, err := atomic.NewTokenBucket(1, time.Second, 1_000_000_000)
	require.NoError(t, err)
	s := new(secondsTable)
	clock := NewClock(func() time.Time { return time.Unix(int64(s.seconds.Load()), 0) })
	s.Table, err = NewTable(bucket, clock, Config{MaxKeys: maxKeys})
	require.NoError(t, err)
	return s
}

func (s *secondsTable) used(hash uint64) int64 {
	bucket, state, _, _ := s.FindOrInitial(hash)
	return step.StatesOf(bucket).Used(state, s.clock.Now()).Units
}

func TestNoChargeIsLostWhileShardsSplitMergeAndEvict(t *testing.T) {
	const callers, rounds, initial = 4, 12_000, 1_000_000
	for _, maxKeys := range []int{0, 3000} {
		table := newSecondsTable(t, maxKeys)
		hot := []uint64{2, 1 << 61, 1<<63 + 5, 1<<64 - 1}
		for _, hash := range hot {
			require.True(t, Allow(table.Table, hash, initial))
		}
		var wg sync.WaitGroup
		for caller := range callers {
			wg.Go(func() {
				random := rand.New(rand.NewPCG(uint64(caller), 1))
				for round := range rounds {
					Allow(table.Table, hot[round%len(hot)], 1)
					Allow(table.Table, random.Uint64(), 1)
					if caller == 0 && round%4000 == 3999 {
						table.seconds.Store(table.seconds.Load() + 100)
					}
				}
			})
		}
		wg.Wait()
		for _, hash := range hot {
			assert.EqualValues(t, initial+callers*rounds/len(hot)-300, table.used(hash))
		}
		stats := table.Stats()
		assert.Positive(t, stats.DroppedIdle)
		assert.Equal(t, maxKeys > 0, stats.DroppedAtCap > 0)
		held := 0
		table.shards.Each(nil, func(s *shard[*atomic.Meter]) {
			for range s.Data.entries {
				held++
			}
			s.Unlock()
		})
		assert.Equal(t, held, stats.Keys)
	}
}

func TestAnEmptiedTableShrinksToOneShard(t *testing.T) {
	table := newSecondsTable(t, 0)
	random := rand.New(rand.NewPCG(1, 1))
	for range 20_000 {
		Allow(table.Table, random.Uint64(), 1)
	}
	require.Greater(t, table.shards.Len(), 8)
	table.seconds.Store(100)
	table.SweepIfDue()
	assert.Equal(t, 1, table.shards.Len())
	assert.Zero(t, table.Len())
}

func TestPoorHashesCostNoMoreMemoryThanTheirNumber(t *testing.T) {
	table := newSecondsTable(t, 0)
	for hash := range uint64(3000) {
		require.True(t, Allow(table.Table, hash*1_000_003+2, 3))
	}
	assert.LessOrEqual(t, table.shards.Len(), 2*3000)
	assert.EqualValues(t, 3, table.used(2))
}

func TestAFullTableFindsRoomForAKeyOfAnEmptyShard(t *testing.T) {
	table := newSecondsTable(t, 6000)
	random := rand.New(rand.NewPCG(1, 1))
	for range 6000 {
		Allow(table.Table, random.Uint64()>>1, 1)
	}
	require.True(t, Allow(table.Table, 1<<63, 5))
	assert.EqualValues(t, 5, table.used(1<<63))
	assert.LessOrEqual(t, table.Len(), 6000)
}

// interruption is a sync.Locker that runs before each shard is converted.
type interruption func()

func (f interruption) Lock() { f() }
func (interruption) Unlock() {}

func TestNewKeysDuringAConversionToALowerCapDoNotEmptyTheTable(t *testing.T) {
	const keys = 20_000
	small, err := sliding.NewLog(1, time.Hour)
	require.NoError(t, err)
	large, err := sliding.NewLog(8000, time.Hour)
	require.NoError(t, err)
	table, err := NewTable(small, NewClock(func() time.Time { return time.Unix(0, 0) }), Config{})
	require.NoError(t, err)
	random := rand.New(rand.NewPCG(1, 2))
	for range keys {
		Allow(table, random.Uint64(), 1)
	}

	interruptions := 0
	table.Convert(large, interruption(func() {
		before := table.Len()
		table.FindOrAdd(random.Uint64())
		assert.Less(t, before-table.Len(), keys/20, "keys dropped for one new key")
		interruptions++
	}), func(_ uint64, dst []Word, from *sliding.Log, src []Word, now time.Duration) {
		step.AlgorithmOf(large).Inherit(dst, step.AlgorithmOf(from), src, now)
	})
	assert.Greater(t, interruptions, 2)
	assert.InEpsilon(t, table.capFor(large), table.Len(), 0.1)
}

func TestAStripeFillsAPairOfCacheLines(t *testing.T) {
	assert.EqualValues(t, 128, unsafe.Sizeof(stripe{}))
}
