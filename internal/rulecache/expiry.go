package rulecache

import (
	"time"

	"github.com/sluice/sluice/internal/step"
)

// Expiry says when a key's rule must be looked up again. It is one word, so that a store can keep it beside the
// key's state: the time shifted left by one, plus 1 if the last lookup failed, and negated after a Refresh.
type Expiry int64

func newExpiry(at time.Duration, failed bool) Expiry {
	e := Expiry(min(at, 4*step.Lifetime)) << 1
	if failed {
		e++
	}
	return e
}

// At returns the time. It is never 0, and after a Refresh it is negative.
func (e Expiry) At() time.Duration { return time.Duration(e >> 1) }

func (e Expiry) refreshed() bool { return e < 0 }

func (e Expiry) withRefresh() Expiry { return min(e, -e) }

// keepUntil returns until when the rule is kept as the fallback for a lookup that fails. That is at least a TTL
// after the last lookup, so that a key in steady use always has a rule.
func (e Expiry) keepUntil(ttl time.Duration) time.Duration {
	if e = max(e, -e); e&1 != 0 {
		return e.At() + ttl
	}
	return e.At()
}
