package step

import (
	"math"
	"math/bits"
	"time"

	"github.com/sluice/sluice/internal/intmath"
)

// Grid divides time into slots of per/slots, aligned to Unix time. Slot 0 starts the period that holds
// the origin.
type Grid struct {
	phase      uint64 // how far into its period the origin is
	perSlot    intmath.Ratio
	per, slots uint64
	perSlots   intmath.Ratio // 1/slots
	whole      uint64        // the length of a slot, rounded down
	even       bool          // that length is exact
}

// NewGrid returns the grid for 1 ≤ slots ≤ per.
func NewGrid(per time.Duration, slots int, origin time.Time) Grid {
	g := Grid{per: uint64(per), slots: uint64(slots), perSlot: intmath.NewRatio(uint64(slots), uint64(per))}
	g.perSlots, g.whole, g.even = intmath.NewRatio(1, g.slots), g.per/g.slots, g.per%g.slots == 0
	seconds := (origin.Unix()%int64(per) + int64(per)) % int64(per)
	hi, lo := bits.Mul64(uint64(seconds), uint64(time.Second))
	g.phase = (bits.Rem64(hi, lo, g.per) + uint64(origin.Nanosecond())) % g.per
	return g
}

// Slot returns the number of the slot that holds now.
func (g *Grid) Slot(now time.Duration) uint64 { return g.perSlot.Of(uint64(now) + g.phase) }

// Start returns the first time that lies in a slot. It is negative for a slot begun before the origin.
func (g *Grid) Start(slot uint64) time.Duration {
	if !g.even {
		return g.unevenStart(slot)
	}
	return g.EvenStart(slot)
}

// EvenStart is Start, small enough to inline, for a grid whose slots are whole nanoseconds.
func (g *Grid) EvenStart(slot uint64) time.Duration { return time.Duration(slot*g.whole - g.phase) }

func (g *Grid) unevenStart(slot uint64) time.Duration {
	// This is slot·per/slots rounded up, without a division.
	periods := g.perSlots.Of(slot)
	rest := slot - periods*g.slots
	start := periods*g.per + rest*g.whole + g.perSlots.Of(rest*(g.per-g.whole*g.slots)+g.slots-1)
	if start > 0 && g.perSlot.Of(start-1) == slot {
		start--
	}
	return time.Duration(start - g.phase)
}

// MaxRadix returns the largest radix for which slot·radix + count stays inside 63 bits for a span of time.
func (g *Grid) MaxRadix(span time.Duration) int64 {
	return int64(math.MaxInt64 / (intmath.Ceil(uint64(span)+g.per, g.slots, g.per) + spareSlots))
}

// Horizon is the inverse of MaxRadix.
func (g *Grid) Horizon(radix uint64) Horizon {
	return NewHorizon(intmath.Floor(math.MaxInt64/radix-spareSlots, g.per, g.slots) - g.per)
}

// spareSlots leaves room for a full count in the last slot, and for advancing to the slot after it.
const spareSlots = 3
