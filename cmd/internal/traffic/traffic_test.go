package traffic

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func times(t *testing.T, p Pattern, load Load) []int64 {
	t.Helper()
	got, err := p.Times(load, 1e6)
	require.NoError(t, err)
	return got
}

func TestPatternsOfferTheLoadTheyDescribe(t *testing.T) {
	want := map[string]int{"steady": 12000, "poisson": 10800, "spike": 10750, "on-off": 8000, "boundary": 6000, "overload": 36000}
	for _, p := range Patterns() {
		got := times(t, p, Load{Limit: 1000, Per: time.Second, Seed: 1})
		assert.InEpsilon(t, want[p.Name], len(got), 0.04, p.Name)
		assert.True(t, slices.IsSorted(got), p.Name)
		assert.GreaterOrEqual(t, got[0], int64(0), p.Name)
		assert.Less(t, got[len(got)-1], int64(12*time.Second), p.Name)
	}
}

func TestTheSeedDeterminesTheTraffic(t *testing.T) {
	load := Load{Limit: 10, Per: time.Minute, Seed: 1}
	first := times(t, Poisson, load)
	assert.Equal(t, first, times(t, Poisson, load))
	load.Seed++
	assert.NotEqual(t, first, times(t, Poisson, load))
}

func TestSteadyDoesNotDrift(t *testing.T) {
	got := times(t, Steady, Load{Limit: 7, Per: time.Second})
	for i := 7; i < len(got); i++ {
		require.Equal(t, int64(time.Second), got[i]-got[i-7])
	}
}

func TestBoundaryHasALimitOnEachSide(t *testing.T) {
	got := times(t, Boundary, Load{Limit: 2, Per: time.Second, Periods: 4})
	assert.Equal(t, []int64{900e6, 950e6, 1000e6, 1050e6}, got)
}

func TestBadLoadsAreRejected(t *testing.T) {
	_, err := Overload.Times(Load{Limit: 1e12, Per: time.Second}, 1e6)
	require.ErrorIs(t, err, ErrTooMany)
	for _, load := range []Load{{Per: 1}, {Limit: 1}, {Limit: 1, Per: 1, Periods: 3}, {Limit: 1, Per: 3650 * 24 * time.Hour}} {
		_, err := Steady.Times(load, 1e6)
		assert.Error(t, err, "%+v", load)
	}
}
