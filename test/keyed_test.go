package sluice_test

import (
	"context"
	"net/netip"
	"runtime"
	"runtime/metrics"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"unsafe"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/conformance"
)

// scaled returns a size for a test of one goroutine, which the race detector only slows down.
func scaled(size int) int {
	if testing.Short() {
		return size / 5
	}
	return size
}

func liveHeap() int64 {
	runtime.GC()
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestMemoryComesBackAfterOneOffKeys(t *testing.T) {
	for typ, keys := range map[*storeType]int{&keyedType: 1_000_000, &registryType: 100_000} {
		keys = scaled(keys)
		t.Run(typ.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				store := sluice.Must(typ.build(sluice.TokenBucket{Limit: 10, Per: time.Minute}))
				empty := liveHeap()
				for i := range keys {
					if d, _ := store.Store.Take(t.Context(), strconv.Itoa(i), 1); !d.Allowed {
						require.Fail(t, "a new key was refused", "key %d", i)
					}
				}
				full := liveHeap() - empty
				require.Equal(t, keys, store.Stats().Keys)
				if typ == &keyedType {
					assert.LessOrEqual(t, full, int64(34*keys))
				}

				time.Sleep(5 * time.Minute)
				assert.Less(t, liveHeap()-empty, full/50)
				assert.Equal(t, sluice.Stats{DroppedIdle: uint64(keys)}, store.Stats())
			})
		})
	}
}

func TestASweepKeepsAKeyThatIsNotIdle(t *testing.T) {
	forTypes(t, typesWithKeys, eachKindAndAll(1, 10*time.Second), func(t *testing.T, typ storeType, rule sluice.Rule) {
		p := newProbe(t, typ, rule)
		require.True(t, p.take(1).Allowed)
		assert.Equal(t, 1, p.at(2*time.Second).Stats().Keys)
		assert.False(t, p.take(1).Allowed)
	})
}

func TestUnderAManualClockARequestSweeps(t *testing.T) {
	forTypes(t, typesWithKeys, parsedRules("token-bucket 1/s"), func(t *testing.T, typ storeType, rule sluice.Rule) {
		p := newProbe(t, typ, rule)
		busy := p.on(conformance.OtherKey)
		p.take(1)
		busy.charge(10_000)
		busy.at(time.Hour).allow(1)
		// With the clock back, Stats cannot be what drops the key.
		assert.Equal(t, sluice.Stats{Keys: 1, DroppedIdle: 1}, p.at(0).Stats())
	})
}

func TestARefusedNewKeyEvictsNoOther(t *testing.T) {
	forTypes(t, []storeType{keyedType}, eachKindAndAll(1, time.Hour), func(t *testing.T, typ storeType, rule sluice.Rule) {
		p := newProbe(t, typ, rule, sluice.WithMaxKeys(1))
		p.take(1)
		p.on("evicts the first").charge(1)
		before := p.Stats()
		require.Positive(t, before.DroppedAtCap)
		require.False(t, p.on("taken").take(1).Allowed)
		require.False(t, p.on("allowed").allow(1))
		assert.Equal(t, before, p.Stats())
	})
}

func TestAnEvictedKeyGetsNoFreshQuota(t *testing.T) {
	forTypes(t, []storeType{keyedType}, eachKindAndAll(1, time.Hour), func(t *testing.T, typ storeType, rule sluice.Rule) {
		p := newProbe(t, typ, rule, sluice.WithMaxKeys(1000))
		require.True(t, p.take(1).Allowed)
		var served []*probe
		for i := range 10_000 {
			if newKey := p.at(time.Duration(i) * time.Millisecond).on(strconv.Itoa(i)); newKey.take(1).Allowed {
				served = append(served, newKey)
			}
			require.LessOrEqual(t, p.Stats().Keys, 1000)
		}
		require.Positive(t, p.Stats().DroppedAtCap)
		for _, drained := range append(served, p) {
			require.False(t, drained.take(1).Allowed, "key %s", drained.key)
		}
		assert.True(t, p.at(3*time.Hour).on("later").take(1).Allowed)
	})
}

