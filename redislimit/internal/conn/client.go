package conn

import (
	"context"
	"time"
)

// Client is all that a [Conn] needs of a client library. Each error that it returns is one of this
// package's three classes.
type Client interface {
	// Do connects if need be, and returns a result for each command. It sends a command again only
	// after NOSCRIPT, which says that it did not run, so that no charge is made twice.
	Do(ctx context.Context, commands []Command) ([]Result, error)

	// Slots returns the node ID of each slot's primary and the hash function, giving each node that it
	// asks the timeout. It returns nil if the server is not a cluster, or does not say.
	Slots(ctx context.Context, timeout time.Duration) (primaries []string, slotOf func(key string) int64)

	Close()
}

// Command is one operation on one Redis key.
type Command struct {
	Op   Op
	Key  string
	Args [2]string // of the script
}

// Op says what a [Command] does.
type Op uint8

// The operations. A probe is a write, since a replica or a full server still answers reads. It sets a
// missing key to an empty value for 1 ms, which changes nothing: the script reads that as a new key.
const (
	RunScript Op = iota
	Delete
	Probe
)

// Result is the reply to one command. Text is empty unless the reply is a string.
type Result struct {
	Text string
	Err  error
}
