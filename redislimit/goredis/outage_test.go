package goredis_test

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strconv"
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

// everyRule regains nothing within a test.
func everyRule(limit int64) []sluice.Rule {
	const year = 365 * 24 * time.Hour
	all := sluice.All{sluice.TokenBucket{Limit: limit, Per: year}, sluice.SlidingLog{Limit: 2 * limit, Per: time.Hour}}
	return append(conformance.EachKind(limit, year), all)
}

func TestAKeyThatWasRefusedStaysRefused(t *testing.T) {
	withBothClients(t, func(t *testing.T, lib library) {
		server := redistest.Start(t)
		require.True(t, take(t, witness(t, server, login), "victim", 5).Allowed)
		machines := lib.fleet(t, 8, server.Addr, login)
		guess := func(l *redislimit.Limiter) int { return passes(t, l, "victim", 10) }
		awaitRedis(t, machines...)
		assert.Zero(t, sumOver(machines, guess))

		server.Freeze()
		for _, l := range machines {
			// Until then its cached refusal answers.
			redistest.Await(t, "the fallback decides", func() bool { return peek(t, l, "victim").Degraded })
			assert.InDelta(t, login.Per, peek(t, l, "victim").RetryAfter, float64(time.Minute))
		}
		assert.Zero(t, sumOver(machines, guess))
		server.Thaw()
		awaitRedis(t, machines...)
		assert.Zero(t, sumOver(machines, guess))
	})
}

func TestARedisThatIsSlowAgainAndAgain(t *testing.T) {
	withBothClients(t, func(t *testing.T, lib library) {
		relay := redistest.StartRelay(t, redistest.Start(t).Addr)
		machines := lib.fleet(t, 8, relay.Addr, sluice.TokenBucket{Limit: 80, Per: time.Second})
		began := time.Now()
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		go func() {
			for ctx.Err() == nil {
				time.Sleep(450 * ms)
				relay.SetRoundTrip(300 * ms)
				time.Sleep(150 * ms)
				relay.SetRoundTrip(0)
			}
		}()
		passed := sumOver(machines, func(l *redislimit.Limiter) (passed int) {
			for ; ctx.Err() == nil; time.Sleep(ms) {
				passed += passes(t, l, "k", 1)
			}
			return passed
		})
		allowed := 80 * (1 + time.Since(began).Seconds())
		t.Logf("%d passed, of %.0f allowed, in %d outages", passed, allowed, machines[0].Outages())
		assert.InEpsilon(t, allowed, passed, 0.2)
		assert.Greater(t, machines[0].Outages(), uint64(3))
	})
}

func TestRightPasswordsLockNobodyOutAtALongRoundTrip(t *testing.T) {
	withBothClients(t, func(t *testing.T, lib library) {
		server := redistest.Start(t)
		relay := redistest.StartRelay(t, server.Addr)
		machines, stored := lib.fleet(t, 8, relay.Addr, login), witness(t, server, login)
		for name, succeed := range map[string]func(*redislimit.Limiter, sluice.Receipt, string) error{
			"Settle": func(_ *redislimit.Limiter, receipt sluice.Receipt, _ string) error {
				return receipt.Settle(t.Context(), 0)
			},
			"Refund": func(l *redislimit.Limiter, _ sluice.Receipt, key string) error { return l.Refund(t.Context(), key, 1) },
			"Reset":  func(l *redislimit.Limiter, _ sluice.Receipt, key string) error { return l.Reset(t.Context(), key) },
		} {
			relay.SetRoundTrip(130 * ms)
			for i := range 5 {
				l := machines[i%3] // Each machine's share is one login.
				d, receipt, err := l.TakeWithReceipt(t.Context(), name, 1)
				require.NoError(t, err)
				require.True(t, d.Allowed, "%s, login %d: %+v", name, i, d)
				if err := succeed(l, receipt, name); name != "Reset" {
					require.NoError(t, err)
				} else if err != nil && !d.Degraded { // The outage began between the two calls, and the caller was told.
					require.NoError(t, stored.Reset(t.Context(), name))
				}
			}
			relay.SetRoundTrip(0)
			awaitRedis(t, machines...)
			redistest.Await(t, "Redis has every "+name, func() bool { return peek(t, stored, name).Remaining == 5 })
			assert.True(t, take(t, machines[0], name, 1).Allowed, name)
		}
		assert.Positive(t, machines[0].Fallbacks())
	})
}

