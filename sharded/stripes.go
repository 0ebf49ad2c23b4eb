package sharded

// Layout: a stripe is two positions on its bucket's line of ticks (package atomic), next and end. The
// ticks between them are a lease: charged to the bucket's word, and not yet spent.
//
// Invariant: a tick is spent at most once, and only before time's mark has passed it. That is all the
// bucket itself promises, so leases never put it over its rule in any span, and an idle stripe holds
// nothing for good: its lease lapses just as the bucket regains it.
//
// A lease counts only while the bucket's word is above it. So whoever would lower the word first raises the
// floor to it, and ticks under the floor are never spent: that ends every lease, even one not yet installed.
//
// A charge takes effect at its compare-and-swap on next. A lease is installed, by one caller at a time, by
// raising next and then end, so a spender who sees the new end with the old next fails its swap. ABA: both
// words only rise, as does the floor.

import (
	"math/bits"
	"runtime"
	"time"
	"unsafe"

	"github.com/sluice/sluice/atomic"
	"github.com/sluice/sluice/internal/word"
)

const (
	// Goroutines pick a stripe by hash, so there are spares to keep two running ones apart.
	stripesPerCore = 4
	maxStripes     = 256

	// A smaller lease would save too few visits to the shared word to pay for itself.
	minLease = 16

	// A lease is about this much refill, so that it outlasts many calls but lapses soon.
	leaseSpan = 100 * time.Microsecond

	// A slow bucket with a large burst still leases this many units at once.
	slowLease = 256
)

// Stripes spreads the calls on one token bucket over the cores. It serves only while the bucket is at
// least half full; below that every call goes to the bucket's word, and no unit is wasted.
type Stripes struct {
	bucket  *atomic.Meter
	shared  *Word
	lease   int64 // in units
	shift   uint8 // 64 less the bits that index stripes
	stripes []stripe
	salt    Word // changed when two goroutines meet on a stripe
	floor   Word

	_         [128]byte
	lastEnd   Word // no lease ends later
	recalling Word // how many recalls are under way
	refunds   Word // how many refunds have begun
}

// stripe fills two cache lines, since CPUs fetch them in pairs.
type stripe struct {
	next, end, renewing Word
	_                   [104]byte
}

// NewStripes returns stripes over the word shared, of a token bucket. It returns nil if the bucket's
// capacity is too small to split.
func NewStripes(bucket *atomic.Meter, shared *Word) *Stripes {
	indexBits := bits.Len(uint(min(stripesPerCore*runtime.GOMAXPROCS(0), maxStripes) - 1))
	refill := int64(bucket.Mark(leaseSpan) / bucket.Ticks(1))
	lease := min(max(refill, slowLease), bucket.Capacity()>>(indexBits+2))
	if lease < minLease {
		return nil
	}
	return &Stripes{bucket: bucket, shared: shared, lease: lease, shift: uint8(64 - indexBits), stripes: make([]stripe, 1<<indexBits)}
}

// own returns the caller's stripe. Go does not tell a goroutine its core, but its stack tells it from others.
func (s *Stripes) own() *stripe {
	var local byte
	const smallestStack, golden = 2 << 10, 0x9e3779b97f4a7c15
	stack := uint64(uintptr(unsafe.Pointer(&local)) / smallestStack)
	mixed := (stack + s.salt.Load()) * golden
	return &s.stripes[(mixed^mixed>>32)*golden>>s.shift]
}

// Spend charges n units to the caller's lease, taking a new one if need be. If it reports false, ask the
// bucket itself. Here and below, mark is the bucket's Mark of the time.
func (s *Stripes) Spend(mark uint64, n int64) bool {
	if uint64(n-1) >= uint64(s.lease/4) {
		return false
	}
	own := s.own()
	spent, raced := own.spend(s.firstLive(mark), s.bucket.Ticks(n))
	if raced {
		s.salt.Store(s.salt.Load() + 1)
	}
	return spent || !raced && s.renew(own, mark, n)
}

// firstLive returns the lowest tick that may yet be spent.
func (s *Stripes) firstLive(mark uint64) uint64 { return max(mark, s.floor.Load()) }

// renew takes a lease, and spends n units from what is left of the old one and the start of the new.
func (s *Stripes) renew(own *stripe, mark uint64, n int64) bool {
	seen := s.shared.Load()
	if !s.bucket.Fits(seen, mark, s.lease+s.bucket.Capacity()/2) || s.recalling.Load() != 0 {
		return false
	}
	// A second renewer would write over the first one's lease. It does not wait: it asks the bucket.
	if !own.renewing.CompareAndSwap(0, 1) {
		return false
	}
	defer own.renewing.Store(0)

	next, oldEnd, live := own.next.Load(), own.end.Load(), s.firstLive(mark)
	start, cost, scrap := max(seen, mark), s.bucket.Ticks(n), oldEnd-min(oldEnd, max(next, live))
	// After a refund the bucket is behind the floor, which cannot go back to meet it.
	if scrap >= cost || start < max(oldEnd, live) {
		return false
	}
	end := start + s.bucket.Ticks(s.lease)
	s.lastEnd.Raise(end) // before the charge, so that whoever sees that can end the lease
	if !s.bucket.Charge(s.shared, seen, mark, s.lease) {
		return false
	}
	if scrap > 0 && own.next.CompareAndSwap(next, oldEnd) {
		cost -= scrap
	}
	own.next.Raise(start + cost)
	own.end.Store(end)
	return true
}

// Scavenge charges n units to any lease that still has them. Call it when the bucket has refused.
func (s *Stripes) Scavenge(mark uint64, n int64) bool {
	if uint64(n-1) >= uint64(s.lease) || s.lastEnd.Load() <= mark {
		return false
	}
	for i := range s.stripes {
		for losses := 1; ; losses++ {
			spent, raced := s.stripes[i].spend(s.firstLive(mark), s.bucket.Ticks(n))
			if spent {
				return true
			}
			if !raced {
				break
			}
			word.Backoff(losses)
		}
	}
	return false
}

func (s *stripe) spend(live, cost uint64) (spent, raced bool) {
	seen := s.next.Load()
	next := max(seen, live) + cost
	if next > s.end.Load() {
		return false, false
	}
	spent = s.next.CompareAndSwap(seen, next)
	return spent, !spent
}
