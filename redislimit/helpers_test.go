package redislimit_test

import (
	"fmt"
	"log/slog"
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

// passes returns how many of so many calls in a row are allowed.
func passes(t *testing.T, store sluice.Store, key string, calls int) (passed int) {
	t.Helper()
	for range calls {
		if take(t, store, key, 1).Allowed {
			passed++
		}
	}
	return passed
}

func bucket(limit int64, per time.Duration, burst int64) sluice.Rule {
	return sluice.TokenBucket{Limit: limit, Per: per, Burst: burst}
}

// slow returns a bucket that regains nothing within a test.
func slow(burst int64) sluice.Rule { return bucket(1, time.Hour, burst) }
