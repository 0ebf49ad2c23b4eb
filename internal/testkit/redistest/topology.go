package redistest

import (
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"testing"
)

const (
	clusterSlots = 16384

	// A cluster node also listens this far above its port. Redis 6.2 has no setting for it.
	busOffset = 10000
)

// StartCluster starts three primaries that share the slots, and waits until all agree.
func StartCluster(tb testing.TB) []*Server {
	tb.Helper()
	nodes := make([]*Server, 3)
	for i := range nodes {
		node := startNode(tb)
		command := []string{"CLUSTER", "ADDSLOTS"}
		for slot := i * clusterSlots / len(nodes); slot < (i+1)*clusterSlots/len(nodes); slot++ {
			command = append(command, strconv.Itoa(slot))
		}
		node.Do(command...)
		node.Do("CLUSTER", "SET-CONFIG-EPOCH", strconv.Itoa(i+1))
		for _, earlier := range nodes[:i] {
			node.Do("CLUSTER", "MEET", "127.0.0.1", earlier.Port())
		}
		nodes[i] = node
	}
	for _, node := range nodes {
		Await(tb, "the cluster has formed", func() bool { return strings.Contains(node.Text("CLUSTER", "INFO"), "cluster_state:ok") })
	}
	return nodes
}

// AddReplica adds a replica of primary to the cluster, and waits until it could take over.
func AddReplica(tb testing.TB, nodes []*Server, primary *Server) *Server {
	tb.Helper()
	replica := startNode(tb)
	for _, node := range nodes {
		replica.Do("CLUSTER", "MEET", "127.0.0.1", node.Port())
	}
	id := primary.Text("CLUSTER", "MYID")
	Await(tb, "the replica knows its primary", func() bool { return replica.Accepts("CLUSTER", "REPLICATE", id) })
	replica.awaitSync()
	for _, node := range nodes {
		Await(tb, "the cluster knows the replica", func() bool { return strings.Contains(node.Text("CLUSTER", "NODES"), "slave "+id) })
	}
	return replica
}

func startNode(tb testing.TB) *Server {
	tb.Helper()
	return start(tb, freeClusterAddr, nil, []string{`save ""`, "cluster-enabled yes", "repl-diskless-sync-delay 0"})
}

func (s *Server) awaitSync() {
	s.tb.Helper()
	Await(s.tb, "the replica is in sync", func() bool { return strings.Contains(s.Text("INFO", "replication"), "master_link_status:up") })
}

func freeClusterAddr(tb testing.TB) string {
	tb.Helper()
	for {
		bus := netip.MustParseAddrPort(FreeAddr(tb))
		addr := netip.AddrPortFrom(bus.Addr(), bus.Port()-busOffset).String()
		if listener, err := new(net.ListenConfig).Listen(tb.Context(), "tcp", addr); err == nil && listener.Close() == nil {
			return addr
		}
	}
}

// MasterSet is the name under which [StartSentinel] monitors its primary.
const MasterSet = "main"

// StartSentinel starts a primary, its replica, and a Sentinel that fails over half a second after the
// primary has gone. The servers ask for one password and the Sentinel for another.
func StartSentinel(tb testing.TB, password, sentinelPassword string) (primary, replica, sentinel *Server) {
	tb.Helper()
	settings := []string{"requirepass " + password, "masterauth " + password, "repl-diskless-sync-delay 0"}
	primary = Start(tb, settings...)
	replica = Start(tb, append(settings, "replicaof 127.0.0.1 "+primary.Port())...)
	replica.awaitSync()
	sentinel = start(tb, FreeAddr, []string{"--sentinel"}, []string{
		"requirepass " + sentinelPassword,
		fmt.Sprintf("sentinel monitor %s 127.0.0.1 %s 1", MasterSet, primary.Port()),
		fmt.Sprintf("sentinel auth-pass %s %s", MasterSet, password),
		fmt.Sprintf("sentinel down-after-milliseconds %s 500", MasterSet),
		fmt.Sprintf("sentinel failover-timeout %s 2000", MasterSet),
	})
	Await(tb, "Sentinel knows the replica", func() bool {
		return strings.Contains(fmt.Sprint(sentinel.Do("SENTINEL", "REPLICAS", MasterSet)), "master-link-status ok")
	})
	return primary, replica, sentinel
}

// StartPair starts a primary and its replica.
func StartPair(tb testing.TB) (primary, replica *Server) {
	tb.Helper()
	primary, replica = Start(tb, "repl-diskless-sync-delay 0"), Start(tb, "repl-diskless-sync-delay 0")
	replica.Follow(primary)
	return primary, replica
}

// Follow makes the server a replica of primary, which it promotes if need be, and waits until it is in sync.
func (s *Server) Follow(primary *Server) {
	s.tb.Helper()
	primary.Do("REPLICAOF", "NO", "ONE")
	s.Do("REPLICAOF", "127.0.0.1", primary.Port())
	s.awaitSync()
}
