package redislimit

import (
	"context"
	"strings"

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
	now, leasable := s.now(), s.leasable(p, req.n)
	if leasable {
		if d, l := s.fromLease(p, id, &req, now); l != nil {
			*paid = receipt{l.reply, l}
			return d, nil
		}
	}
	known, ticket, refused := s.refusals.recall(p, id, req.n, now)
	if refused {
		if d := p.decide(&req, known, false); d.RetryAfter > req.patience {
			return d, nil
		}
	}

	sending := req
	if req.n == 0 || !p.fits(req.n) {
		sending = request{verb: verbPeek} // the verdict is known, but not how the key stands
	}
	var renewing *account
	var hot bool
	if leasable && req.verb == verbTake {
		renewing, hot = s.askLease(p, id, &sending, now)
	}
	sent := s.send(p, id, &sending, now)
	if err := sent.await(ctx); err != nil {
		if renewing != nil || req.atOnce {
			go s.settleAbandoned(sent, p, strings.Clone(id), sending, renewing)
		}
		return sluice.Decision{}, err
	}
	answer, err := sent.reply(p)
	var leased int64
	if renewing != nil {
		leased = s.renew(renewing, p, id, req.n, answer)
	}
	if err != nil {
		return sluice.Decision{}, err
	}

	charged := sending.verb == verbTake && answer.granted()
	d := p.decide(&req, answer.after(0), charged)
	if charged {
		d.Remaining += leased
		*paid = receipt{reply: answer}
		s.refusals.outdate(id)
	}
	switch {
	case hot && d.Remaining < req.n && !req.atOnce && s.refusals != nil:
		paused := answer.delayed(dryPause(p))
		s.refusals.remember(ticket, p, id, req.n, paused, now, s.now())
		if !charged {
			d = p.decide(&req, paused.after(0), false)
		}
	case !d.Allowed:
		s.refusals.remember(ticket, p, id, req.n, answer, now, s.now())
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
