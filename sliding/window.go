package sliding

// Layout: the head is the newest slot and its count (head.go). A ring buffer lists the earlier slots that
// were charged, and the cursor says where in the ring they are (ring.go). The ceiling caches the highest
// head that the limit allows in one slot, so that most requests need not read the ring. It names its slot,
// so a caller that stores it late cannot make it wrong for another.
//
// Invariant: while the head is open, the ring and the cursor do not change. To advance the head, a caller
// closes it, appends its count to the ring, moves the cursor, and opens a later slot. The values of the middle
// two steps follow from the closed head alone, so any caller can finish them for one that was descheduled.
//
// A charge takes effect at the compare-and-swap that writes its count to the head; a refusal, which
// writes nothing, at its load of the head. ABA: the head's slot never goes back, so an equal head implies
// the same ring. A ring entry only ever gets a later slot, and the cursor carries a version.

import (
	"time"

	"github.com/sluice/sluice/internal/intmath"
	"github.com/sluice/sluice/internal/step"
)

// DefaultSlots returns the number of slots in a Window that is given 0. That is 60, with which it sustains
// over 98% of its limit. A slot number and a count share one word, so a very high limit gets fewer, down to 10.
func DefaultSlots(limit int64, per time.Duration) int {
	const most, fewest = 60, 10
	const maxExactFloat = 1 << 52 // Redis sums the slots in floating point, and must have the same default
	slots := most
	for ; slots > fewest && per > 0; slots-- {
		grid := step.NewGrid(max(per, most), slots, time.Time{})
		if per >= time.Duration(slots) && limit < min(grid.MaxRadix(step.Lifetime), maxExactFloat/int64(slots+1)) {
			break
		}
	}
	return slots
}

const (
	maxSlots = 4000 // the cursor has 12 bits for a place in the ring

	ceilingWord = 1
	cursorWord  = 2
	ringWord    = 3
)

type slidingWindow struct {
	slotted
	slots    uint64
	span     uint64 // slots·radix
	ringSize int

	perModulus    intmath.Ratio // 1/(limit+1)
	earlinessUnit time.Duration
}

// NewWindow returns a window of limit units in any span of per, counted in slots of per/slots.
// Slots of 0 means [DefaultSlots]. They are aligned to Unix time; origin is the wall time that the caller's
// durations count from.
func NewWindow(limit int64, per time.Duration, slots int, origin time.Time) (*Window, error) {
	if err := step.CheckRate(limit, per); err != nil {
		return nil, err
	}
	if slots == 0 {
		slots = DefaultSlots(limit, per)
	}
	if err := step.CheckRange("Slots", int64(slots), 0, min(maxSlots, int64(per))); err != nil {
		return nil, err
	}
	grid := step.NewGrid(per, slots, origin)
	if err := step.CheckRange("Limit", limit, 1, grid.MaxRadix(step.Lifetime)-1); err != nil {
		return nil, err
	}
	// The bits that the slot and the count leave free hold an entry's earliness.
	modulus, slotLength := limit+1, int64(per)/int64(slots)+1
	steps := min(max(grid.MaxRadix(4*step.Lifetime)/modulus, 1), slotLength)
	return &Window{wrap(&slidingWindow{
		slotted:       newSlotted(grid, limit, per, steps*modulus),
		perModulus:    intmath.NewRatio(1, uint64(modulus)),
		earlinessUnit: time.Duration((slotLength + steps - 1) / steps),
		slots:         uint64(slots),
		span:          uint64(slots) * uint64(steps*modulus),
		// Two more than the slots that count: the entry before them, and the one being appended.
		ringSize: int(min(int64(slots), limit)) + 2,
	})}, nil
}

func (w *slidingWindow) Words() int { return ringWord + w.ringSize }

// ceiling returns the highest head that the limit allows, if the head is open in the slot with this base and the
// ceiling is known for it. A ceiling of 0 has never been stored.
func (w *slidingWindow) ceiling(state []Word, seen, base uint64) (ceiling uint64, known bool) {
	ceiling = state[ceilingWord].Load()
	return ceiling, seen-base <= w.limit && ceiling-base <= w.limit && ceiling != 0
}

// headRefuses reports whether the head's own count leaves no room for n in the slot with this base. This is the common
// refusal under overload: one slot takes the whole limit, and since refusals write nothing the head stays there.
func (w *slidingWindow) headRefuses(seen, count, base uint64, n int64) bool {
	return count+uint64(n) > w.limit && seen&^closed-count+w.span >= base
}

func (w *slidingWindow) TryAllow(state []Word, seen uint64, now time.Duration, n int64) step.Outcome {
	base, next := w.baseAt(now), seen+uint64(n)
	if ceiling, known := w.ceiling(state, seen, base); known {
		if next > ceiling {
			return step.Refused
		}
		return step.Commit(state, seen, next)
	}
	if _, count := w.split(seen &^ closed); w.headRefuses(seen, count, base, n) {
		return step.Refused
	}
	outcome, _, _, _, _ := w.stepWithRing(state, seen, now, n, step.Allow)
	return outcome
}

