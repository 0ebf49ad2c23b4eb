package sharded

// How leases end when their bucket's word goes down. In a race their unspent units are forfeited: they stay
// charged until the bucket regains them.

import "github.com/sluice/sluice/internal/word"

// Recall ends the leases, and gives what was left of them back to state: the bucket's word, or a copy
// of it after it has moved. Call it before a refund, a forced charge or a change of rule, all of which
// need the true level. Now returns the mark.
func (s *Stripes) Recall(state *Word, now func() uint64) {
	mark := now()
	if s.lastEnd.Load() <= s.firstLive(mark) {
		return
	}
	// A lease taken meanwhile would only be forfeited.
	s.recalling.Add(1)
	defer s.recalling.Add(-1)

	refunds := s.refunds.Load()
	unspent := s.endLeases(mark)
	for unspent > 0 {
		seen := state.Load()
		if seen == word.Moved {
			return
		}
		s.raiseFloor(seen)
		// What time has passed since the leases ended, the bucket has regained by itself; the clock is read
		// after the floor is up, so no lease is spent later. And a refund may have given the same units back.
		later := now()
		if seen <= later || later-mark >= unspent || s.refunds.Load() != refunds {
			return
		}
		if state.CompareAndSwap(seen, seen-min(unspent-(later-mark), seen-later)) {
			return
		}
	}
}

func (s *Stripes) endLeases(mark uint64) (unspent uint64) {
	for i := range s.stripes {
		for stripe := &s.stripes[i]; ; {
			next, end := stripe.next.Load(), stripe.end.Load()
			first := max(next, s.firstLive(mark))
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
	s.raiseFloor(seen)
	s.refunds.Add(1)
}

// raiseFloor goes no higher than the leases, or a debt that is refunded would keep new ones off.
func (s *Stripes) raiseFloor(seen uint64) { s.floor.Raise(min(seen, s.lastEnd.Load())) }
