package atomic_test

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/atomic"
)

const ms = time.Millisecond

var midnight = time.Date(2027, time.January, 1, 0, 0, 0, 0, time.UTC)

func must(meter *atomic.Meter, err error) *atomic.Meter {
	if err != nil {
		panic(err)
	}
	return meter
}

// take is a call of Take, and its results.
type take struct {
	at time.Duration
	n  int64

	allowed   bool
	remaining int64
	wait      time.Duration
}

// checkTimeline makes the calls on a new state. Before each, it checks on a copy that Allow passes exactly
// what Take passes without a delay.
func checkTimeline(t *testing.T, meter *atomic.Meter, timeline []take) {
	t.Helper()
	var state, copied atomic.Word
	for i, want := range timeline {
		copied.Store(state.Load())
		assert.Equal(t, want.allowed && want.wait == 0, meter.Allow(&copied, want.at, want.n), "Allow in place of call %d", i)

		got := take{at: want.at, n: want.n}
		got.allowed, got.remaining, got.wait = meter.Take(&state, want.at, want.n)
		require.Equal(t, want, got, "call %d", i)
	}
}

func TestATokenBucketStartsFullAndRefillsSmoothly(t *testing.T) {
	checkTimeline(t, must(atomic.NewTokenBucket(10, time.Second, 4)), []take{
		{0, 3, true, 1, 0},
		{0, 2, false, 1, 100 * ms},
		{100*ms - 1, 2, false, 1, 1},
		{100 * ms, 2, true, 0, 0},
		{250 * ms, 1, true, 0, 0}, // leaves half a unit
		{250 * ms, 1, false, 0, 50 * ms},
		{time.Hour, 4, true, 0, 0}, // it refills no further than the burst
		{time.Hour, 1, false, 0, 100 * ms},
		{time.Hour - time.Second, 1, false, 0, 1100 * ms}, // an earlier time grants nothing
	})
}

func TestATokenBucketKeepsFractionsOfANanosecond(t *testing.T) {
	checkTimeline(t, must(atomic.NewTokenBucket(3, time.Second, 0)), []take{
		{0, 3, true, 0, 0},
		{0, 3, false, 0, time.Second},
		{333_333_333, 1, false, 0, 1},
		{333_333_334, 1, true, 0, 0},
		{time.Second - 1, 2, false, 1, 1},
		{time.Second, 2, true, 0, 0},
	})
}

func TestALeakyBucketDelaysWhatItQueues(t *testing.T) {
	checkTimeline(t, must(atomic.NewLeakyBucket(10, time.Second, 4)), []take{
		{0, 1, true, 3, 0},
		{0, 2, true, 1, 100 * ms},
		{0, 2, false, 1, 100 * ms},
		{50 * ms, 1, true, 0, 250 * ms},
		{50 * ms, 1, false, 0, 50 * ms},
		{400*ms - 1, 1, true, 2, 1},
		{500 * ms, 4, true, 0, 0},
	})
}

func TestAFixedWindowIsAlignedToUnixTime(t *testing.T) {
	checkTimeline(t, must(atomic.NewFixedWindow(5, time.Second, midnight.Add(700*ms))), []take{
		{0, 3, true, 2, 0},
		{100 * ms, 3, false, 2, 200 * ms},
		{300*ms - 1, 2, true, 0, 0},
		{300*ms - 1, 1, false, 0, 1},
		{300 * ms, 4, true, 1, 0},
		{200 * ms, 1, true, 0, 0}, // an earlier time counts in the window that was last charged
		{200 * ms, 1, false, 0, 1100 * ms},
		{time.Hour, 5, true, 0, 0},
	})
}

func TestACostOfZeroPassesAndOneOutOfRangeNeverDoes(t *testing.T) {
	forMeters(t, 5, time.Second, func(t *testing.T, meter *atomic.Meter) {
		checkTimeline(t, meter, []take{
			{0, 0, true, 5, 0},
			{0, 6, false, 5, atomic.Never},
			{0, -1, false, 5, atomic.Never},
			{0, math.MaxInt64, false, 5, atomic.Never},
			{0, math.MinInt64, false, 5, atomic.Never},
			{0, 5, true, 0, 0},
			{0, 0, true, 0, 0},
		})
	})
}

func TestANegativeTimeCountsAsZero(t *testing.T) {
	forMeters(t, 5, time.Second, func(t *testing.T, meter *atomic.Meter) {
		checkTimeline(t, meter, []take{
			{math.MinInt64, 5, true, 0, 0},
			{-time.Hour, 5, false, 0, time.Second},
			{time.Second, 5, true, 0, 0},
		})
	})
}
