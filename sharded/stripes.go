package sharded

// Layout: a stripe is two ticks of its bucket (see GCRA in package atomic), next and end. The ticks between
// them are a lease: charged to the bucket's word, and not yet spent.
//
// Invariant: a tick is spent at most once, and only before the present has passed it. That is all the
// bucket itself promises, so leases never exceed its rule in any span. An unused lease expires at the same
// moment as the bucket regains its units.
//
// A lease is valid only while the bucket's word is above it. So a caller that wants to lower the word first
// raises minTick to it. Ticks under minTick are never spent, which ends every lease, even one that is not yet
// installed.
//
// A charge takes effect at its compare-and-swap on next. A lease is installed, by one caller at a time, by
// raising next and then end, so a spender that sees the new end with the old next fails its swap. ABA: both
// words only rise, as does minTick.

import (
	"math/bits"
	"runtime"
	"time"
	"unsafe"

	"github.com/sluice/sluice/internal/step"
	"github.com/sluice/sluice/internal/word"
)

const (
	// Goroutines pick a stripe by hash, so extra stripes make it less likely that two running ones share one.
	stripesPerCore = 4
	maxStripes     = 256

	// A smaller lease would avoid too few writes to the shared word to be worth its cost.
	minLease = 16

	// A lease is about this much refill, so that it outlasts many calls but expires soon.
	leaseSpan = 100 * time.Microsecond

	// A slow bucket with a large burst still leases this many units at once.
	slowLease = 256
)

// Stripes spreads the calls on one token bucket over the cores. It serves only while the bucket is at
// least half full; below that every call goes to the bucket's word, and no unit is wasted.
type Stripes struct {
	bucket  step.Bucket
	unit    uint64 // in ticks
	shared  *Word
	lease   int64 // in units
	shift   uint8 // 64 less the bits that index stripes
	stripes []stripe
	salt    Word // changed when two goroutines meet on a stripe
	minTick Word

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
func NewStripes(tokenBucket Algorithm, shared *Word) *Stripes {
	bucket := step.AlgorithmOf(tokenBucket).(step.Bucket)
	indexBits := bits.Len(uint(min(stripesPerCore*runtime.GOMAXPROCS(0), maxStripes) - 1))
	refill := int64(bucket.Tick(leaseSpan) / bucket.Cost(1))
	lease := min(max(refill, slowLease), bucket.Capacity()>>(indexBits+2))
	if lease < minLease {
		return nil
	}
	return &Stripes{bucket: bucket, unit: bucket.Cost(1), shared: shared, lease: lease, shift: uint8(64 - indexBits), stripes: make([]stripe, 1<<indexBits)}
}

// own returns the caller's stripe. Go does not tell a goroutine its core, so this hashes the address of its stack.
func (s *Stripes) own() *stripe {
	var local byte
	const smallestStack, golden = 2 << 10, 0x9e3779b97f4a7c15
	stack := uint64(uintptr(unsafe.Pointer(&local)) / smallestStack)
	mixed := (stack + s.salt.Load()) * golden
	return &s.stripes[(mixed^mixed>>32)*golden>>s.shift]
}

// Spend charges n units to the caller's lease, taking a new one if need be. If it reports false, ask the
// bucket itself. Here and below, now must never go back.
func (s *Stripes) Spend(now time.Duration, n int64) bool {
	if uint64(n-1) >= uint64(s.lease/4) {
		return false
	}
	own, present := s.own(), s.bucket.Tick(now)
	spent, raced := own.spend(s.firstLive(present), uint64(n)*s.unit)
	if raced {
		s.salt.Store(s.salt.Load() + 1)
	}
	return spent || !raced && s.renew(own, present, n)
}

// firstLive returns the lowest tick that may yet be spent.
func (s *Stripes) firstLive(present uint64) uint64 { return max(present, s.minTick.Load()) }

// renew takes a lease, and spends n units from what is left of the old one and the start of the new.
func (s *Stripes) renew(own *stripe, present uint64, n int64) bool {
	seen := s.shared.Load()
	capacity := s.bucket.Capacity()
	if seen > present+uint64(capacity-capacity/2-s.lease)*s.unit || s.recalling.Load() != 0 {
		return false
	}
	// A second renewer would write over the first one's lease. It does not wait: it asks the bucket.
	if !own.renewing.CompareAndSwap(0, 1) {
		return false
	}
	defer own.renewing.Store(0)

	next, oldEnd, live := own.next.Load(), own.end.Load(), s.firstLive(present)
	start, cost, leftover := max(seen, present), uint64(n)*s.unit, oldEnd-min(oldEnd, max(next, live))
	// After a refund the bucket's word may be below minTick, where a lease could not be spent.
	if leftover >= cost || start < max(oldEnd, live) {
		return false
	}
	end := start + uint64(s.lease)*s.unit
	s.lastEnd.StoreMax(end) // before the charge, so that a caller that sees the charge also sees lastEnd
	if !s.shared.CompareAndSwap(seen, end) {
		return false
	}
	if leftover > 0 && own.next.CompareAndSwap(next, oldEnd) {
		cost -= leftover
	}
	own.next.StoreMax(start + cost)
	own.end.Store(end)
	return true
}

// Steal charges n units to any lease that still has them. Call it when the bucket has refused.
func (s *Stripes) Steal(now time.Duration, n int64) bool {
	present := s.bucket.Tick(now)
	if uint64(n-1) >= uint64(s.lease) || s.lastEnd.Load() <= present {
		return false
	}
	for i := range s.stripes {
		for losses := 1; ; losses++ {
			spent, raced := s.stripes[i].spend(s.firstLive(present), uint64(n)*s.unit)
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
