// Package goredis runs [redislimit] on a go-redis client: one server, Sentinel, a cluster or a ring.
//
// The client may keep its default options, and be shared with the rest of the program. Its retries are switched
// off for the limiter's commands alone, so no charge is made twice, and no request waits for its timeouts.
package goredis

import (
	"context"
	"net"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/redislimit"
	"github.com/sluice/sluice/redislimit/internal/conn"
)

// New is [redislimit.New] on a go-redis client, which Close leaves open.
func New(client redis.UniversalClient, name string, rule sluice.Rule, opts ...redislimit.Option) (*redislimit.Limiter, error) {
	c, err := redislimit.NewConnection(Client(client), opts...)
	if err != nil {
		return nil, err
	}
	defer c.Close()
	return c.New(name, rule)
}

// NewRegistry is [redislimit.NewRegistry] on a go-redis client, which Close leaves open.
func NewRegistry(client redis.UniversalClient, name string, ruleFor func(ctx context.Context, key string) (sluice.Rule, error), opts ...redislimit.Option) (*redislimit.Registry, error) {
	c, err := redislimit.NewConnection(Client(client), opts...)
	if err != nil {
		return nil, err
	}
	defer c.Close()
	return c.NewRegistry(name, ruleFor)
}

// Client returns what [redislimit.NewConnection] needs, for several limits that share one outage.
func Client(client redis.UniversalClient) redislimit.Client {
	if client == nil {
		return nil
	}
	return adapter{client}
}

type adapter struct{ client redis.UniversalClient }

func (a adapter) Connect(ctx context.Context) (primaries []string, err error) {
	switch client := a.client.(type) {
	case *redis.ClusterClient:
		return primariesOf(ctx, client)
	case *redis.Ring:
		return make([]string, conn.Slots), nil // It shards by a hash of its own, so its servers count as one node.
	case *redis.Client:
		if err := client.Process(ctx, sendOnce(ctx, "PING")); err != nil {
			o := client.Options()
			return nil, conn.ExplainHandshake(ctx, err, func(ctx context.Context) (net.Conn, error) { return o.Dialer(ctx, o.Network, o.Addr) })
		}
	}
	return nil, nil
}

// primariesOf asks a few primaries for the cluster's map, and uses the first answer. The client's own map will
// not do: it gives a slot whose primary has failed to a node at random.
func primariesOf(ctx context.Context, cluster *redis.ClusterClient) ([]string, error) {
	answers, failed := make(chan []redis.ClusterSlot, conn.NodesAsked), make(chan error, 1)
	go func() {
		var asked atomic.Int32
		failed <- cluster.ForEachMaster(ctx, func(ctx context.Context, node *redis.Client) error {
			if asked.Add(1) > conn.NodesAsked {
				return nil
			}
			ranges, err := node.ClusterSlots(ctx).Result() //nolint:staticcheck // Redis 6.2 has no CLUSTER SHARDS.
			if err == nil {
				answers <- ranges
			}
			return err
		})
		close(answers)
	}()
	ranges, answered := <-answers
	primaries := make([]string, conn.Slots)
	if !answered {
		return primaries, <-failed
	}
	for _, r := range ranges {
		for slot := max(r.Start, 0); slot <= min(r.End, conn.Slots-1) && len(r.Nodes) > 0; slot++ {
			primaries[slot] = r.Nodes[0].Addr
		}
	}
	return primaries, nil
}

func (a adapter) Do(ctx context.Context, commands [][]string, reply func(int, []string, error)) {
	sent := make([]once, len(commands))
	for i, words := range commands {
		sent[i] = sendOnce(ctx, words...)
	}

	// Each command keeps its own error.
	if len(sent) == 1 {
		sent[0].SetErr(a.client.Process(ctx, sent[0]))
	} else {
		pipeline := a.client.Pipeline()
		for _, command := range sent {
			_ = pipeline.Process(ctx, command)
		}
		_, _ = pipeline.Exec(ctx)
	}
	for i, command := range sent {
		items, _ := command.Slice() // none for a reply of another type
		texts := make([]string, len(items))
		for j, item := range items {
			texts[j], _ = item.(string)
		}
		reply(i, texts, command.Err())
	}
}

// once is a command that the client does not send again after an error. It still follows a cluster's
// redirections, which say that the command did not run.
type once struct{ *redis.Cmd }

func (once) NoRetry() bool { return true }

func sendOnce(ctx context.Context, words ...string) once {
	args := make([]any, len(words))
	for i := range words {
		args[i] = words[i]
	}
	return once{redis.NewCmd(ctx, args...)}
}
