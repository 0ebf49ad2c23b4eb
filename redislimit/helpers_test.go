package redislimit_test

import (
	"context"
	"fmt"
	"log/slog"
	"regexp"
	"runtime/pprof"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/valkey-io/valkey-go"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/conformance"
	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/redislimit"
)

const (
	ms  = time.Millisecond
	day = 24 * time.Hour
)

// strict makes a slow machine wait, and an outage fail the test, where neither is the subject.
func strict(opts ...redislimit.Option) []redislimit.Option {
	return append([]redislimit.Option{
		redislimit.WithTimeout(20 * time.Second), redislimit.WithFailurePolicy(redislimit.ReturnError),
	}, opts...)
}

var quietly = redislimit.WithLogger(slog.New(slog.DiscardHandler))

// open returns a limiter with a connection of its own, as another machine would have.
func open(t *testing.T, url, name string, rule sluice.Rule, opts ...redislimit.Option) *redislimit.Limiter {
	t.Helper()
	l, err := redislimit.Open(url, name, rule, append([]redislimit.Option{quietly}, opts...)...)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, l.Close()) })
	return l
}

// newClient returns a client with the default options, as a user would pass to New.
func newClient(t *testing.T, server *redistest.Server) valkey.Client {
	t.Helper()
	client, err := valkey.NewClient(valkey.ClientOption{InitAddress: []string{server.Addr}})
	require.NoError(t, err)
	t.Cleanup(client.Close)
	return client
}

// machine is a strict limiter named "test".
func machine(t *testing.T, server *redistest.Server, rule sluice.Rule, opts ...redislimit.Option) *redislimit.Limiter {
	t.Helper()
	return open(t, server.URL(), "test", rule, strict(opts...)...)
}

// stoppedClock returns a clock at a whole minute, and the option that makes it the server's.
func stoppedClock() (*conformance.Clock, redislimit.Option) {
	clock := conformance.NewClock(time.Unix(1_800_000_000, 0))
	return clock, redislimit.WithClock(clock.Now)
}

var names atomic.Int64

func freshName() string { return fmt.Sprint("name", names.Add(1)) }

func take(t *testing.T, store sluice.Store, key string, n int64) sluice.Decision {
	t.Helper()
	d, err := store.Take(t.Context(), key, n)
	require.NoError(t, err)
	return d
}

func peek(t *testing.T, store sluice.Store, key string, n int64) sluice.Decision {
	t.Helper()
	d, err := store.Peek(t.Context(), key, n)
	require.NoError(t, err)
	return d
}

// passes returns how many of the given number of calls are allowed.
func passes(t *testing.T, store sluice.Store, key string, calls int) (passed int) {
	t.Helper()
	for range calls {
		if take(t, store, key, 1).Allowed {
			passed++
		}
	}
	return passed
}

// allows is passes, by Allow.
func allows(t *testing.T, store allower, key string, calls int) (passed int) {
	t.Helper()
	for range calls {
		allowed, err := store.Allow(t.Context(), key)
		require.NoError(t, err)
		if allowed {
			passed++
		}
	}
	return passed
}

type allower interface {
	Allow(ctx context.Context, key string) (bool, error)
}

// Patterns for the stacks of goroutines.
var (
	asleepInTheGate = regexp.MustCompile(`\[select.*\]:\n.*/internal/gate\.`)
	awaitingRedis   = regexp.MustCompile(`\[select.*\]:\n.*/internal/conn\.Pending\.Await`)
	readingASocket  = regexp.MustCompile(`valkey-go\.\(\*pipe\)\._background\(`)
)

// goroutines counts those of the whole process whose stacks match, so its test must not be parallel.
func goroutines(t *testing.T, stack *regexp.Regexp) int {
	t.Helper()
	var stacks strings.Builder
	require.NoError(t, pprof.Lookup("goroutine").WriteTo(&stacks, 2))
	return len(stack.FindAllString(stacks.String(), -1))
}

// inFlight starts a call to a frozen server, and returns once the call has been sent.
func inFlight(t *testing.T, call func() error) <-chan error {
	t.Helper()
	result := make(chan error, 1)
	go func() { result <- call() }()
	redistest.Await(t, "the call is in flight", func() bool { return goroutines(t, awaitingRedis) > 0 })
	return result
}

func bucket(limit int64, per time.Duration, burst int64) sluice.Rule {
	return sluice.TokenBucket{Limit: limit, Per: per, Burst: burst}
}

// slow returns a bucket that regains nothing within a test.
func slow(burst int64) sluice.Rule { return bucket(1, time.Hour, burst) }
