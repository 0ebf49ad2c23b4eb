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
func (s *store) fromLease(p *plan, id string, req *request, now time.Duration, d *sluice.Decision, paid *receipt) bool {
	l := s.leaseOf(p, id, now)
	if l == nil {
		return false
	}
	left := l.left.Load()
	ok := left >= req.n
	if req.verb == verbTake {
		left, ok = l.spend(req.n)
	}
	if !ok {
		return false
	}
	// Other machines have gone on taking, so the bucket is not credited with the time since.
	d.Allowed, d.Remaining, d.ResetAfter, d.Rule = true, l.remaining+left, l.resetAfter, p.members[0].rule
	paid.reply, paid.lease = l.reply, l
	return true
}

// askAccount is for a take that found no lease to serve it. It returns the key's account if the caller
// must renew it.
func (s *store) askAccount(p *plan, id string, n int64, now time.Duration, patient bool) (offer, *account) {
	// The account must outlive the call and the lease that it may win.
	a := s.accounts.hold(s.accounts.setOf(id), id, now, now+s.link.timeout+2*leaseTerm)
	if a == nil {
		return offer{}, nil
	}
	o := a.ask(p, n, now, patient)
	s.giveBack(o.old, o.unspent)
	if o.doublings == 0 {
		return o, nil
	}
	return o, a
}

// paused returns a reply that refuses n for a pause at least, if the bucket is nearly dry. Asking for a
// hot key's units as they come would cost a call for every few; after a pause there are enough to lease.
// The pause is too short for the bucket to overflow, so no unit is lost.
func paused(p *plan, n int64, answer reply) (_ reply, dry bool) {
	m := &p.members[0]
	pause := min(leaseTerm.Microseconds()/10, m.full.whole/(2*leaseShare))
	cost := m.cost(n)
	room, debt := m.minus(m.full, cost), answer.debt(0)
	if gathersSeveral := 2*cost.whole < pause; !gathersSeveral || debt.whole <= room.whole-pause {
		return answer, false
	}
	if debt.whole < room.whole+pause {
		answer = answer.withDebt(span{room.whole + pause, room.part})
	}
	return answer, true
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
