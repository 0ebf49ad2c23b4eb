package admit

import (
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice"
)

// Quota is what the headers tell a client: the state of one limit, in that limit's own units. The zero
// value reports nothing.
type Quota struct {
	policy    *policy       // nil if the Quota is not known, or was read back from headers
	remaining int64         // r
	wait      time.Duration // t: until more is there, or on a refusal until the request would pass

	known   bool // remaining is set
	refused bool // this limit refused the request
	global  bool // all clients share this limit
}

// Replaces reports whether to report q in place of the Quota of an outer limiter.
func (q *Quota) Replaces(outer *Quota) bool { return q.replaces(outer, q.remaining, outer.remaining) }

// replaces is Replaces, given how much each has left in a common unit.
func (q *Quota) replaces(other *Quota, left, otherLeft int64) bool {
	switch {
	case !other.known && !other.refused:
		return true
	case q.global != other.global: // a shared limit says nothing of this client, and shows the server's load
		return other.global && (q.known || q.refused)
	case q.refused != other.refused: // even with no headers of its own, a refusal must not say that plenty is left
		return q.refused
	case !q.refused && !q.known:
		return false
	case !q.refused && left != otherLeft:
		return left < otherLeft
	}
	return q.wait > other.wait
}

// Age accounts for time that has passed since the decision.
func (q *Quota) Age(elapsed time.Duration) {
	if q.wait != sluice.Never {
		q.wait = max(q.wait-elapsed, 0)
	}
}

// reporter makes the Quotas of one Guard.
type reporter struct {
	families Headers
	maxDelay time.Duration
	wall     wallClock

	// policies is a FIFO cache. Formatting one takes about as long as the rest of the middleware, and most
	// servers have only a few rules.
	policies [16]atomic.Pointer[policy]
	added    atomic.Uint32
}

// choose sets q to the limit that refused for longest, or else to the one that has room for the fewest more
// requests like this one. It chooses a global limit only if there is no other.
func (r *reporter) choose(c *charge, q *Quota) {
	onlyGlobal := !slices.ContainsFunc(c.claims, func(claim sluice.Claim) bool { return claim.Key != globalKey })
	var fewest int64
	for i := range c.claims {
		var next Quota
		r.describe(c.claims[i].Key, &c.results[i].Decision, &next)
		requests := int64(math.MaxInt64)
		if cost := c.claims[i].N; cost > 0 {
			requests = next.remaining / cost
		}
		if next.global == onlyGlobal && next.replaces(q, requests, fewest) {
			*q, fewest = next, requests
		}
	}
}

// describe sets a zero Quota to the state of one limit.
func (r *reporter) describe(key string, d *sluice.Decision, q *Quota) {
	q.global, q.refused, q.wait = key == globalKey, !d.Allowed, d.MoreAfter
	if q.policy = r.policyOf(d.Rule); q.policy != nil {
		q.known, q.remaining = true, max(d.Remaining, q.policy.unusable)-q.policy.unusable
	}
	switch {
	case q.refused:
		q.wait = max(d.RetryAfter, 1)
	case q.wait == 0 && q.known && d.Remaining < q.policy.capacity: // a user's own Store may not set MoreAfter
		q.wait = d.ResetAfter
	}
}
