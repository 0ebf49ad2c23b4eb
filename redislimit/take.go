package redislimit

import (
	"context"
	"strings"
	"time"

	"github.com/sluice/sluice"
)

// receipt is what it takes to undo a charge. It is empty if nothing was charged.
type receipt struct {
	reply reply
	lease *lease // that paid, if one did
}

// decide answers a take or a peek from the nearest place that can: the rule alone, a lease, a
// remembered refusal, or Redis.
func (s *store) decide(ctx context.Context, p *plan, id string, req *request, d *sluice.Decision, paid *receipt) (err error) {
	if !p.stateful {
		*d = p.decide(req, reading{}, false)
		return nil
	}
	leasable := s.leasable(p, req.n)
	for wait := (sharedWait{}); ; {
		now := s.now()
		if leasable && s.fromLease(p, id, req, now, d, paid) {
			return nil
		}
		known, ticket, refused := s.refusals.recall(p, id, req, now)
		if refused {
			if refusal := p.decide(req, known, false); refusal.RetryAfter > req.patience {
				*d = refusal
				return nil
			}
		}

		t := trip{plan: p, id: id, sent: now, ticket: ticket}
		if leasable && req.verb == verbTake {
			t.offer, t.renewing = s.askAccount(p, id, req.n, now, !wait.spent)
		}
		if ticket.lapsed != nil && req.verb == verbTake && !req.atOnce && !t.hot && t.again == nil && !wait.spent {
			t.again = ticket.lapsed.scoutOrFollow()
			t.scouting = t.again == nil
		}
		if t.again == nil {
			*d, err = s.fromRedis(ctx, &t, *req, paid)
			return err
		}
		if err := wait.await(ctx, t.again, s.link.timeout); err != nil {
			return err
		}
	}
}

// sharedWait is one take's wait for other callers' trips, whose answers may serve it too: a lease's
// renewal, or a scout's. Were each to make its own, a crowd on one key would keep Redis busy.
type sharedWait struct {
	timer *time.Timer
	spent bool
}

// await waits for one trip. A take may still need a whole call after it, so it waits only for a tenth
// of the timeout.
func (w *sharedWait) await(ctx context.Context, answered <-chan struct{}, timeout time.Duration) error {
	if w.timer == nil {
		w.timer = time.NewTimer(timeout / 10)
	}
	select {
	case <-answered:
	case <-w.timer.C:
		w.spent = true
	case <-ctx.Done():
		return ctx.Err()
	}
	return nil
}

// trip is what a take or a peek knows as it leaves for Redis.
type trip struct {
	offer
	plan     *plan
	id       string
	sent     time.Duration
	ticket   ticket
	renewing *account
	scouting bool
}

func (s *store) fromRedis(ctx context.Context, t *trip, req request, paid *receipt) (sluice.Decision, error) {
	if t.scouting {
		defer s.refusals.scouted(t.ticket, t.id)
	}
	p, sending := t.plan, req
	if sending.doublings = t.doublings; req.n == 0 || !p.fits(req.n) {
		sending = request{verb: verbPeek} // the verdict is known, but not how the key stands
	}
	sent := s.send(p, t.id, &sending, t.sent)
	if err := sent.await(ctx); err != nil {
		switch id, renewing := strings.Clone(t.id), t.renewing; {
		case req.chargesWaiter():
			s.abandoned.Go(s.settler(sent, p, id, sending, renewing))
		case renewing != nil:
			go s.settler(sent, p, id, sending, renewing)()
		}
		return sluice.Decision{}, err
	}
	answer, err := sent.reply(p)
	var leased int64
	if t.renewing != nil {
		leased = s.renew(t.renewing, p, t.id, req.n, answer)
	}
	if err != nil {
		return sluice.Decision{}, err
	}

	charged := sending.verb == verbTake && answer.granted()
	d := p.decide(&req, answer.after(0), charged)
	if charged {
		d.Remaining += leased
		*paid = receipt{reply: answer}
		if !t.scouting { // its lapsed refusal must gather followers until the new one is there
			s.refusals.outdate(t.id)
		}
	}
	dry := false
	if t.hot && !req.atOnce && s.refusals != nil {
		if answer, dry = paused(p, req.n, answer); dry && !charged {
			d = p.decide(&req, answer.after(0), false)
		}
	}
	// A scout that took the last unit knows its followers' answer.
	if dry || !d.Allowed || t.scouting {
		s.refusals.remember(t.ticket, p, t.id, req.n, answer, t.sent, s.now())
	}
	return d, nil
}

func (r *request) chargesWaiter() bool { return r.atOnce && r.verb == verbTake }

// settler returns the way to finish a call whose caller has gone. A waiter's charge is taken back.
func (s *store) settler(sent pending, p *plan, id string, req request, renewing *account) func() {
	return func() {
		answer, err := sent.reply(p)
		if renewing != nil {
			s.renew(renewing, p, id, req.n, answer)
		}
		if err == nil && req.chargesWaiter() && answer.granted() {
			s.unbook(p, id, req.n, receipt{reply: answer})
		}
	}
}

func (s *store) undoOf(p *plan, id string, n int64, paid receipt) sluice.Undo {
	return func(ctx context.Context) error {
		if paid.lease != nil && paid.lease.putBack(n) {
			return nil
		}
		return s.credit(ctx, p, id, &request{verb: verbUndo, n: n, undoes: paid.reply})
	}
}
