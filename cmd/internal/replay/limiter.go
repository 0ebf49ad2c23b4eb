package replay

import (
	"slices"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/spec"
)

// maxSpan is how long a limiter is guaranteed to run correctly.
const maxSpan = int64(25 * 365 * 24 * time.Hour)

// A reusedLimiter replays one client after another through a single real Limiter.
//
// A Keyed would hold every client at once, and is inexact at its key limit. A new Limiter for each client
// would cost more than most clients' requests do. So each client's times are shifted to after the instant
// at which the previous client's state became idle. The shift is a whole number of periods, so that the
// windows end at the same points in the client's traffic.
type reusedLimiter struct {
	rule    sluice.Rule
	period  int64 // the unit of a shift; 0 if times cannot be shifted
	delays  bool
	limiter *sluice.Limiter

	now, shift int64 // the limiter's clock, and how far that is ahead of the client's
	builtAt    int64 // the clock when the limiter was built
	idleAt     int64 // the clock when its state becomes idle
}

func newReusedLimiter(rule sluice.Rule) (*reusedLimiter, error) {
	if err := sluice.Validate(rule); err != nil {
		return nil, err
	}
	members, _ := ratedMembers(rule)
	delays := slices.ContainsFunc(members, func(m spec.Spec) bool { return m.Kind.Delays })
	return &reusedLimiter{rule: rule, period: commonPeriod(members), delays: delays}, nil
}

// begin prepares the limiter for a client with these times.
func (l *reusedLimiter) begin(times []int64) {
	first, last := times[0], times[len(times)-1]
	if l.limiter != nil && l.period != 0 && l.idleAt-l.builtAt < maxSpan {
		l.shift = (l.idleAt - first) / l.period * l.period
		if first+l.shift < l.idleAt {
			l.shift += l.period
		}
		if first+l.shift-l.builtAt <= maxSpan-(last-first) {
			return
		}
	}
	l.now, l.builtAt, l.shift = first, first, 0
	// The rule is known to be valid.
	l.limiter = sluice.Must(sluice.New(l.rule, sluice.WithClock(func() time.Time { return time.Unix(0, l.now) })))
}

// take makes one request. Set last for a client's last request, so that idleAt is recorded.
func (l *reusedLimiter) take(at int64, last bool) (allowed bool, delay time.Duration) {
	l.now = at + l.shift
	if !last && !l.delays {
		return l.limiter.Allow(), 0
	}
	d := l.limiter.Take(1)
	l.idleAt = l.now + min(int64(d.ResetAfter), maxSpan)
	return d.Allowed, d.Delay
}

// allowsAll reports whether none of a client's requests is refused.
func (l *reusedLimiter) allowsAll(times []int64) bool {
	l.begin(times)
	for i, at := range times {
		if allowed, _ := l.take(at, i == len(times)-1); !allowed {
			l.take(at, true) // a refusal changes no state, so repeating it only records idleAt
			return false
		}
	}
	return true
}
