package redislimit_test

import (
	"context"
	"runtime"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/conformance"
	"github.com/sluice/sluice/internal/testkit/model"
	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/redislimit"
)

var alone = []redislimit.Option{redislimit.WithTimeout(20 * time.Second), redislimit.WithFallbackShare(1), redislimit.WithoutRefusalMemory()}

// stopWrites begins an outage, and returns what ends it.
func stopWrites(t *testing.T, server *redistest.Server, l *redislimit.Limiter) (resume func()) {
	t.Helper()
	server.Do("CONFIG", "SET", "maxmemory", "1")
	require.True(t, take(t, l, freshName(), 1).Degraded)
	return func() {
		server.Do("CONFIG", "SET", "maxmemory", "0")
		awaitUp(t, l)
	}
}

// A lone machine's fallback is the rule itself, for the rules that it does not estimate as another.
func TestTheFallbackMatchesTheModel(t *testing.T) {
	url := downURL(t)
	conformance.Check(t, 100, func(rt *rapid.T) {
		limit, per := rapid.Int64Range(1, 15).Draw(rt, "limit"), time.Duration(rapid.IntRange(1, 2000).Draw(rt, "per"))*ms
		members := []sluice.Rule{
			bucket(limit, per, 0), sluice.LeakyBucket{Limit: limit, Per: per}, sluice.FixedWindow{Limit: limit, Per: per}, sluice.SlidingLog{Limit: limit, Per: per},
		}
		rule := rapid.SampledFrom(append(members, sluice.All(members))).Draw(rt, "rule")
		clock, option := stoppedClock()
		l, state := open(t, url, "test", rule, option), model.New(rule)
		for range 60 {
			n, now := rapid.Int64Range(0, 4).Draw(rt, "n"), clock.Advance(time.Duration(rapid.Int64Range(0, int64(per/ms/3)).Draw(rt, "step"))*ms)
			got := take(t, l, "k", n)
			after, want := state.Take(now, n)
			state, want.Degraded = after, true
			if _, all := rule.(sluice.All); all {
				want.Rule, want.MoreAfter = got.Rule, got.MoreAfter // members that tie to the microsecond may not tie to the nanosecond
			}
			require.Equal(rt, ceiled(want), got)
		}
		require.NoError(rt, l.Close())
	})
}

func TestARefusalLastsUntilItsRetryAfterInAnOutage(t *testing.T) {
	server := redistest.Start(t)
	for _, rule := range conformance.EachKind(6, time.Minute) {
		clock, option := stoppedClock()
		l := open(t, server.URL(), freshName(), rule, append(alone, option)...)
		for range 6 {
			take(t, l, "k", 1)
			clock.Advance(time.Second)
		}
		refused := take(t, l, "k", 3)
		require.False(t, refused.Allowed)
		resume := stopWrites(t, server, l)
		clock.Advance(refused.RetryAfter - time.Microsecond)
		assert.False(t, take(t, l, "k", 3).Allowed, rule)
		clock.Advance(time.Microsecond)
		assert.True(t, take(t, l, "k", 3).Allowed, rule)
		resume()
	}
}

func TestRedisIsChargedOnlyWhatStillCounts(t *testing.T) {
	server := redistest.Start(t)
	for text, want := range map[string]sluice.Decision{
		"token-bucket 10/m":                    {Remaining: 8, ResetAfter: 8 * time.Second},
		"fixed-window 10/m":                    {Remaining: 7, ResetAfter: 40 * time.Second},
		"sliding-log 10/m":                     {Remaining: 7, ResetAfter: 50 * time.Second},
		"sliding-window 10/m slots=6":          {Remaining: 7, ResetAfter: time.Minute},
		"fixed-window 10/s; sliding-log 20/2m": {Remaining: 10, ResetAfter: 110 * time.Second},
	} {
		clock, option := stoppedClock()
		l := open(t, server.URL(), text, sluice.Must(sluice.ParseRule(text)), append(alone, option)...)
		resume := stopWrites(t, server, l)
		take(t, l, "k", 5)
		clock.Advance(70 * time.Second)
		take(t, l, "k", 3)
		clock.Advance(10 * time.Second)
		resume()
		d := peek(t, l, "k", 1)
		require.False(t, d.Degraded)
		assert.Equal(t, want.Remaining, d.Remaining, text)
		assert.InDelta(t, want.ResetAfter, d.ResetAfter, float64(4*time.Second), "%s: a bucket is charged whole units", text)
	}
}

func TestARefundDuringAnOutageTakesNothingFromALaterWindow(t *testing.T) {
	server := redistest.Start(t)
	clock, option := stoppedClock()
	rule := sluice.FixedWindow{Limit: 10, Per: time.Minute}
	relay := redistest.StartRelay(t, server.Addr)
	l := open(t, "redis://"+relay.Addr, "test", rule, append(alone, option)...)
	take(t, l, "k", 5)
	relay.Redirect(redistest.FreeAddr(t))
	relay.HangUp()
	redistest.Await(t, "the outage has begun", func() bool { return peek(t, l, "k", 1).Degraded })
	require.NoError(t, l.Refund(t.Context(), "k", 5))

	clock.Advance(time.Minute)
	take(t, machine(t, server, rule, option), "k", 8)
	relay.Redirect(server.Addr)
	awaitUp(t, l)
	assert.EqualValues(t, 2, peek(t, l, "k", 1).Remaining)
}

func TestAFloodOfNewKeysDoesNotFreeAKeyThatIsUsedUp(t *testing.T) {
	l := open(t, downURL(t), "test", slow(5), redislimit.WithMaxKeys(100))
	require.Equal(t, 5, passes(t, l, "k", 6))
	for i := range 5000 {
		take(t, l, strconv.Itoa(i), 1)
	}
	assert.Zero(t, passes(t, l, "k", 1))
	assert.Equal(t, 100, l.FallbackKeys())
}

func TestALargeLogCostsLittleLocalMemory(t *testing.T) {
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	rule := sluice.SlidingLog{Limit: 1_000_000, Per: time.Hour}
	for _, url := range []string{redistest.Start(t).URL(), downURL(t)} {
		before := heap()
		g := sluice.Must(redislimit.OpenRegistry(url, "test", func(context.Context, string) (sluice.Rule, error) { return rule, nil }, append(alone, quietly)...))
		for i := range 5000 {
			take(t, g, strconv.Itoa(i), 1)
		}
		assert.Equal(t, 5000, passes(t, open(t, url, "hot", rule, alone...), "k", 5000))
		assert.Less(t, heap()-before, int64(12<<20))
		require.NoError(t, g.Close())
	}
}

func TestALateRefundLeavesANewerChargeToItsReceipt(t *testing.T) {
	server := redistest.Start(t)
	clock, option := stoppedClock()
	l := open(t, server.URL(), "test", sluice.SlidingLog{Limit: 5, Per: time.Hour}, append(alone, option)...)
	var receipts [2]sluice.Receipt
	resume := stopWrites(t, server, l)
	for i := range receipts {
		var err error
		_, receipts[i], err = l.TakeWithReceipt(t.Context(), "k", 1)
		require.NoError(t, err)
		resume()
		clock.Advance(time.Second)
	}
	for _, receipt := range receipts {
		require.NoError(t, receipt.Settle(t.Context(), 0))
	}
	assert.EqualValues(t, 5, peek(t, l, "k", 1).Remaining)
}
