package atomic

import (
	"time"

	"github.com/sluice/sluice/internal/intmath"
	"github.com/sluice/sluice/internal/step"
	"github.com/sluice/sluice/internal/word"
)

// Move marks src as moved and copies it to dst.
func (m *Meter) Move(dst, src []Word) { word.Move(dst, src) }

// Idle reports whether the state is the same as new.
func (m *Meter) Idle(state []Word, now time.Duration) bool {
	return state[0].Load() <= m.Mark(m.horizon.Clamp(now))
}

// Used returns the level, debt included.
func (m *Meter) Used(state []Word, now time.Duration) step.Usage {
	mark := m.Mark(m.horizon.Clamp(now))
	level := max(state[0].Load(), mark) - mark
	units := m.perUnit.Of(level)
	return step.Usage{Units: int64(units), Part: level - units*m.unit, Of: m.unit}
}

// Cover raises dst so that it always owes at least what src would.
func (m *Meter) Cover(dst, src []Word, _ time.Duration) {
	dst[0].Init(max(dst[0].Load(), src[0].Load()))
}

// Inherit charges the new state dst with what src has used under another algorithm, up to the capacity.
func (m *Meter) Inherit(dst []Word, from step.Algorithm, src []Word, now time.Duration) {
	used, level := from.Used(src, now), m.size
	if used.Units < m.Capacity() {
		level = uint64(used.Units)*m.unit + intmath.Ceil(used.Part, m.unit, max(used.Of, 1))
	}
	dst[0].Init(m.Mark(m.horizon.Clamp(now)) + level)
}
