package redislimit

import (
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/word"
)

// A lease is units of a TokenBucket that Redis has been paid for, and that this process may spend.
//
// Layout: one word, left, which is the units unspent, or leaseClosed. All else is immutable.
// Invariant: spent + left + what close returned = granted. Redis charged the whole grant before the
// lease was published, so no unit passes unpaid, and none is both spent and given back.
// A spend or a put-back takes effect at its CAS, and close at its swap. Closed is final.
// ABA cannot harm: left may return to an earlier value by a put-back, but a CAS depends on nothing
// but that value, and a word belongs to one lease for ever.
type lease struct {
	plan     *plan
	id       string
	reply    reply // to the charge that bought it
	granted  int64
	unit     int64 // the n of the request that bought it
	received time.Duration

	// How the bucket stood after the grant.
	remaining  int64
	resetAfter time.Duration

	_    [64]byte // the fields above stay in every core's cache while left moves between them
	left atomic.Int64
}

const (
	leaseClosed = -1

	// leaseTerm is how long a lease may be spent, and the period over which demand is counted.
	leaseTerm = 100 * time.Millisecond
)

// covers reports whether the lease is in force for the plan.
func (l *lease) covers(p *plan, now time.Duration) bool {
	return l != nil && now-l.received < leaseTerm && l.plan.sameAs(p)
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
