package script

import (
	"cmp"
	"slices"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/intmath"
)

// Past exactCharges live charges, a window's expiries are rounded up to one of this many parts of its Per, which
// bounds a key's memory.
const (
	exactCharges = 16
	partsOfPer   = 32
)

// Estimate is what one machine supposes a key's state in Redis to be, and decides by during an outage. It starts
// from the last reply. Each charge of the machine's own then counts once for every machine, as if all did the
// same, which gives each its share. Every window but a fixed one is estimated as a log.
//
// It is not safe for concurrent use.
type Estimate struct {
	rule     *Rule
	heard    Reply
	cost     int64 // of the request that was answered with it
	offset   int64 // the server's clock less the local one, in microseconds
	machines int64

	// The rest is set once the machine decides for the key by itself.
	members []estimated // one for each of the rule's
	at      int64       // when they were last advanced, on the server's clock
	own     int64       // units charged here, less refunds, that the last reply does not count
	unsent  int64       // those of them that have yet to be sent to Redis
	sharing bool        // whether the machine has made a charge that still stands, even if the last reply counts it
}

type estimated struct {
	debt    span     // of a bucket
	unsent  int64    // of a bucket
	charges []charge // of a window, by expiry
}

type charge struct{ expires, heard, own, unsent int64 }

// NewEstimate returns the estimate of a key that has never been heard of.
func NewEstimate(rule *Rule, offset int64) Estimate {
	return Estimate{rule: rule, offset: offset, machines: 1}
}

// Offset returns the server's clock less the local one, in microseconds, as of the last reply.
func (e *Estimate) Offset() int64 { return e.offset }

// Rule returns the rule that the estimate is under.
func (e *Estimate) Rule() *Rule { return e.rule }

// Hear starts the estimate anew from the reply to a request of that cost. It keeps the unsent charges.
func (e *Estimate) Hear(rule *Rule, reply Reply, cost int64, now time.Duration) {
	if e.unsent > 0 {
		e.Advance(rule, e.machines, now)
	}
	old := *e
	*e = Estimate{rule: rule, heard: reply, cost: cost, machines: old.machines, offset: reply.now() - reply.lag() - now.Microseconds()}
	if old.unsent == 0 {
		return
	}
	e.Advance(rule, old.machines, now)
	e.own, e.unsent, e.sharing = old.unsent, old.unsent, true
	for i, was := range old.members {
		e.add(i, charge{own: was.unsent, unsent: was.unsent})
		for _, c := range was.charges {
			e.add(i, charge{expires: c.expires - old.at + e.at, own: c.unsent, unsent: c.unsent})
		}
	}
}

// HearLate is Hear during an outage, when Redis knows little of what the other machines have admitted. So the
// reply never adds to this machine's share.
func (e *Estimate) HearLate(rule *Rule, reply Reply, cost int64, now time.Duration) {
	if e.sharing {
		e.Advance(rule, e.machines, now)
	}
	heard := *e
	if heard.Hear(rule, reply, cost, now); e.sharing {
		before, _ := e.Left(now)
		if after, _ := heard.Left(now); after >= before {
			return
		}
		heard.sharing = true
	}
	*e = heard
}

// Advance brings the estimate to the present time, rule and number of machines. Call it before any method below.
func (e *Estimate) Advance(rule *Rule, machines int64, now time.Duration) {
	if e.members == nil {
		e.start()
	}
	passed := max(now.Microseconds()+e.offset-e.at, 0)
	e.at, e.machines = e.at+passed, machines
	for i := range e.members {
		m, s := &e.rule.members[i], &e.members[i]
		s.charges = slices.DeleteFunc(s.charges, func(c charge) bool { return c.expires <= e.at })
		if m.Kind.Bucket {
			s.debt = m.less(s.debt, span{whole: passed})
			s.unsent = min(s.unsent, (m.units(s.debt)+machines-1)/machines)
		}
	}
	if !slices.EqualFunc(rule.members, e.rule.members, func(a, b member) bool { return a.Spec == b.Spec }) {
		e.convert(rule)
	}
	e.rule = rule
}

// start reads the last reply. Of a window it tells when one more unit fits, when the request's cost does, and when
// the key is idle. Each unit is taken to count until the next of those times, which is never too soon.
func (e *Estimate) start() {
	e.members = make([]estimated, len(e.rule.members))
	if e.heard == "" {
		return
	}
	r := e.heard
	e.at = r.now()
	for i := range e.members {
		switch m := &e.rule.members[i]; {
		case m.Kind.Bucket:
			e.members[i].debt = r.debt(m)
		case !m.Kind.Stateless():
			used := r.used(m)
			expire := func(after, level int64) {
				if after > 0 && level < used {
					e.add(i, charge{expires: e.at + after, heard: used - level})
					used = level
				}
			}
			expire(r.moreAfter(m), min(used, m.Capacity)-1)
			if !r.Granted() {
				expire(r.wait(m), max(m.Capacity-e.cost, 0))
			}
			expire(r.untilIdle(m), 0)
		}
	}
}

