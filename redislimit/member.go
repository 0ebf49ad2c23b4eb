package redislimit

import (
	"cmp"
	"fmt"
	"math"
	"math/bits"
	"time"

	"github.com/sluice/sluice"
)

// kind numbers the algorithms, as the stored format does.
type kind uint8

const (
	stateless kind = iota // Unlimited and Blocked, which Redis never hears of
	tokenBucket
	leakyBucket
	fixedWindow
	weightedWindow
	slidingWindow
	slidingLog
)

const (
	// huge bounds every number that the script is given: the sum of two is exact in a double.
	huge = 1 << 52

	defaultSlots = 10
)

// member is one leaf of a rule, in the script's terms.
type member struct {
	rule     sluice.Rule
	kind     kind
	limit    int64
	capacity int64 // the largest request that can pass
	slots    int64
	per      int64 // in microseconds, times scale
	scale    int64 // 1, or 1,000 for a Per that is no whole number of microseconds
	full     span  // a bucket's time to regain its capacity
}

// span is a bucket's measure of time: microseconds, and parts of one, of which there are limit·scale.
// A unit costs exactly per parts.
type span struct{ whole, part int64 }

// newMember takes a leaf that [sluice.Validate] accepts, and checks the bounds that Lua's numbers add.
func newMember(rule sluice.Rule) (member, error) {
	m := member{rule: rule, slots: 1, scale: 1}
	var per time.Duration
	switch r := rule.(type) {
	case sluice.TokenBucket:
		m.kind, m.limit, m.capacity, per = tokenBucket, r.Limit, r.Burst, r.Per
	case sluice.LeakyBucket:
		m.kind, m.limit, m.capacity, per = leakyBucket, r.Limit, r.Capacity, r.Per
	case sluice.FixedWindow:
		m.kind, m.limit, per = fixedWindow, r.Limit, r.Per
	case sluice.WeightedWindow:
		m.kind, m.limit, per = weightedWindow, r.Limit, r.Per
	case sluice.SlidingWindow:
		m.kind, m.limit, m.slots, per = slidingWindow, r.Limit, int64(cmp.Or(r.Slots, defaultSlots)), r.Per
	case sluice.SlidingLog:
		m.kind, m.limit, per = slidingLog, r.Limit, r.Per
	case sluice.Unlimited:
		m.capacity = math.MaxInt64
		return m, nil
	default:
		return m, nil
	}
	m.capacity, m.per = cmp.Or(m.capacity, m.limit), per.Microseconds()
	if per%time.Microsecond != 0 {
		m.per, m.scale = int64(per), int64(time.Microsecond)
	}

	mostLimit := huge / (m.slots + 1)
	if m.isBucket() {
		mostLimit /= m.scale
	}
	switch {
	case m.limit >= mostLimit:
		return m, m.beyond("Limit must be under %d", mostLimit)
	case m.capacity >= huge/2:
		return m, m.beyond("Burst or Capacity must be under %d", int64(huge/2))
	case m.per > huge:
		return m, m.beyond("a Per of more than 52 days must be a whole number of microseconds")
	case !m.isBucket() && per < time.Microsecond:
		return m, m.beyond("Per must be at least 1µs")
	case m.isBucket():
		if m.full = m.cost(m.capacity); m.full.whole > huge*3/4 {
			return m, m.beyond("Burst or Capacity must take under 107 years to regain")
		}
	}
	return m, nil
}

func (m *member) beyond(format string, args ...any) error {
	return fmt.Errorf("%w: %v: on Redis, %s", sluice.ErrInvalidRule, m.rule, fmt.Sprintf(format, args...))
}

func (m *member) isBucket() bool { return m.kind == tokenBucket || m.kind == leakyBucket }

func (m *member) parts() int64 { return m.limit * m.scale }

// cost returns the time that a bucket takes to regain n units. It saturates as the script's debt does.
func (m *member) cost(n int64) span {
	whole, part := mulAddDiv(n, m.per, 0, m.parts())
	if whole >= huge {
		return span{whole: huge}
	}
	return span{whole, part}
}

// units returns how many units a bucket lacks while it owes debt, rounded up.
func (m *member) units(debt span) int64 {
	units, _ := mulAddDiv(debt.whole, m.parts(), debt.part+m.per-1, m.per)
	return units
}

// minus returns a-b, whose whole may be negative.
func (m *member) minus(a, b span) span {
	if a.part < b.part {
		return span{a.whole - b.whole - 1, a.part - b.part + m.parts()}
	}
	return span{a.whole - b.whole, a.part - b.part}
}

func (s span) roundedUp() int64 { return s.whole + min(s.part, 1) }

// mulAddDiv returns (a·b+c)/d and its remainder, for operands that are not negative. It saturates.
//
//nolint:gosec // The operands are not negative, and the results are checked or below d.
func mulAddDiv(a, b, c, d int64) (quotient, remainder int64) {
	high, low := bits.Mul64(uint64(a), uint64(b))
	low, carry := bits.Add64(low, uint64(c), 0)
	if high += carry; high >= uint64(d) {
		return math.MaxInt64, 0
	}
	q, r := bits.Div64(high, low, uint64(d))
	return int64(min(q, math.MaxInt64)), int64(r)
}
