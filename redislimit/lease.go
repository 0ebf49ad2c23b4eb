package redislimit

import (
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/word"
	"github.com/sluice/sluice/redislimit/internal/script"
)

// A lease is units of a TokenBucket that were charged in Redis in advance, and that this process may spend.
//
// Layout: one word, left, which is the units unspent, or leaseClosed. All else is immutable.
// Invariant: spent + left + what close returned = granted. Redis charged the whole grant before the
// lease was published, so no unit passes uncharged, and none is both spent and given back.
// A spend or a put-back takes effect at its CAS, and close at its swap. Closed is final.
// ABA does no harm: left may return to an earlier value by a put-back, but a CAS depends on nothing
// but that value, and a word belongs to one lease for ever.
type lease struct {
	charge   call // the take that Redis doubled to make the lease
	granted  int64
	received time.Duration

	// The bucket's state after the grant.
	remaining             int64
	resetAfter, moreAfter time.Duration

	_    [64]byte // the fields above stay in every core's cache while left moves between them
	left atomic.Int64
}

const (
	leaseClosed = -1

	// leaseTerm is how long a lease may be spent, and the period over which demand is counted.
	leaseTerm = 100 * time.Millisecond
)

// valid reports whether the lease, which may be nil, can be spent under the rule.
func (l *lease) valid(rule *script.Rule, now time.Duration) bool {
	return l != nil && now-l.received < leaseTerm && l.charge.rule.Same(rule)
}

// spend takes n units, which is positive, and returns how many are left.
func (l *lease) spend(n int64) (left int64, ok bool) {
	for losses := 1; ; losses++ {
		left = l.left.Load()
		if left < n {
			return 0, false
		}
		if l.left.CompareAndSwap(left, left-n) {
			return left - n, true
		}
		word.Backoff(losses)
	}
}

// putBack returns n spent units, unless the lease is closed.
func (l *lease) putBack(n int64) bool {
	for {
		left := l.left.Load()
		if left == leaseClosed {
			return false
		}
		if l.left.CompareAndSwap(left, left+n) {
			return true
		}
	}
}

// close returns the unspent units to its first caller alone.
func (l *lease) close() (unspent int64, first bool) {
	left := l.left.Swap(leaseClosed)
	return max(left, 0), left != leaseClosed
}
