// Package intmath is integer arithmetic whose products pass 64 bits.
package intmath

import (
	"math"
	"math/bits"
)

// DivMod returns the quotient and remainder of a·b/d. A quotient past 64 bits saturates.
func DivMod(a, b, d uint64) (quotient, remainder uint64) {
	hi, lo := bits.Mul64(a, b)
	if hi >= d {
		return math.MaxUint64, 0
	}
	return bits.Div64(hi, lo, d)
}

// Floor returns a·b/d rounded down, saturating.
func Floor(a, b, d uint64) uint64 {
	quotient, _ := DivMod(a, b, d)
	return quotient
}

// Ceil returns a·b/d rounded up, saturating.
func Ceil(a, b, d uint64) uint64 {
	quotient, remainder := DivMod(a, b, d)
	if remainder != 0 && quotient != math.MaxUint64 {
		quotient++
	}
	return quotient
}

// ProductAtMost reports whether a·b ≤ c·d.
func ProductAtMost(a, b, c, d uint64) bool {
	leftHi, leftLo := bits.Mul64(a, b)
	rightHi, rightLo := bits.Mul64(c, d)
	return leftHi < rightHi || leftHi == rightHi && leftLo <= rightLo
}

// Ratio multiplies by a fixed fraction of at most 1 without dividing.
type Ratio struct {
	mantissa uint64 // the fraction · 2^(63+shift), rounded up
	shift    uint8
}

// NewRatio returns num/den, for 0 < num ≤ den < 2^63.
func NewRatio(num, den uint64) Ratio {
	shift := bits.Len64(den) - bits.Len64(num)
	if num<<shift < den {
		shift++
	}
	return Ratio{mantissa: Ceil(num<<shift, 1<<63, den), shift: uint8(shift)}
}

// Of returns x·num/den rounded down, for x < 2^63. It is exact when num is 1. Otherwise it may give
// the answer for x+1, but never steps up to a whole answer early.
func (r Ratio) Of(x uint64) uint64 {
	hi, _ := bits.Mul64(x<<1, r.mantissa)
	return hi >> (r.shift & 63)
}
