package released

import (
	"fmt"
	"hash/maphash"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/atomic"
	"github.com/sluice/sluice/sharded"
	"github.com/sluice/sluice/sliding"
)

// The architecture page names these types, and shows no program that uses them.
var (
	_ *atomic.Meter
	_ *sliding.Window
	_ *sliding.Weighted
	_ *sliding.Log
	_ *sharded.Table[*atomic.Meter]
	_ *sharded.Stripes
)

func TestAtomicOnItsOwn(t *testing.T) {
	bucket, err := atomic.NewTokenBucket(1, time.Second, 2)
	require.NoError(t, err)

	var pings atomic.Word
	var now time.Duration
	assert.True(t, bucket.Allow(&pings, now, 1))
	assert.True(t, bucket.Allow(&pings, now, 1))
	assert.False(t, bucket.Allow(&pings, now, 1))
	assert.Equal(t, "false 0 600ms", fmt.Sprint(bucket.Take(&pings, now+400*time.Millisecond, 1)))
}

func TestSlidingOnItsOwn(t *testing.T) {
	start := time.Date(2027, time.January, 1, 0, 0, 0, 0, time.UTC)
	window, err := sliding.NewWindow(100, time.Minute, 60, start)
	require.NoError(t, err)

	state := make([]sliding.Word, window.Words())
	assert.True(t, sliding.Allow(window, state, 0, 70))
	assert.Equal(t, "false 30 31s", fmt.Sprint(sliding.Take(window, state, 30*time.Second, 70)))
	assert.Equal(t, "true 30 0s", fmt.Sprint(sliding.Take(window, state, 61*time.Second, 70)))
}

func TestShardedOnItsOwn(t *testing.T) {
	bucket, err := atomic.NewTokenBucket(1, time.Hour, 1)
	require.NoError(t, err)
	table, err := sharded.NewTable(bucket, sharded.NewClock(nil), sharded.Config{MaxKeys: 100_000})
	require.NoError(t, err)

	seed := maphash.MakeSeed()
	assert.True(t, sharded.Allow(table, maphash.Bytes(seed, []byte("ann")), 1))
	assert.True(t, sharded.Allow(table, maphash.Bytes(seed, []byte("bob")), 1))
	assert.False(t, sharded.Allow(table, maphash.Bytes(seed, []byte("ann")), 1))
	assert.Equal(t, 2, table.Len())
}
