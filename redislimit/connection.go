package redislimit

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync"

	"github.com/valkey-io/valkey-go"

	"github.com/sluice/sluice/redislimit/internal/conn"
)

// Client is all that this package needs of a client library. [Valkey] and goredis.Client return one.
//
// An error that the server sent must have the method RedisError(), as go-redis's have. Any other is taken to
// mean that the command may have run.
type Client interface {
	// Connect returns a name for the primary of each of a cluster's 16,384 slots, or nil for one server.
	Connect(ctx context.Context) (primaries []string, err error)

	// Do sends each command at most once, and calls reply for each before it returns. A command is QUIT, or an
	// EVAL or EVALSHA whose reply is a list of strings.
	Do(ctx context.Context, commands [][]string, reply func(i int, texts []string, err error))
}

// Valkey returns the [Client] of a valkey-go client. Its ConnLifetime must be 0, as it is by default: with
// it set, the client can send a charge twice.
func Valkey(client valkey.Client) Client {
	if client == nil {
		return nil
	}
	return conn.Valkey{Client: client}
}

// Connection is a connection to Redis that several limits share. Their calls are sent together, and they
// have one outage, which is logged once. It is safe for concurrent use.
type Connection struct {
	config
	conn        *conn.Conn
	closeClient func()

	mu     sync.Mutex
	stores []*store // those that are open; the slice is replaced, and never changed
	closed bool
}

// Connect returns a Connection with a client of its own, for a URL as in [Open]. The options are the defaults
// of its limits. [WithTimeout], [WithOutageHook], [WithClientOptions] and [WithOneKeyPerCall] can be given only here.
func Connect(url string, opts ...Option) (*Connection, error) {
	c := &Connection{config: defaults()}
	if err := c.configure(opts); err != nil {
		return nil, err
	}
	client, err := conn.Open(url, c.timeout, c.adjustClient)
	if err != nil {
		return nil, err
	}
	c.start(client, client.Close)
	return c, nil
}

// NewConnection is [Connect] on the caller's client, which Close leaves open.
func NewConnection(client Client, opts ...Option) (*Connection, error) {
	c := &Connection{config: defaults()}
	switch err := c.configure(opts); {
	case err != nil:
		return nil, err
	case client == nil:
		return nil, errors.New("redislimit: the client is nil")
	case c.adjustClient != nil:
		return nil, errors.New("redislimit: WithClientOptions needs a URL: the client is already made")
	}
	c.start(client, func() {})
	return c, nil
}

func (c *Connection) start(client Client, closeClient func()) {
	c.closeClient = closeClient
	c.conn = conn.New(client, conn.Config{
		Timeout: c.timeout, OneKeyPerCall: c.oneKeyPerCall, OnChange: c.reportOutage,
		OnAnswer: func(ctx context.Context, reachable func(key string) bool) {
			for _, s := range c.open() {
				s.waiters.WakeAll()
				s.reconcile(ctx, reachable)
			}
		},
	})
}

// Close makes no more limits. Those that were made go on working, and the connection closes with the last
// of them. The error is always nil.
func (c *Connection) Close() error {
	c.update(func() { c.closed = true })
	return nil
}

func (c *Connection) open() []*store {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.stores
}

func (c *Connection) attach(s *store) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return ErrClosed
	}
	c.stores = append(slices.Clip(c.stores), s)
	return nil
}

func (c *Connection) detach(s *store) {
	c.update(func() {
		c.stores = slices.DeleteFunc(slices.Clone(c.stores), func(other *store) bool { return other == s })
	})
}

// update makes a change, and closes the connection if nothing uses it after that.
func (c *Connection) update(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if change(); c.closed && len(c.stores) == 0 {
		c.conn.Close()
		c.closeClient()
	}
}

// reportOutage is called with the cause when an outage begins, and with nil when it ends.
func (c *Connection) reportOutage(cause error) {
	var names []string
	for _, s := range c.open() {
		names = append(names, s.name)
	}
	logger := cmp.Or(c.logger, slog.Default()).With("limiter", strings.Join(names, ","))
	if cause == nil {
		logger.Info("redislimit: Redis is back, and decides again")
	} else {
		logger.Error("redislimit: Redis is unavailable, and the failure policy decides", "error", cause)
	}
	if c.hook != nil {
		c.hook(cause)
	}
}
