package redislimit

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/clock"
	"github.com/sluice/sluice/internal/gate"
	"github.com/sluice/sluice/redislimit/internal/conn"
	"github.com/sluice/sluice/redislimit/internal/script"
)

// Match these with [errors.Is].
var (
	// ErrUnavailable is wrapped by the cause of every outage: Redis cannot be reached, does not answer
	// in time, or cannot take writes for now.
	ErrUnavailable = conn.ErrUnavailable

	// ErrClosed is returned by every call after Close.
	ErrClosed = conn.ErrClosed
)

// store has the verbs of [Limiter] and [Registry], which differ only in where a key's rule comes from.
type store struct {
	config
	prefix string
	conn   *conn.Conn
	ruleOf func(ctx context.Context, key string) (*script.Rule, error)
	clock  *clock.Clock // ages leases, refusals and rules; it is never compared with the server's

	refusals *refusalCache     // nil under WithoutRefusalMemory
	leases   *table[leasedKey] // nil without WithLeases

	fallback  fallback
	fallbacks atomic.Uint64

	waiters   gate.Gate[string, queueState]
	bookings  sync.RWMutex   // read-locked by each waiter that may hold a booking
	abandoned sync.WaitGroup // bookings still in flight, whose waiters have gone

	closed       atomic.Bool
	closing      context.Context // ends when Close begins
	beginClosing context.CancelFunc
}

// A call is one request on one key.
type call struct {
	script.Request
	rule   *script.Rule
	id     string // the key's keyID
	waiter bool   // whether WaitN makes it

	// What it takes to undo the call. They are set only once it has charged something.
	reply script.Reply
	lease *lease // if the units came from one
}

// undo returns the call that gives back n of the units that c charged.
func (c *call) undo(n int64) *call {
	return &call{Request: script.Request{Verb: script.Undo, N: n, Undoes: c.reply}, rule: c.rule, id: c.id}
}

func newStore(source clientSource, name string, opts []Option) (*store, error) {
	s := &store{config: config{name: name}}
	if err := s.configure(opts); err != nil {
		return nil, err
	}
	client, err := source(&s.config)
	if err != nil {
		return nil, err
	}
	s.prefix, s.conn, s.clock = keyPrefix(name), conn.New(client, s.timeout, s.reportOutage), clock.New(s.testClock)
	s.closing, s.beginClosing = context.WithCancel(context.Background())
	if !s.noRefusalCache {
		s.refusals = newRefusalCache()
	}
	if s.withLeases {
		s.leases = newTable[leasedKey]()
	}
	return s, nil
}

// begin returns the key's rule, if the verb may go ahead. A context that has ended stops only the verbs
// that ask for a decision. The others record what has already happened.
func (s *store) begin(ctx context.Context, key string, verb script.Verb) (*script.Rule, error) {
	if s.closed.Load() {
		return nil, ErrClosed
	}
	if err := ctx.Err(); err != nil && (verb == script.Take || verb == script.Peek) {
		return nil, err
	}
	return s.ruleOf(ctx, key)
}

func (s *store) send(c *call, now time.Duration) conn.Pending {
	var unixMicro int64
	if s.testClock != nil {
		unixMicro = s.testClock().UnixMicro()
	}
	return s.conn.Send(conn.Command{Op: conn.RunScript, Key: s.prefix + c.id, Args: c.rule.Args(&c.Request, now, unixMicro)})
}

func (c *call) receive(sent conn.Pending) (script.Reply, error) {
	text, err := sent.Result()
	if err != nil {
		return "", err
	}
	return c.rule.Parse(text)
}

// Allow is AllowN for one unit.
func (s *store) Allow(ctx context.Context, key string) (bool, error) { return s.AllowN(ctx, key, 1) }

// AllowN charges n units to key if they may go ahead at once, and reports whether it did. It is Take,
// except that a LeakyBucket passes only a request that it would not delay.
func (s *store) AllowN(ctx context.Context, key string, n int64) (bool, error) {
	var d sluice.Decision
	err := s.ask(ctx, key, &call{Request: script.Request{Verb: script.Take, N: n, NoDelay: true}}, &d, nil)
	return d.Allowed, err
}

