package gate_test

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/internal/gate"
)

// testGate's state lists the waiters that have finished their turn.
type testGate = gate.Gate[string, []int]

// queueUp starts waiters in order. Each sleeps for a second in its turn, and then records its number. The
// errors are complete once the waiters have ended.
func queueUp(t *testing.T, g *testGate, count int) (cancels []context.CancelFunc, errs []error) {
	t.Helper()
	errs = make([]error, count)
	for i := range count {
		ctx, cancel := context.WithCancel(t.Context())
		cancels = append(cancels, cancel)
		go func() {
			q, queued, err := g.Enter(ctx, "key")
			assert.Equal(t, i > 0, queued)
			if errs[i] = err; err != nil {
				return
			}
			defer g.Leave("key", q, true)
			if _, errs[i] = q.Sleep(ctx, time.Second); errs[i] == nil {
				q.With(func(finished *[]int) { *finished = append(*finished, i) })
			}
		}()
		synctest.Wait()
	}
	return cancels, errs
}

func finishedAfter(g *testGate, d time.Duration) (finished []int) {
	time.Sleep(d)
	synctest.Wait()
	g.Find("key").With(func(state *[]int) { finished = slices.Clone(*state) })
	return finished
}

func enter(t *testing.T, g *testGate, key string) *gate.Queue[[]int] {
	t.Helper()
	q, queued, err := g.Enter(t.Context(), key)
	require.NoError(t, err)
	require.False(t, queued)
	return q
}

func TestWaitersGoOneAtATimeInOrderOfArrival(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var g testGate
		queueUp(t, &g, 6)
		g.Leave("other", enter(t, &g, "other"), false)
		assert.Equal(t, []int{0, 1}, finishedAfter(&g, 2*time.Second))
		assert.Equal(t, []int{0, 1, 2, 3, 4, 5}, finishedAfter(&g, 4*time.Second))
	})
}

func TestACancelledWaiterDelaysNobodyWhereverItIs(t *testing.T) {
	for cancelled, others := range map[int][]int{0: {1, 2, 3}, 1: {0, 2, 3}, 2: {0, 1, 3}, 3: {0, 1, 2}} {
		synctest.Test(t, func(t *testing.T) {
			var g testGate
			cancels, errs := queueUp(t, &g, 4)
			cancels[cancelled]()
			assert.Equal(t, others, finishedAfter(&g, 3*time.Second))
			require.ErrorIs(t, errs[cancelled], context.Canceled)
			g.Prune()
			assert.True(t, g.Empty(), "the cancelled waiter is still counted")
		})
	}
}

func TestWakeEndsTheCurrentSleepOrElseTheNext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var g testGate
		q := enter(t, &g, "key")
		checkSleep := func(want time.Duration) {
			t.Helper()
			start := time.Now()
			slept, err := q.Sleep(t.Context(), time.Hour)
			require.NoError(t, err)
			assert.Equal(t, want, time.Since(start))
			assert.Equal(t, want == time.Hour, slept)
		}

		time.AfterFunc(time.Second, q.Wake)
		checkSleep(time.Second)
		time.AfterFunc(time.Minute, g.WakeAll)
		checkSleep(time.Minute)
		checkSleep(time.Hour)

		q.Wake()
		q.Wake()
		checkSleep(0)
		checkSleep(time.Hour)

		// With no waiter, Wake does nothing.
		g.Find("other").Wake()
		g.Leave("key", q, true)
		q.Wake()
		q = enter(t, &g, "key")
		checkSleep(time.Hour)
	})
}

func TestAQueueWithoutWaitersIsDroppedUnlessItIsKept(t *testing.T) {
	var g testGate
	assert.Nil(t, g.Find("key"))
	q := enter(t, &g, "key")
	g.Prune()
	g.Leave("key", q, true)
	assert.Same(t, q, enter(t, &g, "key"))
	g.Leave("key", q, false)
	assert.Nil(t, g.Find("key"))
	assert.True(t, g.Empty())
}

func TestKeptQueuesArePrunedAsNewOnesAreAdded(t *testing.T) {
	var g gate.Gate[int, struct{}]
	for key := range 1000 {
		q, _, err := g.Enter(t.Context(), key)
		require.NoError(t, err)
		g.Leave(key, q, true)
	}
	assert.Nil(t, g.Find(0))
	assert.NotNil(t, g.Find(999))
}