func TestEachMachineTakesItsShareOfWhatIsLeft(t *testing.T) {
	withBothClients(t, func(t *testing.T, lib library) {
		server := redistest.Start(t)
		machines := lib.fleet(t, 4, server.Addr, login, patiently)
		for i, rule := range everyRule(100) {
			heard, unseen := "heard"+strconv.Itoa(i), "unseen"+strconv.Itoa(i)
			stored := witness(t, server, rule)
			require.True(t, take(t, stored, heard, 60).Allowed)
			for _, l := range machines {
				require.NoError(t, l.SetRule(rule))
				require.EqualValues(t, 40, peek(t, l, heard).Remaining)
			}

			resume := stopWrites(t, server, machines...)
			for _, l := range machines {
				assert.Equal(t, 10, passes(t, l, heard, 50), rule)
				assert.Equal(t, 20, passes(t, l, unseen, 20), rule)
				assert.EqualValues(t, 5, peek(t, l, unseen).Remaining, rule)
			}
			resume()
			assert.Zero(t, peek(t, stored, heard).Remaining, rule)
			assert.EqualValues(t, 20, peek(t, stored, unseen).Remaining, rule)
		}
	})
}

func TestMachinesCountEachOther(t *testing.T) {
	withBothClients(t, func(t *testing.T, lib library) {
		server := redistest.Start(t)
		machines := lib.fleet(t, 3, server.Addr, login, patiently)
		told := lib.machine(t, server.Addr, login, patiently, redislimit.WithFallbackShare(9))
		other := limiterOn(t, lib.connect(t, endpoint{addr: server.Addr}, patiently), "other", login)
		peek(t, told, "k")
		peek(t, other, "k")
		redistest.Await(t, "the fourth is counted", func() bool { return machines[0].Machines() == 4 })
		assert.Equal(t, 9, told.Machines())
		assert.Equal(t, 1, other.Machines())

		require.NoError(t, told.Close())
		require.NoError(t, machines[2].Close())
		redistest.Await(t, "the silent ones are no longer counted", func() bool { return machines[0].Machines() == 2 })

		alone := lib.machine(t, redistest.FreeAddr(t), login)
		assert.Equal(t, 5, passes(t, alone, "k", 10), "a machine that has never reached Redis takes the whole rule")
	})
}

func TestMachinesCountEachOtherInACluster(t *testing.T) {
	t.Parallel()
	at := endpoint{addr: redistest.StartCluster(t)[0].Addr, cluster: true}
	var machines []*redislimit.Limiter
	for _, lib := range libraries {
		l := limiterOn(t, lib.connect(t, at, patiently), "test", login)
		peek(t, l, "k")
		machines = append(machines, l)
	}
	for _, l := range machines {
		redistest.Await(t, "the machines have counted each other", func() bool { return l.Machines() == len(machines) })
	}
}

func TestAMachineWhoseRepliesAreLostIsCountedOnce(t *testing.T) {
	withBothClients(t, func(t *testing.T, lib library) {
		const lost = 3
		relay := redistest.StartRelay(t, redistest.Start(t).Addr)
		var counts atomic.Int64
		relay.SetFilter(func(piece []byte, toServer bool) []byte {
			isCount := !toServer && bytes.Contains(piece, []byte("$17\r\n\x01"))
			if isCount && counts.Add(1) <= lost {
				return nil
			}
			return piece
		})
		l := lib.machine(t, relay.Addr, login, patiently)
		peek(t, l, "k")
		redistest.Await(t, "the machine has read a count, and asked again", func() bool { return counts.Load() >= lost+2 })
		assert.Equal(t, 1, l.Machines())
	})
}

func TestRedisIsNotChargedIntoDebt(t *testing.T) {
	withBothClients(t, func(t *testing.T, lib library) {
		server := redistest.Start(t)
		for i, rule := range everyRule(10) {
			key, l, stored := strconv.Itoa(i), lib.machine(t, server.Addr, rule, patiently, redislimit.WithFallbackShare(1)), witness(t, server, rule)
			require.True(t, take(t, stored, key, 7).Allowed)
			resume := stopWrites(t, server, l)
			d, receipt, err := l.TakeWithReceipt(t.Context(), key, 8)
			require.NoError(t, err)
			require.True(t, d.Allowed)
			resume()
			assert.Zero(t, peek(t, stored, key).Remaining, rule)

			require.NoError(t, receipt.Settle(t.Context(), 4))
			assert.Zero(t, peek(t, stored, key).Remaining, "%v: Redis never had those units", rule)
			require.NoError(t, stored.Refund(t.Context(), key, 3))
			assert.EqualValues(t, 3, peek(t, stored, key).Remaining, rule)
			require.NoError(t, l.Close())
		}
	})
}

