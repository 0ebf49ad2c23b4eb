package redislimit

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/redislimit/internal/conn"
	"github.com/sluice/sluice/redislimit/internal/script"
)

const (
	// maxQueued bounds the calls that wait for the end of an outage. An undo that finds no place is dropped,
	// which errs on the safe side.
	maxQueued = 1 << 16

	// reconcileKeys is how many keys are reconciled at a time, so that callers' batches fit in between.
	reconcileKeys = 256
)

// ledger is what Redis has yet to be told of one key, beside the estimate's unsent charges.
//
// Redis must not be given a refund for a charge that it never had, since that would free another's. So refunds
// wait until no charge's outcome is unknown, and are first set against the units that were lost.
type ledger struct {
	queue      []call // undos, and late calls that did not run
	refunds    int64
	refundsDue time.Duration // the time of the earliest
	awaited    int           // charges that were sent, and whose replies have yet to come
	lost       int64         // units that passed here, and that Redis refused or may never have received
	charged    int64         // units that passed here in this outage, less refunds
}

func (r *record) hasUnsent() bool { return r.Unsent() || r.refunds > 0 || r.queue != nil }

// giveBack returns n units of a charge of took units, which was made at the given time.
func (r *record) giveBack(n, took int64, at time.Duration) {
	if r.refunds == 0 || at < r.refundsDue {
		r.refundsDue = at
	}
	r.charged, r.refunds = max(r.charged-n, 0), plus(r.refunds, r.GiveBack(n, took, at))
}

func plus(a, b int64) int64 { return min(a+min(b, script.MaxNumber), script.MaxNumber) }

// sendLater keeps a call for the end of the outage.
func (s *store) sendLater(c *call) {
	s.withRecord(c, func(r *record, _ time.Duration) {
		if s.fallback.queued < maxQueued {
			s.fallback.queued++
			r.queue = append(r.queue, call{Request: c.Request, rule: c.rule, id: r.id})
		}
	})
}

// awaitOutcome follows a charge that Redis did not answer in time, and that the policy admitted or not. If it
// ran, it is the only charge of those units, and is undone if they did not pass. If that stays unknown they are
// not charged again, so they count at most once.
func (s *store) awaitOutcome(c call, admitted bool) {
	c.id, c.late = strings.Clone(c.id), true
	go func() {
		c.reply, _ = s.read(&c, c.sent.Outcome) // nobody is left to tell of an error
		if c.reply.Granted() {
			undo := c.unbooking()
			undo.N, undo.Took = c.N*c.reply.Copies(), c.N*c.reply.Copies()
			if admitted {
				undo.N -= c.N
			}
			if undo.N > 0 {
				s.finishLate([]call{s.sendLate(*undo)})
			}
		}
		if admitted {
			s.resolve(&c, c.reply.Granted())
		}
		// Redis has just answered, so a refund that waited for this need not wait for a probe as well.
		if c.reply != "" && s.fallback.hasUnsent(c.id) {
			s.finishLate(s.sendUnsent([]string{c.id}))
		}
	}()
}

// resolve records the outcome of a charge that was awaited.
func (s *store) resolve(c *call, reached bool) {
	s.withRecord(c, func(r *record, _ time.Duration) {
		if r.awaited = max(r.awaited-1, 0); !reached {
			r.lost = plus(r.lost, c.N)
		}
	})
}

// reconcile tells Redis what happened during an outage, to the keys that it can serve.
func (s *store) reconcile(ctx context.Context, reachable func(key string) bool) {
	if s.fallback == nil {
		return
	}
	s.fallback.mu.Lock()
	ids := slices.Collect(maps.Keys(s.fallback.unsent))
	s.fallback.mu.Unlock()
	for some := range slices.Chunk(ids, reconcileKeys) {
		some = slices.DeleteFunc(some, func(id string) bool { return !reachable(s.callOn(id).Key) })
		if ctx.Err() != nil || s.closed.Load() || !s.finishLate(s.sendUnsent(some)) {
			return
		}
	}
}

// reconcileKey is reconcile for one key, unless that is in an outage. It waits no longer than any call.
func (s *store) reconcileKey(ctx context.Context, id string) {
	if !s.fallback.hasUnsent(id) || !s.conn.Up(s.callOn(id).Key) {
		return
	}
	calls := s.sendUnsent([]string{id})
	for i := range calls {
		if calls[i].sent.Await(ctx) == nil {
			_, _ = calls[i].sent.Result() // finishLate reads it
		}
	}
	go s.finishLate(calls)
}

func (f *fallback) hasUnsent(id string) bool {
	if f == nil {
		return false
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.unsent[id] != nil
}

// sendUnsent empties the keys' ledgers, and returns the calls that it has sent.
func (s *store) sendUnsent(ids []string) (calls []call) {
	f, now := s.fallback, s.clock.Now()
	f.mu.Lock()
	for _, id := range ids {
		r := f.unsent[id]
		if r == nil {
			continue
		}
		r.Advance(r.Rule(), int64(s.Machines()), now)
		var requests []script.Request
		if r.awaited == 0 && r.refunds > 0 {
			if r.refunds > r.lost {
				requests = append(requests, r.LateRefund(r.refunds-r.lost, r.refundsDue))
			}
			r.refunds, r.lost = 0, max(r.lost-r.refunds, 0)
		}
		first := len(calls)
		calls, f.queued, r.queue = append(calls, r.queue...), f.queued-len(r.queue), nil
		for _, request := range append(requests, r.LateCharges()...) {
			calls = append(calls, call{Request: request, rule: r.Rule(), id: r.id})
		}
		for _, c := range calls[first:] {
			if c.Verb == script.LateCharge {
				r.awaited++
			}
		}
		if !r.hasUnsent() {
			delete(f.unsent, id)
		}
	}
	f.mu.Unlock()
	for i := range calls {
		calls[i] = s.sendLate(calls[i])
	}
	return calls
}

func (s *store) sendLate(c call) call {
	c.late = true
	s.send(context.Background(), &c, s.clock.Now())
	return c
}

// finishLate waits for the outcomes of late calls, and reports whether Redis was available for all. A call is kept
// for another attempt only if it is known not to have run.
func (s *store) finishLate(calls []call) (available bool) {
	available = true
	for i := range calls {
		c := &calls[i]
		reply, err := s.read(c, c.sent.Outcome)
		unavailable := errors.Is(err, ErrUnavailable)
		notRun := unavailable && !errors.Is(err, conn.ErrInDoubt)
		if available = available && !unavailable; notRun {
			s.sendLater(c)
		}
		if c.Verb == script.LateCharge {
			s.resolve(c, notRun || reply.Granted())
		}
		s.refusals.invalidate(c.id)
	}
	return available
}
