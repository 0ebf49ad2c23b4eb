package bench

import (
	"context"
	"sync"
	"time"

	"github.com/go-chi/httprate"
	"github.com/sethvargo/go-limiter/memorystore"
	"github.com/throttled/throttled/v2"
	"github.com/throttled/throttled/v2/store/memstore"
	ulule "github.com/ulule/limiter/v3"
	ululememory "github.com/ulule/limiter/v3/drivers/store/memory"
	"golang.org/x/time/rate"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/cmd/bench/internal/baseline"
	"github.com/sluice/sluice/cmd/bench/internal/harness"
)

// A table is a limit for each key.
type table struct {
	ask func(keys []string) (admitted int)

	// Only for a table that drops idle keys soon enough to matter.
	charge func(key string, n int64)
	held   func() int
}

// A keyed is one implementation of a table. Peers that count in windows allow Burst in a day.
type keyed struct {
	name  string
	build func(quota) table
}

const day = 24 * time.Hour

var ctx = context.Background()

func keyedTable(rule sluice.Rule, opts ...sluice.Option) table {
	l := sluice.Must(sluice.NewKeyed[string](rule, opts...))
	return table{
		ask: func(keys []string) (admitted int) {
			for _, key := range keys {
				admitted += harness.One(l.Allow(key))
			}
			return admitted
		},
		charge: func(key string, n int64) { l.Charge(key, n) },
		held:   l.Len,
	}
}

func newRegistry(rule sluice.Rule, opts ...sluice.Option) *sluice.Registry {
	return sluice.Must(sluice.NewRegistry(func(context.Context, string) (sluice.Rule, error) { return rule, nil }, opts...))
}

var sluiceKeyed = keyed{"sluice", func(q quota) table { return keyedTable(tokenBucket(q)) }}

var sluiceRegistry = keyed{"sluice-registry", func(q quota) table {
	// The default cap is a size in bytes, which a million long keys may not fit in.
	l := newRegistry(tokenBucket(q), sluice.WithMaxKeys(2*million))
	return table{
		ask: func(keys []string) (admitted int) {
			for _, key := range keys {
				decision, _ := l.Take(ctx, key, 1)
				admitted += harness.One(decision.Allowed)
			}
			return admitted
		},
		charge: func(key string, n int64) { harness.Must(l.Charge(ctx, key, n)) },
		held:   l.Len,
	}
}}

var shardedMutexMap = keyed{"mutex-sharded", func(q quota) table {
	l := baseline.NewShardedMap(q)
	return table{ask: func(keys []string) (admitted int) {
		for _, key := range keys {
			admitted += harness.One(l.Allow(key))
		}
		return admitted
	}}
}}

var rateMap = keyed{"x-time-rate-map", func(q quota) table {
	var mu sync.Mutex
	limiters := map[string]*rate.Limiter{}
	return table{ask: func(keys []string) (admitted int) {
		for _, key := range keys {
			mu.Lock()
			l := limiters[key]
			if l == nil {
				l = newRate(q)
				limiters[key] = l
			}
			mu.Unlock()
			admitted += harness.One(l.Allow())
		}
		return admitted
	}}
}}

var rateSyncMap = keyed{"x-time-rate-syncmap", func(q quota) table {
	var limiters sync.Map
	return table{ask: func(keys []string) (admitted int) {
		for _, key := range keys {
			l, known := limiters.Load(key)
			if !known {
				l, _ = limiters.LoadOrStore(key, newRate(q))
			}
			admitted += harness.One(l.(*rate.Limiter).Allow())
		}
		return admitted
	}}
}}

var sethvargoStore = keyed{"sethvargo", func(q quota) table {
	// Its sweeper would not run for hours, but would keep the table alive through the later rows.
	l := harness.Must(memorystore.New(&memorystore.Config{Tokens: uint64(q.Burst), Interval: day, DisablePurge: true}))
	return table{ask: func(keys []string) (admitted int) {
		for _, key := range keys {
			_, _, _, ok, _ := l.Take(ctx, key)
			admitted += harness.One(ok)
		}
		return admitted
	}}
}}

var throttledStore = keyed{"throttled", func(q quota) table {
	l := harness.Must(throttled.NewGCRARateLimiterCtx(harness.Must(memstore.NewCtx(0)),
		throttled.RateQuota{MaxRate: throttled.PerDuration(int(q.Limit), q.Per), MaxBurst: int(q.Burst - 1)}))
	l.SetMaxCASAttemptsLimit(million) // by default it gives up on a hot key
	return table{ask: func(keys []string) (admitted int) {
		for _, key := range keys {
			limited, _, err := l.RateLimitCtx(ctx, key, 1)
			admitted += harness.One(!limited && err == nil)
		}
		return admitted
	}}
}}

var ululeStore = keyed{"ulule", func(q quota) table {
	// With no clean-up interval, no sweep of its table can run during another row's sample.
	l := ulule.New(ululememory.NewStoreWithOptions(ulule.StoreOptions{Prefix: ulule.DefaultPrefix}), ulule.Rate{Period: day, Limit: q.Burst})
	return table{ask: func(keys []string) (admitted int) {
		for _, key := range keys {
			state, err := l.Get(ctx, key)
			admitted += harness.One(!state.Reached && err == nil)
		}
		return admitted
	}}
}}

// httprateCounter reads and then adds under one mutex, as httprate's middleware does.
var httprateCounter = keyed{"httprate", func(q quota) table {
	var mu sync.Mutex
	counter := httprate.NewLocalLimitCounter(day)
	return table{ask: func(keys []string) (admitted int) {
		for _, key := range keys {
			now := time.Now().UTC()
			window := now.Truncate(day)
			toCome := 1 - float64(now.Sub(window))/float64(day)
			mu.Lock()
			current, previous, _ := counter.Get(key, window, window.Add(-day))
			if float64(previous)*toCome+float64(current) < float64(q.Burst) {
				admitted += harness.One(counter.Increment(key, window) == nil)
			}
			mu.Unlock()
		}
		return admitted
	}}
}}

var tables = []keyed{
	sluiceKeyed, sluiceRegistry, shardedMutexMap,
	rateMap, rateSyncMap, sethvargoStore, throttledStore, ululeStore, httprateCounter,
}
