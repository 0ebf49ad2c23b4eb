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

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/redislimit"
)

var timing = flag.Bool("timing", false, "run the checks that bound wall-clock time or rate, which need a quiet machine")

// slack is how late a call may return. The faults that it looks for take a second or more, which is the
// shortest of the client's own timeouts.
const slack = 800 * time.Millisecond

var noFallback = []redislimit.Option{redislimit.WithFailurePolicy(redislimit.ReturnError), redislimit.WithTimeout(10 * time.Second)}

func startForTiming(t *testing.T) *redistest.Server {
	t.Helper()
	if !*timing {
		t.Skip("it runs only with -timing")
	}
	return redistest.Start(t)
}

func open(t *testing.T, server *redistest.Server, rule sluice.Rule, opts ...redislimit.Option) *redislimit.Limiter {
	t.Helper()
	l, err := redislimit.Open(server.URL(), "api", rule, append(opts, redislimit.WithLogger(slog.New(slog.DiscardHandler)))...)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, l.Close()) })
	return l
}

// 3,000 calls are more than the client's queue holds.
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
