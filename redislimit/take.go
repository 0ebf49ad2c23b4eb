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
func (s *store) decide(ctx context.Context, p *plan, id string, req request, paid *receipt) (sluice.Decision, error) {
	if !p.stateful {
		return p.decide(&req, reading{}, false), nil
	}
	leasable := s.leasable(p, req.n)
	for wait := (leaseWait{}); ; {
		t := trip{plan: p, id: id, sent: s.now()}
		if leasable {
			if d, l := s.fromLease(p, id, &req, t.sent); l != nil {
				*paid = receipt{l.reply, l}
				return d, nil
			}
		}
		known, ticket, refused := s.refusals.recall(p, id, req.n, t.sent)
		if refused {
			if d := p.decide(&req, known, false); d.RetryAfter > req.patience {
				return d, nil
			}
		}
		if t.ticket = ticket; leasable && req.verb == verbTake {
			t.offer, t.renewing = s.askAccount(p, id, req.n, t.sent, !wait.spent)
		}
		if t.again == nil {
			return s.fromRedis(ctx, &t, req, paid)
		}
		if err := wait.await(ctx, t.again, s.link.timeout); err != nil {
			return sluice.Decision{}, err
		}
	}
}

// trip is what a take or a peek knows as it leaves for Redis.
type trip struct {
	offer
	plan     *plan
	id       string
	sent     time.Duration
	ticket   ticket
	renewing *account
}

func (s *store) fromRedis(ctx context.Context, t *trip, req request, paid *receipt) (sluice.Decision, error) {
	p, sending := t.plan, req
	if sending.doublings = t.doublings; req.n == 0 || !p.fits(req.n) {
		sending = request{verb: verbPeek} // the verdict is known, but not how the key stands
	}
	sent := s.send(p, t.id, &sending, t.sent)
	if err := sent.await(ctx); err != nil {
		if t.renewing != nil || req.atOnce {
			go s.settleAbandoned(sent, p, strings.Clone(t.id), sending, t.renewing)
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
		s.refusals.outdate(t.id)
	}
	dry := false
	if t.hot && !req.atOnce && s.refusals != nil {
		if answer, dry = paused(p, req.n, answer); dry && !charged {
			d = p.decide(&req, answer.after(0), false)
		}
	}
	if dry || !d.Allowed {
		s.refusals.remember(t.ticket, p, t.id, req.n, answer, t.sent, s.now())
	}
	return d, nil
}

// settleAbandoned finishes a call whose caller has gone. A waiter's charge is taken back.
func (s *store) settleAbandoned(sent pending, p *plan, id string, req request, renewing *account) {
	answer, err := sent.reply(p)
	if renewing != nil {
		s.renew(renewing, p, id, req.n, answer)
	}
	if err == nil && req.atOnce && req.verb == verbTake && answer.granted() {
		s.unbook(p, id, req.n, receipt{reply: answer})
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
