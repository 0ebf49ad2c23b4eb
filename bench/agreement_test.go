package bench

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/sluice/sluice"
)

// x/time/rate keeps a float balance, so it is an oracle only to within rounding, and only while
// time runs forward.
func TestTokenBucketAgreesWithTimeRate(t *testing.T) {
	var passed, refused int
	rapid.Check(t, func(t *rapid.T) {
		q := quota{
			Limit: rapid.Int64Range(1, 10_000).Draw(t, "limit"),
			Per:   time.Duration(rapid.Int64Range(int64(10*time.Millisecond), int64(time.Hour)).Draw(t, "per")),
			Burst: rapid.Int64Range(1, 1000).Draw(t, "burst"),
		}
		now := time.Unix(1_800_000_000, 0)
		ours := sluice.Must(sluice.New(tokenBucket(q), sluice.WithClock(func() time.Time { return now })))
		theirs := newRate(q)

		interval := float64(q.Per) / float64(q.Limit)
		rounding := 4 + 1e-12*interval*float64(q.Burst) // in nanoseconds
		for range 200 {
			now = now.Add(time.Duration(rapid.Int64Range(0, int64(interval)*q.Burst).Draw(t, "step")))
			n := rapid.Int64Range(1, q.Burst+1).Draw(t, "n")
			balance := theirs.TokensAt(now)
			shortBy := (float64(n) - balance) * interval
			if shortBy != 0 && math.Abs(shortBy) < rounding {
				continue // within the float's rounding error
			}

			decision := ours.Take(n)
			require.Equal(t, theirs.AllowN(now, int(n)), decision.Allowed)
			balance = theirs.TokensAt(now)
			require.LessOrEqual(t, float64(decision.Remaining), balance+rounding/interval)
			require.Greater(t, float64(decision.Remaining+1), balance-rounding/interval)
			require.InDelta(t, (float64(q.Burst)-balance)*interval, float64(decision.ResetAfter), rounding)
			switch {
			case decision.Allowed:
				passed++
			case n > q.Burst:
				require.Equal(t, sluice.Never, decision.RetryAfter)
			default:
				refused++
				require.InDelta(t, shortBy, float64(decision.RetryAfter), rounding)
			}
		}
	})
	require.Positive(t, passed)
	require.Positive(t, refused)
}
