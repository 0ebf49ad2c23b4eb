package sluice_test

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/clock"
	"github.com/sluice/sluice/internal/step"
)

const day = 24 * time.Hour

var (
	dailyWindows = parsedRules("fixed-window 10/day", "weighted-window 10/day", "token-bucket 1000/s; fixed-window 10/day")
	dailyFixed   = parsedRules("fixed-window 10/day", "token-bucket 1000/s; fixed-window 10/day")
)

// stepWallNow steps the wall clock until the test ends. The step is seen by the whole process, so the test must not be
// parallel.
func stepWallNow(t *testing.T, d time.Duration) {
	t.Helper()
	clock.SimulateWallStep(d)
	t.Cleanup(func() { clock.SimulateWallStep(-d) })
}

// stepWall is stepWallNow, and then lets a minute pass.
func stepWall(t *testing.T, d time.Duration) {
	t.Helper()
	stepWallNow(t, d)
	time.Sleep(time.Minute)
}

func TestAWindowEndsAtMidnightAfterAnyStepOfTheWallClock(t *testing.T) {
	const decades = 57 * 365 * day
	for _, steps := range [][]time.Duration{
		{8 * time.Hour}, {-3 * time.Hour}, {50 * time.Hour}, {-50 * time.Hour}, {decades + time.Hour}, {-decades - time.Hour},
		{-5 * time.Hour, 7 * time.Hour}, {decades, 3 * time.Hour, -decades},
	} {
		t.Run(fmt.Sprint(steps), func(t *testing.T) {
			inBubbles(t, dailyWindows, func(t *testing.T, b bubble) {
				var stepped time.Duration
				for _, step := range steps {
					b.take(1)
					stepWall(t, step)
					stepped += step
					b.take(1)
					assert.Zero(t, (time.Since(b.start)+stepped+b.peek(1).ResetAfter)%day)
				}
			})
		})
	}
}

func TestAMachineThatSleepsPastMidnightWakesInANewWindow(t *testing.T) {
	for _, setAfterBoot := range []time.Duration{0, 57 * 365 * day} {
		inBubbles(t, dailyWindows, func(t *testing.T, b bubble) {
			stepWall(t, setAfterBoot)
			require.Equal(t, 10, b.passes(11))
			stepWall(t, 12*time.Hour)
			assert.Zero(t, b.passes(1))
			stepWall(t, 36*time.Hour)
			assert.Equal(t, 10, b.passes(11))
		})
	}
}

func TestAStepBackGrantsNothingAndLocksNobodyOutForItsLength(t *testing.T) {
	for _, step := range []time.Duration{time.Hour, 13 * time.Hour, day, 3*day + time.Hour, 30 * 365 * day} {
		inBubbles(t, eachKindAndAll(10, day), func(t *testing.T, b bubble) {
			time.Sleep(12 * time.Hour)
			require.Equal(t, 10, b.passes(11))
			stepWall(t, -step)
			assert.Zero(t, b.passes(1))
			stepWall(t, step)
			assert.Zero(t, b.passes(1), "a step that only corrects the first")
			stepWall(t, -step)
			time.Sleep(3 * day)
			assert.Equal(t, 10, b.passes(11))
		})
	}
}

func TestNoSeriesOfStepsBackMakesMoreWindowsThanHavePassed(t *testing.T) {
	inBubbles(t, parsedRules("fixed-window 10/h"), func(t *testing.T, b bubble) {
		random, passed := rand.New(rand.NewPCG(1, 2)), 0
		for range 1000 {
			passed += b.passes(10)
			require.LessOrEqual(t, passed, 10*int(time.Since(b.start)/time.Hour+1))
			stepWall(t, -time.Duration(random.IntN(200))*time.Minute)
		}
		assert.Greater(t, passed, 100)
	})
}

func TestAStepBackOverMidnightGivesASweptKeyNoSecondQuota(t *testing.T) {
	inBubbles(t, dailyFixed, func(t *testing.T, b bubble) {
		require.Equal(t, 10, b.passes(11))
		time.Sleep(day + 10*time.Minute)
		if b.Stats != nil {
			require.Zero(t, b.Stats().Keys)
		}
		stepWall(t, -time.Hour)
		passed := b.passes(11)
		time.Sleep(2 * time.Hour)
		assert.Equal(t, 10, passed+b.passes(11))
	})
}

func TestAWaiterFollowsAStepOfTheWallClock(t *testing.T) {
	for _, step := range []time.Duration{8 * time.Hour, -3 * time.Hour} {
		inBubbles(t, dailyFixed, func(t *testing.T, b bubble) {
			b.take(10)
			w := b.waiter(1)
			stepWall(t, step)
			b.goesAt(w, day-step)
		})
	}
}

func TestAReceiptTakesNothingFromTheWindowAfterAStep(t *testing.T) {
	inBubbles(t, dailyWindows, func(t *testing.T, b bubble) {
		if _, ok := b.Store.(sluice.ReceiptStore); !ok {
			return
		}
		before := b.receipt(6)
		stepWall(t, 2*day)
		after := b.receipt(7)
		b.settle(before, 0)
		assert.EqualValues(t, 3, b.remaining())
		b.settle(after, 2)
		assert.EqualValues(t, 8, b.remaining())
	})
}

func TestAChangeOfRuleAfterAStepKeepsTheCountAndTheAlignment(t *testing.T) {
	for _, step := range []time.Duration{8 * time.Hour, 56 * time.Hour, -3 * time.Hour} {
		for _, next := range parsedRules("fixed-window 20/day", "weighted-window 20/day", "token-bucket 2000/s; fixed-window 10/day") {
			inBubbles(t, dailyWindows, func(t *testing.T, b bubble) {
				time.Sleep(6 * time.Hour)
				stepWall(t, step)
				b.take(7)
				require.NoError(t, b.SetRule(next))
				d := b.peek(1)
				assert.EqualValues(t, 3, d.Remaining%10)
				assert.Zero(t, (time.Since(b.start)+step+d.ResetAfter)%day)
			})
		}
	}
}

func TestCheckingAWallClockThatHasNotMovedDoesNotAllocate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// AllocsPerRun does not count its first run, so each run has a window that has made no check yet.
		const runs = 10
		windows, c := make([]step.WallTime, runs+1), clock.New(nil)
		assert.Zero(t, testing.AllocsPerRun(runs, func() {
			w := &windows[0]
			windows = windows[1:]
			w.Init(day, step.Horizon(step.Lifetime))
			w.FollowWall(c)
			w.At(0)
			w.At(time.Minute)
		}))
	})
}
