package sluice_test

import (
	"bytes"
	"context"
	"io"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/conformance"
)

// forCopies runs test with a copy through NewReader, and with one through NewWriter. Each copies size
// bytes, checks them, and returns how long that took.
func forCopies(t *testing.T, rule string, test func(t *testing.T, l *sluice.Limiter, copyBytes func(size int) time.Duration)) {
	t.Helper()
	for name, copyAll := range map[string]func(context.Context, io.Writer, io.Reader, *sluice.Limiter) (int64, error){
		"Reader": func(ctx context.Context, w io.Writer, r io.Reader, l *sluice.Limiter) (int64, error) {
			return io.Copy(w, sluice.NewReader(ctx, r, l))
		},
		"Writer": func(ctx context.Context, w io.Writer, r io.Reader, l *sluice.Limiter) (int64, error) {
			return io.Copy(sluice.NewWriter(ctx, w, l), r)
		},
	} {
		t.Run(name+"/"+rule, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				l := sluice.Must(sluice.New(parsed(rule)))
				test(t, l, func(size int) time.Duration {
					data, start := make([]byte, size), time.Now()
					sluice.Must(rand.NewChaCha8([32]byte{}).Read(data))
					var copied bytes.Buffer
					require.NoError(t, errorOf(copyAll(t.Context(), &copied, bytes.NewReader(data), l)))
					require.Equal(t, data, copied.Bytes())
					return time.Since(start)
				})
			})
		})
	}
}

func TestACopyRunsAtItsRate(t *testing.T) {
	for rule, want := range map[string]time.Duration{
		"token-bucket 100kB/s burst=1000":    9990 * ms,
		"leaky-bucket 100kB/s capacity=1000": 9990 * ms,
		"fixed-window 100kB/s":               9 * time.Second,
		"unlimited":                          0,
	} {
		forCopies(t, rule, func(t *testing.T, _ *sluice.Limiter, copyBytes func(int) time.Duration) {
			// A leaky bucket lets the last chunk go when the one before has drained, so its size counts.
			took := copyBytes(1_000_000)
			assert.GreaterOrEqual(t, took, want)
			assert.Less(t, took, want+10*ms)
		})
	}
}

func TestACopySurvivesALowerBurstAndAPause(t *testing.T) {
	forCopies(t, "token-bucket 1000/s", func(t *testing.T, l *sluice.Limiter, copyBytes func(int) time.Duration) {
		small := sluice.TokenBucket{Limit: 1000, Per: time.Second, Burst: 10}
		go func() {
			for _, rule := range []sluice.Rule{small, sluice.Blocked{}, small} {
				time.Sleep(1505 * ms)
				assert.NoError(t, l.SetRule(rule))
			}
		}()
		// The first burst takes no time. The pause adds to the time, as does the half-refilled chunk that no longer fits.
		assert.InDelta(t, 9+1.505+0.5, copyBytes(10_000).Seconds(), 0.03)
	})
}

func TestACancelledStreamLosesNoBytes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := sluice.Must(sluice.New(sluice.TokenBucket{Limit: 4, Per: time.Hour}))
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		source := bytes.NewBufferString("abcdefghijkl")
		read, err := io.ReadAll(sluice.NewReader(ctx, source, l))
		require.ErrorIs(t, err, context.Canceled)
		assert.Equal(t, "abcdefghijkl", string(read)+source.String())

		require.NoError(t, l.SetRule(sluice.Blocked{}))
		ctx, cancel = context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		written, err := sluice.NewWriter(ctx, io.Discard, l).Write([]byte("abc"))
		require.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Zero(t, written)
	})
}

type fullDisk struct{}

func (fullDisk) Write(p []byte) (int, error) { return len(p) / 2, io.ErrClosedPipe }

func TestBytesThatWereNotWrittenAreNotCharged(t *testing.T) {
	l := sluice.Must(sluice.New(sluice.TokenBucket{Limit: 10, Per: time.Second}, sluice.WithClock(conformance.NewClock(midnight).Now)))
	written, err := sluice.NewWriter(t.Context(), fullDisk{}, l).Write(make([]byte, 8))
	require.ErrorIs(t, err, io.ErrClosedPipe)
	assert.Equal(t, 4, written)
	assert.EqualValues(t, 6, l.Peek(0).Remaining)
}
