package conn

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
)

// breaker is a circuit breaker. The first failure opens it, and only a probe closes it.
type breaker struct {
	lifetime context.Context // ends with Close
	onChange func(cause error)

	outage  atomic.Pointer[outage] // nil while the breaker is closed
	outages atomic.Uint64

	mu        sync.Mutex
	reported  chan struct{}   // closed once onChange has returned for the latest change
	unchanged context.Context // ends when the outage ends or narrows; made on demand
	changed   context.CancelFunc
}

// outage is immutable. It begins by covering every key. In a cluster, probes then narrow it to the
// nodes that are unavailable.
type outage struct {
	cause  error
	failed []string              // keys that failed, and that no probe has written since
	only   func(key string) bool // nil for every key
}

func (o *outage) covers(key string) bool { return o != nil && (o.only == nil || o.only(key)) }

// Down reports whether there is an outage now.
func (b *breaker) Down() bool { return b.outage.Load() != nil }

// Outages returns how many outages have begun.
func (b *breaker) Outages() uint64 { return b.outages.Load() }

// WhileDown returns a context that ends when Redis may serve the key again, or with Close. It returns nil
// if no outage covers the key now.
func (b *breaker) WhileDown(key string) context.Context {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.outage.Load().covers(key) {
		return nil
	}
	if b.unchanged == nil {
		b.unchanged, b.changed = context.WithCancel(b.lifetime)
	}
	return b.unchanged
}

// trip records that commands on these keys failed. It reports whether that began an outage, which the
// caller must then probe. outagesBefore is the count when they were sent: if an outage has begun and
// ended since, they were part of it.
func (b *breaker) trip(outagesBefore uint64, cause error, keys []string) (began bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch o := b.outage.Load(); {
	case b.lifetime.Err() != nil:
	case o == nil && b.Outages() == outagesBefore:
		b.outages.Add(1)
		b.outage.Store(&outage{cause: cause, failed: keys})
		b.report(cause)
		return true
	case o != nil:
		if fresh := slices.DeleteFunc(keys, o.covers); len(fresh) > 0 {
			b.outage.Store(&outage{cause: o.cause, failed: slices.Concat(o.failed, fresh)})
		}
	}
	return false
}

// revise replaces what is known of the outage, unless more has failed meanwhile. A nil ends the outage.
func (b *breaker) revise(known, revised *outage) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.lifetime.Err() != nil || !b.outage.CompareAndSwap(known, revised) {
		return false
	}
	if b.unchanged != nil && (revised == nil || known.only == nil && revised.only != nil || len(revised.failed) < len(known.failed)) {
		b.changed()
		b.unchanged = nil
	}
	if revised == nil {
		b.report(nil)
	}
	return true
}

// report needs b.mu. It calls onChange from a goroutine of its own, so that a slow log or hook delays
// neither a call nor the recovery.
func (b *breaker) report(cause error) {
	earlier, reported := b.reported, make(chan struct{})
	b.reported = reported
	go func() {
		defer close(reported)
		if earlier != nil {
			<-earlier
		}
		b.onChange(cause)
	}()
}
