// Package redis_test times redislimit beside go-redis/redis_rate, on a real server on loopback.
// The server shares the machine's cores with the callers.
package redis_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-redis/redis_rate/v10"
	"github.com/redis/go-redis/v9"
	"github.com/valkey-io/valkey-go"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/cmd/bench/internal/harness"
	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/redislimit"
	"github.com/sluice/sluice/redislimit/goredis"
)

const (
	manyCallers = 64

	// decisionsUnit is decisions for each second of the server's CPU time, its network calls included.
	decisionsUnit = "decisions/redis-cpu-s"

	// memoryUnit is the server's used_memory for each key, after one charge to each of memoryKeys.
	memoryUnit = "redis-B/key"
	memoryKeys = 6000
)

var (
	// Under steady, no key becomes idle during a sample, as with a busy client, and none is refused.
	steady = sluice.TokenBucket{Limit: 10, Per: time.Second, Burst: 1e6}
	hot    = sluice.TokenBucket{Limit: 1e6, Per: time.Second, Burst: 1e10}
	tight  = sluice.TokenBucket{Limit: 1, Per: time.Hour, Burst: 1}

	addresses = func() []string {
		keys := make([]string, memoryKeys)
		for i := range keys {
			keys[i] = fmt.Sprintf("10.%d.%d.%d", 100+i%100, 100+i/100, 100+i%97)
		}
		return keys
	}()
)

// A limiter makes one call, and says whether it was admitted. Beside a round trip, or even a lease's
// reading of the clock, the indirect call costs little.
type limiter func(key string) bool

type rig struct {
	b      *testing.B
	server *redistest.Server
}

// patiently is the one option that differs from the default. A stall of the machine is then a slow sample.
var patiently = redislimit.WithTimeout(10 * time.Second)

func (r rig) ours(rule sluice.Rule, opts ...redislimit.Option) func() limiter {
	return func() limiter {
		return r.taking(harness.Must(redislimit.Open(r.server.URL(), "api", rule, append(opts, patiently)...)))
	}
}

// oursOnGoRedis is ours, on the peer's client.
func (r rig) oursOnGoRedis(rule sluice.Rule) func() limiter {
	return func() limiter {
		client := redis.NewClient(&redis.Options{Addr: r.server.Addr})
		r.b.Cleanup(func() { _ = client.Close() })
		return r.taking(harness.Must(goredis.New(client, "api", rule, patiently)))
	}
}

// taking fails on a decision of the fallback's, so that no row can time that.
func (r rig) taking(l *redislimit.Limiter) limiter {
	r.b.Cleanup(func() { _ = l.Close() })
	return func(key string) bool {
		d := harness.Must(l.Take(context.Background(), key, 1))
		if d.Degraded {
			panic("the fallback decided")
		}
		return d.Allowed
	}
}

// redisRate is the peer on a pool of so many connections, where 0 is its client's default.
func (r rig) redisRate(rule sluice.TokenBucket, pool int) func() limiter {
	return func() limiter {
		client := redis.NewClient(&redis.Options{Addr: r.server.Addr, PoolSize: pool})
		r.b.Cleanup(func() { _ = client.Close() })
		l, limit := redis_rate.NewLimiter(client), redis_rate.Limit{Rate: int(rule.Limit), Period: rule.Per, Burst: int(min(rule.Burst, 1<<31-1))}
		return func(key string) bool { return harness.Must(l.Allow(context.Background(), key, limit)).Allowed > 0 }
	}
}

func (r rig) ping() limiter {
	client := harness.Must(valkey.NewClient(valkey.ClientOption{InitAddress: []string{r.server.Addr}}))
	r.b.Cleanup(client.Close)
	return func(string) bool { return client.Do(context.Background(), client.B().Ping().Build()).Error() == nil }
}

func (r rig) serverSeconds() float64 {
	return r.server.Info("used_cpu_sys:") + r.server.Info("used_cpu_user:")
}

// row samples a limiter on an emptied server.
func (r rig) row(name string, callers, keys int, path harness.Path, build func() limiter) harness.Row {
	return harness.Row{Name: name, Build: func() harness.Sampler {
		allow := build()
		var calls atomic.Int64
		sample := harness.Crowd(callers, path, func(first, n int) (admitted int) {
			for i := range n {
				admitted += harness.One(allow(addresses[(first+i)%keys]))
			}
			calls.Add(int64(n))
			return admitted
		})
		return func(length time.Duration) (harness.Sample, error) {
			r.server.Do("FLUSHALL")
			allow(addresses[0]) // connects, loads the script, and drains a tight rule
			calls.Store(0)
			before := r.serverSeconds()
			s, err := sample(length)
			s.Metrics[decisionsUnit] = float64(calls.Load()) / (r.serverSeconds() - before)
			return s, err
		}
	}}
}

