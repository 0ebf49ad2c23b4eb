package replay

import (
	"time"

	"github.com/sluice/sluice"
)

// horizon is how long a limiter is promised to run.
const horizon = int64(25 * 365 * 24 * time.Hour)

// A player puts one client after another to a real limiter.
//
// A Keyed would hold every client at once, and is inexact at its cap; a new Limiter for each client
// would cost more than most clients' requests do. So one Limiter serves them in turn. Each client's
// times are moved, by whole periods so that the windows turn where they would have, to after the
// moment at which the last client's state became the same as new.
type player struct {
	rule    sluice.Rule
	cycle   int64 // 0 if times cannot be moved
	delays  bool
	limiter *sluice.Limiter

	now, shift int64 // the limiter's clock, and how far that is ahead of the client's
	born       int64 // the clock when the limiter was built
	idleAt     int64 // the clock when its state is the same as new
}

func newPlayer(rule sluice.Rule) (*player, error) {
	if err := sluice.Validate(rule); err != nil {
		return nil, err
	}
	found, _ := members(rule)
	p := &player{rule: rule, cycle: cycle(found)}
	for _, m := range found {
		p.delays = p.delays || m.delays
	}
	return p, nil
}

// begin readies the limiter for a client with these times.
func (p *player) begin(times []int64) {
	first, last := times[0], times[len(times)-1]
	if p.limiter != nil && p.cycle != 0 && p.idleAt-p.born < horizon {
		p.shift = (p.idleAt - first) / p.cycle * p.cycle
		if first+p.shift < p.idleAt {
			p.shift += p.cycle
		}
		if first+p.shift-p.born <= horizon-(last-first) {
			return
		}
	}
	p.now, p.born, p.shift = first, first, 0
	// The rule is known to be valid.
	p.limiter = sluice.Must(sluice.New(p.rule, sluice.WithClock(func() time.Time { return time.Unix(0, p.now) })))
}

// ask makes one request. A client's last request must say so.
func (p *player) ask(at int64, last bool) (allowed bool, delay time.Duration) {
	p.now = at + p.shift
	if !last && !p.delays {
		return p.limiter.Allow(), 0
	}
	d := p.limiter.Take(1)
	p.idleAt = p.now + min(int64(d.ResetAfter), horizon)
	return d.Allowed, d.Delay
}

// untouched reports whether none of a client's requests is refused.
func (p *player) untouched(times []int64) bool {
	p.begin(times)
	for i, at := range times {
		if allowed, _ := p.ask(at, i == len(times)-1); !allowed {
			p.ask(at, true) // a refusal changes nothing, so asking again only ends the client
			return false
		}
	}
	return true
}
