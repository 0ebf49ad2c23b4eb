//go:build sluice_sched

package sluice_test

import (
	"math/rand/v2"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/sched"
)

// Units that are spent twice show only once the bucket and every lease have been drained as well.
func TestSchedStripesAreNeverOver(t *testing.T) {
	// One core has the fewest stripes, so this burst splits on any machine, and callers often share one.
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	rule := sluice.TokenBucket{Limit: 8, Per: time.Second, Burst: 256}
	for seed := range 5 * *schedules {
		random := rand.New(rand.NewPCG(seed, 3))
		s := newStage(t, limiterKind, rule, sluice.WithStripes())
		s.perform(takeOne)
		require.Less(t, s.peek(1).Remaining, rule.Burst-1, "no lease was taken, so nothing is tested")

		scripts := make([][]scriptedCall, 4)
		for i := range scripts {
			for range 4 {
				scripts[i] = append(scripts[i], scriptedCall{verb: verbTake, n: 4})
			}
			if seed%2 == 0 {
				scripts[i] = append(scripts[i], randomScript(random, 3, []callVerb{verbTake})...)
			}
		}
		s.play(sched.Random(seed), scripts...)

		for _, n := range []int64{16, 1} {
			for passed := true; passed; passed = s.history[len(s.history)-1].decision.Allowed {
				s.perform(scriptedCall{verb: verbTake, n: n})
			}
		}
		checkNeverOver(s, rule, seed)
	}
}
