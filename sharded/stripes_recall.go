package sharded

// How leases end when their bucket's word goes down. In a race their unspent units are forfeited: they stay
// charged until the bucket regains them.

import (
	"time"

	"github.com/sluice/sluice/internal/word"
)

// Recall ends the leases, and gives what was left of them back to state: the bucket's word, or a copy
// of it after it has moved. Call it before a refund, a forced charge or a change of rule, all of which
// need the true level.
func (s *Stripes) Recall(state *Word, now func() time.Duration) {
	present := s.bucket.Tick(now())
	if s.lastEnd.Load() <= s.firstLive(present) {
		return
	}
	// A lease taken meanwhile would only be forfeited.
	s.recalling.Add(1)
	defer s.recalling.Add(-1)

	refunds := s.refunds.Load()
	unspent := s.endLeases(present)
	for unspent > 0 {
		seen := state.Load()
		if seen == word.Moved {
			return
		}
		s.raiseMinTick(seen)
		// The bucket has by itself regained the time since the leases ended, so that is not given back. The
		// clock is read after minTick is raised, so no lease is spent later. If a refund has begun meanwhile,
		// it may have given the same units back, so this gives none.
		later := s.bucket.Tick(now())
		if seen <= later || later-present >= unspent || s.refunds.Load() != refunds {
			return
		}
		if state.CompareAndSwap(seen, seen-min(unspent-(later-present), seen-later)) {
			return
		}
	}
}

func (s *Stripes) endLeases(present uint64) (unspent uint64) {
	for i := range s.stripes {
		for stripe := &s.stripes[i]; ; {
			next, end := stripe.next.Load(), stripe.end.Load()
			first := max(next, s.firstLive(present))
			if end <= first {
				break
			}
			if stripe.next.CompareAndSwap(next, end) {
				unspent += end - first
				break
			}
		}
	}
	return unspent
}

// BeforeRefund must come before each attempt to lower the bucket's word from seen.
func (s *Stripes) BeforeRefund(seen uint64) {
	s.raiseMinTick(seen)
	s.refunds.Add(1)
}

// raiseMinTick goes no higher than the leases, or no new lease could be taken after a debt is refunded.
func (s *Stripes) raiseMinTick(seen uint64) { s.minTick.StoreMax(min(seen, s.lastEnd.Load())) }
