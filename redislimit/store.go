package redislimit

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/valkey-io/valkey-go"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/clock"
	"github.com/sluice/sluice/internal/gate"
)

// store is the verbs of [Limiter] and [Registry], which differ only in where a key's rule comes from.
type store struct {
	planFor func(ctx context.Context, key string) (*plan, error)
	prefix  string
	link    *link

	refusals     *refusals
	accounts     *table[account] // nil without leases
	waiters      gate.Gate[string, line]
	booking      sync.RWMutex    // read-held by each waiter who may hold a booking
	abandoned    sync.WaitGroup  // bookings still on their way to Redis, whose waiters have gone
	closing      context.Context // ends when Close begins
	beginClosing context.CancelFunc

	policy    FailurePolicy
	local     sluice.Store // the fallback
	fallbacks atomic.Uint64

	// clock ages leases, refusals and rules. It is never compared with the server's.
	clock       *clock.Clock
	serverClock func() time.Time // nil but in tests

	closed atomic.Bool
	end    context.CancelFunc
}

func newStore(to connector, name string, c *config) (*store, error) {
	prefix, err := keyPrefix(name)
	if err != nil {
		return nil, err
	}
	s := &store{prefix: prefix, policy: c.policy, clock: clock.New(c.clock), serverClock: c.clock}
	s.link = &link{connector: to, timeout: c.timeout}
	s.link.name, s.link.logger, s.link.hook = name, c.logger, c.hook
	s.closing, s.beginClosing = context.WithCancel(context.Background())
	s.link.life, s.end = context.WithCancel(context.Background())
	if !c.forgetful {
		s.refusals = newRefusals()
	}
	if c.leases {
		s.accounts = newTable[account]()
	}
	return s, nil
}

func (s *store) now() time.Duration { return s.clock.Now() }

