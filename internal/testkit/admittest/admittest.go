// Package admittest has the stores and the log that the tests of the adapters share.
package admittest

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
)

// Store returns a store in memory. Its rule is in ParseRule's syntax.
func Store(tb testing.TB, rule string, opts ...sluice.Option) sluice.Store {
	tb.Helper()
	parsed, err := sluice.ParseRule(rule)
	require.NoError(tb, err)
	keyed, err := sluice.NewKeyed[string](parsed, opts...)
	require.NoError(tb, err)
	return sluice.AsStore(keyed)
}

// Frozen is [Store] on a clock that stands at the start of an hour.
func Frozen(tb testing.TB, rule string) sluice.Store {
	tb.Helper()
	return Store(tb, rule, sluice.WithClock(func() time.Time { return time.Unix(1_800_000_000, 0) }))
}

// Remaining returns what key has left.
func Remaining(tb testing.TB, store sluice.Store, key string) int64 {
	tb.Helper()
	decision, err := store.Peek(context.Background(), key, 0)
	require.NoError(tb, err)
	return decision.Remaining
}

// ErrSecret is an error whose text no client may see.
var ErrSecret = errors.New("dial: password hunter2 rejected")

// Script is a store that gives one answer to everything, and remembers the keys that it was asked about.
type Script struct {
	Decision sluice.Decision
	Err      error

	mu   sync.Mutex
	keys []string
}

// Allowing returns a Script that allows everything.
func Allowing() *Script { return &Script{Decision: sluice.Decision{Allowed: true}} }

// Keys returns the key of each call so far.
func (s *Script) Keys() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.keys)
}

func (s *Script) note(key string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.keys = append(s.keys, key)
	return s.Err
}

// Take implements [sluice.Store].
func (s *Script) Take(_ context.Context, key string, _ int64) (sluice.Decision, error) {
	return s.Decision, s.note(key)
}

// Peek implements [sluice.Store].
func (s *Script) Peek(ctx context.Context, key string, n int64) (sluice.Decision, error) {
	return s.Take(ctx, key, n)
}

// WaitN implements [sluice.Store].
func (s *Script) WaitN(_ context.Context, key string, _ int64) error { return s.note(key) }

// Charge implements [sluice.Store].
func (s *Script) Charge(_ context.Context, key string, _ int64) (time.Duration, error) {
	return s.Decision.RetryAfter, s.note(key)
}

// Refund implements [sluice.Store].
func (s *Script) Refund(_ context.Context, key string, _ int64) error { return s.note(key) }

// Reset implements [sluice.Store].
func (s *Script) Reset(_ context.Context, key string) error { return s.note(key) }

// Log collects what its Logger writes.
type Log struct {
	mu    sync.Mutex
	lines []string
}

// Logger returns a logger that writes to l.
func (l *Log) Logger() *slog.Logger { return slog.New(slog.NewTextHandler(l, nil)) }

// Write takes one line.
func (l *Log) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lines = append(l.lines, strings.TrimSpace(string(line)))
	return len(line), nil
}

// Lines returns the lines so far.
func (l *Log) Lines() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.lines)
}

// DefaultLog collects the lines of slog's default logger until the test ends.
func DefaultLog(tb testing.TB) *Log {
	tb.Helper()
	log, before := &Log{}, slog.Default()
	slog.SetDefault(log.Logger())
	tb.Cleanup(func() { slog.SetDefault(before) })
	return log
}