// convert carries the estimate over to another rule. Each member takes the charges of the old one of its kind and
// Per, or else starts with what the most used of them holds.
func (e *Estimate) convert(rule *Rule) {
	old := *e
	e.rule, e.members = rule, make([]estimated, len(rule.members))
	for i := range rule.members {
		m, from := &rule.members[i], 0
		for j, was := range old.rule.members {
			if was.Kind == m.Kind && was.Per == m.Per {
				from = j
				break
			}
			if old.used(j) > old.used(from) {
				from = j
			}
		}
		if was := &old.rule.members[from]; was.Kind == m.Kind && was.Per == m.Per && !m.Kind.Bucket {
			e.members[i].charges = slices.Clone(old.members[from].charges)
		} else if !m.Kind.Stateless() {
			unsent := old.members[from].unsent
			for _, c := range old.members[from].charges {
				unsent += c.unsent
			}
			heard := max(min(old.used(from), m.Capacity)-e.forAll(unsent), 0)
			e.add(i, charge{expires: m.expiry(e.at), heard: heard, own: unsent, unsent: unsent})
		}
	}
}

// forAll returns what n units of this machine's count as.
func (e *Estimate) forAll(n int64) int64 {
	return int64(min(intmath.Floor(uint64(n), uint64(e.machines), 1), MaxNumber))
}

func (e *Estimate) used(i int) (used int64) {
	if m := &e.rule.members[i]; m.Kind.Bucket {
		return m.units(e.members[i].debt)
	}
	for _, c := range e.members[i].charges {
		used += c.heard + e.forAll(c.own)
	}
	return used
}

// expiry returns when a charge to a window stops counting.
func (m *member) expiry(at int64) int64 {
	left := m.per
	if m.Kind.ResetsAtOnce {
		_, gone := intmath.DivMod(uint64(at), uint64(m.scale), uint64(m.per))
		left -= int64(gone)
	}
	return at + (left+m.scale-1)/m.scale
}

func (e *Estimate) add(i int, c charge) {
	m, s := &e.rule.members[i], &e.members[i]
	switch {
	case c.heard+c.own == 0 || m.Kind.Stateless():
		return
	case m.Kind.Bucket:
		cost := m.cost(c.heard + e.forAll(c.own))
		s.debt, s.unsent = m.minus(s.debt, span{-cost.whole - 1, m.parts() - cost.part}), s.unsent+c.unsent
		s.debt.whole = min(s.debt.whole, MaxNumber)
		return
	case len(s.charges) >= exactCharges && !m.Kind.ResetsAtOnce:
		part := m.per/m.scale/partsOfPer + 1
		c.expires += part - 1 - (c.expires+part-1)%part
	}
	place, found := s.find(c.expires)
	if !found {
		s.charges = slices.Insert(s.charges, place, charge{expires: c.expires})
	}
	sum := &s.charges[place]
	sum.heard, sum.own, sum.unsent = sum.heard+c.heard, min(sum.own+c.own, m.Capacity), min(sum.unsent+c.unsent, m.Capacity)
}

func (s *estimated) find(expires int64) (place int, found bool) {
	return slices.BinarySearchFunc(s.charges, expires, func(c charge, expires int64) int { return cmp.Compare(c.expires, expires) })
}

// reply returns what the script would answer to a peek, were the estimate its state.
func (e *Estimate) reply(req *Request) Reply {
	b := appendNumbers(make([]byte, 5, replyPrefixSize+e.rule.stored*memberReplySize), e.at, 0)
	for i, s := range e.members {
		switch m := &e.rule.members[i]; {
		case m.Kind.Bucket:
			b = appendNumbers(b, s.debt.whole, s.debt.part, s.debt.roundedUp(), 0)
		case !m.Kind.Stateless():
			used := e.used(i)
			until := func(level int64) (wait int64) {
				for left, j := used, 0; left > max(level, 0); j++ {
					left, wait = left-s.charges[j].heard-e.forAll(s.charges[j].own), s.charges[j].expires-e.at
				}
				return wait
			}
			b = appendNumbers(b, used, until(0), until(m.Capacity-req.N)*min(req.N, 1), until(min(used, m.Capacity)-1))
		}
	}
	return Reply(b)
}

