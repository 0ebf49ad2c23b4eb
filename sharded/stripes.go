package sharded

// Layout: a stripe is two words on cache lines of their own: the units spent on it so far, and how far that count
// may go. The top bit of the count closes the stripe.
//
// Invariant: a count never passes its limit, and never changes once it is closed. A spend takes effect at its
// compare-and-swap on the count. There is no ABA, since both words only rise.

import (
	"math/bits"
	"unsafe"
)

const closedStripe = 1 << 63

// Stripes is a striped counter, as Java's LongAdder, in which each stripe has a limit. Goroutines that run at the
// same time count on different stripes, and so do not contend. A hot sluice.Limiter spends its allowances here.
type Stripes struct {
	stripes []stripe
	shift   uint8 // 64 less the bits that index stripes
	salt    Word  // changed when two goroutines meet on a stripe
}

// stripe fills two cache lines, since CPUs fetch them in pairs.
type stripe struct {
	spent, limit Word
	_            [112]byte
}

// Init gives a zero Stripes at least so many stripes, each with a limit of 0.
func (s *Stripes) Init(stripes int) {
	indexBits := bits.Len(uint(max(stripes, 2) - 1))
	s.stripes, s.shift = make([]stripe, 1<<indexBits), uint8(64-indexBits)
}

// Len returns the number of stripes, which is a power of two.
func (s *Stripes) Len() int { return len(s.stripes) }

// Own returns the index of the caller's stripe. Go does not tell a goroutine its core, so this hashes the address
// of its stack.
func (s *Stripes) Own() int {
	var local byte
	const smallestStack, golden = 2 << 10, 0x9e3779b97f4a7c15
	return int(uint64(uintptr(unsafe.Pointer(&local))/smallestStack) * (golden ^ s.salt.Load()) >> (s.shift & 63))
}

// Spend counts n units on a stripe, for 0 < n < 2^63. It fails if they would pass the limit, if the stripe is closed,
// or if another goroutine is counting there too.
func (s *Stripes) Spend(index int, n uint64) bool {
	own := &s.stripes[index]
	seen := own.spent.Load()
	return seen+n <= own.limit.Load() && own.spent.CompareAndSwap(seen, seen+n)
}

// Fits reports whether a stripe has room for n. If it does after a failed Spend, two goroutines have met there.
func (s *Stripes) Fits(index int, n uint64) bool {
	return s.stripes[index].spent.Load()+n <= s.stripes[index].limit.Load()
}

// Rehash gives goroutines other stripes.
func (s *Stripes) Rehash() {
	const multiplier, increment = 6364136223846793005, 1442695040888963407 // Knuth's linear congruential generator
	s.salt.Store(s.salt.Load()*multiplier + increment)
}

// Spent returns a stripe's count.
func (s *Stripes) Spent(index int) uint64 { return s.stripes[index].spent.Load() &^ closedStripe }

// SetLimit raises a stripe's limit, which must be below 2^63. Calls must not overlap.
func (s *Stripes) SetLimit(index int, limit uint64) { s.stripes[index].limit.Store(limit) }

// Close makes every count final.
func (s *Stripes) Close() {
	for i := range s.stripes {
		s.stripes[i].spent.Or(closedStripe)
	}
}
