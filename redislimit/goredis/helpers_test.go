// These tests put both clients, with their default options, through what happens to a deployed Redis.
package goredis_test

import (
	"context"
	"crypto/tls"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/valkey-io/valkey-go"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/redislimit"
	"github.com/sluice/sluice/redislimit/goredis"
)

const ms = time.Millisecond

var (
	login = sluice.SlidingLog{Limit: 5, Per: 15 * time.Minute}

	quietly = redislimit.WithLogger(slog.New(slog.DiscardHandler))

	// patiently is for a test in which no outage comes from silence, so that a slow machine begins none.
	patiently = redislimit.WithTimeout(20 * time.Second)
)

// endpoint is where Redis is.
type endpoint struct {
	addr    string
	cluster bool
	tls     *tls.Config
}

// A library connects as a new process would. It also returns what closes the client.
type library func(at endpoint, opts ...redislimit.Option) (*redislimit.Connection, func() error)

var libraries = map[string]library{
	"valkey-go": func(at endpoint, opts ...redislimit.Option) (*redislimit.Connection, func() error) {
		withTLS := redislimit.WithClientOptions(func(o *valkey.ClientOption) { o.TLSConfig = at.tls })
		return sluice.Must(redislimit.Connect("redis://"+at.addr, append(opts, quietly, withTLS)...)), func() error { return nil }
	},
	"go-redis": func(at endpoint, opts ...redislimit.Option) (*redislimit.Connection, func() error) {
		client := redis.NewUniversalClient(&redis.UniversalOptions{Addrs: []string{at.addr}, IsClusterMode: at.cluster, TLSConfig: at.tls})
		return sluice.Must(redislimit.NewConnection(goredis.Client(client), append(opts, quietly)...)), client.Close
	},
}

type noLog struct{}

func (noLog) Printf(context.Context, string, ...any) {}

func init() { redis.SetLogger(noLog{}) }

// withBothClients runs a test that mostly waits.
func withBothClients(t *testing.T, test func(*testing.T, library)) {
	t.Helper()
	t.Parallel()
	for name, lib := range libraries {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, lib)
		})
	}
}

// withBothClientsAlone runs a test that takes all the CPU, or that has little time to spare.
func withBothClientsAlone(t *testing.T, test func(*testing.T, library)) {
	t.Helper()
	for name, lib := range libraries {
		t.Run(name, func(t *testing.T) { test(t, lib) })
	}
}

func (lib library) connect(t *testing.T, at endpoint, opts ...redislimit.Option) *redislimit.Connection {
	t.Helper()
	c, closeClient := lib(at, opts...)
	t.Cleanup(func() {
		assert.NoError(t, c.Close())
		assert.NoError(t, closeClient())
	})
	return c
}

func limiterOn(t *testing.T, c *redislimit.Connection, name string, rule sluice.Rule) *redislimit.Limiter {
	t.Helper()
	l, err := c.New(name, rule)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, l.Close()) })
	return l
}

// machine returns a limiter named "test" with a client of its own.
func (lib library) machine(t *testing.T, addr string, rule sluice.Rule, opts ...redislimit.Option) *redislimit.Limiter {
	t.Helper()
	return limiterOn(t, lib.connect(t, endpoint{addr: addr}, opts...), "test", rule)
}

// fleet returns machines that have counted each other.
func (lib library) fleet(t *testing.T, size int, addr string, rule sluice.Rule, opts ...redislimit.Option) (machines []*redislimit.Limiter) {
	t.Helper()
	for i := range size {
		machines = append(machines, lib.machine(t, addr, rule, opts...))
		peek(t, machines[i], "first")
	}
	for _, l := range machines {
		redistest.Await(t, "the machines have counted each other", func() bool { return l.Machines() == size })
	}
	return machines
}

// witness reads and writes the server's own state, with no relay and no fallback.
func witness(t *testing.T, server *redistest.Server, rule sluice.Rule) *redislimit.Limiter {
	t.Helper()
	return libraries["valkey-go"].machine(t, server.Addr, rule, patiently, redislimit.WithFailurePolicy(redislimit.ReturnError), redislimit.WithoutRefusalMemory())
}

func take(t *testing.T, store sluice.Store, key string, n int64) sluice.Decision {
	t.Helper()
	d, err := store.Take(t.Context(), key, n)
	assert.NoError(t, err)
	return d
}

func peek(t *testing.T, store sluice.Store, key string) sluice.Decision {
	t.Helper()
	d, err := store.Peek(t.Context(), key, 1)
	assert.NoError(t, err)
	return d
}

func passes(t *testing.T, store sluice.Store, key string, calls int) (passed int) {
	t.Helper()
	for range calls {
		if take(t, store, key, 1).Allowed {
			passed++
		}
	}
	return passed
}

// sumOver runs count for all the machines at the same time.
func sumOver(machines []*redislimit.Limiter, count func(*redislimit.Limiter) int) int {
	var sum atomic.Int64
	var running sync.WaitGroup
	for _, l := range machines {
		running.Go(func() { sum.Add(int64(count(l))) })
	}
	running.Wait()
	return int(sum.Load())
}

// awaitRedis waits until Redis, and not the fallback, decides for each machine.
func awaitRedis(t *testing.T, machines ...*redislimit.Limiter) {
	t.Helper()
	for _, l := range machines {
		redistest.Await(t, "Redis decides", func() bool { return !peek(t, l, "any").Degraded && !l.Down() })
	}
}

// stopWrites begins an outage in which every call is known not to have run, and returns what ends it.
func stopWrites(t *testing.T, server *redistest.Server, machines ...*redislimit.Limiter) (resume func()) {
	t.Helper()
	server.Do("CONFIG", "SET", "maxmemory", "1")
	for _, l := range machines {
		require.True(t, take(t, l, "begins the outage", 1).Degraded)
	}
	return func() {
		server.Do("CONFIG", "SET", "maxmemory", "0")
		awaitRedis(t, machines...)
	}
}
