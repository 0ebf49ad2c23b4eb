package sluice

import "time"

const (
	// maxLag is the most oversleep that waiters make up.
	maxLag = 10 * time.Millisecond

	// A lag under minLag is not worth keeping a queue for.
	minLag = time.Microsecond

	// A key that nobody has waited on for idleGap is idle, and idle time earns nothing.
	idleGap = 2 * time.Millisecond
)

// pace makes up for late timers. Go's wake about 1 ms late, and a bucket with a small burst would lose
// all that it regained meanwhile. So the next waiter books as of the time at which it would have come,
// had the last one woken on time.
type pace struct {
	plan     *plan         // nil if there is nothing to make up
	due      time.Duration // when the last waiter should have gone
	left     time.Duration // when it did
	caughtUp bool          // the current waiter found room without going back in time for it
}

func (p *pace) behind() bool { return p.left-p.due >= minLag }

// start returns the time as of which a waiter books.
func (p *pace) start(current *plan, now time.Duration, queued bool) time.Duration {
	var lag time.Duration
	switch {
	case p.plan != current:
	case queued:
		lag = now - p.due
	case now-p.left <= idleGap:
		lag = p.left - p.due
	}
	// Before the floor the key may have owed something that its store has since forgotten.
	return max(now-min(max(lag, 0), maxLag), min(current.clock.Floor(), now))
}

func (p *pace) booked(start, due time.Duration) { p.caughtUp = due == start }

// served records how late a waiter went. Callers who come slower than the rate would carry the lag for
// ever, so it halves whenever one of them had no need of it.
func (p *pace) served(current *plan, due, now time.Duration) {
	if p.caughtUp {
		due += (now - due) / 2
	}
	*p = pace{plan: current, due: due, left: now}
}
