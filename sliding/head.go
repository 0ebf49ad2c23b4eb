package sliding

import (
	"time"

	"github.com/sluice/sluice/internal/intmath"
	"github.com/sluice/sluice/internal/step"
	"github.com/sluice/sluice/internal/word"
)

// closed is set in a head whose count is final, until that count has been saved and a later slot opened.
const closed = 1 << 63

// slotted is what Window and Weighted share. Their first word, the head, packs the newest slot and its count
// as slot·radix + count. A slot's base is slot·radix, so packed words compare as their slots do.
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

func (s *slotted) Capacity() int64 { return int64(s.limit) }

func (s *slotted) Move(dst, src []Word) { word.Move(dst, src) }

func (s *slotted) baseAt(now time.Duration) uint64 { return s.grid.Slot(now) * s.radix }

func (s *slotted) split(packed uint64) (base, count uint64) {
	base = s.perRadix.Of(packed) * s.radix
	return base, packed - base
}

// unpackHead returns the head's slot and count, and the slot in which a request counts. That is the clock's
// slot, unless the head shows that another caller has already reached a later one.
func (s *slotted) unpackHead(seen, clockBase uint64) (headBase, count, base uint64) {
	headBase, count = s.split(seen &^ closed)
	return headBase, count, max(clockBase, headBase+s.radix*(seen>>63))
}

// Precedes orders heads by slot, then open before closed, and then by count.
func (s *slotted) Precedes(a, b uint64) bool {
	baseA, _ := s.split(a &^ closed)
	baseB, _ := s.split(b &^ closed)
	return baseA < baseB || baseA == baseB && a < b
}

// startAfter returns the start of the slot that comes a number of slots after that of packed.
func (s *slotted) startAfter(packed, slots uint64) time.Duration {
	return s.grid.Start(s.perRadix.Of(packed) + slots)
}

// undo gives back units of the current slot. For a charge in one of the earlier slots that still count, which
// are those within span, the outcome is Unsure. The times are within the horizon.
func (s *slotted) undo(state []Word, seen uint64, now time.Duration, refund step.Refund, span uint64) step.Outcome {
	headBase, count, base := s.unpackHead(seen, s.baseAt(now))
	if refund.At != step.Newest {
		if charged := s.baseAt(refund.At); charged < base && charged+span >= base {
			return step.Unsure
		} else if charged != base {
			return step.Admitted
		}
	}
	if headBase != base || count == 0 {
		return step.Admitted
	}
	return step.Commit(state, seen, seen-min(uint64(refund.Units), count))
}
