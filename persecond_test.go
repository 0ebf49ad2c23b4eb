package sluice_test

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/conformance"
)

func TestPerSecondFindsTheFractionThatWasMeant(t *testing.T) {
	for rate, want := range map[float64]string{
		100:       "100/s",
		1e10:      "10000000000/s",
		2.5:       "1/400ms",
		0.1:       "1/10s",
		0.3:       "3/10s",
		1.0 / 3:   "1/3s",
		7.0 / 60:  "7/m",
		1e-6:      "1/1000000s",
		1e-8:      "1/100000000s",
		1e9 / 1.5: "2/3ns",
	} {
		assert.Equal(t, sluice.Must(sluice.ParseRule("token-bucket "+want+" burst=2")), sluice.PerSecond(rate, 2), rate)
	}
}

func TestPerSecondAtItsExtremes(t *testing.T) {
	assert.Equal(t, sluice.Unlimited{}, sluice.PerSecond(math.MaxFloat64, 0))
	assert.Equal(t, sluice.Unlimited{}, sluice.PerSecond(math.Inf(1), 5))
	assert.Equal(t, sluice.Blocked{}, sluice.PerSecond(10, 0))
	assert.Equal(t, sluice.Blocked{}, sluice.PerSecond(0, 0))
}

func TestPerSecondUndoesRateEvery(t *testing.T) {
	conformance.Check(t, 2000, func(t *rapid.T) {
		unit := rapid.SampledFrom([]time.Duration{time.Nanosecond, time.Millisecond, time.Second}).Draw(t, "unit")
		every := unit * time.Duration(rapid.Int64Range(1, 3e8).Draw(t, "count"))
		rule, ok := sluice.PerSecond(1/every.Seconds(), 1).(sluice.TokenBucket)
		require.True(t, ok)
		require.Equal(t, every*time.Duration(rule.Limit), rule.Per)
	})
}
