package sluice_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
)

func TestADefaultSlidingWindowPassesAnEvenClientAt98PercentOfItsLimit(t *testing.T) {
	for _, per := range []time.Duration{time.Second, time.Minute, 24 * time.Hour} {
		for _, limit := range []int64{100, 1000} {
			probeStores(t, []sluice.Rule{sluice.SlidingWindow{Limit: limit, Per: per}}, func(t *testing.T, p *probe) {
				for i := range 4 * limit {
					require.True(t, p.allow(1), "request %d", i)
					p.clock.Advance(per * 100 / 98 / time.Duration(limit))
				}
			})
		}
	}
}
