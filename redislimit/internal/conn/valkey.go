package conn

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/valkey-io/valkey-go"
)

// NodesAsked is how many nodes of a cluster are asked for its map at once. The first answer is used.
const NodesAsked = 3

// Valkey is a [Client] on valkey-go.
type Valkey struct{ valkey.Client }

// Do implements [Client]. valkey-go sends a script again only if its ConnLifetime is set.
func (v Valkey) Do(ctx context.Context, commands [][]string, reply func(int, []string, error)) {
	built := make(valkey.Commands, len(commands))
	for i, words := range commands {
		if len(words) == 1 {
			built[i] = v.B().Arbitrary(words[0]).Build()
			continue
		}
		keys, _ := strconv.Atoi(words[2]) // the script's number of keys
		built[i] = v.B().Arbitrary(words[0]).Args(words[1:3]...).Keys(words[3 : 3+keys]...).Args(words[3+keys:]...).Build()
	}
	for i, result := range v.DoMulti(ctx, built...) {
		texts, _ := result.AsStrSlice() // none for a reply of another type
		reply(i, texts, markReply(result.Error()))
	}
}

// markReply counts ErrNoCache as a reply: the client returns it when the server refuses its handshake.
func markReply(err error) error {
	if _, isReply := errors.AsType[*valkey.ValkeyError](err); isReply || errors.Is(err, valkey.ErrNoCache) {
		return ReplyError(err.Error())
	}
	return err
}

// Connect implements [Client].
func (v Valkey) Connect(ctx context.Context) (primaries []string, err error) {
	if v.Mode() != valkey.ClientModeCluster {
		return nil, nil
	}
	replies, asked := make(chan valkey.ValkeyResult, NodesAsked), 0
	for _, node := range v.Nodes() {
		if asked < NodesAsked {
			asked++
			// The client dials with the call's context, and the first answer must not end the others' dials.
			go func() { replies <- node.Do(context.WithoutCancel(ctx), node.B().ClusterSlots().Build()) }()
		}
	}
	for range asked {
		var entries []valkey.ValkeyMessage
		if entries, err = (<-replies).ToArray(); err == nil {
			return primariesOf(entries), nil
		}
	}
	return make([]string, Slots), markReply(err)
}

// primariesOf reads the entries of CLUSTER SLOTS, which begin: first, last, [host, port].
func primariesOf(entries []valkey.ValkeyMessage) []string {
	primaries := make([]string, Slots)
	for _, entry := range entries {
		if fields, _ := entry.ToArray(); len(fields) >= 3 {
			first, _ := fields[0].AsInt64()
			last, _ := fields[1].AsInt64()
			address, _ := fields[2].ToArray()
			var primary string
			for _, part := range address[:min(len(address), 2)] {
				value, _ := part.ToAny()
				primary += fmt.Sprint(value, " ")
			}
			for slot := max(first, 0); slot <= min(last, Slots-1); slot++ {
				primaries[slot] = primary
			}
		}
	}
	return primaries
}
