package sliding

import (
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestNoHintChangesWhatASearchFinds(t *testing.T) {
	const size = 150
	e := entries{make([]Word, size), 37}
	for i := range size {
		e.set(i, time.Duration(i+1))
	}
	for expired := range size + 1 {
		for hint := range size + 1 {
			require.Equal(t, expired, e.expiredNear(time.Duration(expired), hint), "hint %d", hint)
		}
	}
}

func TestAHintPastTheRingIsHarmless(t *testing.T) {
	log, err := NewLog(300, time.Second)
	require.NoError(t, err)
	for _, hint := range []uint64{309, 700, math.MaxUint64} {
		state := make([]Word, log.Words())
		Allow(log, state, 0, 100)
		state[len(state)-1].Store(hint)
		_, remaining, _ := Take(log, state, 0, 1)
		require.EqualValues(t, 199, remaining)
	}
}

func TestALongLogCountsExactlyAsTrafficRisesAndFalls(t *testing.T) {
	for _, limit := range []int64{longLog, longLog + 1, 5000} {
		log, err := NewLog(limit, time.Second)
		require.NoError(t, err)
		random, state := rand.New(rand.NewPCG(1, 2)), make([]Word, log.Words())
		var now, gap time.Duration
		var live []time.Duration
		for call := range 20_000 {
			if call%1000 == 0 {
				gap = time.Second / time.Duration(limit) << random.IntN(6)
			}
			now += time.Duration(random.Int64N(int64(gap)))
			for len(live) > 0 && live[0] <= now-time.Second {
				live = live[1:]
			}
			fits := int64(len(live)) < limit
			if fits {
				live = append(live, now)
			}
			allowed, remaining, _ := Take(log, state, now, 1)
			require.Equal(t, fits, allowed, "limit %d, call %d", limit, call)
			require.Equal(t, limit-int64(len(live)), remaining, "limit %d, call %d", limit, call)
		}
	}
}
