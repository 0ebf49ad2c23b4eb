package redislimit_test

import (
	"context"
	"log/slog"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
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

func awaitUp(t *testing.T, l *redislimit.Limiter) {
	t.Helper()
	redistest.Await(t, "the outage is over", func() bool { return !l.Down() })
}

func downURL(t *testing.T) string {
	t.Helper()
	return "redis://" + redistest.FreeAddr(t)
}

func TestAServerThatNeverAnswers(t *testing.T) {
	server := redistest.Start(t)
	server.Freeze()
	causes := make(chan error, 2)
	l := open(t, server.URL(), "test", slow(5), redislimit.WithTimeout(50*ms), redislimit.WithOutageHook(func(err error) { causes <- err }))

	assert.True(t, take(t, l, "k", 1).Allowed)
	assert.True(t, l.Down())
	cause := <-causes
	require.ErrorIs(t, cause, redislimit.ErrUnavailable)
	require.ErrorContains(t, cause, "no connection in 250ms")

	assert.Equal(t, 4, passes(t, l, "k", 1000))
	assert.EqualValues(t, 1001, l.Fallbacks())

	server.Thaw()
	require.NoError(t, <-causes)
	assert.EqualValues(t, 1, l.Outages())
}

type logLines chan string

func (c logLines) Write(line []byte) (int, error) {
	c <- string(line)
	return len(line), nil
}

func TestAServiceStartsWhileRedisIsDownAndLogsEachChangeOnce(t *testing.T) {
	server := redistest.Start(t)
	server.Kill()
	lines := make(logLines, 100)
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(slog.NewTextHandler(lines, nil)))
	l := open(t, server.URL(), "api", slow(5), redislimit.WithLogger(nil), redislimit.WithTimeout(20*time.Second))

	assert.Equal(t, 5, passes(t, l, "k", 100))
	assert.Regexp(t, `level=ERROR .* limiter=api error=.*refused`, <-lines)
	server.Restart()
	assert.Regexp(t, `level=INFO .*is back.* limiter=api`, <-lines)
	assert.Zero(t, passes(t, l, "k", 100), "Redis has the fallback's charges")
	assert.EqualValues(t, 100, l.Fallbacks())
	assert.Empty(t, lines)
}

func TestFailurePolicies(t *testing.T) {
	url, ctx := downURL(t), t.Context()
	soon := func() context.Context {
		ctx, cancel := context.WithTimeout(ctx, 900*ms)
		t.Cleanup(cancel)
		return ctx
	}

	t.Run("FallBack", func(t *testing.T) {
		l := open(t, url, "test", slow(20), redislimit.WithFallbackShare(4))
		assert.True(t, take(t, l, "large", 6).Allowed, "it fits the rule, if not the share")
		assert.InDelta(t, 8*time.Hour, take(t, l, "large", 1).RetryAfter, float64(time.Minute), "the share is in debt")
		assert.Equal(t, sluice.Never, take(t, l, "k", 21).RetryAfter)
		require.NoError(t, l.WaitN(ctx, "k", 1))
		assert.Equal(t, 4, passes(t, l, "k", 20))
		require.ErrorIs(t, l.WaitN(soon(), "k", 1), sluice.ErrWouldMissDeadline)
		require.NoError(t, l.Refund(ctx, "k", 2))
		assert.Zero(t, sluice.Must(l.Charge(ctx, "k", 1)))
		assert.EqualValues(t, 1, peek(t, l, "k", 1).Remaining)
		require.ErrorIs(t, l.Reset(ctx, "k"), redislimit.ErrUnavailable)
		require.NoError(t, l.SetRule(slow(40)))
		assert.Equal(t, 10, passes(t, l, "k", 20))
	})
	t.Run("AdmitAll", func(t *testing.T) {
		l := open(t, url, "test", slow(5), redislimit.WithFailurePolicy(redislimit.AdmitAll))
		assert.Equal(t, 20, passes(t, l, "k", 20))
		assert.Equal(t, sluice.Never, take(t, l, "k", 6).RetryAfter)
		require.NoError(t, l.WaitN(ctx, "k", 5))
		assert.Zero(t, sluice.Must(l.Charge(ctx, "k", 50)))
		require.ErrorIs(t, l.Reset(ctx, "k"), redislimit.ErrUnavailable)
	})
	t.Run("RefuseAll", func(t *testing.T) {
		l := open(t, url, "test", slow(5), redislimit.WithFailurePolicy(redislimit.RefuseAll))
		assert.Equal(t, sluice.Decision{Degraded: true, RetryAfter: time.Second, Rule: slow(5)}, take(t, l, "k", 1))
		assert.True(t, take(t, l, "k", 0).Allowed)
		require.ErrorIs(t, l.WaitN(soon(), "k", 1), sluice.ErrWouldMissDeadline)
	})
	t.Run("ReturnError", func(t *testing.T) {
		l := open(t, url, "test", slow(5), redislimit.WithFailurePolicy(redislimit.ReturnError))
		_, takeErr := l.Take(ctx, "k", 1)
		_, peekErr := l.Peek(ctx, "k", 1)
		_, chargeErr := l.Charge(ctx, "k", 1)
		for _, err := range []error{takeErr, peekErr, chargeErr, l.WaitN(ctx, "k", 1), l.Refund(ctx, "k", 1), l.Reset(ctx, "k")} {
			require.ErrorIs(t, err, redislimit.ErrUnavailable)
		}
		assert.EqualValues(t, 6, l.Fallbacks())
	})
	t.Run("a rule that needs no Redis", func(t *testing.T) {
		assert.Zero(t, passes(t, open(t, url, "test", sluice.Blocked{}, redislimit.WithFailurePolicy(redislimit.AdmitAll)), "k", 1))
		assert.Equal(t, 1, passes(t, open(t, url, "test", sluice.Unlimited{}, strict()...), "k", 1))
	})
}

