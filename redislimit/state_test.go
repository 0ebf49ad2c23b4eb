package redislimit_test

import (
	"encoding/binary"
	"math"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/conformance"
	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/redislimit"
)

var storedKey = redislimit.RedisKey("test", "k")

func TestOneHitAtANewBucketLeavesNine(t *testing.T) {
	rule := bucket(10, time.Second, 10)
	assert.Equal(t, sluice.Decision{Allowed: true, Remaining: 9, ResetAfter: 100 * ms, MoreAfter: 100 * ms, Rule: rule},
		take(t, machine(t, redistest.Start(t), rule), "k", 1))
}

func TestADecisionIsOneScriptCall(t *testing.T) {
	server := redistest.Start(t)
	l := machine(t, server, sluice.All(conformance.EachKind(100, day)))
	take(t, l, "first", 1)
	before := server.ScriptCalls()
	assert.Equal(t, 20, passes(t, l, "k", 20))
	assert.Equal(t, 20, server.ScriptCalls()-before)
	assert.EqualValues(t, 2, server.Int("DBSIZE"))
}

func TestAFlushedScriptIsLoadedAgain(t *testing.T) {
	server := redistest.Start(t)
	l := machine(t, server, slow(5))
	take(t, l, "k", 1)
	server.Do("SCRIPT", "FLUSH")
	assert.EqualValues(t, 3, take(t, l, "k", 1).Remaining)
}

func TestARestartBetweenTwoCallsIsNoError(t *testing.T) {
	server := redistest.Start(t)
	l := machine(t, server, slow(5))
	// A client with the default options may hold an idle connection that it learns is dead only by
	// writing to it. That call cannot be sent again, so the failure policy answers it.
	borrowing, err := redislimit.New(newClient(t, server), "other", slow(5), quietly, redislimit.WithTimeout(20*time.Second), redislimit.WithFailurePolicy(redislimit.AdmitAll))
	require.NoError(t, err)
	defer func() { require.NoError(t, borrowing.Close()) }()

	take(t, l, "k", 1)
	take(t, borrowing, "k", 1)
	server.Restart()
	redistest.Await(t, "the clients have read the end of their connections", func() bool { return goroutines(t, readingASocket) == 0 })
	assert.EqualValues(t, 4, take(t, l, "k", 1).Remaining)
	assert.True(t, take(t, borrowing, "k", 1).Allowed)
	assert.Zero(t, l.Outages())
}

func TestCorrectnessDoesNotDependOnExpiry(t *testing.T) {
	server := redistest.Start(t)
	clock, option := stoppedClock()
	l := machine(t, server, bucket(5, time.Second, 0), option)
	require.True(t, take(t, l, "k", 5).Allowed)
	require.EqualValues(t, 1, server.Int("PERSIST", storedKey))
	clock.Advance(2 * time.Second)
	assert.True(t, take(t, l, "k", 5).Allowed)
	assert.Positive(t, server.Int("PTTL", storedKey))
}

func TestTheTTLIsTheTimeUntilTheKeyIsIdle(t *testing.T) {
	server := redistest.Start(t)
	l := machine(t, server, slow(5))
	peek(t, l, "k", 1)
	sent := time.Now()
	take(t, l, "k", 1)
	ttl := server.Int("PTTL", storedKey)
	assert.LessOrEqual(t, ttl, time.Hour.Milliseconds())
	assert.GreaterOrEqual(t, ttl, (time.Hour-time.Since(sent)).Milliseconds()-2)

	// Redis refuses a TTL under 1 ms, so a take that passes has set at least that.
	assert.True(t, take(t, machine(t, server, bucket(100_000, time.Second, 1)), "fast", 1).Allowed)
	redistest.Await(t, "the key has expired", func() bool { return server.Int("EXISTS", redislimit.RedisKey("test", "fast")) == 0 })
}