func (w *slidingWindow) Step(state []Word, seen uint64, now time.Duration, n int64, mode step.Mode) (outcome step.Outcome, remaining int64, wait, resetAfter, moreAfter time.Duration) {
	now = w.horizon.Clamp(now)
	slot, next := w.grid.Slot(now), seen+uint64(n)
	ceiling, known := w.ceiling(state, seen, slot*w.radix)
	switch {
	case uint64(n-1) >= w.limit:
	case !known || next > ceiling:
		// If the newest slot alone holds the whole limit, 0 remains and the wait ends when that slot expires,
		// so the ring need not be read.
		head := seen &^ closed
		headSlot := w.perRadix.Of(head)
		if count := head - headSlot*w.radix; count == w.limit && mode&step.Force == 0 && w.headRefuses(seen, count, slot*w.radix, n) {
			wait = w.grid.Start(headSlot+w.slots+1) - now
			return step.Refused, 0, wait, wait, wait
		}
	case mode&step.OutcomeOnly != 0:
		if mode&step.Write != 0 {
			return step.Commit(state, seen, next), 0, 0, 0, 0
		}
		return step.Admitted, 0, 0, 0, 0
	case mode&step.Write != 0:
		resetAfter = w.grid.Start(slot+w.slots+1) - now
		if moreAfter = resetAfter; ceiling-slot*w.radix < w.limit {
			// Earlier slots count too. The swap below succeeds only if the ring was unchanged meanwhile.
			var v view
			v.load(w, state, seen, slot*w.radix)
			moreAfter = v.oldestExpiry() - now
		}
		return step.Commit(state, seen, next), int64(ceiling - next), 0, resetAfter, moreAfter
	}
	return w.stepWithRing(state, seen, now, n, mode)
}

func (w *slidingWindow) stepWithRing(state []Word, seen uint64, now time.Duration, n int64, mode step.Mode) (outcome step.Outcome, remaining int64, wait, resetAfter, moreAfter time.Duration) {
	var v view
	v.load(w, state, seen, w.baseAt(now))
	used := v.count + v.held(v.live)

	outcome, wait, answered := step.Trivial(n, int64(w.limit), mode)
	if !answered {
		switch {
		case used+uint64(n) <= w.limit:
			outcome = step.Admitted
		case uint64(n) > w.limit || mode&step.OutcomeOnly != 0:
			outcome, wait = step.Refused, step.Never
		default:
			outcome, wait = step.Refused, v.fallsTo(w.limit-uint64(n))-now
		}
		if mode.Charges(outcome) {
			if resetAfter = w.expiry(v.base) - now; used == 0 {
				moreAfter = resetAfter
			} else {
				moreAfter = v.oldestExpiry() - now
			}
			if !w.charge(&v, seen, used, uint64(n)) {
				return step.Conflict, 0, 0, 0, 0
			}
			return outcome, int64(w.limit - min(used+uint64(n), w.limit)), wait, resetAfter, moreAfter
		}
	}
	if used > 0 && mode&step.OutcomeOnly == 0 {
		resetAfter, moreAfter = v.fallsTo(0)-now, v.fallsTo(min(used, w.limit)-1)-now
	}
	// The ring was read word by word, so the reads are consistent only if the head stayed in its slot meanwhile.
	if head := state[0].Load(); head != seen && (seen&closed != 0 || head-v.headBase > w.limit) {
		return step.Conflict, 0, 0, 0, 0
	}
	return outcome, int64(w.limit - min(used, w.limit)), wait, resetAfter, moreAfter
}

// charge adds n to the slot v.base, advancing the head to it if necessary.
func (w *slidingWindow) charge(v *view, seen, used, n uint64) bool {
	head, current := &v.state[0], uint64(0)
	switch {
	case v.base == v.headBase:
		current = v.count
	case seen&closed != 0 || v.count > 0:
		if seen&closed == 0 && !head.CompareAndSwap(seen, seen|closed) {
			return false
		}
		seen |= closed
		if !w.appendHead(v.state, seen) {
			return false
		}
	}
	if !head.CompareAndSwap(seen, v.base+min(current+n, w.limit)) {
		return false
	}
	v.state[ceilingWord].Store(v.base + w.limit - min(used-current, w.limit))
	return true
}

// expiry returns when the slot of packed stops counting.
func (w *slidingWindow) expiry(packed uint64) time.Duration { return w.startAfter(packed, w.slots+1) }

func (w *slidingWindow) Idle(state []Word, now time.Duration) bool {
	return w.Used(state, now).Units == 0
}

func (w *slidingWindow) Used(state []Word, now time.Duration) step.Usage {
	var v view
	v.load(w, state, state[0].Load(), w.baseAt(w.horizon.Clamp(now)))
	return step.Usage{Units: int64(min(v.count+v.held(v.live), w.limit))}
}

func (w *slidingWindow) Undo(state []Word, seen uint64, now time.Duration, refund step.Refund) step.Outcome {
	if refund.At != step.Newest {
		refund.At = w.horizon.Clamp(refund.At)
	}
	return w.undo(state, seen, w.horizon.Clamp(now), refund, w.span)
}
