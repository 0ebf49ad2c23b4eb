package redislimit

import (
	"context"
	"errors"
	"fmt"
	"strings"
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
	name   string
	prefix string
	shared *Connection
	conn   *conn.Conn
	ruleOf func(ctx context.Context, key string) (*script.Rule, error)
	clock  *clock.Clock // ages leases, refusals and rules; it is never compared with the server's

	refusals *refusalCache     // nil under WithoutRefusalMemory
	leases   *table[leasedKey] // nil without WithLeases

	fallback  *fallback // nil under another policy
	machines  machineCount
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
	rule        *script.Rule
	id          string // the key's keyID
	waiter      bool   // whether WaitN makes it
	withReceipt bool   // whether TakeWithReceipt does

	// late is set if nobody waits for the call. It is then sent during an outage too.
	late   bool
	sent   conn.Pending
	sentAt time.Duration

	// What it takes to undo the call. They are set only once it has charged something.
	reply script.Reply
	lease *lease // if the units came from one
	local localCharge
}

// undo returns the call that gives back n of the units that c charged.
func (c *call) undo(n int64) *call {
	return &call{Request: script.Request{Verb: script.Undo, N: n, Undoes: c.reply, Took: c.N}, rule: c.rule, id: c.id}
}

func (c *Connection) newStore(name string, opts []Option) (*store, error) {
	s := &store{config: c.config, name: name, prefix: keyPrefix(name), shared: c, conn: c.conn}
	switch err := s.configure(opts); {
	case err != nil:
		return nil, err
	case name == "" || len(name) > maxNameLength:
		return nil, fmt.Errorf("redislimit: the name must be 1 to %d bytes long, not %d", maxNameLength, len(name))
	case s.given:
		return nil, errors.New("redislimit: WithTimeout, WithOutageHook, WithClientOptions and WithOneKeyPerCall are options of the Connection")
	}
	if s.clock = clock.New(s.testClock); s.policy == FallBack {
		s.fallback = newFallback(s.keyCap(), s.clock.Origin().UnixMicro())
	}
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
	s.noteCall()
	return s.ruleOf(ctx, key)
}

// send sets c.sent. The context bounds only a wait for the first connection.
func (s *store) send(ctx context.Context, c *call, now time.Duration) {
	var unixMicro int64
	if s.testClock != nil {
		unixMicro = s.testClock().UnixMicro()
	}
	request := c.Request
	if request.Verb <= script.Peek && (c.N == 0 || !c.rule.Fits(c.N)) {
		request = script.Request{Verb: script.Peek} // whether it passes is known, but not the key's state
	}
	call := s.callOn(c.id)
	if call.Arg, c.sentAt = c.rule.Arg(&request, call.OldKey != "", now, unixMicro), now; c.late {
		c.sent = s.conn.SendAnyway(ctx, call)
	} else {
		c.sent = s.conn.Send(ctx, call)
	}
}

// read returns the reply that wait gives, which is c.sent.Result or c.sent.Outcome, and shows it to the fallback.
func (s *store) read(c *call, wait func() (string, error)) (script.Reply, error) {
	text, err := wait()
	if err != nil {
		return "", err
	}
	reply, err := c.rule.Parse(text)
	if err == nil {
		s.hear(c, reply)
	}
	return reply, err
}

// record runs a call that records what has already happened, so no context ends it.
func (s *store) record(c *call) (script.Reply, error) {
	s.reconcileKey(context.Background(), c.id)
	s.send(context.Background(), c, s.clock.Now())
	return s.read(c, c.sent.Result)
}

// Allow is AllowN for one unit.
func (s *store) Allow(ctx context.Context, key string) (bool, error) { return s.AllowN(ctx, key, 1) }

// AllowN charges n units to key if they may go ahead at once, and reports whether it did. It is Take,
// except that a LeakyBucket passes only a request that it would not delay.
func (s *store) AllowN(ctx context.Context, key string, n int64) (bool, error) {
	var d sluice.Decision
	err := s.ask(ctx, key, &call{Request: script.Request{Verb: script.Take, N: n, NoDelay: true}}, &d)
	return d.Allowed, err
}

