package goredis_test

import (
	"bytes"
	"context"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/redislimit"
	"github.com/sluice/sluice/redislimit/goredis"
)

func TestNewAndNewRegistry(t *testing.T) {
	t.Parallel()
	one, other := redistest.Start(t), redistest.Start(t)
	ring := redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"one": one.Addr, "other": other.Addr}})
	for name, client := range map[string]redis.UniversalClient{"server": redis.NewClient(&redis.Options{Addr: one.Addr}), "ring": ring} {
		l := sluice.Must(goredis.New(client, name, login, patiently))
		g := sluice.Must(goredis.NewRegistry(client, name, func(context.Context, string) (sluice.Rule, error) { return login, nil }, patiently))
		var callers sync.WaitGroup
		for i := range 40 {
			callers.Go(func() { assert.Equal(t, 5, passes(t, l, strconv.Itoa(i), 3)+passes(t, g, strconv.Itoa(i), 3)) })
		}
		callers.Wait()
		assert.Zero(t, l.Fallbacks()+g.Fallbacks())
		require.NoError(t, l.Close())
		require.NoError(t, g.Close())
		require.NoError(t, client.Ping(t.Context()).Err(), "the client stays open")
		require.NoError(t, client.Close())
	}
	assert.Positive(t, other.Int("DBSIZE"))

	_, err := goredis.New(nil, "test", login)
	require.ErrorContains(t, err, "client is nil")
}

func TestTheDocumentedACLIsEnoughForGoRedis(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	manual := string(sluice.Must(os.ReadFile("../../docs/redis.md")))
	server.Do(strings.Fields(regexp.MustCompile(`ACL SETUSER .*`).FindString(manual))...)
	client := redis.NewClient(&redis.Options{Addr: server.Addr, Username: "limiter", Password: "password"})
	defer func() { assert.NoError(t, client.Close()) }()
	l := sluice.Must(goredis.New(client, "test", login, patiently))
	defer func() { assert.NoError(t, l.Close()) }()
	assert.Equal(t, 5, passes(t, l, "k", 6))
	assert.Zero(t, l.Fallbacks())
}

func TestGoRedisUnderSentinel(t *testing.T) {
	t.Parallel()
	primary, _, sentinel := redistest.StartSentinel(t, "data", "sentinel")
	client := redis.NewFailoverClient(&redis.FailoverOptions{
		MasterName: redistest.MasterSet, SentinelAddrs: []string{sentinel.Addr}, Password: "data", SentinelPassword: "sentinel",
	})
	defer func() { assert.NoError(t, client.Close()) }()
	l := sluice.Must(goredis.New(client, "test", login, patiently, quietly))
	defer func() { assert.NoError(t, l.Close()) }()
	awaitRedis(t, l)
	primary.Kill()
	redistest.Await(t, "the outage has begun", func() bool { return peek(t, l, "k").Degraded || l.Outages() > 0 })
	awaitRedis(t, l)
	assert.Equal(t, 5, passes(t, l, "k", 6))
}

func TestAWrongPasswordIsAnError(t *testing.T) {
	withBothClients(t, func(t *testing.T, lib library) {
		l := lib.machine(t, redistest.Start(t, "requirepass s3cret").Addr, login, patiently)
		_, err := l.Take(t.Context(), "k", 1)
		require.ErrorContains(t, err, "NOAUTH")
		require.NotErrorIs(t, err, redislimit.ErrUnavailable)
	})
}

func TestOtherVendorsOutageReplies(t *testing.T) {
	withBothClients(t, func(t *testing.T, lib library) {
		relay := redistest.StartRelay(t, redistest.Start(t).Addr)
		l := lib.machine(t, relay.Addr, login, patiently, redislimit.WithFailurePolicy(redislimit.ReturnError))
		for _, reply := range []string{
			"no upstream host", "upstream failure", "ERR max concurrent connections exceeded", "ERR max requests limit exceeded", "ERR Out of memory",
		} {
			redistest.Await(t, "the last outage is over", func() bool { return !l.Down() })
			peek(t, l, "k")
			relay.SetFilter(func(piece []byte, toServer bool) []byte {
				if !toServer && bytes.HasPrefix(piece, []byte("*1\r\n")) {
					return []byte("-" + reply + "\r\n")
				}
				return piece
			})
			_, err := l.Peek(t.Context(), "k", 1)
			require.ErrorIs(t, err, redislimit.ErrUnavailable)
			require.ErrorContains(t, err, strings.TrimPrefix(reply, "ERR "))
			relay.SetFilter(nil)
		}
	})
}

func TestAProxyThatHangsUpOnTheHandshake(t *testing.T) {
	withBothClients(t, func(t *testing.T, lib library) {
		relay := redistest.StartRelay(t, redistest.Start(t).Addr)
		relay.SetFilter(func(piece []byte, toServer bool) []byte {
			if toServer && bytes.Contains(bytes.ToUpper(piece), []byte("HELLO")) {
				return nil
			}
			return piece
		})
		l := lib.machine(t, relay.Addr, login, patiently)
		redistest.Await(t, "the error says what is wrong", func() bool {
			_, err := l.Take(t.Context(), "k", 1)
			return err != nil && assert.ErrorContains(t, err, "answers PING, but not the client's handshake")
		})
		assert.False(t, l.Down())
	})
}