func TestManyNewKeysNeitherRefillADrainedKeyNorAreRefused(t *testing.T) {
	maxKeys := scaled(5000)
	for _, rule := range eachKindAndAll(100, time.Hour) {
		t.Run(rule.String(), func(t *testing.T) {
			clock := conformance.NewClock(midnight)
			keyed := sluice.Must(sluice.NewKeyed[int](rule, sluice.WithClock(clock.Now), sluice.WithMaxKeys(maxKeys)))
			require.True(t, keyed.Take(-1, 100).Allowed)
			var heapAtCap int64
			for key := range 10 * maxKeys {
				served, stats := keyed.Take(key, 1).Allowed, keyed.Stats()
				if !served || stats.Keys > maxKeys || stats.DroppedAtCap > 0 && stats.Keys < maxKeys*9/10 {
					require.Fail(t, "a new key was refused, or the keys held left their range", "key %d: %+v", key, stats)
				}
				if key == 2*maxKeys {
					heapAtCap = liveHeap()
				}
			}
			assert.Less(t, liveHeap(), heapAtCap*5/4)
			assert.False(t, keyed.Take(-1, 1).Allowed)
			assert.Greater(t, keyed.Peek(-2, 1).Remaining, int64(70))
		})
	}
}

func TestResetRefillsAKeyThatWasEvictedAtTheCap(t *testing.T) {
	forTypes(t, []storeType{keyedType}, eachKindAndAll(1, time.Hour), func(t *testing.T, typ storeType, rule sluice.Rule) {
		p := newProbe(t, typ, rule, sluice.WithMaxKeys(1))
		p.take(1)
		p.on("other").charge(1)
		require.False(t, p.take(1).Allowed)
		p.reset()
		p.at(10 * time.Second).Stats()
		assert.Equal(t, 1, p.passes(3), "a sweep does not undo the reset")
	})
}

func TestEveryChargeSurvivesGrowth(t *testing.T) {
	const chargers, each, hotKeys = 4, 2000, 8
	forTypes(t, typesWithKeys, eachKindAndAll(chargers*each, 1000*24*time.Hour), func(t *testing.T, typ storeType, rule sluice.Rule) {
		if is[sluice.SlidingLog](rule) {
			rule = sluice.SlidingLog{Limit: chargers * each / hotKeys, Per: 1000 * 24 * time.Hour}
		}
		p := newProbe(t, typ, rule)
		before := p.peek(0).Remaining
		var wg sync.WaitGroup
		for g := range chargers {
			wg.Go(func() {
				for i := range each {
					assert.True(t, p.on("hot"+strconv.Itoa(i%hotKeys)).take(1).Allowed)
					if i%4 == 0 {
						p.on(strconv.Itoa(g*each + i)).take(1)
					}
				}
			})
		}
		wg.Wait()
		for i := range hotKeys {
			assert.Equal(t, before-chargers*each/hotKeys, p.on("hot"+strconv.Itoa(i)).peek(0).Remaining)
		}
	})
}

func TestConcurrentCallersOnANewKeyShareOneState(t *testing.T) {
	forTypes(t, typesWithKeys, conformance.EachKind(5, time.Hour), func(t *testing.T, typ storeType, rule sluice.Rule) {
		p := newProbe(t, typ, rule)
		for round := range 20 {
			var passed atomic.Int64
			var wg sync.WaitGroup
			start := make(chan struct{})
			for range 64 {
				wg.Go(func() {
					<-start
					passed.Add(int64(p.on(strconv.Itoa(round)).passes(1)))
				})
			}
			close(start)
			wg.Wait()
			require.EqualValues(t, 5, passed.Load())
		}
	})
}

func TestAKeyDoesNotKeepTheBufferItCameFrom(t *testing.T) {
	forTypes(t, typesWithKeys, parsedRules("token-bucket 1/h"), func(t *testing.T, typ storeType, rule sluice.Rule) {
		for _, length := range []int{0, 5, 500} {
			p := newProbe(t, typ, rule)
			buffer := []byte(strings.Repeat("k", 1<<20))
			kept := weak.Make(&buffer[0])
			require.True(t, p.on(unsafe.String(&buffer[0], length)).take(1).Allowed)
			clear(buffer)

			runtime.GC()
			assert.Nil(t, kept.Value())
			assert.False(t, p.on(strings.Repeat("k", length)).take(1).Allowed)
		}
	})
}

func TestDroppedStoresLeaveNothingBehind(t *testing.T) {
	rule := sluice.TokenBucket{Limit: 1, Per: time.Hour}
	heap, goroutines := liveHeap(), runtime.NumGoroutine()
	for i := range 20_000 {
		sluice.Must(sluice.New(rule)).Allow()
		sluice.Must(sluice.NewKeyed[int](rule)).Allow(i)
		if i%20 == 0 {
			_, err := sluice.Must(buildRegistry(rule)).Store.Take(context.Background(), "k", 1)
			require.NoError(t, err)
		}
	}
	assert.LessOrEqual(t, runtime.NumGoroutine(), goroutines+2)

	// One collection queues the cleanups that stop the stores' timers, and a later one frees the timers.
	runtime.GC()
	awaitCleanups()
	assert.Less(t, liveHeap(), heap+1<<20)
}

