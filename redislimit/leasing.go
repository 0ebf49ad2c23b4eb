package redislimit

import (
	"strings"
	"time"

	"github.com/sluice/sluice"
)

// leasable reports whether a lease may serve a request of n.
func (s *store) leasable(p *plan, n int64) bool {
	return s.accounts != nil && n > 0 && n <= p.capacity && p.isTokenBucket()
}

// leaseOf returns the key's lease if that is in force, else nil.
func (s *store) leaseOf(p *plan, id string, now time.Duration) *lease {
	if a := s.accounts.find(s.accounts.setOf(id), id); a != nil {
		if l := a.lease.Load(); l.covers(p, now) {
			return l
		}
	}
	return nil
}

// fromLease answers a take or a peek from the key's lease, if that holds enough.
func (s *store) fromLease(p *plan, id string, req *request, now time.Duration) (sluice.Decision, *lease) {
	l := s.leaseOf(p, id, now)
	if l == nil {
		return sluice.Decision{}, nil
	}
	left := l.left.Load()
	ok := left >= req.n
	if req.verb == verbTake {
		left, ok = l.spend(req.n)
	}
	if !ok {
		return sluice.Decision{}, nil
	}
	// Other machines have gone on taking, so the bucket is not credited with the time since.
	return sluice.Decision{Allowed: true, Remaining: l.remaining + left, ResetAfter: l.resetAfter, Rule: p.members[0].rule}, l
}

// askLease counts a take that is going to Redis. If a lease is due, it has the request ask for one
// too, and returns the account that the caller must then renew.
func (s *store) askLease(p *plan, id string, req *request, now time.Duration) (renewing *account, hot bool) {
	// The account must outlive the call and the lease that it may win.
	a := s.accounts.hold(s.accounts.setOf(id), id, now, now+s.link.timeout+2*leaseTerm)
	if a == nil {
		return nil, false
	}
	offer := a.ask(p, req.n, now)
	s.giveBack(offer.old, offer.unspent)
	if req.doublings = offer.doublings; offer.doublings == 0 {
		return nil, offer.hot
	}
	return a, true
}

// dryPause is how much longer than it must a hot key is refused, once its bucket is dry. Asking for each
// unit as it comes would cost a call for each; after a pause there is enough to lease. It is too short
// for the bucket to overflow, so the units are not lost.
func dryPause(p *plan) time.Duration {
	return min(leaseTerm/10, time.Duration(p.members[0].full.whole/(2*leaseShare))*time.Microsecond)
}

// renew ends the renewal that answer belongs to, which is empty if the call failed, and returns the
// units leased.
func (s *store) renew(a *account, p *plan, id string, n int64, answer reply) int64 {
	if answer == "" || !answer.granted() || answer.copies() == 1 {
		a.renewed(nil)
		return 0
	}
	l := &lease{plan: p, id: strings.Clone(id), reply: answer, granted: (answer.copies() - 1) * n, unit: n, received: s.now()}
	d := p.decide(&request{}, answer.after(0), true)
	l.remaining, l.resetAfter = d.Remaining, d.ResetAfter
	l.left.Store(l.granted)
	a.renewed(l)
	time.AfterFunc(leaseTerm, func() { s.giveBack(l, a.retire(l, s.now())) })
	return l.granted
}

// giveBack sends the undo of a lease's units, unless the bucket has regained them anyway. Nobody need
// wait for it: if it fails, the units stay charged, which errs on the safe side.
func (s *store) giveBack(l *lease, units int64) pending {
	now := s.now()
	if units == 0 || l.plan.members[0].cost(units).whole < (now-l.received).Microseconds() {
		return pending{}
	}
	return s.send(l.plan, l.id, &request{verb: verbUndo, n: units, undoes: l.reply}, now)
}

// forfeitLease closes the key's lease, and gives nothing back.
func (s *store) forfeitLease(id string) {
	if s.accounts == nil {
		return
	}
	if a := s.accounts.find(s.accounts.setOf(id), id); a != nil {
		if l := a.lease.Load(); l != nil {
			l.close()
		}
	}
}

// returnLeases closes every lease, and waits until the unspent units are back.
func (s *store) returnLeases() {
	if s.accounts == nil {
		return
	}
	var returns []pending
	for a := range s.accounts.values() {
		if l := a.lease.Load(); l != nil {
			unspent, _ := l.close()
			returns = append(returns, s.giveBack(l, unspent))
		}
	}
	for _, sent := range returns {
		<-sent.done()
	}
}