// begin is the start of every verb.
func (s *store) begin(ctx context.Context, key string) (*plan, error) {
	if s.closed.Load() {
		return nil, ErrClosed
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	return s.planFor(ctx, key)
}

func (s *store) send(p *plan, id string, req *request, now time.Duration) pending {
	var unixMicro int64
	if s.serverClock != nil {
		unixMicro = s.serverClock().UnixMicro()
	}
	return s.link.submit(call{s.prefix + id, p.encoded, valkey.BinaryString(req.encode(p, now, unixMicro)), p.history})
}

// await waits until the call is answered, or else returns the context's error.
func (p pending) await(ctx context.Context) error {
	if ctx.Done() == nil {
		return nil
	}
	select {
	case <-p.done():
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (p pending) reply(under *plan) (reply, error) {
	result, err := p.result()
	if err != nil {
		return "", err
	}
	text, err := result.ToString()
	answer, ok := parseReply(text, under)
	if err != nil || !ok {
		return "", fmt.Errorf("redislimit: the reply is not the script's: %s", result.String())
	}
	return answer, nil
}

// exchange runs the script, and waits for its reply.
func (s *store) exchange(ctx context.Context, p *plan, id string, req *request) (reply, error) {
	sent := s.send(p, id, req, s.now())
	if err := sent.await(ctx); err != nil {
		return "", err
	}
	return sent.reply(p)
}

// Take charges n units to key if they fit. If ctx ends while the call is on its way, Take returns
// the context's error, and the charge may have been made.
func (s *store) Take(ctx context.Context, key string, n int64) (d sluice.Decision, err error) {
	err = s.ask(ctx, key, &request{verb: verbTake, n: n}, &d, nil)
	return d, err
}

// Peek says whether Take would pass, and charges nothing.
func (s *store) Peek(ctx context.Context, key string, n int64) (d sluice.Decision, err error) {
	err = s.ask(ctx, key, &request{verb: verbPeek, n: n}, &d, nil)
	return d, err
}

// TakeWithUndo is Take, and if that is allowed returns the way to take it back. See [sluice.Undoer].
func (s *store) TakeWithUndo(ctx context.Context, key string, n int64) (sluice.Decision, sluice.Undo, error) {
	undo := sluice.Undo(func(context.Context) error { return nil })
	var d sluice.Decision
	err := s.ask(ctx, key, &request{verb: verbTake, n: n}, &d, &undo)
	if !d.Allowed {
		undo = nil
	}
	return d, undo, err
}

// ask answers a take or a peek. If undo is not nil, it is set when something was charged. The Decision
// is filled in place, since copying it through each layer would double the cost of a leased take.
func (s *store) ask(ctx context.Context, key string, req *request, d *sluice.Decision, undo *sluice.Undo) error {
	p, err := s.begin(ctx, key)
	if err != nil {
		return err
	}
	id := keyID(key)
	var paid receipt
	err = s.decide(ctx, p, id, req, d, &paid)
	switch {
	case err == nil && undo != nil && paid.reply != "":
		*undo = s.undoOf(p, strings.Clone(id), req.n, paid)
	case err != nil && errors.Is(err, ErrUnavailable):
		*d, err = s.askPolicy(ctx, p, key, *req, undo, err)
	}
	return err
}

// Charge charges n units to key whether they fit or not, and returns how long the caller would have
// had to wait. See [sluice.Limiter.Charge].
func (s *store) Charge(ctx context.Context, key string, n int64) (time.Duration, error) {
	p, err := s.begin(ctx, key)
	switch {
	case err != nil || n == 0:
		return 0, err
	case n < 0 || p.capacity == 0:
		return sluice.Never, nil
	case !p.stateful:
		return 0, nil
	}
	id := keyID(key)
	answer, err := s.exchange(ctx, p, id, &request{verb: verbCharge, n: n})
	s.refusals.outdate(id)
	switch {
	case errors.Is(err, ErrUnavailable):
		return s.chargePolicy(ctx, key, n, err)
	case err != nil:
		return 0, err
	}
	return p.waited(n, answer.after(0)), nil
}

// Refund gives back up to n of key's newest charges. See [sluice.Limiter.Refund].
func (s *store) Refund(ctx context.Context, key string, n int64) error {
	p, err := s.begin(ctx, key)
	if err != nil || n <= 0 || !p.stateful {
		return err
	}
	err = s.credit(ctx, p, keyID(key), &request{verb: verbRefund, n: n})
	if errors.Is(err, ErrUnavailable) && s.fallsBack() {
		return s.local.Refund(ctx, key, n)
	}
	return err
}

// credit runs a verb that gives units back.
func (s *store) credit(ctx context.Context, p *plan, id string, req *request) error {
	_, err := s.exchange(ctx, p, id, req)
	s.refusals.void(id)
	s.waiters.Find(id).Wake()
	return err
}

// Reset makes key as new, for every machine. During an outage it reaches only this machine's fallback.
func (s *store) Reset(ctx context.Context, key string) error {
	if s.closed.Load() {
		return ErrClosed
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	id := keyID(key)
	s.forfeitLease(id)
	sent := s.link.submit(call{key: s.prefix + id})
	err := sent.await(ctx)
	if err == nil {
		_, err = sent.result()
	}
	s.refusals.void(id)
	if err == nil {
		s.wakeAfterReset(id)
	}
	// The fallback keeps its counts from one outage to the next.
	if err == nil && s.Outages() > 0 || errors.Is(err, ErrUnavailable) && s.fallsBack() {
		return s.local.Reset(ctx, key)
	}
	return err
}

// Close gives back waiters' bookings and the unspent units of leases, and closes the connections of [Open]. A client that
// was given to [New] stays open. Later calls, and waiters, get [ErrClosed]. The error is always nil.
func (s *store) Close() error {
	if s.closed.CompareAndSwap(false, true) {
		s.dismissWaiters()
		s.returnLeases()
		s.end()
		s.link.disconnect()
	}
	return nil
}

// Down reports whether there is an outage now. In a cluster it may cover only some of the keys.
func (s *store) Down() bool { return s.link.outage.Load() != nil }

// Outages returns how many outages have begun.
func (s *store) Outages() uint64 { return s.link.outages.Load() }

// Fallbacks returns how many calls the failure policy has answered.
func (s *store) Fallbacks() uint64 { return s.fallbacks.Load() }
