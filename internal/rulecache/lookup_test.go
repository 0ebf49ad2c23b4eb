package rulecache_test

import (
	"context"
	"log/slog"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/internal/clock"
	"github.com/sluice/sluice/internal/rulecache"
)

const timeout = 10 * time.Second

// hanging is a cache whose ruleFor ignores its context. It returns the number of the call, after the delay.
type hanging struct {
	*rulecache.Cache[version, version]
	lookups, delay, warnings atomic.Int64
	down                     atomic.Bool
}

// Write counts a line of the log.
func (h *hanging) Write(line []byte) (int, error) {
	h.warnings.Add(1)
	return len(line), nil
}

func (h *hanging) setDelay(d time.Duration) { h.delay.Store(int64(d)) }

// ask returns the key's rule, or 0 after an error.
func (h *hanging) ask(ctx context.Context, key string) version {
	if rule, err := h.Rule(ctx, key); err == nil {
		return *rule
	}
	return 0
}

// withHanging runs test twice: ctx makes ruleFor run on the caller's goroutine, and then on one of its own.
func withHanging(t *testing.T, test func(ctx context.Context, t *testing.T, h *hanging)) {
	t.Helper()
	for _, inline := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			h, ctx := new(hanging), t.Context()
			h.Cache = rulecache.NewCache(rulecache.Config[version, version]{
				RuleFor: func(context.Context, string) (version, error) {
					call := h.lookups.Add(1)
					time.Sleep(time.Duration(h.delay.Load()))
					if h.down.Load() {
						return 0, errDatabase
					}
					return version(call), nil
				},
				Compile: func(v version) (*version, error) { return &v, nil },
				Matches: func(compiled *version, v version) bool { return *compiled == v },
				Clock:   clock.New(nil), TTL: ttl, Logger: slog.New(slog.NewTextHandler(h, nil)),
			}, 0)
			if inline {
				ctx = context.WithoutCancel(ctx)
			}
			test(ctx, t, h)
			time.Sleep(2 * time.Hour) // every ruleFor returns
		})
	}
}

// hang starts a lookup that takes three timeouts. Later ones answer at once.
func (h *hanging) hang(ctx context.Context) {
	h.setDelay(3 * timeout)
	go h.ask(ctx, "k")
	synctest.Wait()
	h.setDelay(0)
}

func TestAfterATimeoutTheNextCallAsksAgainAndTheLateAnswerIsDiscarded(t *testing.T) {
	for _, known := range []bool{false, true} {
		withHanging(t, func(ctx context.Context, t *testing.T, h *hanging) {
			if known {
				h.ask(ctx, "k")
				h.Refresh("k")
			}
			h.hang(ctx)
			want := version(h.lookups.Load() + 1)
			time.Sleep(timeout)
			synctest.Wait()
			h.ask(ctx, "k")
			synctest.Wait()
			assert.Equal(t, want, h.ask(ctx, "k"))
			time.Sleep(3 * timeout)
			assert.Equal(t, want, h.ask(ctx, "k"))
			assert.EqualValues(t, 1, h.warnings.Load())
		})
	}
}

func TestALateAnswerIsDiscardedEvenIfNobodyAskedMeanwhile(t *testing.T) {
	withHanging(t, func(ctx context.Context, t *testing.T, h *hanging) {
		h.hang(ctx)
		time.Sleep(4 * timeout)
		assert.EqualValues(t, 2, h.ask(ctx, "k"))
	})
}

func TestAfterARefreshTheNextCallReplacesAHungLookup(t *testing.T) {
	for _, keys := range [][]string{{"k"}, nil} {
		withHanging(t, func(ctx context.Context, t *testing.T, h *hanging) {
			h.hang(ctx)
			start, joined := time.Now(), make(chan version)
			go func() { joined <- h.ask(ctx, "k") }()
			synctest.Wait()
			h.Refresh(keys...)
			assert.EqualValues(t, 2, h.ask(ctx, "k"))
			assert.EqualValues(t, 2, <-joined)
			assert.Zero(t, time.Since(start))
			time.Sleep(4 * timeout)
			assert.EqualValues(t, 2, h.ask(ctx, "k"))
		})
	}
}

func TestACallerWaitsNoLongerThanTheTimeoutOfTheLookupThatItJoined(t *testing.T) {
	for _, replace := range []bool{false, true} {
		withHanging(t, func(ctx context.Context, t *testing.T, h *hanging) {
			start := time.Now()
			h.hang(ctx)
			if replace {
				time.AfterFunc(timeout/2, func() { h.Refresh("k"); h.hang(ctx) })
			}
			time.Sleep(time.Second)
			_, err := h.Rule(ctx, "k")
			require.ErrorIs(t, err, context.DeadlineExceeded)
			assert.Equal(t, timeout, time.Since(start))
		})
	}
}

func TestAKeyThatAlwaysHangsStartsOneLookupForEachTimeout(t *testing.T) {
	withHanging(t, func(ctx context.Context, t *testing.T, h *hanging) {
		h.setDelay(time.Hour)
		for range 60 {
			go h.ask(ctx, "k")
			time.Sleep(timeout / 10)
		}
		assert.EqualValues(t, 6, h.lookups.Load())
		assert.EqualValues(t, 1, h.warnings.Load())
	})
}

func TestFrequentRefreshesDoNotDiscardEveryAnswer(t *testing.T) {
	withHanging(t, func(ctx context.Context, t *testing.T, h *hanging) {
		h.setDelay(time.Second)
		for range 5 {
			h.Refresh()
			go h.ask(ctx, "k")
			time.Sleep(300 * time.Millisecond)
		}
		time.Sleep(200 * time.Millisecond)
		rule, expiry := h.Load("k")
		require.NotNil(t, rule)
		assert.EqualValues(t, 3, *rule)
		assert.Negative(t, expiry.At())
	})
}

func TestANewKeysFailureThatNoCallerSeesIsLoggedOnceForARun(t *testing.T) {
	withHanging(t, func(ctx context.Context, t *testing.T, h *hanging) {
		h.setDelay(time.Second)
		for run := range 2 {
			h.down.Store(true)
			assert.Zero(t, h.ask(ctx, "patient"))
			assert.EqualValues(t, run, h.warnings.Load(), "the caller got the error")
			for range 3 {
				hurried, cancel := context.WithTimeout(ctx, time.Millisecond)
				assert.Zero(t, h.ask(hurried, "hurried"))
				cancel()
				time.Sleep(2 * time.Second)
			}
			assert.EqualValues(t, run+1, h.warnings.Load())
			h.down.Store(false)
			assert.NotZero(t, h.ask(ctx, strconv.Itoa(run)))
		}
	})
}