// Take charges n units to key if they fit. If ctx ends while the call is in flight, Take returns the
// context's error, and the charge may have been made.
func (s *store) Take(ctx context.Context, key string, n int64) (d sluice.Decision, err error) {
	err = s.ask(ctx, key, &call{Request: script.Request{Verb: script.Take, N: n}}, &d, nil)
	return d, err
}

// Peek says whether Take would pass, and charges nothing.
func (s *store) Peek(ctx context.Context, key string, n int64) (d sluice.Decision, err error) {
	err = s.ask(ctx, key, &call{Request: script.Request{Verb: script.Peek, N: n}}, &d, nil)
	return d, err
}

// TakeWithReceipt is Take, and if that is allowed returns the way to take it back. See [sluice.ReceiptStore].
func (s *store) TakeWithReceipt(ctx context.Context, key string, n int64) (d sluice.Decision, receipt sluice.Receipt, err error) {
	err = s.ask(ctx, key, &call{Request: script.Request{Verb: script.Take, N: n}}, &d, &receipt)
	return d, receipt, err
}

// Charge charges n units to key whether they fit or not, and returns how long the caller would have had
// to wait. It goes through even if ctx has ended. See [sluice.Limiter.Charge].
func (s *store) Charge(ctx context.Context, key string, n int64) (time.Duration, error) {
	rule, err := s.begin(ctx, key, script.Charge)
	switch {
	case err != nil || n == 0:
		return 0, err
	case n < 0 || rule.Capacity == 0:
		return sluice.Never, nil
	case !rule.Stateful():
		return 0, nil
	}
	c := &call{Request: script.Request{Verb: script.Charge, N: n}, rule: rule, id: keyID(key)}
	reply, err := c.receive(s.send(c, s.clock.Now()))
	s.refusals.drop(c.id)
	switch {
	case errors.Is(err, ErrUnavailable):
		return s.chargePolicy(ctx, key, n, err)
	case err != nil:
		return 0, err
	}
	return rule.ChargeWait(n, reply), nil
}

// Refund gives back up to n of key's newest charges, even if ctx has ended. See [sluice.Limiter.Refund].
func (s *store) Refund(ctx context.Context, key string, n int64) error {
	rule, err := s.begin(ctx, key, script.Refund)
	if err != nil || n <= 0 || !rule.Stateful() {
		return err
	}
	err = s.giveBack(&call{Request: script.Request{Verb: script.Refund, N: n}, rule: rule, id: keyID(key)})
	if s.fallsBack(err) {
		return s.fallback.Refund(ctx, key, n)
	}
	return err
}

// giveBack runs a refund or an undo.
func (s *store) giveBack(c *call) error {
	_, err := c.receive(s.send(c, s.clock.Now()))
	s.refusals.invalidate(c.id)
	s.waiters.Find(c.id).Wake()
	return err
}

// Reset makes key the same as new for every machine, even if ctx has ended. During an outage it reaches
// only this machine's fallback.
func (s *store) Reset(ctx context.Context, key string) error {
	if s.closed.Load() {
		return ErrClosed
	}
	id := keyID(key)
	if l := s.leaseOf(id); l != nil {
		l.close() // its unspent units go with the key
	}
	_, err := s.conn.Send(conn.Command{Op: conn.Delete, Key: s.prefix + id}).Result()
	s.refusals.invalidate(id)
	if err == nil {
		s.wakeAfterReset(id)
	}
	// The fallback keeps its counts from one outage to the next.
	if err == nil && s.Outages() > 0 || s.fallsBack(err) {
		return s.fallback.Reset(ctx, key)
	}
	return err
}

// Close gives back waiters' bookings and the unspent units of leases, and closes the connections of [Open].
// A client that was given to [New] stays open. Later calls, and waiters, get [ErrClosed]. The error is
// always nil.
func (s *store) Close() error {
	if s.closed.CompareAndSwap(false, true) {
		s.stopWaiters()
		s.returnLeases()
		s.conn.Close()
	}
	return nil
}

// Down reports whether there is an outage now. In a cluster it may cover only some of the keys.
func (s *store) Down() bool { return s.conn.Down() }

// Outages returns how many outages have begun.
func (s *store) Outages() uint64 { return s.conn.Outages() }

// Fallbacks returns how many calls the failure policy has answered.
func (s *store) Fallbacks() uint64 { return s.fallbacks.Load() }
