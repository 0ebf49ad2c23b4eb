// Package conn sends calls to Redis in batches, bounds how long each waits, and stops sending during an
// outage, as a circuit breaker. Only valkey.go and dial.go know a client library.
package conn

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/redislimit/internal/script"
)

const (
	// How many timeouts a call may wait for a new connection, and behind a Redis that is answering.
	connectTimeouts = 5
	queueTimeouts   = 20

	// lateLimit is how long a dial or a call goes on once nobody waits for it. A dial that ended with its
	// caller's patience would never connect to a distant server, and a late reply tells whether a charge was made.
	lateLimit = 10 * time.Second
)

// Config says how a [Conn] behaves.
type Config struct {
	Timeout       time.Duration
	OneKeyPerCall bool

	// OnChange is called with the cause when an outage begins, and with nil when it ends: in order, one call
	// at a time, and never from a caller's goroutine.
	OnChange func(cause error)

	// OnAnswer is called when Redis answers during an outage, and again when that ends. The calls that it
	// makes with [Conn.SendAnyway], on the keys that are reachable, go ahead of the callers'. The end of the
	// outage waits for it, so it must stop when ctx ends.
	OnAnswer func(ctx context.Context, reachable func(key string) bool)
}

// Conn is a connection to one server or to a cluster. It is safe for concurrent use.
type Conn struct {
	Config
	client   Client
	lifetime context.Context // ends with Close
	cancel   context.CancelFunc

	routes    atomic.Pointer[[]*node] // nil until connected; then a node for each slot, or none for one server
	server    *node                   // has every key that no route names
	mixesKeys atomic.Bool             // whether one script call may have several clients' keys

	nodesDown atomic.Int32
	outages   atomic.Uint64

	mu       sync.Mutex
	nodes    map[string]*node
	attempt  *attempt      // the one that is under way, if any
	reported chan struct{} // closed once OnChange has returned for the latest change
}

type attempt struct {
	done chan struct{}
	err  error
}

// New returns a Conn that connects in the background.
func New(client Client, config Config) *Conn {
	c := &Conn{Config: config, client: client}
	c.lifetime, c.cancel = context.WithCancel(context.Background())
	c.server = &node{Conn: c}
	c.nodes = map[string]*node{"": c.server}
	c.connect()
	return c
}

// Close stops the probes. Calls that are in flight, and later ones, get [ErrClosed].
func (c *Conn) Close() { c.cancel() }

// Down reports whether there is an outage now, on any node.
func (c *Conn) Down() bool { return c.nodesDown.Load() > 0 }

// Outages returns how many outages have begun.
func (c *Conn) Outages() uint64 { return c.outages.Load() }

// Up reports whether a call on the key would be sent.
func (c *Conn) Up(key string) bool { return c.nodeOf(key).outage.Load() == nil }

func (c *Conn) nodeOf(key string) *node {
	if routes := c.routes.Load(); routes != nil && len(*routes) > 0 {
		return (*routes)[SlotOf(key)]
	}
	return c.server
}

// Send blocks only for the first connection, and ctx bounds only that. A call whose node is in an outage
// fails at once, and is not sent.
func (c *Conn) Send(ctx context.Context, call Call) Pending {
	if cause := c.nodeOf(call.Key).outage.Load(); cause != nil {
		return Pending{err: *cause}
	}
	return c.SendAnyway(ctx, call)
}

// SendAnyway is Send, during an outage too.
func (c *Conn) SendAnyway(ctx context.Context, call Call) Pending {
	if c.routes.Load() == nil {
		if err := c.awaitConnection(ctx, call.Key); err != nil {
			return Pending{err: err}
		}
	}
	return c.nodeOf(call.Key).send(call)
}

// awaitConnection begins an outage if there is no connection in time, even if its caller has gone by then.
func (c *Conn) awaitConnection(ctx context.Context, key string) error {
	a, limit, outcome := c.connect(), connectTimeouts*c.Timeout, make(chan error, 1)
	go func() {
		err := ErrClosed
		select {
		case <-a.done:
			err = a.err
		case <-time.After(limit):
			err = fmt.Errorf("%w: no connection in %v", ErrUnavailable, limit)
		case <-c.lifetime.Done():
		}
		if errors.Is(err, ErrUnavailable) {
			c.server.trip(err, key)
		}
		outcome <- err
	}()
	select {
	case err := <-outcome:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// connect is a singleflight that connects if need be, and learns the routes anew.
func (c *Conn) connect() *attempt {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.attempt == nil {
		a := &attempt{done: make(chan struct{})}
		c.attempt = a
		go func() {
			if err := c.learnRoutes(); err != nil {
				a.err = notSent(classify(err))
			}
			c.mu.Lock()
			defer c.mu.Unlock()
			c.attempt = nil
			close(a.done)
		}()
	}
	return c.attempt
}

func (c *Conn) learnRoutes() error {
	began := time.Now()
	ctx, cancel := context.WithTimeout(c.lifetime, max(lateLimit, connectTimeouts*c.Timeout))
	defer cancel()
	primaries, err := c.client.Connect(ctx)
	if err == nil && primaries == nil {
		err = c.loadScript(ctx)
	}
	if err != nil {
		return err
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	routes := make([]*node, len(primaries))
	for slot, primary := range primaries {
		if c.nodes[primary] == nil {
			// A client dials each node at its first call, so that may take as long as a first connection.
			c.nodes[primary] = &node{Conn: c, heard: began.Add((connectTimeouts - 1) * c.Timeout)}
		}
		routes[slot] = c.nodes[primary]
	}
	c.routes.Store(&routes)
	return nil
}

// loadScript runs the script on no keys. A proxy that shards by a call's first key refuses that, and must
// not be given the keys of several clients together.
func (c *Conn) loadScript(ctx context.Context) (failure error) {
	source, _ := script.Source()
	c.client.Do(ctx, [][]string{{"EVAL", source, "0", ""}}, func(_ int, _ []string, err error) {
		c.mixesKeys.Store(err == nil && !c.OneKeyPerCall)
		denied := hasCode(err, "NOAUTH") || hasCode(err, "WRONGPASS") || hasCode(err, "NOPERM")
		if err != nil && (denied || !isReply(err) || transientReply.MatchString(err.Error())) {
			failure = err
		}
	})
	return failure
}

// countDown records that a node's outage began, or with a nil cause that it ended. The nodes' outages count
// as one for as long as they overlap.
func (c *Conn) countDown(cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if cause == nil && c.nodesDown.Add(-1) > 0 || cause != nil && c.nodesDown.Add(1) > 1 {
		return
	}
	if cause != nil {
		c.outages.Add(1)
	}

	// A slow log or hook must delay neither a call nor the recovery.
	earlier, reported := c.reported, make(chan struct{})
	c.reported = reported
	go func() {
		defer close(reported)
		if earlier != nil {
			<-earlier
		}
		c.OnChange(cause)
	}()
}

// sleep reports false if the Conn was closed.
func (c *Conn) sleep(d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-c.lifetime.Done():
		return false
	}
}
