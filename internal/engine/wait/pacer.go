package wait

import (
	"time"

	"github.com/sluice/sluice/internal/engine"
)

const (
	// maxLag is the most lateness that the pacer makes up for.
	maxLag = 10 * time.Millisecond

	// A lag under minLag is not worth keeping an empty queue for.
	minLag = time.Microsecond

	// After this long with no waiter, the lag is forgotten. A pause must not build up a burst.
	maxPause = 2 * time.Millisecond
)

// pacer makes up for late timers. Go's timers fire about 1 ms late, and a bucket with a small burst would
// lose all that it regained meanwhile. So the next waiter books as of the time at which it would have
// arrived if the last one had woken on time.
type pacer struct {
	rule     *engine.Compiled // nil if there is nothing to make up
	due      time.Duration    // when the last waiter should have returned
	returned time.Duration    // when it did
	caughtUp bool             // the current waiter's booking was due at once
}

func (p *pacer) behind() bool { return p.returned-p.due >= minLag }

// start returns the time as of which a waiter books.
func (p *pacer) start(rule *engine.Compiled, now time.Duration, queued bool) time.Duration {
	var lag time.Duration
	switch {
	case p.rule != rule:
	case queued:
		lag = now - p.due
	case now-p.returned <= maxPause:
		lag = p.returned - p.due
	}
	// Before Earliest, the key may have had units in use that its store has since dropped.
	return max(now-min(max(lag, 0), maxLag), min(rule.Clock.Earliest(), now))
}

func (p *pacer) booked(start, due time.Duration) { p.caughtUp = due == start }

// served records how late a waiter returned. Callers that arrive more slowly than the rate would keep the lag
// for ever, so it halves whenever one of them did not have to wait.
func (p *pacer) served(rule *engine.Compiled, due, now time.Duration) {
	if p.caughtUp {
		due += (now - due) / 2
	}
	*p = pacer{rule: rule, due: due, returned: now}
}
