package soak

import (
	"context"
	"flag"
	"math/rand/v2"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/clock"
	"github.com/sluice/sluice/internal/testkit/conformance"
)

var soakFor = flag.Duration("soak", 0, "run TestSoak for this long")

const soakBurst, soakRate = 50, 2000

var firstRule = sluice.TokenBucket{Limit: soakRate, Per: time.Second, Burst: soakBurst}

// The hot key's rules have one Burst, so that no change between them grants anything.
var soakRules = []sluice.Rule{
	firstRule,
	sluice.TokenBucket{Limit: soakRate / 3, Per: time.Second, Burst: soakBurst},
	sluice.LeakyBucket{Limit: soakRate / 2, Per: time.Second, Capacity: soakBurst},
}

type soak struct {
	ctx context.Context
	wg  sync.WaitGroup
}

// repeat runs f until the soak ends, with a pause after each run.
func (s *soak) repeat(pause time.Duration, f func()) {
	s.wg.Go(func() {
		for ; s.ctx.Err() == nil; time.Sleep(pause) {
			f()
		}
	})
}

// load keeps a store busy with calls of Take, waits that are often cancelled, changes of rule and, if it has
// keys, one-off keys. It returns the count of units that its hot key has passed.
func (s *soak) load(t *testing.T, store store, changes []sluice.Rule) *atomic.Int64 {
	passed := new(atomic.Int64)
	s.repeat(time.Millisecond, func() {
		for range 5 {
			if d, err := store.take(hotKey); assert.NoError(t, err) && d.Allowed {
				passed.Add(1)
			}
		}
	})
	for range 20 {
		s.repeat(time.Millisecond, func() {
			ctx, cancel := context.WithCancel(context.Background())
			defer cancel()
			defer time.AfterFunc(rand.N(50*time.Millisecond), cancel).Stop()
			n := 1 + rand.Int64N(5)
			if err := store.waitN(ctx, n); err == nil {
				passed.Add(n)
			} else {
				assert.ErrorIs(t, err, context.Canceled)
			}
		})
	}
	s.repeat(200*time.Millisecond, func() { assert.NoError(t, store.setRule(changes[rand.IntN(len(changes))])) })
	if store.hasKeys {
		s.repeat(10*time.Millisecond, func() {
			for range 100 {
				_, err := store.take(strconv.FormatUint(rand.Uint64(), 36))
				assert.NoError(t, err)
			}
		})
	}
	return passed
}

// watchClock returns the furthest that the default clock has been from the monotonic one.
func (s *soak) watchClock() *atomic.Int64 {
	worst, c := new(atomic.Int64), clock.New(nil)
	// The two count from different origins. The quickest of many pairs of readings gives the offset.
	start, offset := time.Now(), time.Duration(0)
	for range 10_000 {
		offset = max(offset, c.Now()-time.Since(start))
	}
	s.repeat(time.Millisecond, func() {
		for range 500 {
			before, now, after := time.Since(start), c.Ordered()-offset, time.Since(start)
			worst.Store(max(worst.Load(), int64(before-now), int64(now-after)))
		}
	})
	return worst
}

func liveHeap() int64 {
	runtime.GC()
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestSoak(t *testing.T) {
	if *soakFor == 0 {
		t.Skip("run it with make soak")
	}
	ctx, cancel := context.WithTimeout(t.Context(), *soakFor)
	defer cancel()
	s, idleGoroutines, start := &soak{ctx: ctx}, runtime.NumGoroutine(), time.Now()

	passed := map[string]*atomic.Int64{}
	passed["Limiter"] = s.load(t, newLimiter(firstRule), soakRules)
	passed["Keyed"] = s.load(t, newKeyed(firstRule, 50_000), soakRules)
	passed["Registry"] = s.load(t, newRegistry(firstRule, 50_000), soakRules)
	// No one bound holds across changes between all the kinds, so this store counts only for the heap and the goroutines.
	everyKind := conformance.EachKind(50, time.Second)
	s.load(t, newKeyed(firstRule, 5000), append(everyKind, sluice.All(everyKind)))
	clockError := s.watchClock()

	const samples = 20
	var heaps []int64
	for range samples {
		counts, from := map[string]int64{}, time.Now()
		for name, count := range passed {
			counts[name] = count.Load()
		}
		time.Sleep(*soakFor / samples)
		for name, count := range passed {
			// Waiters are counted when they wake, up to a burst after the time that they were booked for.
			units := count.Load() - counts[name]
			assert.LessOrEqual(t, float64(units), 2*soakBurst+soakRate*time.Since(from).Seconds(), name)
		}
		heaps = append(heaps, liveHeap())
		require.Less(t, runtime.NumGoroutine(), idleGoroutines+150)
		t.Logf("%5.0f s: heap %d kB, %d goroutines, clock within %v", time.Since(start).Seconds(), heaps[len(heaps)-1]/1000,
			runtime.NumGoroutine(), time.Duration(clockError.Load()))
	}
	s.wg.Wait()

	for name, count := range passed {
		t.Logf("%s passed %.0f a second", name, float64(count.Load())/soakFor.Seconds())
		assert.LessOrEqual(t, float64(count.Load()), soakBurst+soakRate*time.Since(start).Seconds(), name)
		assert.Greater(t, float64(count.Load()), soakRate/3*soakFor.Seconds(), name)
	}
	assert.Less(t, slices.Max(heaps[samples/2:]), slices.Max(heaps[:samples/2])*5/4)
	assert.Less(t, time.Duration(clockError.Load()), 10*time.Microsecond)
	assert.Eventually(t, func() bool { return runtime.NumGoroutine() <= idleGoroutines+2 }, 5*time.Second, 10*time.Millisecond)
}
