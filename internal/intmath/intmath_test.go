package intmath_test

import (
	"math"
	"math/big"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/internal/intmath"
)

// anySize returns a number from 1 to 2^63, as likely short as long.
func anySize(random *rand.Rand) uint64 { return max(random.Uint64()>>(1+random.IntN(63)), 1) }

func TestARatioOfOneOverDDividesExactly(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 20_000 {
		d, x := anySize(random), anySize(random)
		ratio := intmath.NewRatio(1, d)
		for _, x := range []uint64{0, x, x / d * d, max(x/d*d, 1) - 1, math.MaxInt64} {
			require.Equal(t, x/d, ratio.Of(x), "%d / %d", x, d)
		}
	}
}

func TestAnyRatioIsAtMostOneStepEarly(t *testing.T) {
	random := rand.New(rand.NewPCG(2, 2))
	for range 20_000 {
		a, b, x := anySize(random), anySize(random), anySize(random)
		num, den := min(a, b), max(a, b)
		got := intmath.NewRatio(num, den).Of(x)
		require.Contains(t, []uint64{intmath.Floor(x, num, den), intmath.Floor(x+1, num, den)}, got)
	}
}

func TestProductsAgreeWithBigIntegers(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 3))
	product := func(a, b uint64) *big.Int {
		return new(big.Int).Mul(new(big.Int).SetUint64(a), new(big.Int).SetUint64(b))
	}
	for range 20_000 {
		a, b, c, d := anySize(random), anySize(random), anySize(random), anySize(random)
		require.Equal(t, product(a, b).Cmp(product(c, d)) <= 0, intmath.ProductAtMost(a, b, c, d))
		quotient, remainder := new(big.Int).QuoRem(product(a, b), product(d, 1), new(big.Int))
		if quotient.IsUint64() {
			require.Equal(t, quotient.Uint64(), intmath.Floor(a, b, d))
			require.Equal(t, quotient.Uint64()+uint64(remainder.Sign()), intmath.Ceil(a, b, d))
		}
	}
	assert.Equal(t, uint64(math.MaxUint64), intmath.Ceil(1<<40, 1<<40, 3))
}
