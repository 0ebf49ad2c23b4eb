package arrivals

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestBuilderGroupsAndSorts(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, disorder := range []int64{1, 20, 1e9} {
		want := map[string][]int64{}
		builder := NewBuilder(MaxRequests)
		var batch Batch
		for i := range int64(3*chunkSize + 5) {
			key, at := strconv.Itoa(random.IntN(1+random.IntN(2)*5000)), i+random.Int64N(disorder)
			want[key] = append(want[key], at)
			if batch.Add(at, []byte(key)); i%1000 == 0 {
				require.NoError(t, builder.Take(&batch))
			}
		}
		require.NoError(t, builder.Take(&batch))
		table := builder.Table()
		require.Equal(t, len(want), table.Clients())
		var all []int64
		for c := range table.Clients() {
			times := want[table.Key(c)]
			slices.Sort(times)
			require.Equal(t, times, table.Times(c))
			all = append(all, times...)
		}
		first, last := table.Span()
		assert.Equal(t, []int64{slices.Min(all), slices.Max(all)}, []int64{first, last})
	}
}

func TestKeysThatShareAHashStayApart(t *testing.T) {
	var index keyIndex
	var numbers []uint32
	for _, key := range []string{"a", "b", "a", "b"} {
		numbers = append(numbers, index.number([]byte(key), 7))
	}
	assert.Equal(t, []uint32{0, 1, 0, 1}, numbers)
}

func TestBuilderTakesExactlyItsLimit(t *testing.T) {
	builder := NewBuilder(2)
	var batch Batch
	batch.Add(1, []byte("a"))
	batch.Add(2, []byte("a"))
	require.NoError(t, builder.Take(&batch))
	batch.Add(3, []byte("a"))
	assert.ErrorIs(t, builder.Take(&batch), ErrTooMany)
}

func TestResolution(t *testing.T) {
	for want, times := range map[time.Duration][]int64{
		time.Hour:        {1800e9, 5400e9},
		time.Minute:      {60e9, 120e9, 7260e9},
		time.Second:      {5e9},
		time.Millisecond: {1e9, 2e9, 2001e6},
		time.Nanosecond:  {1, 1e9 + 1},
	} {
		assert.Equal(t, want, OneClient("a", times).Resolution())
	}
}

func TestJoin(t *testing.T) {
	all := Join(OneClient("a", []int64{5, 6}), OneClient("none", nil), OneClient("b", []int64{2}))
	first, last := all.Span()
	assert.Equal(t, []any{2, "b", []int64{5, 6}, []int64{2}, int64(2), int64(6)}, []any{all.Clients(), all.Key(1), all.Times(0), all.Times(1), first, last})
}
