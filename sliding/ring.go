package sliding

// A Window's ring buffer has an entry for each closed slot that was charged: slot·radix + the running total
// (prefix sum) of all charges so far, modulo limit+1. The radix is a multiple of that modulus, and the digit in
// between is the entry's earliness (window_history.go). Empty slots have no entry, so an idle period costs no
// work, and the difference of two entries, by the same modulus, is the count between them.
//
// Only the newest Limit units can affect a decision. When forced charges exceed that, older entries are
// dropped and the ring is flagged as saturated, which keeps every difference below the modulus.

import (
	"sort"
	"time"
)

// The cursor is version | saturated | entries that may still count | place of the newest.
const (
	placeBits    = 12
	placeMask    = 1<<placeBits - 1
	saturatedBit = 1 << (2 * placeBits)
	versionUnit  = saturatedBit << 1
)

// view is a Window's state as it counts in the slot whose base (head.go) is base.
type view struct {
	w        *slidingWindow
	state    []Word
	base     uint64
	headBase uint64
	count    uint64 // of the head, unless that has expired or is already in the ring
	cursor   uint64
	live     int // entries that count, from the newest
}

func (v *view) load(w *slidingWindow, state []Word, seen, clockBase uint64) {
	v.w, v.state = w, state
	v.headBase, v.count, v.base = w.unpackHead(seen, clockBase)
	v.cursor = state[cursorWord].Load()
	length := v.length()
	oldest := v.base - min(v.base, w.span)
	if v.headBase < oldest {
		v.count, v.live = 0, 0
		return
	}
	if seen&closed != 0 && length > 0 && v.entry(0) >= v.headBase {
		v.count = 0
	}
	// Few entries expire from one slot to the next, so use an exponential search from the oldest.
	firstExpired, stride := length, 1
	for firstExpired >= stride && v.entry(firstExpired-stride) < oldest {
		firstExpired -= stride
		stride *= 2
	}
	v.live = firstExpired
	if counted := max(firstExpired-stride+1, 0); counted < firstExpired {
		v.live = counted + sort.Search(firstExpired-counted, func(i int) bool { return v.entry(counted+i) < oldest })
	}
}

func (v *view) length() int { return int(v.cursor >> placeBits & placeMask) }

// place returns the index in the state of the entry this many before the newest; -1 is the next one.
func (v *view) place(age int) int {
	place := int(v.cursor&placeMask) - age
	switch {
	case place < 0:
		place += v.w.ringSize
	case place == v.w.ringSize:
		place = 0
	}
	return ringWord + place
}

func (v *view) entry(age int) uint64 { return v.state[v.place(age)].Load() }

// held returns how many units were charged in the newest so many entries.
func (v *view) held(entries int) uint64 {
	switch {
	case entries == 0:
		return 0
	case v.cursor&saturatedBit != 0 && entries == v.length():
		return v.w.limit
	}
	return v.w.total(v.entry(0) - v.entry(entries))
}

// total returns packed modulo limit+1.
func (w *slidingWindow) total(packed uint64) uint64 {
	return packed - w.perModulus.Of(packed)*(w.limit+1)
}

// exceeding returns how many of the newest entries it takes, with the head, to hold more than target.
func (v *view) exceeding(target uint64) int {
	if v.count > target {
		return 0
	}
	if target == 0 {
		return 1
	}
	return 1 + sort.Search(v.live-1, func(age int) bool { return v.count+v.held(age+1) > target })
}

// fallsTo returns when the window's count, which is above target now, has fallen to it.
func (v *view) fallsTo(target uint64) time.Duration {
	if entries := v.exceeding(target); entries > 0 {
		return v.w.expiry(v.entry(entries - 1))
	}
	return v.w.expiry(v.headBase)
}

// oldestExpiry returns when the oldest units expire, in a window that holds no more than the limit. If no
// earlier slot counts, those are the head's.
func (v *view) oldestExpiry() time.Duration {
	if v.live > 0 {
		return v.w.expiry(v.entry(v.live - 1))
	}
	return v.w.expiry(v.headBase)
}

// appendHead makes sure that the closed head is in the ring. It reports false if the head has changed.
func (w *slidingWindow) appendHead(state []Word, head uint64) bool {
	var v view
	v.load(w, state, head, 0)
	if v.count == 0 {
		return true
	}
	kept, saturated := v.live, uint64(0)
	if v.count+v.held(kept) > w.limit {
		kept, saturated = v.exceeding(w.limit-1), saturatedBit
	}
	entry := v.headStamp() + w.total(v.entry(0)+v.count)
	place := v.place(-1)
	stale := state[place].Load()

	// If the head is unchanged, the reads above were consistent. If a compare-and-swap below fails, another
	// caller has already written the same slot and total.
	if state[0].Load() != head {
		return false
	}
	state[place].CompareAndSwap(stale, entry)
	version := v.cursor&^(versionUnit-1) + versionUnit
	state[cursorWord].CompareAndSwap(v.cursor, version|saturated|uint64(kept+1)<<placeBits|uint64(place-ringWord))
	return true
}