// awaitCleanups returns once every cleanup that the collector has queued has run.
func awaitCleanups() {
	counts := []metrics.Sample{{Name: "/gc/cleanups/queued:cleanups"}, {Name: "/gc/cleanups/executed:cleanups"}}
	queued, executed := &counts[0].Value, &counts[1].Value
	for metrics.Read(counts); executed.Uint64() < queued.Uint64(); metrics.Read(counts) {
		runtime.Gosched()
	}
}

func TestOnlyAChargeAddsAKeyedKey(t *testing.T) {
	keyed := sluice.Must(sluice.NewKeyed[string](sluice.TokenBucket{Limit: 5, Per: time.Hour}))
	keyed.Peek("a", 1)
	keyed.Take("b", 0)
	keyed.Take("c", 6)
	keyed.AllowN("d", -1)
	keyed.Refund("e", 1)
	keyed.Reset("f")
	require.ErrorIs(t, keyed.WaitN(t.Context(), "g", 6), sluice.ErrNeverFits)
	assert.Zero(t, keyed.Len())

	for _, rule := range []sluice.Rule{sluice.Unlimited{}, sluice.Blocked{}} {
		require.NoError(t, keyed.SetRule(rule))
		assert.Equal(t, rule == sluice.Unlimited{}, keyed.Allow("h"))
		assert.Zero(t, keyed.Len())
	}
}

func TestKeysOfEveryAcceptedType(t *testing.T) {
	type client struct {
		Tenant string
		Via    [2]netip.AddrPort
		Net    netip.Prefix
		Paid   bool
	}
	rule := sluice.TokenBucket{Limit: 1, Per: time.Hour}
	via := func(address string) client {
		return client{Tenant: "t", Via: [2]netip.AddrPort{1: netip.MustParseAddrPort(address)}}
	}
	clients := sluice.Must(sluice.NewKeyed[client](rule))
	assert.True(t, clients.Allow(via("[fe80::1%eth0]:80")))
	assert.False(t, clients.Allow(via("[fe80::1%eth1]:80")), "a zone is ignored")
	assert.False(t, clients.Allow(via("[fe80::1]:80")))
	assert.True(t, clients.Allow(via("[fe80::1]:81")))
	assert.True(t, clients.Allow(via("[fe80::2]:80")))

	pairs := sluice.Must(sluice.NewKeyed[[2]string](rule))
	for _, key := range [][2]string{{"aa", "b"}, {"a", "ab"}, {"", "aab"}, {"b", "aa"}} {
		assert.True(t, pairs.Allow(key), key)
	}
}

func errorOf[T any](_ T, err error) error { return err }

func TestAKeyTypeThatCannotBeHashedByValueIsAnError(t *testing.T) {
	rule := sluice.TokenBucket{Limit: 1, Per: time.Hour}
	for name, err := range map[string]error{
		"interface": errorOf(sluice.NewKeyed[any](rule)),
		"float64":   errorOf(sluice.NewKeyed[struct{ X [2]float64 }](rule)),
		"ptr":       errorOf(sluice.NewKeyed[time.Time](rule)),
		"chan":      errorOf(sluice.NewKeyed[chan int](rule)),
	} {
		assert.ErrorContains(t, err, "kind "+name)
	}
}

func TestARuleWithALargerStateStaysWithinTheDefaultMemory(t *testing.T) {
	keyed := sluice.Must(sluice.NewKeyed[int](sluice.TokenBucket{Limit: 10, Per: time.Hour}))
	for key := range 5000 {
		keyed.Allow(key)
	}
	keyed.AllowN(7, 9)
	require.ErrorIs(t, keyed.SetRule(sluice.SlidingLog{Limit: 100_000, Per: time.Hour}), sluice.ErrInvalidRule, "too few keys would fit")

	const limit = 10_000
	require.NoError(t, keyed.SetRule(sluice.SlidingLog{Limit: limit, Per: time.Hour}))
	assert.LessOrEqual(t, keyed.Len()*8*limit, 256<<20)
	assert.EqualValues(t, limit-10, keyed.Peek(7, 0).Remaining)
	for key := range 100 {
		assert.Less(t, keyed.Peek(key, 0).Remaining, int64(limit), "an evicted key got a fresh quota")
	}
}
