package baseline

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

// A baseline that did less than its algorithm asks would make the comparison unfair.
func TestBaselinesLimitAsTheirAlgorithmsDo(t *testing.T) {
	q := Quota{Limit: 10, Per: time.Second, Burst: 10, Slots: 10}
	smallBurst := q
	smallBurst.Burst = 3
	moments := []time.Duration{0, 500 * time.Millisecond, time.Second, 1500 * time.Millisecond, time.Minute}
	var (
		token    = []int{10, 5, 5, 5, 10}
		leaky    = []int{1, 1, 1, 1, 1}
		fixed    = []int{10, 0, 10, 0, 10}
		sliding  = []int{10, 0, 0, 10, 10}
		weighted = []int{10, 0, 0, 5, 10}

		threeAtOnce = []int{3, 3, 3, 3, 3}
	)
	for name, test := range map[string]struct {
		build func() func() bool
		want  []int // how many of a large burst of calls pass at each moment
	}{
		"textbook token":            {func() func() bool { return NewTextbookTokenBucket(q).Allow }, token},
		"tuned token":               {func() func() bool { return NewTunedTokenBucket(q).Allow }, token},
		"textbook leaky":            {func() func() bool { return NewTextbookLeakyBucket(q).Allow }, leaky},
		"tuned leaky":               {func() func() bool { return NewTunedLeakyBucket(q).Allow }, leaky},
		"textbook fixed":            {func() func() bool { return NewTextbookFixedWindow(q).Allow }, fixed},
		"tuned fixed":               {func() func() bool { return NewTunedFixedWindow(q).Allow }, fixed},
		"textbook sliding":          {func() func() bool { return NewTextbookSlidingWindow(q).Allow }, sliding},
		"tuned sliding":             {func() func() bool { return NewTunedSlidingWindow(q).Allow }, sliding},
		"textbook log":              {func() func() bool { return NewTextbookSlidingLog(q).Allow }, fixed},
		"tuned log":                 {func() func() bool { return NewTunedSlidingLog(q).Allow }, fixed},
		"textbook weighted":         {func() func() bool { return NewTextbookWeightedWindow(q).Allow }, weighted},
		"tuned weighted":            {func() func() bool { return NewTunedWeightedWindow(q).Allow }, weighted},
		"textbook all":              {func() func() bool { return NewTextbookAllOfThree(q).Allow }, sliding},
		"tuned all":                 {func() func() bool { return NewTunedAllOfThree(q).Allow }, sliding},
		"textbook all, small burst": {func() func() bool { return NewTextbookAllOfThree(smallBurst).Allow }, threeAtOnce},
		"tuned all, small burst":    {func() func() bool { return NewTunedAllOfThree(smallBurst).Allow }, threeAtOnce},
		"sharded": {func() func() bool {
			m := NewShardedMap(q)
			return func() bool { m.Allow("other"); return m.Allow("key") }
		}, token},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				start, allow := time.Now(), test.build()
				passed := make([]int, len(moments))
				for i, moment := range moments {
					time.Sleep(moment - time.Since(start))
					for range 3 * q.Limit {
						if allow() {
							passed[i]++
						}
					}
				}
				assert.Equal(t, test.want, passed)
			})
		})
	}
}