func TestEveryKeyHasATTL(t *testing.T) {
	server := redistest.Start(t)
	kinds := conformance.EachKind(500, 366*day)
	for _, rule := range append(kinds, sluice.All(kinds)) {
		l := machine(t, server, rule)
		for _, write := range []func(){
			func() { passes(t, l, "k", 100) },
			func() { take(t, l, "k", 1) },
			func() { sluice.Must(l.Charge(t.Context(), "k", math.MaxInt64)) },
			func() { require.NoError(t, l.Refund(t.Context(), "k", 1)) },
		} {
			server.Do("PERSIST", storedKey)
			write()
			assert.Positive(t, server.Int("PTTL", storedKey), rule)
		}
		require.NoError(t, l.Reset(t.Context(), "k"))
		peek(t, l, "k", 1)
		take(t, l, "k", 501)
		require.NoError(t, l.Refund(t.Context(), "k", 1))
		assert.Zero(t, server.Int("DBSIZE"), "only a charge makes a key")
	}
}

func TestMachinesWhoseClocksDifferShareOneLimit(t *testing.T) {
	server := redistest.Start(t)
	rule := slow(5)
	behind, ahead := machine(t, server, rule), machine(t, server, rule)
	ahead.SkewLocalClock(5 * time.Hour)
	assert.Equal(t, 5, passes(t, behind, "k", 3)+passes(t, ahead, "k", 5)+passes(t, behind, "k", 5))
	assert.Positive(t, server.Info("cmdstat_time:calls="))
}

func TestAServerClockThatStepsBackGrantsNothing(t *testing.T) {
	server := redistest.Start(t)
	for _, rule := range conformance.EachKind(10, time.Second) {
		clock, option := stoppedClock()
		l := open(t, server.URL(), freshName(), rule, strict(option, redislimit.WithoutRefusalMemory())...)
		passed := 0
		for i := range 100 {
			clock.Set(time.Duration(1-i%2) * time.Second)
			passed += passes(t, l, "k", 1)
		}
		assert.Equal(t, 10, passed, rule)

		retryAfter := take(t, l, "k", 1).RetryAfter
		clock.Advance(retryAfter - time.Microsecond)
		assert.False(t, take(t, l, "k", 1).Allowed, rule)
		clock.Advance(time.Microsecond)
		assert.True(t, take(t, l, "k", 1).Allowed, rule)
	}
}

func TestAKeyGoesOnFromAClockThatSteppedFarBack(t *testing.T) {
	server := redistest.Start(t)
	kinds := conformance.EachKind(10, time.Minute)
	for _, rule := range append(kinds, sluice.All(kinds)) {
		clock, option := stoppedClock()
		clock.Set(2*day + 20*time.Second)
		l := open(t, server.URL(), freshName(), rule, strict(option, redislimit.WithoutRefusalMemory())...)
		require.Equal(t, 10, passes(t, l, "k", 10))
		before := peek(t, l, "k", 1)

		clock.Set(day + 20*time.Second)
		assert.Equal(t, before, take(t, l, "k", 1), rule)
		clock.Advance(before.RetryAfter - time.Microsecond)
		assert.False(t, take(t, l, "k", 1).Allowed, rule)
		clock.Advance(time.Microsecond)
		assert.True(t, take(t, l, "k", 1).Allowed, rule)
	}
}

func TestAStepBackIntoTheWindowBeforeGrantsNoWindowTwice(t *testing.T) {
	clock, option := stoppedClock()
	l := machine(t, redistest.Start(t), sluice.FixedWindow{Limit: 10, Per: time.Minute}, option, redislimit.WithoutRefusalMemory())
	clock.Set(62 * time.Second)
	require.Equal(t, 10, passes(t, l, "k", 10))
	for _, at := range []time.Duration{57, 61, 119} {
		clock.Set(at * time.Second)
		assert.Equal(t, (120-at)*time.Second, take(t, l, "k", 1).RetryAfter)
	}
}

func TestTwoHundredCallsAtOnce(t *testing.T) {
	server := redistest.Start(t)
	_, frozen := stoppedClock()
	for _, rule := range conformance.EachKind(5, time.Minute) {
		l := open(t, server.URL(), freshName(), rule, strict(frozen)...)
		var passed atomic.Int64
		var callers sync.WaitGroup
		for range 200 {
			callers.Go(func() {
				if d, err := l.Take(t.Context(), "k", 1); assert.NoError(t, err) && d.Allowed {
					passed.Add(1)
				}
			})
		}
		callers.Wait()
		assert.EqualValues(t, 5, passed.Load(), rule)
	}
}