// withMemory adds the memory for each key to a row.
func (r rig) withMemory(row harness.Row, build func() limiter) harness.Row {
	return harness.Row{Name: row.Name, Build: func() harness.Sampler {
		r.server.Do("FLUSHALL")
		allow := build()
		var callers sync.WaitGroup
		for caller := range manyCallers {
			callers.Go(func() {
				for i := caller; i < memoryKeys; i += manyCallers {
					allow(addresses[i])
				}
			})
		}
		callers.Wait()
		full := r.server.Info("used_memory:")
		held := len(r.server.Texts("KEYS", "*:10.*")) // which leaves out the count of machines
		r.server.Do("FLUSHALL")
		bytes := (full - r.server.Info("used_memory:")) / float64(held)

		sample := row.Build()
		return func(length time.Duration) (harness.Sample, error) {
			s, err := sample(length)
			s.Metrics[memoryUnit] = bytes
			if err == nil && held != memoryKeys {
				err = fmt.Errorf("%d of %d keys were there to be measured", held, memoryKeys)
			}
			return s, err
		}
	}}
}

func BenchmarkRedis(b *testing.B) {
	r := rig{b, redistest.Start(b)}
	name := func(rule sluice.Rule, callers, keys int, path harness.Path, impl string) string {
		kind, _, _ := strings.Cut(rule.String(), " ")
		return fmt.Sprintf("rule=%s/callers=%d/keys=%d/path=%s/impl=%s", kind, callers, keys, path, impl)
	}
	row := func(rule sluice.Rule, callers, keys int, path harness.Path, impl string, build func() limiter) harness.Row {
		return r.row(name(rule, callers, keys, path, impl), callers, keys, path, build)
	}

	harness.CompareOnOneCore(b,
		row(steady, 1, 1000, harness.Admit, "sluice", r.ours(steady)),
		row(steady, 1, 1000, harness.Admit, "sluice-goredis", r.oursOnGoRedis(steady)),
		row(steady, 1, 1000, harness.Admit, "redis-rate", r.redisRate(steady, 0)),
		row(steady, 1, 1000, harness.Admit, "none", r.ping),
	)

	rows := []harness.Row{
		r.withMemory(row(steady, manyCallers, 1000, harness.Admit, "sluice", r.ours(steady)), r.ours(tight)),
		r.withMemory(row(steady, manyCallers, 1000, harness.Admit, "redis-rate", r.redisRate(steady, 0)), r.redisRate(tight, 0)),
		row(steady, manyCallers, 1000, harness.Admit, "sluice-goredis", r.oursOnGoRedis(steady)),
		row(steady, manyCallers, 1000, harness.Admit, "redis-rate-pool64", r.redisRate(steady, manyCallers)),
		row(steady, manyCallers, 1000, harness.Admit, "none", r.ping),
		row(hot, manyCallers, 1, harness.Admit, "sluice", r.ours(hot)),
		row(hot, manyCallers, 1, harness.Admit, "sluice-leases", r.ours(hot, redislimit.WithLeases())),
		row(hot, manyCallers, 1, harness.Admit, "redis-rate", r.redisRate(hot, 0)),
		row(tight, manyCallers, 1, harness.Refuse, "sluice", r.ours(tight)),
		row(tight, manyCallers, 1, harness.Refuse, "redis-rate", r.redisRate(tight, 0)),
	}
	const day = 24 * time.Hour
	for _, rule := range []sluice.Rule{
		sluice.FixedWindow{Limit: 1e6, Per: day},
		sluice.WeightedWindow{Limit: 1e6, Per: day},
		sluice.SlidingWindow{Limit: 1e6, Per: day},
		sluice.SlidingLog{Limit: 10_000, Per: day},
	} {
		rows = append(rows, r.withMemory(row(rule, manyCallers, 1000, harness.Admit, "sluice", r.ours(rule)), r.ours(rule)))
	}
	both := sluice.All{steady, sluice.FixedWindow{Limit: 1e6, Per: day}}
	allName := strings.Replace(name(both, manyCallers, 1000, harness.Admit, "sluice"), "token-bucket", "all-of-two", 1)
	rows = append(rows, r.withMemory(r.row(allName, manyCallers, 1000, harness.Admit, r.ours(both)), r.ours(both)))
	harness.CompareOnAllCores(b, rows...)
}
