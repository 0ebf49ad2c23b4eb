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

// Frozen is [Store] on a clock that is stopped at the start of an hour.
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

// Stub is a store that gives the same answer to every call, and records the keys.
type Stub struct {
	Decision sluice.Decision
	Err      error

	mu   sync.Mutex
	keys []string
}

// Allowing returns a Stub that allows everything.
func Allowing() *Stub { return &Stub{Decision: sluice.Decision{Allowed: true}} }

// Keys returns the key of each call so far.
func (s *Stub) Keys() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.keys)
}

func (s *Stub) record(key string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.keys = append(s.keys, key)
	return s.Err
}

// Take implements [sluice.Store].
func (s *Stub) Take(_ context.Context, key string, _ int64) (sluice.Decision, error) {
	return s.Decision, s.record(key)
}

// Peek implements [sluice.Store].
func (s *Stub) Peek(ctx context.Context, key string, n int64) (sluice.Decision, error) {
	return s.Take(ctx, key, n)
}

// WaitN implements [sluice.Store].
func (s *Stub) WaitN(_ context.Context, key string, _ int64) error { return s.record(key) }

// Charge implements [sluice.Store].
func (s *Stub) Charge(_ context.Context, key string, _ int64) (time.Duration, error) {
	return s.Decision.RetryAfter, s.record(key)
}

// Refund implements [sluice.Store].
func (s *Stub) Refund(_ context.Context, key string, _ int64) error { return s.record(key) }

// Reset implements [sluice.Store].
func (s *Stub) Reset(_ context.Context, key string) error { return s.record(key) }

// Hanging is a store whose Take returns only when its context ends. Its other methods panic.
type Hanging struct{ sluice.Store }

// Take implements [sluice.Store].
func (Hanging) Take(ctx context.Context, _ string, _ int64) (sluice.Decision, error) {
	<-ctx.Done()
	return sluice.Decision{}, ctx.Err()
}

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
