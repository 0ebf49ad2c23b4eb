package goredis_test

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/redislimit"
)

// It has no relay, which the busy goroutines would hold up too.
func TestABusyProcessIsNotAnOutage(t *testing.T) {
	withBothClientsAlone(t, func(t *testing.T, lib library) {
		server := redistest.Start(t)
		require.True(t, take(t, witness(t, server, login), "victim", 5).Allowed)
		l := lib.machine(t, server.Addr, login, redislimit.WithoutRefusalMemory())
		awaitRedis(t, l)

		var hashing sync.WaitGroup
		defer hashing.Wait()
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		for _, more := range []int{8, 24} {
			for range more {
				hashing.Go(func() {
					for block := make([]byte, 1024); ctx.Err() == nil; {
						sha256.Sum256(block)
					}
				})
			}
			assert.Zero(t, passes(t, l, "victim", 160/more))
			assert.Zero(t, l.Outages())
		}
	})
}

// Other programs can keep Redis from running for the default timeout, so bench/redis has the check with that.
func TestTenThousandCallsAtOnceOnANewKey(t *testing.T) {
	withBothClientsAlone(t, func(t *testing.T, lib library) {
		l := lib.machine(t, redistest.Start(t).Addr, login, redislimit.WithTimeout(400*ms))
		var passed atomic.Int64
		var callers sync.WaitGroup
		start := make(chan struct{})
		for range 10_000 {
			callers.Go(func() {
				<-start
				passed.Add(int64(passes(t, l, "k", 1)))
			})
		}
		close(start)
		callers.Wait()
		assert.EqualValues(t, 5, passed.Load())
		assert.Zero(t, l.Outages())
	})
}

func TestTheFirstCallOfANewProcessWaitsForADistantRedis(t *testing.T) {
	withBothClientsAlone(t, func(t *testing.T, lib library) {
		server := redistest.Start(t)
		require.True(t, take(t, witness(t, server, login), "victim", 5).Allowed)
		relay := redistest.StartRelay(t, server.Addr)
		relay.SetRoundTrip(35 * ms)
		d := take(t, lib.machine(t, relay.Addr, login), "victim", 1)
		assert.False(t, d.Allowed)
		assert.False(t, d.Degraded)
	})
}

func TestSlowDialsReconnect(t *testing.T) {
	withBothClients(t, func(t *testing.T, lib library) {
		server := redistest.Start(t)
		slowDials := redistest.StartRelay(t, server.Addr)
		slowDials.SetDialDelay(150 * ms)
		secure, authority := redistest.StartTLS(t, server.Addr)
		distant := redistest.StartRelay(t, secure.Addr)
		distant.SetRoundTrip(60 * ms)

		for relay, config := range map[*redistest.Relay]*tls.Config{slowDials: nil, distant: {RootCAs: authority, MinVersion: tls.VersionTLS12}} {
			l := limiterOn(t, lib.connect(t, endpoint{addr: relay.Addr, tls: config}), "test", login)
			for range 3 {
				awaitRedis(t, l)
				relay.HangUp()
			}
		}
	})
}

func TestAFailoverBehindOneAddress(t *testing.T) {
	withBothClients(t, func(t *testing.T, lib library) {
		old, promoted := redistest.StartPair(t)
		relay := redistest.StartRelay(t, old.Addr)
		l := lib.machine(t, relay.Addr, login, patiently)
		assert.Equal(t, 2, passes(t, l, "k", 2))
		require.EqualValues(t, 1, old.Int("WAIT", "1", "0"))
		redistest.Await(t, "the replica has the charges", func() bool { return promoted.Info("master_repl_offset:") == old.Info("master_repl_offset:") })

		old.Follow(promoted)
		assert.True(t, take(t, l, "k", 1).Degraded)
		relay.Redirect(promoted.Addr)
		awaitRedis(t, l)
		assert.Equal(t, 2, passes(t, l, "k", 5))
	})
}

func TestAClusterWithOneShardDeadAsCallersStart(t *testing.T) {
	withBothClients(t, func(t *testing.T, lib library) {
		nodes := redistest.StartCluster(t)
		for _, node := range nodes {
			node.Do("CONFIG", "SET", "cluster-require-full-coverage", "no")
			node.Do("CONFIG", "SET", "cluster-node-timeout", "2000")
		}
		onDead := map[string]bool{}
		for i := range 90 {
			key := "10.0.0." + strconv.Itoa(i)
			onDead[key] = nodes[2].Accepts("EXISTS", "sluice:test:"+key)
		}
		nodes[2].Kill()
		redistest.Await(t, "the cluster has given the shard up", func() bool { return strings.Contains(nodes[0].Text("CLUSTER", "NODES"), "master,fail ") })

		l := limiterOn(t, lib.connect(t, endpoint{addr: nodes[0].Addr, cluster: true}, patiently), "test", login)
		var callers sync.WaitGroup
		for key, dead := range onDead {
			callers.Go(func() {
				for call := range 6 {
					d := take(t, l, key, 1)
					assert.Equal(t, dead, d.Degraded, key)
					assert.Equal(t, call < 5, d.Allowed, key)
				}
			})
		}
		callers.Wait()
		assert.EqualValues(t, 1, l.Outages())
	})
}

func TestAClusterFailsOver(t *testing.T) {
	withBothClients(t, func(t *testing.T, lib library) {
		const key = "10.0.0.1"
		nodes := redistest.StartCluster(t)
		primary := nodes[nodes[0].Int("CLUSTER", "KEYSLOT", "sluice:test:"+key)*3/16384]
		replica := redistest.AddReplica(t, nodes, primary)
		l := limiterOn(t, lib.connect(t, endpoint{addr: primary.Addr, cluster: true}, patiently), "test", login)
		assert.Equal(t, 2, passes(t, l, key, 2))

		// The old primary answers MOVED, and the client follows that although it does not retry.
		replica.Do("CLUSTER", "FAILOVER")
		redistest.Await(t, "the replica has taken over", func() bool { return strings.Contains(primary.Text("INFO", "replication"), "master_link_status:up") })
		var callers sync.WaitGroup
		for i := range 60 {
			callers.Go(func() { assert.False(t, take(t, l, strconv.Itoa(i), 1).Degraded) })
		}
		callers.Wait()
		assert.Equal(t, 1, passes(t, l, key, 1))
		assert.Zero(t, l.Outages())

		redistest.Await(t, "the old primary has the charges", func() bool { return primary.Info("master_repl_offset:") == replica.Info("master_repl_offset:") })
		replica.Kill()
		assert.True(t, take(t, l, key, 1).Degraded)
		primary.Do("CLUSTER", "FAILOVER", "TAKEOVER")
		redistest.Await(t, "the new primary decides", func() bool { return !peek(t, l, key).Degraded })
		assert.Positive(t, peek(t, l, key).Remaining)
		assert.LessOrEqual(t, peek(t, l, key).Remaining, int64(2))
	})
}