func TestNamesAndKeysAreNeverInterpreted(t *testing.T) {
	server := redistest.Start(t)
	long := strings.Repeat("x", 1<<20)
	keys := []string{"", "b", "a:b", ":", "{}", "x{y}z", "\x00\xff\r\n", "') redis.call('FLUSHALL", "#", long, long + "y"}
	names := []string{"a", "a:", "a:a", "a%3A", "{a}", "a b", "a+b"}
	for _, name := range names {
		l := open(t, server.URL(), name, slow(1), strict(redislimit.WithoutRefusalMemory())...)
		for _, key := range keys {
			assert.Equal(t, 1, passes(t, l, key, 2), "%q %.20q", name, key)
		}
	}
	stored := server.Texts("KEYS", "*")
	assert.Len(t, stored, len(names)*len(keys))

	l := open(t, server.URL(), "a", slow(1), strict()...)
	for _, key := range stored {
		assert.Less(t, len(key), 100)
		assert.Regexp(t, `^sluice:[^:{]+:#[\w-]{43}(\{[0-9a-z]{1,4}\})?$`, key)
		if digest, ok := strings.CutPrefix(key, "sluice:a:#"); ok {
			assert.True(t, take(t, l, "#"+digest, 1).Allowed, "a key was mistaken for another's digest")
		}
	}
}

func TestTheStoredFormatIsAsDocumented(t *testing.T) {
	server := redistest.Start(t)
	clock, option := stoppedClock()
	take(t, machine(t, server, sluice.All{bucket(3, time.Second, 7), sluice.SlidingLog{Limit: 5, Per: time.Minute}}, option), "k", 2)
	now := float64(clock.Now().UnixMicro())

	got := []byte(server.Text("GET", storedKey))
	var want []byte
	for _, field := range []any{
		uint8(1), uint8(2),
		uint8(1), uint16(1), uint16(1), 1e6, 3.0, 7.0,
		uint8(6), uint16(1), uint16(1), 60e6, 5.0, 5.0,
		got[60:64], now, // The generation is random.
		666_666.0, 2.0,
		0.0, uint32(0), uint32(1), uint32(1),
		now + 60e6, 2.0,
	} {
		want = sluice.Must(binary.Append(want, binary.LittleEndian, field))
	}
	assert.Equal(t, want, got)
}

func TestAKeyThatIsNotOursIsAnErrorAndNotAnOutage(t *testing.T) {
	server := redistest.Start(t)
	l := open(t, server.URL(), "test", slow(5), redislimit.WithTimeout(20*time.Second))
	for message, command := range map[string][]string{
		"format 1":  {"SET", storedKey, "\x02" + strings.Repeat("\x00", 58)},
		"kind 200":  {"SET", storedKey, "\x01\x01\xc8" + strings.Repeat("\x00", 56)},
		"too short": {"SET", storedKey, "\x01\x01\x01"},
		"WRONGTYPE": {"LPUSH", storedKey, "x"},
	} {
		server.Do(command...)
		_, err := l.Take(t.Context(), "k", 1)
		require.ErrorContains(t, err, message)
		require.NotErrorIs(t, err, redislimit.ErrUnavailable)
		require.NoError(t, l.Reset(t.Context(), "k"))
	}
	assert.Zero(t, l.Outages())
}

func TestAChargeOnALongLogMovesFewBytes(t *testing.T) {
	server := redistest.Start(t)
	clock, option := stoppedClock()
	l := machine(t, server, sluice.SlidingLog{Limit: 1_000_000, Per: time.Hour}, option)
	for range 3000 {
		clock.Advance(ms)
		take(t, l, "k", 1)
	}
	assert.Less(t, server.Info("cmdstat_set:calls="), 70.0, "whole rewrites")
	assert.Less(t, server.Int("STRLEN", storedKey), int64(3000*25))
	assert.EqualValues(t, 997_000, peek(t, l, "k", 1).Remaining)
}