// Decide answers a take or a peek. A machine's first request need only fit what is left of the whole rule, even if
// that takes its share into debt. sent says that the request may also have reached Redis.
func (e *Estimate) Decide(req *Request, sent bool) sluice.Decision {
	need := *req
	if e.sharing && e.rule.Fits(req.N) {
		need.N = min(e.forAll(req.N), e.rule.Capacity)
	}
	d := e.rule.Decide(&need, e.reply(&need), false)
	if delay := d.Delay; d.Allowed && req.Verb == Take {
		e.Charge(req.N, sent)
		d = e.rule.Decide(&Request{}, e.reply(&Request{}), false)
		d.Delay = delay
	}
	if d.Remaining < e.rule.Capacity && e.sharing || d.Remaining >= e.machines {
		d.Remaining /= e.machines
	} else {
		d.Remaining = min(d.Remaining, 1)
	}
	return d
}

// Charge charges n units whether they fit or not, and returns how long the caller would have had to wait.
func (e *Estimate) Charge(n int64, sent bool) time.Duration {
	need := Request{N: min(e.forAll(n), e.rule.Capacity)}
	if !e.sharing {
		need.N = n
	}
	before := e.reply(&need)
	c := charge{own: min(n, MaxNumber)}
	if !sent {
		c.unsent = c.own
	}
	e.own, e.unsent, e.sharing = min(e.own+c.own, MaxNumber), min(e.unsent+c.unsent, MaxNumber), e.sharing || n > 0
	for i := range e.members {
		if m := &e.rule.members[i]; !m.Kind.Stateless() {
			c.expires = m.expiry(e.at)
			e.add(i, c)
		}
	}
	return e.rule.chargeWait(n, before, e.reply(&Request{}))
}

// GiveBack returns n units of a charge of took units that was made at the given time, as far as that still counts.
// It returns how many of them it did not find among the unsent ones.
func (e *Estimate) GiveBack(n, took int64, charged time.Duration) (sent int64) {
	at, own, unsent := min(charged.Microseconds()+e.offset, e.at), min(n, e.own), min(n, e.unsent)
	e.own, e.unsent, e.sharing = e.own-own, e.unsent-unsent, e.own > own
	for i := range e.members {
		switch m, s := &e.rule.members[i], &e.members[i]; {
		case m.Kind.Bucket:
			held := m.less(m.cost(max(e.forAll(took), n)), span{whole: e.at - at})
			back := m.cost(e.forAll(own) + min(n-own, MaxNumber))
			s.debt, s.unsent = m.less(s.debt, m.minus(back, m.less(back, held))), max(s.unsent-unsent, 0)
		case !m.Kind.Stateless() && m.expiry(at) > e.at:
			place, _ := s.find(m.expiry(at))
			for j, left := min(place, len(s.charges)-1), n; j >= 0 && left > 0; j-- {
				c := &s.charges[j]
				own := min(left, c.own)
				heard := min(left-own, c.heard)
				c.own, c.unsent, c.heard, left = c.own-own, max(c.unsent-own, 0), c.heard-heard, left-own-heard
			}
		}
	}
	return n - unsent
}

// Unsent reports whether there are charges for [Estimate.LateCharges].
func (e *Estimate) Unsent() bool { return e.unsent > 0 }

// LateCharges returns the requests that charge Redis what the estimate still holds of its unsent charges, each
// at its own time. They count as sent from then on.
func (e *Estimate) LateCharges() (requests []Request) {
	for i := range e.members {
		m, s := &e.rule.members[i], &e.members[i]
		send := func(unsent *int64, at int64) {
			if *unsent > 0 {
				requests = append(requests, Request{Verb: LateCharge, N: *unsent, member: uint8(m.index), at: at})
				*unsent = 0
			}
		}
		send(&s.unsent, e.at)
		for j := range s.charges {
			if c := &s.charges[j]; m.Kind.ResetsAtOnce {
				send(&c.unsent, e.at)
			} else {
				send(&c.unsent, c.expires-m.expiry(0))
			}
		}
	}
	e.unsent = 0
	return requests
}

// LateRefund returns the request for a refund that was due at the given time.
func (e *Estimate) LateRefund(n int64, due time.Duration) Request {
	return Request{Verb: lateRefund, N: n, at: due.Microseconds() + e.offset}
}

// Left returns how much of the key's capacity is unused, and whether the key is idle. It needs no Advance.
func (e *Estimate) Left(now time.Duration) (fraction float64, idle bool) {
	reply := e.heard
	if e.members != nil || reply == "" {
		e.Advance(e.rule, e.machines, now)
		reply = e.reply(&Request{})
	}
	age := time.Duration(now.Microseconds()+e.offset-reply.now()+reply.lag()) * time.Microsecond
	d := e.rule.Predict(&Request{}, reply, max(age, 0), false)
	return float64(d.Remaining) / float64(max(e.rule.Capacity, 1)), d.ResetAfter == 0
}
