package admit

import (
	"context"
	"time"

	"github.com/sluice/sluice"
)

// refuseIfLate turns an allowed decision into a refusal if its Delay ends after the deadline of ctx.
// Otherwise an overloaded queue would stay full of requests that time out before they are served.
func refuseIfLate(ctx context.Context, decision *sluice.Decision) bool {
	deadline, ok := ctx.Deadline()
	if !ok {
		return false
	}
	excess := decision.Delay - max(0, time.Until(deadline))
	if excess <= 0 {
		return false
	}
	decision.Allowed, decision.Remaining, decision.Delay, decision.RetryAfter = false, 0, 0, excess
	return true
}

// sleep waits for the Delay, and reports false if ctx ends first. It subtracts the Delay from ResetAfter,
// because the headers are written after the sleep.
func sleep(ctx context.Context, decision *sluice.Decision) bool {
	select {
	case <-time.After(decision.Delay):
		decision.ResetAfter = max(0, decision.ResetAfter-decision.Delay)
		return true
	case <-ctx.Done():
		return false
	}
}

// RoundUp returns d in whole units, rounded up so that a client who waits that long is never early.
func RoundUp(d, unit time.Duration) int64 {
	if d <= 0 {
		return 0
	}
	return int64((d-1)/unit) + 1
}