func TestRefundsDuringAnOutageReachRedis(t *testing.T) {
	withBothClients(t, func(t *testing.T, lib library) {
		server := redistest.Start(t)
		rule := sluice.SlidingLog{Limit: 10, Per: time.Hour}
		l, stored := lib.machine(t, server.Addr, rule, patiently), witness(t, server, rule)
		_, before, err := l.TakeWithReceipt(t.Context(), "k", 4)
		require.NoError(t, err)
		take(t, l, "k", 3)

		resume := stopWrites(t, server, l)
		require.NoError(t, before.Settle(t.Context(), 1))
		require.NoError(t, l.Refund(t.Context(), "k", 2))
		_, during, err := l.TakeWithReceipt(t.Context(), "k", 5)
		require.NoError(t, err)
		require.ErrorIs(t, l.Reset(t.Context(), "other"), redislimit.ErrUnavailable)
		resume()
		assert.EqualValues(t, 10-1-1-5, peek(t, stored, "k").Remaining)
		require.NoError(t, during.Settle(t.Context(), 2))
		assert.EqualValues(t, 10-1-1-2, peek(t, stored, "k").Remaining)
	})
}

func TestACallThatTimedOutCountsAtMostOnce(t *testing.T) {
	withBothClients(t, func(t *testing.T, lib library) {
		server := redistest.Start(t)
		stored := witness(t, server, login)
		l := lib.machine(t, server.Addr, login, redislimit.WithFallbackShare(1), redislimit.WithoutRefusalMemory())
		for key, want := range map[string]int64{"admitted": 5 - 2, "refused": 5} {
			awaitRedis(t, l)
			if key == "refused" { // The machine last heard that the key is used up, and then it was reset.
				take(t, l, key, 5)
				require.NoError(t, stored.Reset(t.Context(), key))
			}
			server.Freeze()
			for range 2 {
				d := take(t, l, key, 1)
				assert.True(t, d.Degraded)
				assert.Equal(t, key == "admitted", d.Allowed)
			}
			server.Thaw()
			awaitRedis(t, l)
			redistest.Await(t, key, func() bool { return peek(t, stored, key).Remaining == want })
			require.NoError(t, l.Wait(t.Context(), "after "+key))
			assert.Equal(t, want, peek(t, stored, key).Remaining, key)
		}
	})
}

// go-redis sends any other command again, up to three times, when its connection breaks.
func TestAChargeWhoseReplyIsLostIsNotSentAgain(t *testing.T) {
	withBothClients(t, func(t *testing.T, lib library) {
		server := redistest.Start(t)
		relay := redistest.StartRelay(t, server.Addr)
		rule := sluice.SlidingLog{Limit: 100, Per: time.Hour}
		stored := witness(t, server, rule)

		// With one key in each script call, calls that come together go as a pipeline.
		l := lib.machine(t, relay.Addr, rule, patiently, redislimit.WithOneKeyPerCall(), redislimit.WithFailurePolicy(redislimit.AdmitAll))
		for _, callers := range []int{1, 20} {
			awaitRedis(t, l)
			var lost atomic.Bool
			relay.SetFilter(func(piece []byte, toServer bool) []byte {
				if !toServer && piece[0] == '*' && len(piece) > 50 && !lost.Swap(true) {
					return nil
				}
				return piece
			})
			key := func(caller int64) string { return fmt.Sprint(caller, " of ", callers) }
			var started atomic.Int64
			sumOver(slices.Repeat([]*redislimit.Limiter{l}, callers), func(l *redislimit.Limiter) int { return passes(t, l, key(started.Add(1)), 1) })
			require.True(t, lost.Load())
			awaitRedis(t, l)
			charged := int64(0)
			for i := range int64(callers) {
				used := 100 - peek(t, stored, key(i+1)).Remaining
				assert.LessOrEqual(t, used, int64(1))
				charged += used
			}
			assert.Positive(t, charged)
		}
	})
}

func TestARefundThatTimesOutStillFreesTheMachinesShare(t *testing.T) {
	withBothClients(t, func(t *testing.T, lib library) {
		server := redistest.Start(t)
		l := lib.machine(t, server.Addr, login, redislimit.WithFallbackShare(8))
		resume := stopWrites(t, server, l)
		require.True(t, take(t, l, "k", 1).Allowed)
		resume()

		server.Freeze()
		require.NoError(t, l.Refund(t.Context(), "k", 1))
		assert.True(t, take(t, l, "k", 1).Allowed)
		server.Thaw()
	})
}
