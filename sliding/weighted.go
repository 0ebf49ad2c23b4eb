package sliding

// Layout: the head is the newest window and its count (head.go). The second word is a copy of an earlier
// head, which counts only if its window is the one just before.
//
// Invariant: while the head is open, the second word is of an earlier window and does not change. To advance
// the head, a caller closes it, copies it to the second word, and opens a later window. Any caller can finish
// these steps for one that was descheduled, so the algorithm is lock-free.
//
// A charge takes effect at the compare-and-swap that writes its count to the head; a refusal at its load
// of the head. ABA: the head's window never goes back, and the second word only rises.

import (
	"time"

	"github.com/sluice/sluice/internal/intmath"
	"github.com/sluice/sluice/internal/step"
)

const previousWord = 1

type weightedWindow struct {
	slotted
	step.WallTime
}

// NewWeighted returns an estimate that passes limit units in each per. Windows are aligned to Unix
// time; origin is the wall time that the caller's durations count from.
func NewWeighted(limit int64, per time.Duration, origin time.Time) (*Weighted, error) {
	if err := step.CheckRate(limit, per); err != nil {
		return nil, err
	}
	grid := step.NewGrid(per, 1, origin)
	if err := step.CheckRange("Limit", limit, 1, grid.MaxRadix(step.Lifetime)-1); err != nil {
		return nil, err
	}
	// The radix is wider than the limit needs, since Inherit may keep a previous count made under a higher limit.
	w := &weightedWindow{slotted: newSlotted(grid, limit, per, max(limit+1, grid.MaxRadix(4*step.Lifetime)))}
	w.Init(per, w.horizon)
	return &Weighted{wrap(w)}, nil
}

func (w *weightedWindow) Words() int { return 2 }

// counts returns the counts of the window in which a request at now counts, and of the one before.
// It reports false if the head has advanced since it was seen.
func (w *weightedWindow) counts(state []Word, seen uint64, now time.Duration) (window, current, previous uint64, ok bool) {
	window = w.grid.Slot(now)
	base := window * w.radix
	if current = seen - base; current >= w.radix {
		var headBase uint64
		headBase, current, base = w.unpackHead(seen, base)
		window = w.perRadix.Of(base)
		if headBase+w.radix == base {
			return window, 0, current, true
		}
		if headBase != base {
			return window, 0, 0, true
		}
	}
	previous, ok = w.before(state, base)
	return window, current, previous, ok
}

// before returns the count of the window before base, in which the head was seen open.
func (w *weightedWindow) before(state []Word, base uint64) (previous uint64, ok bool) {
	earlier := state[previousWord].Load()
	if previous = earlier + w.radix - base; previous >= w.radix {
		previous = 0
	}
	return previous, earlier < base || earlier == 0
}

// fits reports whether the estimate is within the limit.
func (w *weightedWindow) fits(current, previous, toCome uint64) bool {
	return current <= w.limit && intmath.ProductAtMost(previous, toCome, w.limit-current, uint64(w.per))
}

func (w *weightedWindow) TryAllow(state []Word, seen uint64, now time.Duration, n int64) step.Outcome {
	now, cached := w.Cached(now)
	window := w.grid.Slot(now)
	base := window * w.radix
	previous, ok := w.before(state, base)
	current := seen - base
	if current >= w.radix {
		// Under overload the head can stay in the previous window for a while, since refusals write nothing.
		previous, current, ok = seen+w.radix-base, 0, seen < base && seen+w.radix >= base
	}
	after, toCome := current+uint64(n), w.toCome(window, now)
	switch {
	case !ok || !cached:
	case after+previous <= w.limit || w.fits(after, previous, toCome):
		if seen >= base {
			return step.Commit(state, seen, seen+uint64(n))
		}
	case toCome > uint64(step.ClockSkew) && !w.fits(after, previous, toCome-uint64(step.ClockSkew)):
		return step.Refused
	}
	return step.Unsure
}

func (w *weightedWindow) Step(state []Word, seen uint64, now time.Duration, n int64, mode step.Mode) (outcome step.Outcome, remaining int64, wait, resetAfter, moreAfter time.Duration) {
	now = w.At(now)
	window, current, previous, ok := w.counts(state, seen, now)
	if !ok {
		return step.Conflict, 0, 0, 0, 0
	}
	end := w.grid.EvenStart(window + 1)
	toCome, per := uint64(min(end-now, w.per)), uint64(w.per)

	outcome, wait, answered := step.Trivial(n, int64(w.limit), mode)
	if !answered {
		cost := uint64(n)
		switch {
		case w.fits(current+cost, previous, toCome):
			outcome = step.Admitted
		case cost > w.limit || mode&step.OutcomeOnly != 0:
			outcome, wait = step.Refused, step.Never
		default:
			outcome, wait = step.Refused, w.fitsAt(end, current, previous, cost)-now
		}
		if mode.Charges(outcome) {
			base := window * w.radix
			current = min(current+cost, w.limit)
			if seen-base >= w.radix {
				if seen, ok = w.close(state, seen, previous); !ok {
					return step.Conflict, 0, 0, 0, 0
				}
			}
			if !state[0].CompareAndSwap(seen, base+current) {
				return step.Conflict, 0, 0, 0, 0
			}
		}
	}
	if mode&step.OutcomeOnly != 0 {
		return outcome, 0, 0, 0, 0
	}
	used := current
	if previous > 0 {
		used, resetAfter = used+intmath.Ceil(previous, toCome, per), end-now
	}
	if current > 0 {
		resetAfter = end + w.per - now
	}
	remaining = int64(w.limit - min(used, w.limit))
	if moreAfter = wait; used > 0 && (outcome == step.Admitted || n != remaining+1) {
		moreAfter = w.fitsAt(end, current, previous, uint64(remaining+1)) - now
	} else if used == 0 {
		moreAfter = 0
	}
	return outcome, remaining, wait, resetAfter, moreAfter
}

