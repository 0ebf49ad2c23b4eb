package sluice

import (
	"time"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/step"
)

// Decision is a limiter's whole answer to one request.
type Decision struct {
	Allowed bool

	// Degraded is set if the store's failure policy answered, not the shared state. A store in memory never sets it.
	Degraded bool

	// Remaining is how many more Take(1) would pass right now.
	Remaining int64

	// Delay is set when a LeakyBucket allows the request: wait this long before going ahead.
	Delay time.Duration

	// RetryAfter is set on a refusal: the same request passes after exactly this long, if nothing
	// else is charged. It is [Never] if the request cannot fit.
	RetryAfter time.Duration

	// ResetAfter is the time until the state is the same as new.
	ResetAfter time.Duration

	// MoreAfter is the time until Rule has one more unit than it has now, if nothing else is charged. It is 0 if
	// Rule has its whole capacity.
	MoreAfter time.Duration

	// Rule is the rule that decided. For [All] it is the tightest member: the one with the longest
	// RetryAfter if refused, else the least Remaining, else the first.
	Rule Rule
}

// set fills in a zero Decision from a call that was decided. Call it on a named result: copying a Decision
// that has just been written field by field stalls the CPU for as long as the decision took.
func (d *Decision) set(outcome step.Outcome, call *engine.Call) {
	d.Remaining, d.ResetAfter, d.MoreAfter, d.Rule = call.Remaining, call.ResetAfter, call.MoreAfter, *call.By.Rule.(*Rule)
	if outcome == step.Admitted {
		d.Allowed, d.Delay = true, call.Wait
	} else {
		d.RetryAfter = call.Wait
	}
}
