package sluice

import (
	"math"
	"math/big"
	"time"
)

// PerSecond returns the [TokenBucket] that golang.org/x/time/rate makes of the same two numbers.
//
// The rate becomes the simplest fraction that matches it to 15 digits: 1.0/3 is 1 per 3 s, and
// float64(rate.Every(d)) is one unit every d. An infinite rate, or rate.Inf, is [Unlimited] whatever
// the burst; otherwise a burst of 0 is [Blocked].
//
// NaN, a negative number, a rate of 0 (a bucket that never refills) and a rate out of range each
// give a rule that [New] refuses, naming the field.
func PerSecond(rate float64, burst int64) Rule {
	rule := TokenBucket{Limit: 1, Per: time.Second, Burst: burst}
	switch {
	case rate >= math.MaxFloat64 && burst >= 0:
		return Unlimited{}
	case rate >= 0 && burst == 0:
		return Blocked{}
	case rate < 0:
		rule.Limit = int64(max(math.Floor(rate), math.MinInt64))
	case rate == 0 || math.IsNaN(rate):
		rule.Limit = 0
	case rate >= math.MaxInt64:
		rule.Limit = math.MaxInt64
	case rate == math.Trunc(rate):
		rule.Limit = int64(rate)
	default:
		rule.Limit, rule.Per = simplestRate(float64(time.Second) / rate)
	}
	return rule
}

// simplestRate returns the first convergent, per/limit, of the continued fraction of an interval
// in nanoseconds that matches the interval to within floating-point error.
func simplestRate(interval float64) (limit int64, per time.Duration) {
	const digits, closeEnough = 15, 1e-15
	if interval >= math.MaxInt64 {
		return 1, math.MaxInt64
	}
	if extra := math.Ceil(math.Log10(interval)) - digits; extra >= 0 {
		// The last digits are rounding noise, which would make 1e-8/s a few nanoseconds off.
		scale := math.Pow(10, extra)
		return 1, time.Duration(math.Round(interval/scale)) * time.Duration(scale)
	}

	exact := new(big.Rat).SetFloat64(interval)
	num, den := new(big.Int).Set(exact.Num()), new(big.Int).Set(exact.Denom())
	p, q, prevP, prevQ := int64(1), int64(0), int64(0), int64(1)
	for {
		term, rest := new(big.Int).QuoRem(num, den, new(big.Int))
		p, q, prevP, prevQ = term.Int64()*p+prevP, term.Int64()*q+prevQ, p, q
		if rest.Sign() == 0 || math.Abs(float64(p)/float64(q)-interval) <= closeEnough*interval {
			return q, time.Duration(p)
		}
		num, den = den, rest
	}
}
