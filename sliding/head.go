package sliding

import (
	"time"

	"github.com/sluice/sluice/internal/intmath"
	"github.com/sluice/sluice/internal/step"
	"github.com/sluice/sluice/internal/word"
)

// closed is set in a head whose count is final, until its slot has been filed and the next one opened.
const closed = 1 << 63

// slotted is what Window and Weighted share: a head word of slot·radix + count. A slot's base is
// slot·radix, so words compare as their slots do.
type slotted struct {
	grid     step.Grid
	limit    uint64
	radix    uint64
	perRadix intmath.Ratio
	horizon  step.Horizon
	per      time.Duration
}

func newSlotted(grid step.Grid, limit int64, per time.Duration, radix int64) slotted {
	return slotted{
		grid:     grid,
		limit:    uint64(limit),
		radix:    uint64(radix),
		perRadix: intmath.NewRatio(1, uint64(radix)),
		horizon:  grid.Horizon(uint64(radix)),
		per:      per,
	}
}

// Capacity returns the limit.
func (s *slotted) Capacity() int64 { return int64(s.limit) }

// Move marks src as moved and copies it to dst.
func (s *slotted) Move(dst, src []Word) { word.Move(dst, src) }

func (s *slotted) baseAt(now time.Duration) uint64 { return s.grid.Slot(now) * s.radix }

func (s *slotted) split(packed uint64) (base, count uint64) {
	base = s.perRadix.Of(packed) * s.radix
	return base, packed - base
}

// open returns the head's slot and count, and the slot in which a request is judged: the clock's,
// unless the head shows that time has already been further.
func (s *slotted) open(seen, clockBase uint64) (headBase, count, base uint64) {
	headBase, count = s.split(seen &^ closed)
	return headBase, count, max(clockBase, headBase+s.radix*(seen>>63))
}

// startAfter returns the start of the slot that comes a number of slots after that of packed.
func (s *slotted) startAfter(packed, slots uint64) time.Duration {
	return s.grid.Start(s.perRadix.Of(packed) + slots)
}

// Undo gives back up to n units of the current slot, if the time at is in it or is "the newest".
// It reports false if the head is no longer seen.
func (s *slotted) Undo(state []Word, seen uint64, now time.Duration, n int64, at time.Duration) bool {
	headBase, count, base := s.open(seen, s.baseAt(s.horizon.Clamp(now)))
	if headBase != base || count == 0 || at != step.Newest && s.baseAt(s.horizon.Clamp(at)) != base {
		return true
	}
	return state[0].CompareAndSwap(seen, seen-min(uint64(n), count))
}

// swap is the compare-and-swap that admits a request.
func swap(state []Word, seen, next uint64) step.Outcome {
	if state[0].CompareAndSwap(seen, next) {
		return step.Admitted
	}
	return step.Again
}
