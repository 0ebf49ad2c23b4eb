package redis_test

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/cmd/bench/internal/harness"
	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/redislimit"
	"github.com/sluice/sluice/redislimit/goredis"
)

var timing = flag.Bool("timing", false, "run the checks that bound wall-clock time or rate, which need a quiet machine")

// slack is how late a call may return. The faults that it looks for take a second or more, which is the
// shortest of the client's own timeouts.
const slack = 800 * time.Millisecond

var noFallback = []redislimit.Option{redislimit.WithFailurePolicy(redislimit.ReturnError), redislimit.WithTimeout(10 * time.Second)}

var quietly = redislimit.WithLogger(slog.New(slog.DiscardHandler))

func startForTiming(t *testing.T) *redistest.Server {
	t.Helper()
	if !*timing {
		t.Skip("it runs only with -timing")
	}
	return redistest.Start(t)
}

func open(t *testing.T, server *redistest.Server, rule sluice.Rule, opts ...redislimit.Option) *redislimit.Limiter {
	t.Helper()
	l, err := redislimit.Open(server.URL(), "api", rule, append(opts, quietly)...)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, l.Close()) })
	return l
}

// 3,000 calls are more than are ever in flight.
func TestNoCallAndNoCloseWaitsLongForAFrozenServer(t *testing.T) {
	server := startForTiming(t)
	l := open(t, server, steady)
	redistest.Await(t, "Redis serves", func() bool { return sluice.Must(l.Allow(t.Context(), "k")) && server.Int("DBSIZE") > 0 && !l.Down() })
	server.Freeze()

	start := time.Now()
	var callers sync.WaitGroup
	for i := range 3000 {
		callers.Go(func() { assert.True(t, sluice.Must(l.Allow(context.Background(), strconv.Itoa(i)))) })
	}
	callers.Wait()
	assert.Less(t, time.Since(start), redislimit.DefaultTimeout+slack)

	start = time.Now()
	require.NoError(t, l.Close())
	assert.Less(t, time.Since(start), slack)
}

func TestWaitersGoNoSoonerThanTheRuleAllows(t *testing.T) {
	server := startForTiming(t)
	for _, text := range []string{
		"token-bucket 1/20ms", "leaky-bucket 1/20ms", "fixed-window 1/20ms", "sliding-window 1/20ms", "sliding-log 1/20ms",
		"weighted-window 1/20ms", "token-bucket 1/20ms; leaky-bucket 1/20ms; sliding-log 1/20ms",
	} {
		start := time.Now()
		var callers sync.WaitGroup
		for range 2 {
			l := open(t, server, sluice.Must(sluice.ParseRule(text)), noFallback...)
			for range 4 {
				callers.Go(func() { assert.NoError(t, l.Wait(t.Context(), text)) })
			}
		}
		callers.Wait()
		assert.GreaterOrEqual(t, time.Since(start), 6*20*time.Millisecond, text)
	}
}

func TestFourMachinesTogetherReachTheRate(t *testing.T) {
	for _, c := range []struct {
		rate       int64 // high enough for leases to carry most of the traffic, or low enough to do without
		leases     redislimit.Option
		leastShare float64
	}{{1000, nil, 0.98}, {20_000, redislimit.WithLeases(), 0.95}} {
		t.Run(fmt.Sprint("leases=", c.leases != nil), func(t *testing.T) {
			server := startForTiming(t)
			var passed atomic.Int64
			var callers sync.WaitGroup
			start := time.Now()
			for range 4 {
				l := open(t, server, sluice.TokenBucket{Limit: c.rate, Per: time.Second}, append(noFallback, c.leases)...)
				for range 4 {
					callers.Go(func() {
						for time.Since(start) < 5*time.Second {
							if sluice.Must(l.Allow(context.Background(), "k")) {
								passed.Add(1)
							} else {
								time.Sleep(5 * time.Millisecond) // A refused client backs off.
							}
						}
					})
				}
			}
			callers.Wait()
			share := float64(passed.Load()) / (float64(c.rate) * (1 + time.Since(start).Seconds()))
			t.Logf("%.2f%% of what the rule allows passed, in %d script calls", 100*share, server.ScriptCalls())
			assert.LessOrEqual(t, share, 1.0)
			assert.GreaterOrEqual(t, share, c.leastShare)
		})
	}
}

// clients returns a way to connect with each client, all with default options.
func clients(t *testing.T) map[string]func(addr string, rule sluice.Rule) (*redislimit.Limiter, error) {
	t.Helper()
	return map[string]func(string, sluice.Rule) (*redislimit.Limiter, error){
		"valkey-go": func(addr string, rule sluice.Rule) (*redislimit.Limiter, error) {
			return redislimit.Open("redis://"+addr, "api", rule, quietly)
		},
		"go-redis": func(addr string, rule sluice.Rule) (*redislimit.Limiter, error) {
			client := redis.NewClient(&redis.Options{Addr: addr})
			t.Cleanup(func() { assert.NoError(t, client.Close()) })
			return goredis.New(client, "api", rule, quietly)
		},
	}
}

func TestTenThousandCallsAtOnceBeginNoOutage(t *testing.T) {
	server := startForTiming(t)
	for name, connect := range clients(t) {
		l := sluice.Must(connect(server.Addr, sluice.SlidingLog{Limit: 5, Per: time.Hour}))
		var passed atomic.Int64
		var callers sync.WaitGroup
		for range 10_000 {
			callers.Go(func() { passed.Add(int64(harness.One(sluice.Must(l.Allow(t.Context(), name))))) })
		}
		callers.Wait()
		assert.EqualValues(t, 5, passed.Load(), name)
		assert.Zero(t, l.Fallbacks(), name)
		require.NoError(t, l.Close())
	}
}

func TestAFailoverBehindOneAddressTakesUnderThreeSeconds(t *testing.T) {
	startForTiming(t)
	for name, connect := range clients(t) {
		old, promoted := redistest.StartPair(t)
		relay := redistest.StartRelay(t, old.Addr)
		l := sluice.Must(connect(relay.Addr, steady))
		degraded := func() bool { return sluice.Must(l.Take(t.Context(), "k", 1)).Degraded }
		require.False(t, degraded())
		old.Follow(promoted)
		require.True(t, degraded())

		start := time.Now()
		relay.Redirect(promoted.Addr)
		redistest.Await(t, "Redis decides", func() bool { return !degraded() })
		t.Logf("%s was back in %v", name, time.Since(start))
		assert.Less(t, time.Since(start), 3*time.Second, name)
		require.NoError(t, l.Close())
	}
}

func TestMachinesAreCountedInTwoSecondsAndDroppedInTen(t *testing.T) {
	server := startForTiming(t)
	var machines []*redislimit.Limiter
	for range 8 {
		machines = append(machines, open(t, server, steady))
		sluice.Must(machines[len(machines)-1].Allow(t.Context(), "k"))
	}
	countedWithin := func(limit time.Duration) {
		start := time.Now()
		for _, l := range machines {
			redistest.Await(t, "the count is right", func() bool { return l.Machines() == len(machines) })
		}
		t.Logf("%d machines were counted in %v", len(machines), time.Since(start))
		assert.Less(t, time.Since(start), limit)
	}
	countedWithin(2 * time.Second)
	require.NoError(t, machines[0].Close())
	machines = machines[1:]
	countedWithin(10 * time.Second)
}
