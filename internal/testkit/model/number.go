package model

import (
	"math"
	"math/big"
	"time"
)

// number is an immutable rational: a count of units, or of nanoseconds since the Unix epoch.
type number struct{ rat *big.Rat }

var zero = integer(0)

func integer[T ~int | ~int64](n T) number { return number{new(big.Rat).SetInt64(int64(n))} }

// instant does not use UnixNano, which overflows for the zero Time.
func instant(t time.Time) number {
	return integer(t.Unix()).mul(integer(time.Second)).add(integer(t.Nanosecond()))
}

func (a number) add(b number) number { return number{new(big.Rat).Add(a.rat, b.rat)} }
func (a number) sub(b number) number { return number{new(big.Rat).Sub(a.rat, b.rat)} }
func (a number) mul(b number) number { return number{new(big.Rat).Mul(a.rat, b.rat)} }
func (a number) div(b number) number { return number{new(big.Rat).Quo(a.rat, b.rat)} }
func (a number) less(b number) bool  { return a.rat.Cmp(b.rat) < 0 }
func (a number) equal(b number) bool { return a.rat.Cmp(b.rat) == 0 }

func (a number) multipleOf(d time.Duration) bool { return a.div(integer(d)).rat.IsInt() }

func (a number) atLeast(b number) number {
	if a.less(b) {
		return b
	}
	return a
}

func (a number) atMost(b number) number {
	if b.less(a) {
		return b
	}
	return a
}

func (a number) floor() number {
	return number{new(big.Rat).SetInt(new(big.Int).Div(a.rat.Num(), a.rat.Denom()))}
}

// roundedUp returns the least whole number that is no less than a, within 0 to MaxInt64.
func (a number) roundedUp() int64 {
	whole := a.floor().rat.Num()
	if !a.rat.IsInt() {
		whole.Add(whole, big.NewInt(1))
	}
	switch {
	case whole.Sign() < 0:
		return 0
	case !whole.IsInt64():
		return math.MaxInt64
	}
	return whole.Int64()
}