// Take charges n units to key if they fit. If ctx ends while the call is in flight, Take returns the
// context's error, and the charge may have been made.
func (s *store) Take(ctx context.Context, key string, n int64) (d sluice.Decision, err error) {
	err = s.ask(ctx, key, &call{Request: script.Request{Verb: script.Take, N: n}}, &d)
	return d, err
}

// Peek says whether Take would pass, and charges nothing.
func (s *store) Peek(ctx context.Context, key string, n int64) (d sluice.Decision, err error) {
	err = s.ask(ctx, key, &call{Request: script.Request{Verb: script.Peek, N: n}}, &d)
	return d, err
}

// TakeWithReceipt is Take, and if that is allowed returns the way to settle it. See [sluice.ReceiptStore].
func (s *store) TakeWithReceipt(ctx context.Context, key string, n int64) (d sluice.Decision, _ sluice.Receipt, err error) {
	c := &call{Request: script.Request{Verb: script.Take, N: n}, withReceipt: true}
	if err = s.ask(ctx, key, c, &d); !d.Allowed {
		return d, sluice.Receipt{}, err
	}
	key, c.id, c.sent = strings.Clone(key), strings.Clone(c.id), conn.Pending{}
	return d, sluice.NewReceipt(func(ctx context.Context, cost int64) error { return s.settle(ctx, key, c, cost) }), nil
}

// Remote reports true, which has [sluice.TakeAll] make its calls at the same time.
func (s *store) Remote() bool { return true }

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
	reply, err := s.record(c)
	s.refusals.drop(c.id)
	switch {
	case errors.Is(err, ErrUnavailable):
		return s.chargePolicy(c, err)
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
	return s.giveBack(&call{Request: script.Request{Verb: script.Refund, N: n}, rule: rule, id: keyID(key)})
}

// giveBack runs a refund or an undo.
func (s *store) giveBack(c *call) error {
	_, err := s.record(c)
	if errors.Is(err, ErrUnavailable) {
		err = s.giveBackPolicy(c, err)
	}
	s.refusals.invalidate(c.id)
	s.waiters.Find(c.id).Wake()
	return err
}

// Reset makes key the same as new for every machine, even if ctx has ended. During an outage it reaches
// only this machine's fallback, and returns [ErrUnavailable].
func (s *store) Reset(_ context.Context, key string) error {
	if s.closed.Load() {
		return ErrClosed
	}
	id := keyID(key)
	if l := s.leaseOf(id); l != nil {
		l.close() // its unspent units go with the key
	}
	call := s.callOn(id)
	call.Arg = script.ResetArg(call.OldKey != "")
	_, err := s.conn.Send(context.Background(), call).Result()
	if errors.Is(err, ErrUnavailable) {
		s.fallbacks.Add(1)
	} else if err != nil {
		return err
	}
	s.resetLocal(id, err == nil)
	s.refusals.invalidate(id)
	queue := s.waiters.Find(id)
	queue.With(func(q *queueState) { q.wasReset = q.wasReset || err == nil }) // Its sleeping waiter books again.
	queue.Wake()
	return err
}

// Close gives back waiters' bookings and the unspent units of leases, and closes the connections of [Open].
// A client that was given to [New] stays open, and so does a [Connection] that is still in use.
// Later calls, and waiters, get [ErrClosed]. The error is
// always nil.
func (s *store) Close() error {
	if s.closed.CompareAndSwap(false, true) {
		s.stopWaiters()
		s.returnLeases()
		s.shared.detach(s)
	}
	return nil
}

// Down reports whether there is an outage now. In a cluster it may cover only some of the keys.
func (s *store) Down() bool { return s.conn.Down() }

// Outages returns how many outages have begun.
func (s *store) Outages() uint64 { return s.conn.Outages() }

// Fallbacks returns how many calls the failure policy has answered.
func (s *store) Fallbacks() uint64 { return s.fallbacks.Load() }
