package atomic

import (
	"math"
	"math/bits"
	"time"

	"github.com/sluice/sluice/internal/intmath"
	"github.com/sluice/sluice/internal/step"
)

const (
	// At this speed 25 years of ticks and a year of debt fill 63 bits.
	maxUnitsPerNanosecond = 10

	// A CPU may read its cycle counter this long before a load that precedes it finishes. That can
	// only matter to a bucket that regains several units in such a time.
	earlyReading    = time.Microsecond
	earlyReadingGap = earlyReading / 10
)

// NewTokenBucket returns a bucket of burst units that starts full and regains limit every per.
// A burst of 0 means limit.
func NewTokenBucket(limit int64, per time.Duration, burst int64) (*Meter, error) {
	return newBucket(limit, per, "Burst", burst, math.MaxUint64)
}

// NewLeakyBucket returns a queue of capacity units that drains limit every per.
// A capacity of 0 means limit.
func NewLeakyBucket(limit int64, per time.Duration, capacity int64) (*Meter, error) {
	return newBucket(limit, per, "Capacity", capacity, 0)
}

func newBucket(limit int64, per time.Duration, capacityField string, capacity int64, promptly uint64) (*Meter, error) {
	if err := step.CheckRate(limit, per); err != nil {
		return nil, err
	}
	if err := step.CheckRange("Limit", limit, 1, int64(per)*maxUnitsPerNanosecond); err != nil {
		return nil, err
	}
	// The fewest ticks to a unit that make a tick no longer than a nanosecond.
	unit := intmath.Ceil(uint64(per), 1, uint64(limit))
	ticksInPer := unit * uint64(limit)
	ticksIn := func(d time.Duration) uint64 { return intmath.Ceil(uint64(d), ticksInPer, uint64(per)) }

	if capacity == 0 {
		capacityField, capacity = "Limit", limit
	}
	spare := math.MaxInt64 - ticksIn(step.Lifetime+step.Year) - 2*ticksIn(earlyReading)
	if err := step.CheckRange(capacityField, capacity, 0, int64(spare/unit)); err != nil {
		return nil, err
	}

	m := &Meter{
		whole:    ticksInPer / uint64(per),
		capacity: uint64(capacity),
		unit:     unit,
		size:     uint64(capacity) * unit,
		promptly: promptly,
		perUnit:  intmath.NewRatio(1, unit),
		perTick:  intmath.NewRatio(uint64(per), ticksInPer),
	}
	// Rounded up, so that Per is never a tick short. The excess is under a tick in 500 years.
	fraction, remainder := bits.Div64(ticksInPer%uint64(per), 0, uint64(per))
	m.fraction = fraction + min(remainder, 1)
	m.nanosecondTicks = ticksInPer == uint64(per)
	m.maxLevel = m.size + ticksIn(step.Year)
	m.horizon = step.NewHorizon(intmath.Floor(math.MaxInt64-m.maxLevel-ticksIn(earlyReading), uint64(per), ticksInPer))
	if unit <= ticksIn(earlyReadingGap) {
		m.doubt = ticksIn(earlyReading)
	}
	return m, nil
}

// NewFixedWindow returns a window that passes limit units in each per. Windows are aligned to Unix
// time; origin is the wall time that the caller's durations count from.
func NewFixedWindow(limit int64, per time.Duration, origin time.Time) (*Meter, error) {
	if err := step.CheckRate(limit, per); err != nil {
		return nil, err
	}
	grid := step.NewGrid(per, 1, origin)
	if err := step.CheckRange("Limit", limit, 1, grid.MaxRadix(step.Lifetime)); err != nil {
		return nil, err
	}
	size := uint64(limit)
	return &Meter{
		capacity: size,
		unit:     1,
		size:     size,
		maxLevel: size,
		promptly: math.MaxUint64,
		windowed: true,
		grid:     grid,
		perUnit:  intmath.NewRatio(1, 1),
		perTick:  intmath.NewRatio(1, size),
		horizon:  grid.Horizon(size),
	}, nil
}
