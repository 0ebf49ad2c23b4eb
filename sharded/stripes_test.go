package sharded

import (
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func newStripes(stripes int, limit uint64) *Stripes {
	s := new(Stripes)
	s.Init(stripes)
	for i := range s.Len() {
		s.SetLimit(i, limit)
	}
	return s
}

func TestStripesAreAPowerOfTwoAndRehashingReachesEach(t *testing.T) {
	for asked, want := range map[int]int{0: 2, 1: 2, 2: 2, 3: 4, 8: 8, 9: 16} {
		s := newStripes(asked, 0)
		require.Equal(t, want, s.Len())
		reached := make([]bool, want)
		for range 1000 {
			reached[s.Own()] = true
			s.Rehash()
		}
		assert.NotContains(t, reached, false, "%d stripes", want)
	}
}

func TestAStripeCountsUpToItsOwnLimit(t *testing.T) {
	var s Stripes
	s.Init(2)
	assert.False(t, s.Spend(0, 1), "a new stripe has no allowance")

	s.SetLimit(0, 5)
	assert.True(t, s.Spend(0, 3))
	assert.False(t, s.Fits(0, 3))
	assert.False(t, s.Spend(0, 3))
	assert.True(t, s.Fits(0, 2))
	assert.True(t, s.Spend(0, 2))
	assert.False(t, s.Spend(1, 1))

	s.SetLimit(0, 6)
	assert.True(t, s.Spend(0, 1))
	assert.EqualValues(t, 6, s.Spent(0))
	assert.Zero(t, s.Spent(1))
}

func TestAClosedStripeKeepsItsCountEvenIfItsLimitIsRaised(t *testing.T) {
	s := newStripes(4, 5)
	for i := range s.Len() {
		require.True(t, s.Spend(i, 2))
	}
	s.Close()
	s.Close()
	for i := range s.Len() {
		s.SetLimit(i, closedStripe-1)
		assert.False(t, s.Fits(i, 1))
		assert.False(t, s.Spend(i, 1))
		assert.EqualValues(t, 2, s.Spent(i))
	}
}

func TestGoroutinesThatShareAStripeSpendExactlyItsLimit(t *testing.T) {
	const limit = 200_000
	s := newStripes(2, limit)
	var spent atomic.Int64
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			for s.Fits(0, 1) {
				if s.Spend(0, 1) {
					spent.Add(1)
				}
			}
		})
	}
	wg.Wait()
	assert.EqualValues(t, limit, spent.Load())
	assert.EqualValues(t, limit, s.Spent(0))
}
