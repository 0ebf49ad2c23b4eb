package redislimit

import (
	"math/bits"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/redislimit/internal/script"
)

const (
	// hotCalls is how many calls a key must see in one leaseTerm before it is worth a lease.
	hotCalls = 16

	// A lease is at most Burst/leaseShare.
	leaseShare = 8
)

// leasedKey is one key's lease, and the demand that sizes the next.
//
// Spending loads the pointer and takes no lock. The mutex is for calls that are about to go to Redis
// anyway, and is never held across a round trip. Renewal is a singleflight, and closes the old lease
// before it asks for the new, so a key has at most one open lease in a process.
type leasedKey struct {
	lease atomic.Pointer[lease]

	mu                sync.Mutex
	renewal           chan struct{} // set while one is in flight, and closed at its end
	unclaimed         int64         // of the units that it asks for, those that no caller is waiting for
	periodStart       time.Duration
	current, previous demand
}

// demand is what a key was asked for in one period of leaseTerm.
type demand struct{ calls, units int64 }

// addDemand needs k.mu.
func (k *leasedKey) addDemand(calls, units int64, now time.Duration) {
	switch age := now - k.periodStart; {
	case age >= 2*leaseTerm:
		k.periodStart, k.current, k.previous = now, demand{}, demand{}
	case age >= leaseTerm:
		k.periodStart, k.current, k.previous = k.periodStart+leaseTerm, demand{}, k.current
	}
	k.current = demand{k.current.calls + calls, min(k.current.units+units, script.MaxNumber)}
}

// leaseAdvice says what to do with a take that no lease could serve. Unless retryWhen is set, the take
// goes to Redis.
type leaseAdvice struct {
	retryWhen <-chan struct{} // closed when a new lease may serve the take
	hot       bool
	renews    *leasedKey // if set, the caller must end this key's renewal
	doublings uint8      // how many times Redis may double the take, for the new lease
}

// adviseOnLease is for a take that no lease could serve.
func (s *store) adviseOnLease(c *call, now time.Duration, mayWait bool) (advice leaseAdvice) {
	// The entry must outlive the call, and the lease that it may bring.
	k := s.leases.getOrAdd(c.id, now, now+s.timeout+2*leaseTerm)
	if k == nil {
		return advice
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	largest, old := c.rule.Capacity/leaseShare, k.lease.Load()
	justRenewed := old.valid(c.rule, now) && old.left.Load() >= c.N
	switch {
	case mayWait && justRenewed:
		ready := make(chan struct{})
		close(ready)
		return leaseAdvice{retryWhen: ready}
	case mayWait && k.renewal != nil && k.unclaimed >= c.N:
		k.unclaimed -= c.N
		return leaseAdvice{retryWhen: k.renewal}
	}

	k.addDemand(1, c.N, now)
	mayRenew := k.renewal == nil && !justRenewed && c.N <= largest
	if mayRenew && old != nil {
		s.closeLease(k, old, now)
	}
	advice.hot = c.N <= largest && max(k.current.calls, k.previous.calls) >= hotCalls
	if mayRenew && advice.hot {
		// d doublings lease (2^d - 1)·n units, beside the take's own n.
		wanted := min(max(k.current.units, k.previous.units), largest)
		advice.renews, advice.doublings = k, uint8(bits.Len64(uint64(wanted/c.N+1))-1)
		k.renewal, k.unclaimed = make(chan struct{}), c.N<<advice.doublings-c.N
	}
	return advice
}

// publish ends a renewal, with the new lease or nil.
func (k *leasedKey) publish(l *lease) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.lease.Store(l)
	close(k.renewal)
	k.renewal = nil
}

// closeLease needs k.mu. It counts what was spent of the lease as demand, and gives back the rest.
func (s *store) closeLease(k *leasedKey, l *lease, now time.Duration) {
	if unspent, first := l.close(); first {
		spent := l.granted - unspent
		k.addDemand(spent/l.charge.N, spent, now)
		s.returnUnspent(l, unspent)
	}
}
