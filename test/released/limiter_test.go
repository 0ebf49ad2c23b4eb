package released

import (
	"bytes"
	"context"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
)

// The programs get these types by inference, so this pins their names.
var (
	_ *sluice.Limiter
	_ *sluice.Keyed[string]
)

func TestRules(t *testing.T) {
	for _, c := range []struct {
		rule                   sluice.Rule
		retryAfter, resetAfter time.Duration
	}{
		{sluice.TokenBucket{Limit: 5, Per: time.Minute, Burst: 10}, 12 * time.Second, 2 * time.Minute},
		{sluice.LeakyBucket{Limit: 5, Per: time.Minute, Capacity: 10}, 12 * time.Second, 2 * time.Minute},
		{sluice.FixedWindow{Limit: 10, Per: time.Minute}, 45 * time.Second, 45 * time.Second},
		{sluice.SlidingWindow{Limit: 10, Per: time.Minute, Slots: 6}, 65 * time.Second, 65 * time.Second},
		{sluice.SlidingLog{Limit: 10, Per: time.Minute}, time.Minute, time.Minute},
		{sluice.WeightedWindow{Limit: 10, Per: time.Minute}, 51 * time.Second, 105 * time.Second},
	} {
		inBubble(t, c.rule.String(), func(t *testing.T) {
			limiter := sluice.Must(sluice.New(c.rule))
			time.Sleep(15 * time.Second)
			assert.True(t, limiter.AllowN(10))
			assert.False(t, limiter.Allow())

			d := limiter.Take(1)
			assert.False(t, d.Allowed)
			assert.Zero(t, d.Remaining)
			assert.Equal(t, c.retryAfter, d.RetryAfter)
			assert.Equal(t, c.resetAfter, d.ResetAfter)
			assert.Equal(t, c.rule, d.Rule)
			assert.Equal(t, d, limiter.Peek(1))

			time.Sleep(d.RetryAfter)
			assert.True(t, limiter.Take(1).Allowed)
		})
	}

	inBubble(t, "a bucket is not a ceiling", func(t *testing.T) {
		limiter := sluice.Must(sluice.New(sluice.TokenBucket{Limit: 17, Per: 30 * time.Second}))
		passed := 0
		for range 3000 {
			if limiter.Allow() {
				passed++
			}
			time.Sleep(10 * time.Millisecond)
		}
		assert.Equal(t, 33, passed)
	})

	inBubble(t, "a leaky bucket delays", func(t *testing.T) {
		limiter := sluice.Must(sluice.New(sluice.LeakyBucket{Limit: 10, Per: time.Second, Capacity: 100}))
		for i := range time.Duration(20) {
			d := limiter.Take(1)
			assert.True(t, d.Allowed)
			assert.Equal(t, i*100*time.Millisecond, d.Delay)
		}
		assert.False(t, limiter.Allow())
	})

	t.Run("All reports its tightest member", func(t *testing.T) {
		window := sluice.SlidingWindow{Limit: 3, Per: time.Hour}
		d := sluice.Must(sluice.New(sluice.All{sluice.TokenBucket{Limit: 10, Per: time.Second}, window})).Take(2)
		assert.True(t, d.Allowed)
		assert.EqualValues(t, 1, d.Remaining)
		assert.Equal(t, window, d.Rule)
	})

	t.Run("Unlimited and Blocked", func(t *testing.T) {
		assert.True(t, sluice.Must(sluice.New(sluice.Unlimited{})).AllowN(1<<40))
		assert.Equal(t, sluice.Never, sluice.Must(sluice.New(sluice.Blocked{})).Take(1).RetryAfter)
	})

	t.Run("an invalid rule", func(t *testing.T) {
		_, err := sluice.New(sluice.TokenBucket{Limit: 1})
		require.ErrorIs(t, err, sluice.ErrInvalidRule)
		assert.ErrorContains(t, err, "Per")
	})
}

