package script

import (
	"cmp"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/step"
)

// agedReply is a reply as it stands some time after it came.
type agedReply struct {
	Reply
	passed int64 // microseconds of the key's own time since the reply
	lag    int64 // microseconds for which the key's time has yet to stand still
}

func (r Reply) aged(age time.Duration) agedReply {
	if r == "" {
		return agedReply{}
	}
	passed := age.Microseconds() - r.lag()
	return agedReply{Reply: r, passed: max(passed, 0), lag: max(-passed, 0)}
}

// duration turns a wait in the key's time into one in the caller's.
func (r *agedReply) duration(micros int64) time.Duration {
	if micros <= 0 {
		return 0
	}
	return time.Duration(micros+r.lag) * time.Microsecond
}

// Decide returns the Decision on a request, from a reply that has just come. charged says that the reply
// includes the request's own charge. A rule that is not Stateful needs no reply.
func (r *Rule) Decide(req *Request, reply Reply, charged bool) sluice.Decision {
	return r.decide(req, new(reply.aged(0)), charged, false)
}

// Predict returns the Decision on a request, from an earlier reply and as if nothing had been charged
// since. larger says that the request costs more than the one that Redis answered.
func (r *Rule) Predict(req *Request, reply Reply, age time.Duration, larger bool) sluice.Decision {
	return r.decide(req, new(reply.aged(age)), false, larger)
}

func (r *Rule) decide(req *Request, reply *agedReply, charged, larger bool) sluice.Decision {
	var tally step.Tally
	for i := range r.members {
		remaining, delay, retryAfter, resetAfter, moreAfter := r.members[i].decide(req, reply, charged, larger)
		tally.Add(i, retryAfter > 0, remaining, cmp.Or(retryAfter, delay), resetAfter, moreAfter)
	}
	d := sluice.Decision{Remaining: tally.Remaining, ResetAfter: tally.ResetAfter, MoreAfter: tally.MoreAfter, Rule: r.members[tally.Tightest].rule}
	if tally.Refused {
		d.RetryAfter = tally.Wait
	} else {
		d.Allowed, d.Delay = true, tally.Wait
	}
	return d
}

// decide returns one member's answer. It refuses if retryAfter is not 0.
func (m *member) decide(req *Request, r *agedReply, charged, larger bool) (remaining int64, delay, retryAfter, resetAfter, moreAfter time.Duration) {
	var wait int64
	switch {
	case m.Kind.Stateless():
		remaining = m.Capacity
	case m.Kind.Bucket:
		debt := m.less(r.debt(m), span{whole: r.passed})
		remaining, resetAfter = max(m.Capacity-m.units(debt), 0), r.duration(debt.roundedUp())
		if remaining < m.Capacity {
			moreAfter = r.duration(m.minus(debt, m.cost(m.Capacity-remaining-1)).roundedUp())
		}
		if req.N <= 0 || (charged && !m.Kind.Delays) {
			break
		}
		cost := m.cost(req.N)
		if charged {
			debt = m.minus(debt, cost)
		}
		wait = m.minus(debt, m.room(req, cost)).roundedUp()
		if m.Kind.Delays {
			delay = r.duration(debt.roundedUp())
		}
	default:
		remaining, resetAfter = max(m.Capacity-r.used(m), 0), r.duration(r.untilIdle(m)-r.passed)
		wait, moreAfter = r.wait(m)-r.passed, r.duration(r.moreAfter(m)-r.passed)
		if moreAfter == 0 && remaining < m.Capacity {
			moreAfter = r.duration(wait) // The reply is too old to say more.
		}
		if larger && req.N > remaining {
			wait = r.untilIdle(m) - r.passed // exact for a FixedWindow, and otherwise long enough
		}
	}

	if req.N < 0 || req.N > m.Capacity {
		retryAfter = sluice.Never
	} else if !charged {
		retryAfter = r.duration(wait)
	}
	return remaining, delay, retryAfter, resetAfter, moreAfter
}

// ChargeWait returns how long a caller has to wait for n units that were charged whether they fitted or not.
func (r *Rule) ChargeWait(n int64, reply Reply) time.Duration { return r.chargeWait(n, reply, reply) }

// chargeWait reads the waits from one reply, and the state after the charge from another.
func (r *Rule) chargeWait(n int64, reply, after Reply) time.Duration {
	var longest int64
	for i := range r.members {
		switch m := &r.members[i]; {
		case m.Kind.Stateless():
		case m.Kind.Bucket && !m.Kind.Delays: // from the debt, which may have saturated
			longest = max(longest, m.minus(after.debt(m), m.full).roundedUp())
		case !m.Kind.Bucket && n > m.Capacity:
			return sluice.Never
		default:
			longest = max(longest, reply.wait(m))
		}
	}
	return new(reply.aged(0)).duration(longest)
}

// BookedWait returns how long after a granted take its units are due, under a rule that IsBucket.
func (r *Rule) BookedWait(reply Reply) time.Duration {
	return new(reply.aged(0)).duration(reply.wait(&r.members[0]))
}

// Postpone is for a rule that IsTokenBucket. It reports whether the bucket holds less than n units and
// pause's worth of refill. If so, it returns a reply that refuses n for at least pause.
func (r *Rule) Postpone(n int64, reply Reply, pause time.Duration) (_ Reply, nearlyEmpty bool) {
	m := &r.members[0]
	room, debt, micros := m.minus(m.full, m.cost(n)), reply.debt(m), pause.Microseconds()
	if debt.whole <= room.whole-micros {
		return reply, false
	}
	if debt.whole < room.whole+micros {
		reply = reply[:replyPrefixSize] + Reply(appendNumbers(nil, room.whole+micros, room.part, reply.wait(m), 0))
	}
	return reply, true
}
