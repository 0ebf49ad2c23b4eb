package atomic

// Layout: the word is window·limit + count, where window numbers the periods since the origin. A window's
// base is window·limit. A word at or below the current base is from an earlier window, and counts as 0.
//
// Invariant: a charge raises the word to at most the base of the next window, so no window admits more than
// the limit. A charge takes effect at its compare-and-swap, and a refusal at its load. ABA is harmless: the
// word is the whole state.

import (
	"time"

	"github.com/sluice/sluice/internal/intmath"
	"github.com/sluice/sluice/internal/step"
)

type fixedWindow struct {
	oneWord
	step.WallTime
	grid     step.Grid
	perLimit intmath.Ratio
}

// NewFixedWindow returns a window that passes limit units in each per. Windows are aligned to Unix time;
// origin is the wall time that the caller's durations count from.
func NewFixedWindow(limit int64, per time.Duration, origin time.Time) (*Meter, error) {
	if err := step.CheckRate(limit, per); err != nil {
		return nil, err
	}
	grid := step.NewGrid(per, 1, origin)
	if err := step.CheckRange("Limit", limit, 1, grid.MaxRadix(step.Lifetime)); err != nil {
		return nil, err
	}
	w := &fixedWindow{oneWord: oneWord{uint64(limit)}, grid: grid, perLimit: intmath.NewRatio(1, uint64(limit))}
	w.Init(per, grid.Horizon(uint64(limit)))
	return &Meter{step.NewHandle(w)}, nil
}

// current returns the window in which a request at now counts, and its count. That is the clock's window,
// unless the word shows that another caller has already charged a later one.
func (w *fixedWindow) current(seen uint64, now time.Duration) (window, count uint64) {
	if window = w.grid.Slot(now); seen > (window+1)*w.capacity {
		window = w.perLimit.Of(seen - 1)
	}
	return window, seen - min(seen, window*w.capacity)
}

func (w *fixedWindow) TryAllow(state []Word, seen uint64, now time.Duration, n int64) step.Outcome {
	now, ok := w.Cached(now)
	window := w.grid.Slot(now)
	base := window * w.capacity
	switch next := max(seen, base) + uint64(n); {
	case !ok:
	case next <= base+w.capacity:
		return step.Commit(state, seen, next)
	case seen <= base+w.capacity && w.grid.EvenStart(window+1)-now > step.ClockSkew:
		return step.Refused
	}
	return step.Unsure
}

func (w *fixedWindow) Step(state []Word, seen uint64, now time.Duration, n int64, mode step.Mode) (outcome step.Outcome, remaining int64, wait, resetAfter, moreAfter time.Duration) {
	if cached, ok := w.Cached(now); ok {
		now = cached
	} else {
		now = w.At(now)
	}
	window, count := w.current(seen, now)
	untilEnd := w.grid.EvenStart(window+1) - now

	outcome, wait, answered := step.Trivial(n, int64(w.capacity), mode)
	if !answered {
		switch {
		case count+uint64(n) <= w.capacity:
			outcome = step.Admitted
		case uint64(n) <= w.capacity:
			outcome, wait = step.Refused, untilEnd
		default:
			outcome, wait = step.Refused, step.Never
		}
		if mode.Charges(outcome) {
			if count = min(count+uint64(n), w.capacity); !state[0].CompareAndSwap(seen, window*w.capacity+count) {
				return step.Conflict, 0, 0, 0, 0
			}
		}
	}
	if count == 0 {
		untilEnd = 0
	}
	return outcome, int64(w.capacity - count), wait, untilEnd, untilEnd
}

// Undo reaches only the current window.
func (w *fixedWindow) Undo(state []Word, seen uint64, now time.Duration, refund step.Refund) step.Outcome {
	window, count := w.current(seen, w.At(now))
	if count == 0 {
		return step.Admitted
	}
	if refund.At != step.Newest {
		if at, known := w.AtCharge(refund.At); !known || w.grid.Slot(at) < window {
			return step.Admitted
		}
	}
	return step.Commit(state, seen, seen-min(uint64(refund.Units), count))
}

func (w *fixedWindow) base(now time.Duration) uint64 {
	return w.grid.Slot(w.At(now)) * w.capacity
}

func (w *fixedWindow) Idle(state []Word, now time.Duration) bool {
	return state[0].Load() <= w.base(now)
}

func (w *fixedWindow) Used(state []Word, now time.Duration) step.Usage {
	seen := state[0].Load()
	return step.Usage{Units: int64(seen - min(seen, w.base(now)))}
}

func (w *fixedWindow) Inherit(dst []Word, from step.Algorithm, src []Word, now time.Duration) {
	dst[0].Init(w.base(now) + min(uint64(from.Used(src, now).Ceil()), w.capacity))
}