func TestCallsThatWaitGoInOneScriptCall(t *testing.T) {
	withBothClients(t, func(t *testing.T, lib library) {
		for _, sharded := range []bool{false, true} {
			server := redistest.Start(t)
			relay := redistest.StartRelay(t, server.Addr)
			relay.SetRoundTrip(10 * ms)
			relay.SetFilter(func(piece []byte, toServer bool) []byte {
				if sharded && !toServer && string(piece) == "*0\r\n" { // A proxy cannot route a script that has no key.
					return []byte("-ERR wrong number of arguments for 'eval' command\r\n")
				}
				return piece
			})
			l := lib.machine(t, relay.Addr, login, patiently, redislimit.WithFailurePolicy(redislimit.ReturnError))
			server.Do("LPUSH", "sluice:test:10.0.0.7", "another program's")
			var callers sync.WaitGroup
			for i := range 250 {
				callers.Go(func() {
					d, err := l.Take(t.Context(), "10.0.0."+strconv.Itoa(i), int64(1+i%5))
					if i == 7 {
						assert.ErrorContains(t, err, "WRONGTYPE")
					} else if assert.NoError(t, err) {
						assert.EqualValues(t, 4-i%5, d.Remaining)
					}
				})
			}
			callers.Wait()
			assert.Equal(t, sharded, server.ScriptCalls() > 250, "%d script calls", server.ScriptCalls())
		}
	})
}

func TestLimitsShareOneConnectionAndOneOutage(t *testing.T) {
	withBothClients(t, func(t *testing.T, lib library) {
		server := redistest.Start(t)
		changes := make(chan error, 10)
		c := lib.connect(t, endpoint{addr: server.Addr}, patiently, redislimit.WithOutageHook(func(cause error) { changes <- cause }))
		first, second := limiterOn(t, c, "first", login), limiterOn(t, c, "second", login)
		_, err := c.New("third", login, redislimit.WithTimeout(time.Second))
		require.ErrorContains(t, err, "options of the Connection")

		resume := stopWrites(t, server, first)
		assert.True(t, second.Down())
		assert.Equal(t, 5, passes(t, second, "k", 6))
		resume()
		require.Error(t, <-changes)
		require.NoError(t, <-changes)
		assert.EqualValues(t, 1, second.Outages())

		require.NoError(t, c.Close())
		require.NoError(t, first.Close())
		d := take(t, second, "k", 1)
		assert.False(t, d.Allowed || d.Degraded, "the connection closes with its last limit")
		_, err = c.New("third", login)
		require.ErrorIs(t, err, redislimit.ErrClosed)
	})
}

// The relay holds back every call until all four limits have asked, so calls that were made one after
// another would never be answered.
func TestTakeAllTakesTwoRoundTrips(t *testing.T) {
	withBothClients(t, func(t *testing.T, lib library) {
		relay := redistest.StartRelay(t, redistest.Start(t).Addr)
		var claims []sluice.Claim
		for i := range 4 {
			l := lib.machine(t, relay.Addr, login, patiently, redislimit.WithFailurePolicy(redislimit.ReturnError))
			peek(t, l, "k")
			claims = append(claims, sluice.Claim{Store: l, Key: "10.0.0." + strconv.Itoa(i), N: 1})
		}
		var asked atomic.Int64
		rounds := []chan struct{}{make(chan struct{}), make(chan struct{})}
		relay.SetFilter(func(piece []byte, toServer bool) []byte {
			if toServer && bytes.Contains(piece, []byte("sluice:test:10.0.0.")) {
				n := asked.Add(1)
				round := rounds[min(n-1, 7)/4]
				if n == 4 || n == 8 {
					close(round)
				}
				<-round
			}
			return piece
		})
		d, err := sluice.TakeAll(t.Context(), claims...)
		require.NoError(t, err)
		assert.EqualValues(t, 4, d.Remaining)
		assert.EqualValues(t, 8, asked.Load())
	})
}

func TestCallersWhoGiveUp(t *testing.T) {
	withBothClients(t, func(t *testing.T, lib library) {
		server := redistest.Start(t)
		giveUp := func(l *redislimit.Limiter) error {
			ctx, cancel := context.WithTimeout(t.Context(), 10*ms)
			defer cancel()
			_, _, err := l.TakeWithReceipt(ctx, "k", 1)
			return err
		}

		l := lib.machine(t, server.Addr, login, patiently, redislimit.WithFailurePolicy(redislimit.ReturnError))
		take(t, l, "k", 1)
		server.Freeze()
		require.ErrorIs(t, giveUp(l), context.DeadlineExceeded)

		starting := lib.machine(t, server.Addr, login, redislimit.WithFailurePolicy(redislimit.AdmitAll))
		redistest.Await(t, "an outage begins although no caller waits for it", func() bool { return giveUp(starting) == nil })
		require.NoError(t, starting.Close())

		server.Thaw()
		redistest.Await(t, "the charge that nobody can settle is given back", func() bool {
			return server.Info("cmdstat_set:calls=") >= 3 && peek(t, l, "k").Remaining == 4
		})
	})
}