// fitsAt returns when a cost that does not fit now will fit. The current window ends at end.
func (w *weightedWindow) fitsAt(end time.Duration, current, previous, cost uint64) time.Duration {
	if current+cost <= w.limit {
		return end - time.Duration(intmath.Floor(w.limit-current-cost, uint64(w.per), previous))
	}
	return end + w.per - time.Duration(intmath.Floor(w.limit-cost, uint64(w.per), current))
}

func (w *weightedWindow) Undo(state []Word, seen uint64, now time.Duration, refund step.Refund) step.Outcome {
	if now = w.At(now); refund.At != step.Newest {
		at, known := w.AtCharge(refund.At)
		if !known {
			return step.Admitted
		}
		refund.At = at
	}
	return w.undo(state, seen, now, refund, w.radix)
}

func (w *weightedWindow) UndoEarlier(state []Word, now time.Duration, refund step.Refund) {
	window, current, previous, _ := w.counts(state, state[0].Load(), w.At(now))
	if at, known := w.AtCharge(refund.At); known && w.grid.Slot(at)+1 == window {
		w.set(state, window, current, previous-min(previous, uint64(refund.Units)))
	}
}

// close closes the head and saves it as the previous window, if its count is still needed. It returns the
// head's new value.
func (w *weightedWindow) close(state []Word, seen, previous uint64) (head uint64, ok bool) {
	if seen&closed == 0 && previous == 0 {
		return seen, true
	}
	if seen&closed == 0 && !state[0].CompareAndSwap(seen, seen|closed) {
		return 0, false
	}
	state[previousWord].StoreMax(seen &^ closed)
	return seen | closed, true
}

func (w *weightedWindow) Idle(state []Word, now time.Duration) bool {
	_, current, previous, _ := w.counts(state, state[0].Load(), w.At(now))
	return current+previous == 0
}

func (w *weightedWindow) Used(state []Word, now time.Duration) step.Usage {
	now = w.At(now)
	window, current, previous, _ := w.counts(state, state[0].Load(), now)
	units, part := intmath.DivMod(previous, w.toCome(window, now), uint64(w.per))
	return step.Usage{Units: int64(current + units), Part: part, Of: uint64(w.per)}
}

func (w *weightedWindow) toCome(window uint64, now time.Duration) uint64 {
	return uint64(min(w.grid.EvenStart(window+1)-now, w.per))
}

func (w *weightedWindow) Merge(dst, src []Word, now time.Duration) {
	now = w.At(now)
	for _, state := range [][]Word{dst, src} {
		window, _, _, _ := w.counts(state, state[0].Load(), now)
		now = max(now, w.grid.EvenStart(window))
	}
	window, current, previous, _ := w.counts(dst, dst[0].Load(), now)
	_, srcCurrent, srcPrevious, _ := w.counts(src, src[0].Load(), now)
	w.set(dst, window, max(current, srcCurrent), max(previous, srcPrevious))
}

// Inherit keeps both counts if src is an estimate too, reduced to fit the limit. If the period has changed, the
// previous count is rescaled so that its weighted share stays the same.
func (w *weightedWindow) Inherit(dst []Word, from step.Algorithm, src []Word, now time.Duration) {
	window := w.grid.Slot(w.At(now))
	old, ok := from.(*weightedWindow)
	if !ok {
		w.set(dst, window, min(uint64(from.Used(src, now).Ceil()), w.limit), 0)
		return
	}
	oldWindow, current, previous, _ := old.counts(src, src[0].Load(), old.At(now))
	if old.per == w.per {
		window = max(window, min(oldWindow, w.grid.Slot(time.Duration(w.horizon))))
	}
	toCome := w.toCome(window, w.At(now))
	if old.per != w.per {
		// The time for which the previous count is still to be held, as if the new period were in force.
		share := intmath.Ceil(old.toCome(oldWindow, old.At(now)), uint64(w.per), uint64(old.per))
		previous = intmath.Ceil(previous, share, toCome)
	}
	current = min(current, w.limit)
	w.set(dst, window, current, min(previous, intmath.Ceil(w.limit-current, uint64(w.per), toCome), w.radix-1))
}

func (w *weightedWindow) set(state []Word, window, current, previous uint64) {
	state[0].Init(window*w.radix + current)
	state[previousWord].Init(0)
	if previous > 0 {
		state[previousWord].Init((window-1)*w.radix + previous)
	}
}