func TestLimiter(t *testing.T) {
	rule := sluice.TokenBucket{Limit: 10, Per: time.Minute}

	inBubble(t, "Charge, Refund and Reset", func(t *testing.T) {
		limiter := sluice.Must(sluice.New(rule))
		assert.Equal(t, 2*time.Minute, limiter.Charge(30))
		assert.Zero(t, limiter.Peek(0).Remaining)
		limiter.Refund(30)
		assert.True(t, limiter.AllowN(10))
		limiter.Reset()
		assert.EqualValues(t, 10, limiter.Peek(0).Remaining)
	})

	inBubble(t, "odd costs", func(t *testing.T) {
		limiter := sluice.Must(sluice.New(rule))
		assert.Equal(t, sluice.Never, limiter.Take(-1).RetryAfter)
		assert.Equal(t, sluice.Never, limiter.Peek(11).RetryAfter)
		assert.True(t, limiter.AllowN(10))
		assert.True(t, limiter.AllowN(0))
	})

	t.Run("SetRule", func(t *testing.T) {
		limiter := sluice.Must(sluice.New(sluice.SlidingLog{Limit: 10, Per: time.Hour}))
		limiter.AllowN(8)
		raised := sluice.SlidingLog{Limit: 100, Per: time.Hour}
		require.NoError(t, limiter.SetRule(raised))
		require.ErrorIs(t, limiter.SetRule(sluice.SlidingLog{}), sluice.ErrInvalidRule)
		assert.Equal(t, raised, limiter.Rule())
		assert.EqualValues(t, 92, limiter.Peek(1).Remaining)
	})

	t.Run("WithClock", func(t *testing.T) {
		now := time.Date(2027, time.January, 1, 0, 0, 0, 0, time.UTC)
		limiter := sluice.Must(sluice.New(sluice.FixedWindow{Limit: 1, Per: day},
			sluice.WithClock(func() time.Time { return now })))
		assert.True(t, limiter.Allow())
		assert.False(t, limiter.Allow())
		now = now.Add(day)
		assert.True(t, limiter.Allow())
	})

	inBubble(t, "WithStripes", func(t *testing.T) {
		const burst = 100_000
		limiter := sluice.Must(sluice.New(sluice.TokenBucket{Limit: burst, Per: time.Hour}, sluice.WithStripes()))
		passed := 0
		for range 2 * burst {
			if limiter.Allow() {
				passed++
			}
		}
		assert.Equal(t, burst, passed)
	})
}

func TestWaiting(t *testing.T) {
	hourly := sluice.TokenBucket{Limit: 1, Per: time.Hour}

	inBubble(t, "Wait", func(t *testing.T) {
		limiter, start := sluice.Must(sluice.New(hourly)), time.Now()
		for range 3 {
			require.NoError(t, limiter.Wait(t.Context()))
		}
		assert.Equal(t, 2*time.Hour, time.Since(start))
	})

	inBubble(t, "errors come at once", func(t *testing.T) {
		limiter, start := sluice.Must(sluice.New(hourly)), time.Now()
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		require.NoError(t, limiter.WaitN(ctx, 1))
		require.ErrorIs(t, limiter.WaitN(ctx, 2), sluice.ErrNeverFits)
		require.ErrorIs(t, limiter.WaitN(ctx, 1), sluice.ErrWouldMissDeadline)
		cancel()
		require.ErrorIs(t, limiter.Wait(ctx), context.Canceled)
		assert.Zero(t, time.Since(start))
	})

	// The first 1,000 bytes are the burst, and each 1,000 after them take a second.
	text, bytesPerSecond := strings.Repeat("x", 5000), sluice.TokenBucket{Limit: 1000, Per: time.Second}

	inBubble(t, "NewReader", func(t *testing.T) {
		limiter, start := sluice.Must(sluice.New(bytesPerSecond)), time.Now()
		var copied bytes.Buffer
		_, err := io.Copy(&copied, sluice.NewReader(t.Context(), strings.NewReader(text), limiter))
		require.NoError(t, err)
		assert.Equal(t, text, copied.String())
		assert.Equal(t, 4*time.Second, time.Since(start))
	})

	inBubble(t, "NewWriter", func(t *testing.T) {
		limiter, start := sluice.Must(sluice.New(bytesPerSecond)), time.Now()
		var copied bytes.Buffer
		_, err := io.WriteString(sluice.NewWriter(t.Context(), &copied, limiter), text)
		require.NoError(t, err)
		assert.Equal(t, text, copied.String())
		assert.Equal(t, 4*time.Second, time.Since(start))
	})
}
