package redislimit

import (
	"math/bits"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// hotCalls is how many calls a key must see in one leaseTerm before it is worth a lease.
	hotCalls = 16

	// A lease is at most Burst/leaseShare.
	leaseShare = 8
)

// An account is one key's lease, and the demand that sizes the next.
//
// Spending loads the pointer and takes no lock. The mutex is for calls that are on their way to Redis
// anyway, and is never held across one. Only one call at a time renews, and it closes the old lease
// before it asks for the new, so a key has at most one open lease in a process.
type account struct {
	lease atomic.Pointer[lease]

	mu              sync.Mutex
	renewal         chan struct{} // set while one is under way, and closed at its end
	unclaimed       int64         // of the units that it asks for, those that no caller is waiting for
	began           time.Duration // the current period
	current, before demand
}

type demand struct{ calls, units int64 }

// turn moves to the period that holds now.
func (a *account) turn(now time.Duration) {
	switch age := now - a.began; {
	case age >= 2*leaseTerm:
		a.began, a.current, a.before = now, demand{}, demand{}
	case age >= leaseTerm:
		a.began, a.current, a.before = a.began+leaseTerm, demand{}, a.current
	}
}

func (d *demand) add(calls, units int64) {
	d.calls, d.units = d.calls+calls, min(d.units+units, huge)
}

// offer is what an account makes of a request.
type offer struct {
	hot       bool
	doublings uint8 // how often Redis may double the request for a new lease; if not 0, the caller must renew

	// again, if set, is closed when a new lease may serve the request.
	again <-chan struct{}

	// The lease that was closed to make way, whose unspent units the caller must give back.
	old     *lease
	unspent int64
}

// ask takes a request that the lease could not serve. Unless it is told to try again, which only a
// patient one is, the request goes to Redis.
func (a *account) ask(p *plan, n int64, now time.Duration, patient bool) (o offer) {
	a.mu.Lock()
	defer a.mu.Unlock()
	most, old := p.capacity/leaseShare, a.lease.Load()
	justRenewed := old.covers(p, now) && old.left.Load() >= n
	switch {
	case patient && justRenewed:
		return offer{again: closedChannel}
	case patient && a.renewal != nil && a.unclaimed >= n:
		a.unclaimed -= n
		return offer{again: a.renewal}
	}

	a.turn(now)
	a.current.add(1, n)
	mayRenew := a.renewal == nil && !justRenewed && n <= most
	if mayRenew && old != nil {
		o.old, o.unspent = old, a.settle(old)
	}
	o.hot = n <= most && max(a.current.calls, a.before.calls) >= hotCalls
	if mayRenew && o.hot {
		// d doublings lease (2^d - 1)·n units, beside the request's own n.
		wanted := min(max(a.current.units, a.before.units), most)
		o.doublings = uint8(bits.Len64(uint64(wanted/n+1)) - 1) //nolint:gosec // Both are positive.
		a.renewal, a.unclaimed = make(chan struct{}), n<<o.doublings-n
	}
	return o
}

// renewed ends a renewal, with the lease that it won or nil.
func (a *account) renewed(won *lease) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.lease.Store(won)
	close(a.renewal)
	a.renewal = nil
}

// retire closes a lease, and returns its unspent units.
func (a *account) retire(l *lease, now time.Duration) int64 {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.turn(now)
	return a.settle(l)
}

// settle closes a lease, and counts what was spent of it as demand.
func (a *account) settle(l *lease) int64 {
	unspent, first := l.close()
	if first {
		spent := l.granted - unspent
		a.current.add(spent/l.unit, spent)
	}
	return unspent
}
