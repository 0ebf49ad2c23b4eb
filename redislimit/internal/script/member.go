package script

import (
	"fmt"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/intmath"
	"github.com/sluice/sluice/internal/spec"
)

// MaxNumber bounds every number that the script is given, so that the sum of two is exact in a double.
const MaxNumber = 1 << 52

// member is one rule of an All, or a rule that is not an All, in the script's units.
type member struct {
	spec.Spec
	rule  sluice.Rule
	index int   // its place among the members that Redis keeps
	per   int64 // in microseconds, times scale
	scale int64 // 1, or 1,000 for a Per that is not a whole number of microseconds
	full  span  // a bucket's time to regain its capacity
}

// span is a bucket's measure of time: microseconds, and parts of one, of which there are Limit·scale.
// A unit costs exactly per parts.
type span struct{ whole, part int64 }

// compile converts a valid Spec to the script's units, and checks the bounds that Lua's numbers add.
func (m *member) compile() error {
	if m.Kind.Stateless() {
		return nil
	}
	m.per, m.scale = m.Per.Microseconds(), 1
	if m.Per%time.Microsecond != 0 {
		m.per, m.scale = int64(m.Per), int64(time.Microsecond)
	}
	maxLimit := MaxNumber / int64(m.Slots+1)
	if m.Kind.Bucket {
		maxLimit /= m.scale
	}
	switch {
	case !implemented(m.Kind):
		return m.invalid("%s is not implemented", m.Kind.Name)
	case m.Limit >= maxLimit:
		return m.invalid("Limit must be under %d", maxLimit)
	case m.Capacity >= MaxNumber/2:
		return m.invalid("Burst or Capacity must be under %d", int64(MaxNumber/2))
	case m.per > MaxNumber:
		return m.invalid("a Per of more than 52 days must be a whole number of microseconds")
	case !m.Kind.Bucket && m.Per < time.Microsecond:
		return m.invalid("Per must be at least 1µs")
	case m.Kind.Bucket:
		if m.full = m.cost(m.Capacity); m.full.whole > MaxNumber*3/4 {
			return m.invalid("Burst or Capacity must take under 107 years to regain")
		}
	}
	return nil
}

func (m *member) invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %v: on Redis, %s", sluice.ErrInvalidRule, m.rule, fmt.Sprintf(format, args...))
}

func (m *member) parts() int64 { return m.Limit * m.scale }

// cost returns the time that a bucket takes to regain n ≥ 0 units. It saturates as the script's debt does.
func (m *member) cost(n int64) span {
	whole, part := intmath.DivMod(uint64(n), uint64(m.per), uint64(m.parts()))
	if whole >= MaxNumber {
		return span{whole: MaxNumber}
	}
	return span{int64(whole), int64(part)}
}

// units is the inverse of cost, rounded up.
func (m *member) units(debt span) int64 {
	units, rest := intmath.DivMod(uint64(debt.whole), uint64(m.parts()), uint64(m.per))
	return int64(min(units, MaxNumber)) + (int64(rest)+debt.part+m.per-1)/m.per
}

// minus returns a-b, whose whole may be negative.
func (m *member) minus(a, b span) span {
	if a.part < b.part {
		return span{a.whole - b.whole - 1, a.part - b.part + m.parts()}
	}
	return span{a.whole - b.whole, a.part - b.part}
}

// less is minus, but not below 0.
func (m *member) less(a, b span) span {
	if difference := m.minus(a, b); difference.whole >= 0 {
		return difference
	}
	return span{}
}

func (s span) roundedUp() int64 { return s.whole + min(s.part, 1) }
