package redislimit_test

import (
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/conformance"
	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/redislimit"
)

const clusterTimeout = 700 * ms

func TestCluster(t *testing.T) {
	t.Parallel()
	nodes := redistest.StartCluster(t)
	url := nodes[0].URL()

	t.Run("every rule and key", func(t *testing.T) {
		kinds := conformance.EachKind(5, 366*day)
		for _, rule := range append(kinds, sluice.All(kinds)) {
			l := open(t, url, "{"+freshName()+"}", rule, strict()...)
			var callers sync.WaitGroup // together, so that one batch spans the nodes
			for _, key := range []string{"a", "{}", "x{y}z", "", "}{", "{a}b"} {
				callers.Go(func() {
					for call := range 6 {
						d, err := l.Take(t.Context(), key, 1)
						if assert.NoError(t, err) {
							assert.Equal(t, call < 5, d.Allowed, "%v %q", rule, key)
						}
					}
					assert.NoError(t, l.Reset(t.Context(), key))
				})
			}
			callers.Wait()
		}
	})

	l, err := redislimit.New(newClient(t, nodes[1]), "test", slow(5), quietly, redislimit.WithTimeout(clusterTimeout))
	require.NoError(t, err)
	defer func() { require.NoError(t, l.Close()) }()

	t.Run("braces choose no slot", func(t *testing.T) {
		for i := range 90 {
			take(t, l, "{same}"+strconv.Itoa(i), 1)
		}
		for _, node := range nodes {
			assert.Greater(t, node.Int("DBSIZE"), int64(10))
		}
	})

	slot := nodes[0].Int("CLUSTER", "KEYSLOT", storedKey)
	from, to := nodes[slot*3/16384], nodes[(slot*3/16384+1)%3]
	t.Run("a slot that moves keeps its count", func(t *testing.T) {
		take(t, l, "k", 1)
		slot, fromID, toID := strconv.FormatInt(slot, 10), from.Text("CLUSTER", "MYID"), to.Text("CLUSTER", "MYID")
		to.Do("SCRIPT", "FLUSH")
		to.Do("CLUSTER", "SETSLOT", slot, "IMPORTING", fromID)
		from.Do("CLUSTER", "SETSLOT", slot, "MIGRATING", toID)
		for _, key := range from.Texts("CLUSTER", "GETKEYSINSLOT", slot, "100") {
			from.Do("MIGRATE", "127.0.0.1", to.Port(), key, "0", "5000")
		}
		assert.EqualValues(t, 3, take(t, l, "k", 1).Remaining)
		to.Do("CLUSTER", "SETSLOT", slot, "NODE", toID)
		from.Do("CLUSTER", "SETSLOT", slot, "NODE", toID)
		assert.EqualValues(t, 2, take(t, l, "k", 1).Remaining)
		assert.Zero(t, l.Outages())
	})

	// keyOn returns a new key that the node holds.
	keyOn := func(node *redistest.Server) string {
		for {
			if key := freshName(); node.Accepts("EXISTS", redislimit.RedisKey("test", key)) {
				return key
			}
		}
	}
	servedByRedis := func(key string) bool {
		fallbacks := l.Fallbacks()
		peek(t, l, key, 1)
		return l.Fallbacks() == fallbacks
	}
	third := nodes[(slot*3/16384+2)%3]

	t.Run("nodes that are unavailable are one outage, for their own keys", func(t *testing.T) {
		onFrom, onTo, onThird := keyOn(from), keyOn(to), keyOn(third)
		to.Freeze()
		require.False(t, servedByRedis("k"))
		redistest.Await(t, "the other nodes serve again", func() bool { return servedByRedis(onFrom) && servedByRedis(onThird) })
		assert.False(t, servedByRedis(onTo))
		take(t, l, onTo, 1)

		from.Freeze()
		require.False(t, servedByRedis(onFrom))
		to.Thaw()
		redistest.Await(t, "the thawed node serves again", func() bool { return servedByRedis(onTo) })
		assert.EqualValues(t, 4, peek(t, l, onTo, 1).Remaining, "the node is charged afterwards")
		assert.True(t, l.Down())
		from.Thaw()
		awaitUp(t, l)
		assert.Equal(t, 2, passes(t, l, "k", 5))
		assert.EqualValues(t, 1, l.Outages())
	})
}

func TestClusterFailover(t *testing.T) {
	t.Parallel()
	nodes := redistest.StartCluster(t)
	primary := nodes[nodes[0].Int("CLUSTER", "KEYSLOT", storedKey)*3/16384]
	replica := redistest.AddReplica(t, nodes, primary)
	l := open(t, primary.URL(), "test", slow(5), redislimit.WithTimeout(5*time.Second))
	assert.Equal(t, 3, passes(t, l, "k", 3))
	replica.Do("READONLY")
	awaitThreeCharges(t, replica)

	for _, node := range append(nodes, replica) {
		node.Do("CONFIG", "SET", "cluster-node-timeout", "700")
	}
	primary.Kill()
	assert.EqualValues(t, 2, peek(t, l, "k", 1).Remaining, "the fallback")
	require.True(t, l.Down())
	awaitUp(t, l)
	assert.Equal(t, 2, passes(t, l, "k", 5), "the new primary goes on from the old one's count")
}

func awaitThreeCharges(t *testing.T, replica *redistest.Server) {
	t.Helper()
	redistest.Await(t, "the replica has the charges", func() bool { return replica.Int("PTTL", storedKey) > (150 * time.Minute).Milliseconds() })
}

func TestSentinel(t *testing.T) {
	t.Parallel()
	primary, replica, sentinel := redistest.StartSentinel(t, "s3cret-data", "s3cret-sentinel")
	url := func(set, sentinelPassword string) string {
		return "redis://:s3cret-data@" + sentinel.Addr + "?master_set=" + set + "&sentinel_password=" + sentinelPassword
	}
	requirePermanentError(t, url(redistest.MasterSet, "s3cret-wrong"), "WRONGPASS")
	requirePermanentError(t, url("other", "s3cret-sentinel"), "master")

	for _, server := range []*redistest.Server{primary, replica} {
		server.Do(strings.Fields(releasedACL + " +role")...)
	}
	restricted := "redis://limiter:s3cret@" + sentinel.Addr + "?master_set=" + redistest.MasterSet + "&sentinel_password=s3cret-sentinel"
	l := open(t, restricted, "test", slow(5), redislimit.WithTimeout(5*time.Second))
	assert.Equal(t, 3, passes(t, l, "k", 3))
	require.Zero(t, l.Outages())
	awaitThreeCharges(t, replica)

	primary.Kill()
	assert.Equal(t, 5, passes(t, l, "meanwhile", 6))
	require.True(t, l.Down())
	awaitUp(t, l)
	assert.Equal(t, 2, passes(t, l, "k", 5), "the new primary goes on from the old one's count")
	assert.EqualValues(t, 1, l.Outages())
}