func TestAServerThatTakesNoWritesIsOneOutage(t *testing.T) {
	server, primary := redistest.Start(t), redistest.Start(t, "repl-diskless-sync-delay 60", "repl-diskless-sync yes")
	for cause, commands := range map[string][2][]string{
		"OOM":        {{"CONFIG", "SET", "maxmemory", "1"}, {"CONFIG", "SET", "maxmemory", "0"}},
		"READONLY":   {{"REPLICAOF", "127.0.0.1", primary.Port()}, {"REPLICAOF", "NO", "ONE"}},
		"NOREPLICAS": {{"CONFIG", "SET", "min-replicas-to-write", "1"}, {"CONFIG", "SET", "min-replicas-to-write", "0"}},
	} {
		if cause == "NOREPLICAS" && strings.Contains(server.Text("INFO", "server"), "redis_version:6.") {
			continue // it does not hold scripts to min-replicas-to-write
		}
		causes := make(chan error, 100)
		l := open(t, server.URL(), cause, slow(5), redislimit.WithTimeout(20*time.Second), redislimit.WithOutageHook(func(err error) { causes <- err }))
		server.Do(commands[0]...)
		take(t, l, "k", 1)
		calls := server.ScriptCalls()
		redistest.Await(t, "several probes have failed", func() bool { return server.ScriptCalls() >= calls+4 })
		take(t, l, "k", 1)
		require.True(t, l.Down(), cause)
		require.ErrorContains(t, <-causes, cause)
		server.Do(commands[1]...)
		awaitUp(t, l)
		assert.EqualValues(t, 2, take(t, l, "k", 1).Remaining)
		assert.EqualValues(t, 1, l.Outages())
	}
}

func TestACallersOwnDeadlineIsItsOwnError(t *testing.T) {
	server := redistest.Start(t)
	l := open(t, server.URL(), "test", slow(5), redislimit.WithTimeout(20*time.Second))
	server.Freeze()
	ctx, cancel := context.WithTimeout(t.Context(), 20*ms)
	defer cancel()
	_, err := l.Take(ctx, "k", 1)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	server.Thaw()
	assert.True(t, take(t, l, "k", 1).Allowed)
	assert.Zero(t, l.Outages())
}

