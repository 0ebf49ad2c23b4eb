package released

import (
	"context"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/valkey-io/valkey-go"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/redislimit"
)

func open(t *testing.T, server *redistest.Server, name string, rule sluice.Rule, opts ...redislimit.Option) *redislimit.Limiter {
	t.Helper()
	limiter, err := redislimit.Open(server.URL(), name, rule, opts...)
	require.NoError(t, err)
	closeAtEnd(t, limiter)
	return limiter
}

func TestRedis(t *testing.T) {
	server := redistest.Start(t)

	t.Run("Open", func(t *testing.T) {
		limiter := open(t, server, "open", tenADay, onlyRedis()...)
		checkVerbs(t, limiter)
		take(t, limiter, "shared", 4)
		assert.EqualValues(t, 6, remaining(t, open(t, server, "open", tenADay, onlyRedis()...), "shared"))
		assert.EqualValues(t, 10, remaining(t, open(t, server, "another name", tenADay, onlyRedis()...), "shared"))

		_, err := redislimit.Open(server.URL(), "open", sluice.FixedWindow{Limit: 1, Per: time.Nanosecond})
		assert.ErrorIs(t, err, sluice.ErrInvalidRule)
	})

	t.Run("New and NewRegistry", func(t *testing.T) {
		options := valkey.MustParseURL(server.URL())
		options.AlwaysPipelining = true
		client := sluice.Must(valkey.NewClient(options))
		t.Cleanup(client.Close)

		limiter := sluice.Must(redislimit.New(client, "new", tenADay, onlyRedis()...))
		closeAtEnd(t, limiter)
		checkVerbs(t, limiter)
		registry := sluice.Must(redislimit.NewRegistry(client, "new registry", always(tenADay), onlyRedis()...))
		closeAtEnd(t, registry)
		checkVerbs(t, registry)
	})

	t.Run("OpenRegistry", func(t *testing.T) {
		var limit atomic.Int64
		limit.Store(10)
		registry := sluice.Must(redislimit.OpenRegistry(server.URL(), "plans", func(context.Context, string) (sluice.Rule, error) {
			return sluice.SlidingLog{Limit: limit.Load(), Per: day}, nil
		}, onlyRedis(redislimit.WithRuleTTL(time.Hour), redislimit.WithMaxKeys(100))...))
		closeAtEnd(t, registry)

		assert.EqualValues(t, 9, take(t, registry, "key", 1).Remaining)
		limit.Store(100)
		assert.EqualValues(t, 8, take(t, registry, "key", 1).Remaining)
		registry.Refresh("key")
		assert.EqualValues(t, 97, take(t, registry, "key", 1).Remaining)
	})

	t.Run("SetRule", func(t *testing.T) {
		limiter := open(t, server, "set rule", sluice.SlidingLog{Limit: 100, Per: day}, onlyRedis()...)
		take(t, limiter, "key", 1)
		require.NoError(t, limiter.SetRule(sluice.SlidingLog{Limit: 10, Per: day}))
		assert.EqualValues(t, 8, take(t, limiter, "key", 1).Remaining)
	})

	t.Run("WithoutRefusalMemory", func(t *testing.T) {
		limiter := open(t, server, "refusals", tenADay, onlyRedis(redislimit.WithoutRefusalMemory())...)
		take(t, limiter, "key", 10)
		assert.False(t, take(t, limiter, "key", 1).Allowed)
		require.NoError(t, open(t, server, "refusals", tenADay, onlyRedis()...).Reset(t.Context(), "key"))
		assert.True(t, take(t, limiter, "key", 1).Allowed)
	})

	t.Run("WithLeases", func(t *testing.T) {
		const burst = 1000
		limiter := open(t, server, "leases", sluice.TokenBucket{Limit: 1, Per: day, Burst: burst}, onlyRedis(redislimit.WithLeases())...)
		passed := 0
		for range 2 * burst {
			if take(t, limiter, "hot", 1).Allowed {
				passed++
			}
		}
		assert.LessOrEqual(t, passed, burst)
		assert.GreaterOrEqual(t, passed, burst-burst/8, "at most one lease may be unspent")
	})

	t.Run("WithClientOptions", func(t *testing.T) {
		named := redislimit.WithClientOptions(func(options *valkey.ClientOption) { options.ClientName = "checkout" })
		take(t, open(t, server, "options", tenADay, onlyRedis(named)...), "key", 1)
		assert.Contains(t, server.Text("CLIENT", "LIST"), "name=checkout")
	})
}

func TestRedisOutage(t *testing.T) {
	// With no replica to write to, this server answers every write with NOREPLICAS, which is an outage.
	server := redistest.Start(t, "min-replicas-to-write 1")
	patient := redislimit.WithTimeout(time.Minute)
	under := func(t *testing.T, policy redislimit.FailurePolicy, opts ...redislimit.Option) *redislimit.Limiter {
		t.Helper()
		opts = append(opts, patient, redislimit.WithFailurePolicy(policy), redislimit.WithLogger(slog.New(slog.DiscardHandler)))
		return open(t, server, "api", tenADay, opts...)
	}

	t.Run("FallBack", func(t *testing.T) {
		limiter := under(t, redislimit.FallBack, redislimit.WithFallbackShare(2))
		assert.True(t, take(t, limiter, "key", 5).Allowed)
		assert.False(t, take(t, limiter, "key", 1).Allowed)
		assert.True(t, limiter.Down())
		assert.Equal(t, uint64(1), limiter.Outages())
		assert.Equal(t, uint64(2), limiter.Fallbacks())
	})

	t.Run("AdmitAll", func(t *testing.T) {
		limiter := under(t, redislimit.AdmitAll)
		assert.True(t, take(t, limiter, "key", 10).Allowed)
		assert.True(t, take(t, limiter, "key", 10).Allowed)
		assert.ErrorIs(t, limiter.Reset(t.Context(), "key"), redislimit.ErrUnavailable)
	})

	t.Run("RefuseAll", func(t *testing.T) {
		assert.Equal(t, time.Second, take(t, under(t, redislimit.RefuseAll), "key", 1).RetryAfter)
	})

	t.Run("ReturnError", func(t *testing.T) {
		_, err := under(t, redislimit.ReturnError).Take(t.Context(), "key", 1)
		assert.ErrorIs(t, err, redislimit.ErrUnavailable)
	})

	t.Run("WithOutageHook and WithLogger", func(t *testing.T) {
		causes, lines := make(chan error, 2), make(logLines, 2)
		limiter := open(t, server, "api", tenADay, patient,
			redislimit.WithOutageHook(func(cause error) { causes <- cause }),
			redislimit.WithLogger(slog.New(slog.NewTextHandler(lines, nil))))
		take(t, limiter, "key", 1)
		require.ErrorContains(t, <-causes, "NOREPLICAS")
		assert.Contains(t, <-lines, "level=ERROR")

		server.Do("CONFIG", "SET", "min-replicas-to-write", "0")
		require.NoError(t, <-causes)
		assert.Contains(t, <-lines, "level=INFO")
	})
}

// logLines passes on what is logged from another goroutine.
type logLines chan string

func (l logLines) Write(line []byte) (int, error) {
	l <- string(line)
	return len(line), nil
}
