package redislimit

import (
	"math"
	"time"

	"github.com/sluice/sluice"
)

// reading is a reply as it stands some time after it came.
type reading struct {
	reply
	passed int64 // microseconds of the key's own time since the reply
	stands int64 // microseconds for which that time still stands still

	// larger says that the request costs more than the one that was answered.
	larger bool
}

func (r reply) after(elapsed time.Duration) reading {
	if r == "" {
		return reading{}
	}
	passed := elapsed.Microseconds() - r.lag()
	return reading{reply: r, passed: max(passed, 0), stands: max(-passed, 0)}
}

// duration turns a wait on the key's time into one on the caller's.
func (r reading) duration(micros int64) time.Duration {
	if micros <= 0 {
		return 0
	}
	return time.Duration(micros+r.stands) * time.Microsecond
}

// decide builds the Decision on a request. The reading includes its charge if charged is set.
func (p *plan) decide(req *request, r reading, charged bool) sluice.Decision {
	whole := sluice.Decision{Remaining: math.MaxInt64, Rule: p.members[0].rule}
	index := 0
	for i := range p.members {
		m := &p.members[i]
		d := m.decide(req, r, index, charged)
		if d.RetryAfter > whole.RetryAfter || (whole.RetryAfter == 0 && d.Remaining < whole.Remaining) {
			whole.Rule = m.rule
		}
		whole.Remaining = min(whole.Remaining, d.Remaining)
		whole.Delay = max(whole.Delay, d.Delay)
		whole.RetryAfter = max(whole.RetryAfter, d.RetryAfter)
		whole.ResetAfter = max(whole.ResetAfter, d.ResetAfter)
		if m.kind != stateless {
			index++
		}
	}
	if whole.Allowed = whole.RetryAfter == 0; !whole.Allowed {
		whole.Delay = 0
	}
	return whole
}

// decide gives one member's numbers. It refuses by a RetryAfter.
func (m *member) decide(req *request, r reading, index int, charged bool) sluice.Decision {
	d := sluice.Decision{Remaining: m.capacity}
	var wait int64
	switch {
	case m.kind == stateless:
	case m.isBucket():
		debt := r.debt(index)
		if debt.whole -= r.passed; debt.whole < 0 {
			debt = span{}
		}
		d.Remaining, d.ResetAfter = max(m.capacity-m.units(debt), 0), r.duration(debt.roundedUp())
		if req.n <= 0 || (charged && m.kind == tokenBucket) {
			break
		}
		cost := m.cost(req.n)
		if charged {
			debt = m.minus(debt, cost)
		}
		wait = m.minus(debt, req.room(m, cost)).roundedUp()
		if m.kind == leakyBucket {
			d.Delay = r.duration(debt.roundedUp())
		}
	default:
		d.Remaining, d.ResetAfter = max(m.capacity-r.used(index), 0), r.duration(r.drained(index)-r.passed)
		wait = r.wait(index) - r.passed
		if r.larger && req.n > d.Remaining {
			wait = r.drained(index) - r.passed // exact for a FixedWindow, and otherwise long enough
		}
	}

	if req.n < 0 || req.n > m.capacity {
		d.RetryAfter = sluice.Never
	} else if !charged {
		d.RetryAfter = r.duration(wait)
	}
	return d
}

// waited returns how long a caller has to wait for n units that were charged whether they fitted or not.
func (p *plan) waited(n int64, r reading) (longest time.Duration) {
	index := 0
	for i := range p.members {
		switch m := &p.members[i]; {
		case m.kind == stateless:
			continue
		case m.kind == tokenBucket: // from the debt, which may have saturated
			longest = max(longest, r.duration(m.minus(r.debt(index), m.full).roundedUp()))
		case m.kind != leakyBucket && n > m.capacity:
			return sluice.Never
		default:
			longest = max(longest, r.duration(r.wait(index)))
		}
		index++
	}
	return longest
}