// Every call has a key of its own, so a charge that was sent twice shows as a key that has used 2.
func TestThreeThousandCallersThroughAFreezeAKillAndARestart(t *testing.T) {
	for name, connect := range map[string]func(*redistest.Server, sluice.Rule) (*redislimit.Limiter, error){
		"Open": func(s *redistest.Server, rule sluice.Rule) (*redislimit.Limiter, error) {
			return redislimit.Open(s.URL(), "test", rule, quietly)
		},
		"New": func(s *redistest.Server, rule sluice.Rule) (*redislimit.Limiter, error) {
			return redislimit.New(newClient(t, s), "test", rule, quietly)
		},
	} {
		t.Run(name, func(t *testing.T) {
			server := redistest.Start(t)
			l := sluice.Must(connect(server, slow(5)))
			defer func() { require.NoError(t, l.Close()) }()
			const callers = 3000
			stop := startCallers(t, l, callers)
			defer stop()

			serving := func() {
				keys := server.Int("DBSIZE")
				redistest.Await(t, "Redis serves the callers", func() bool { return server.Int("DBSIZE") > keys+1000 && !l.Down() })
			}
			// unavailable returns once the fallback has answered each caller about so many times.
			unavailable := func(rounds uint64) {
				want := l.Fallbacks() + rounds*callers
				redistest.Await(t, "the fallback serves the callers", func() bool { return l.Down() && l.Fallbacks() >= want })
			}
			serving()
			server.Freeze()
			unavailable(4)
			server.Thaw()
			serving()
			server.Do("CLIENT", "KILL", "TYPE", "normal")
			serving()
			assertNoKeyWasChargedTwice(t, server)

			server.Freeze() // so that calls are in flight when it dies
			unavailable(0)
			server.Kill()
			unavailable(1)
			server.Restart()
			serving()
			stop()
			assertNoKeyWasChargedTwice(t, server)

			redistest.Await(t, "the limit is exact again", func() bool {
				key, fallbacks := freshName(), l.Fallbacks()
				passed := passes(t, l, key, 3) + passes(t, machine(t, server, slow(5)), key, 3) + passes(t, l, key, 3)
				return l.Fallbacks() == fallbacks && assert.Equal(t, 5, passed)
			})
		})
	}
}

// callerPause sets the load: every caller calls once in each timeout. Under the race detector that would
// take more CPU than two cores have, and the outages would never end.
func callerPause() time.Duration {
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		return 8 * redislimit.DefaultTimeout
	}
	return redislimit.DefaultTimeout
}

// startCallers starts callers that each take from a new key at every tick.
func startCallers(t *testing.T, l *redislimit.Limiter, count int) (stop func()) {
	t.Helper()
	var stopped atomic.Bool
	var serial atomic.Int64
	var callers sync.WaitGroup
	pause := callerPause()
	for i := range count {
		callers.Go(func() {
			// The first pause is staggered, to spread the load.
			for tick := time.NewTimer(pause / 100 * time.Duration(i%100)); !stopped.Load(); tick.Reset(pause) {
				<-tick.C
				d, err := l.Take(context.Background(), strconv.FormatInt(serial.Add(1), 10), 1)
				if err != nil || d.Remaining != 4 {
					t.Errorf("a new key got %+v, %v", d, err)
					return
				}
			}
		})
	}
	return func() {
		stopped.Store(true)
		callers.Wait()
	}
}

// One charge at 1 an hour lives for an hour, and two live for two.
func assertNoKeyWasChargedTwice(t *testing.T, server *redistest.Server) {
	t.Helper()
	longestTTL := strings.Join([]string{
		"local most = 0",
		"for _, key in ipairs(redis.call('KEYS', '*')) do most = math.max(most, redis.call('PTTL', key)) end",
		"return most",
	}, "\n")
	assert.InDelta(t, time.Hour.Milliseconds(), server.Int("EVAL", longestTTL, "0"), 120_000)
}

func TestAConnectionThatGoesSilentIsReplaced(t *testing.T) {
	server := redistest.Start(t)
	oldPath := redistest.StartRelay(t, server.Addr)
	relay := redistest.StartRelay(t, oldPath.Addr)

	// With this write_timeout, the client does not give the connection up by itself.
	l := open(t, "redis://"+relay.Addr+"?write_timeout=1h", "test", slow(10))
	redisDecides := func() bool { return !peek(t, l, "k", 1).Degraded }
	redistest.Await(t, "Redis decides", redisDecides)

	relay.Redirect(server.Addr)
	oldPath.SetFilter(func([]byte, bool) []byte { return []byte{} })
	require.False(t, redisDecides())
	redistest.Await(t, "Redis decides on a new connection", redisDecides)
}
