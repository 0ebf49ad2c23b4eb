package conn

import (
	"context"
	"errors"
	"time"

	"github.com/valkey-io/valkey-go"

	"github.com/sluice/sluice/redislimit/internal/script"
)

// nodesAsked is how many nodes one probe asks for the cluster's map before it gives up.
const nodesAsked = 3

const clusterSlots = 16384

// valkeyClient is a [Client] on valkey-go.
type valkeyClient struct {
	connect func(context.Context) (valkey.Client, error)
	close   func()
}

// Borrow returns a [Client] on the user's own, which Close leaves open.
func Borrow(client valkey.Client) Client {
	return valkeyClient{func(context.Context) (valkey.Client, error) { return client, nil }, func() {}}
}

func (v valkeyClient) Close() { v.close() }

func (v valkeyClient) Do(ctx context.Context, commands []Command) ([]Result, error) {
	client, err := v.connect(ctx)
	if err != nil {
		return nil, err
	}
	built := make(valkey.Commands, len(commands))
	for i := range commands {
		built[i] = build(client, &commands[i], false)
	}
	results := make([]Result, len(commands))
	var notRun []int
	var again valkey.Commands
	for i, reply := range client.DoMulti(ctx, built...) {
		if failure, ok := valkey.IsValkeyErr(reply.Error()); ok && failure.IsNoScript() {
			notRun, again = append(notRun, i), append(again, build(client, &commands[i], true))
		} else {
			results[i] = resultOf(reply)
		}
	}
	if again != nil {
		for i, reply := range client.DoMulti(ctx, again...) {
			results[notRun[i]] = resultOf(reply)
		}
	}
	return results, nil
}

func build(client valkey.Client, c *Command, withSource bool) valkey.Completed {
	switch source, sha := script.Source(); {
	case c.Op == Delete:
		return client.B().Del().Key(c.Key).Build()
	case c.Op == Probe:
		return client.B().Set().Key(c.Key).Value("").Nx().PxMilliseconds(1).Build()
	case withSource:
		return client.B().Eval().Script(source).Numkeys(1).Key(c.Key).Arg(c.Args[:]...).Build()
	default:
		return client.B().Evalsha().Sha1(sha).Numkeys(1).Key(c.Key).Arg(c.Args[:]...).Build()
	}
}

func resultOf(reply valkey.ValkeyResult) Result {
	if err := reply.Error(); err != nil {
		return Result{Err: classifyValkey(err)}
	}
	text, _ := reply.ToString() // the reply to DEL is a number
	return Result{Text: text}
}

// classifyValkey counts ErrNoCache as a reply: the client returns it when the server refuses its handshake.
func classifyValkey(err error) error {
	_, isReply := errors.AsType[*valkey.ValkeyError](err)
	return classify(err, isReply || errors.Is(err, valkey.ErrNoCache))
}

// Slots asks a few nodes at random for CLUSTER SLOTS, whose entries begin: first, last, [host, port, ID].
func (v valkeyClient) Slots(ctx context.Context, timeout time.Duration) (primaries []string, slotOf func(string) int64) {
	client, err := v.connect(ctx)
	if err != nil || client.Mode() != valkey.ClientModeCluster {
		return nil, nil
	}
	asked := 0
	for _, node := range client.Nodes() {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		entries, _ := node.Do(ctx, node.B().ClusterSlots().Build()).ToArray() // none from an unavailable node
		cancel()
		for _, entry := range entries {
			fields, _ := entry.ToArray()
			if len(fields) < 3 {
				return nil, nil
			}
			first, firstErr := fields[0].AsInt64()
			last, lastErr := fields[1].AsInt64()
			primary, _ := fields[2].AsStrSlice()
			if firstErr != nil || lastErr != nil || len(primary) < 3 {
				return nil, nil
			}
			if primaries == nil {
				primaries = make([]string, clusterSlots)
			}
			for slot := max(first, 0); slot <= min(last, clusterSlots-1); slot++ {
				primaries[slot] = primary[2]
			}
		}
		if asked++; primaries != nil || asked == nodesAsked {
			break
		}
	}
	return primaries, func(key string) int64 {
		command := client.B().Get().Key(key).Build()
		return int64(command.Slot())
	}
}
