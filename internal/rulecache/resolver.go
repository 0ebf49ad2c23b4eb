// Package rulecache caches the answers of ruleFor, for both sluice.Registry and redislimit.Registry. It holds no
// limiter state.
//
// A [Resolver] decides when to call ruleFor and what to do with its answer. A [Cache] is a Resolver with a
// map of its own. The registry in memory uses a Resolver alone, and stores each answer beside its key's state.
package rulecache

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/puzpuzpuz/xsync/v3"

	"github.com/sluice/sluice/internal/clock"
	"github.com/sluice/sluice/internal/spec"
	"github.com/sluice/sluice/internal/sweep"
	"github.com/sluice/sluice/internal/word"
)

// DefaultTTL is how long an answer is trusted, unless the user says otherwise.
const DefaultTTL = time.Minute

const (
	// If a Refresh comes during a lookup, the lookup is repeated, up to this many times in all. The last answer
	// is then stored as already expired.
	maxAttempts = 3

	// Beyond this many different rules, each key probably has its own, and sharing them gains nothing.
	maxSharedRules = 1024

	// expired is before any time that a clock can read.
	expired time.Duration = -1
)

// Config describes a registry's rules. R is sluice.Rule, and C is a compiled rule.
type Config[R spec.Rule, C any] struct {
	RuleFor func(ctx context.Context, key string) (R, error)
	Compile func(R) (*C, error)
	Matches func(*C, R) bool // whether the compiled rule is that rule
	Clock   *clock.Clock
	TTL     time.Duration
	Logger  *slog.Logger // nil for the default logger
}

// Entries is where a Resolver keeps the answers.
type Entries[C any] interface {
	// Load returns the key's entry, or nil.
	Load(key string) Entry[C]

	// Store puts the key's rule in force, and then calls setExpiry. Calls for one key never overlap.
	Store(key string, rule *C, setExpiry func(*Expiry)) error

	// Expiries visits every key.
	Expiries(yield func(*Expiry) bool)
}

// Entry is one key's answer.
type Entry[C any] interface {
	Expiry() *Expiry
	Rule() *C // nil if the key has just been dropped
}

// Expiry says how long a key's rule is trusted, and how long it is kept as the fallback for a failed lookup.
type Expiry struct{ expires, keepUntil word.Word }

// Expires returns when to call ruleFor again, which is never 0. Load it before the rule: a new rule is
// stored before its time, so that order never pairs an old rule with a new time.
func (e *Expiry) Expires() time.Duration { return time.Duration(e.expires.Load()) }

func (e *Expiry) setExpires(t time.Duration) { e.expires.Store(uint64(t)) }

// Resolver calls ruleFor for keys whose rule is unknown or has expired. Callers that ask for one key at the
// same time share one call (singleflight).
type Resolver[R spec.Rule, C any] struct {
	config  Config[R, C]
	entries Entries[C]
	lookups *xsync.MapOf[string, *lookup[C]]
	failing atomic.Bool // a known key's last lookup failed, and that has been logged

	// Keys with the same rule share one compiled rule.
	shared     *xsync.MapOf[string, *C] // by the rule's text
	lastShared atomic.Pointer[C]
}

// lookup is a call of ruleFor that is under way.
type lookup[C any] struct {
	done chan struct{}
	rule *C // with neither this nor err set, the other callers start a lookup of their own
	err  error

	mu        sync.Mutex // held while the answer is stored
	refreshed bool
}

// NewResolver returns a Resolver that keeps its answers in entries.
func NewResolver[R spec.Rule, C any](config Config[R, C], entries Entries[C]) *Resolver[R, C] {
	return &Resolver[R, C]{
		config: config, entries: entries,
		lookups: xsync.NewMapOf[string, *lookup[C]](), shared: xsync.NewMapOf[string, *C](),
	}
}

// Resolve returns the key's rule, after calling ruleFor if that is due.
func (r *Resolver[R, C]) Resolve(ctx context.Context, key string) (*C, error) {
	for {
		known, fresh := r.load(key)
		if fresh {
			return known, nil
		}
		l, underWay := r.lookups.LoadOrCompute(key, func() *lookup[C] { return &lookup[C]{done: make(chan struct{})} })
		if !underWay {
			return r.lead(ctx, key, l)
		}
		if known != nil {
			return known, nil
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-l.done:
		}
		if l.rule != nil || l.err != nil {
			return l.rule, l.err
		}
	}
}

func (r *Resolver[R, C]) load(key string) (rule *C, fresh bool) {
	entry := r.entries.Load(key)
	if entry == nil {
		return nil, false
	}
	expires := entry.Expiry().Expires()
	rule = entry.Rule()
	return rule, rule != nil && r.config.Clock.Now() < expires
}

// lead runs the lookup that the other callers wait for.
func (r *Resolver[R, C]) lead(ctx context.Context, key string, l *lookup[C]) (*C, error) {
	// Deferred, so that nobody is left waiting if ruleFor panics.
	defer close(l.done)
	defer r.unregister(key, l)

	// Another lookup may have ended since the caller checked.
	if known, fresh := r.load(key); fresh {
		return known, nil
	}
	rule, err := r.fetch(ctx, key, l)
	switch known, _ := r.load(key); {
	case err == nil:
		if l.rule = rule; known != nil && r.failing.Load() {
			r.failing.Store(false)
		}
		return rule, nil
	case known != nil:
		if entry := r.entries.Load(key); entry != nil {
			entry.Expiry().keepUntil.StoreMax(uint64(r.config.Clock.Now() + r.config.TTL))
		}
		if ctx.Err() == nil && !r.failing.Swap(true) {
			cmp.Or(r.config.Logger, slog.Default()).WarnContext(ctx, "sluice: known keys stay on their old rules while ruleFor fails", "error", err)
		}
		return known, nil
	case ctx.Err() == nil:
		l.err = err // An error from this caller's own context is not passed on to the others.
	}
	return nil, err
}

func (r *Resolver[R, C]) unregister(key string, l *lookup[C]) {
	r.lookups.Compute(key, func(current *lookup[C], loaded bool) (*lookup[C], bool) { return current, !loaded || current == l })
}

var errRefreshed = errors.New("a Refresh came during the lookup")

func (r *Resolver[R, C]) fetch(ctx context.Context, key string, l *lookup[C]) (*C, error) {
	for attempt := 1; ; attempt++ {
		answer, err := r.config.RuleFor(ctx, key)
		if err != nil {
			return nil, fmt.Errorf("sluice: ruleFor: %w", err)
		}
		rule, err := r.compile(key, answer)
		if err != nil {
			return nil, fmt.Errorf("%w (from ruleFor)", err)
		}
		if err := r.store(key, rule, l, attempt == maxAttempts); !errors.Is(err, errRefreshed) {
			return rule, err
		}
	}
}

func (r *Resolver[R, C]) store(key string, rule *C, l *lookup[C], lastAttempt bool) error {
	keepUntil := r.config.Clock.Now() + r.config.TTL
	expires := keepUntil
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.refreshed {
		if l.refreshed = false; !lastAttempt {
			return errRefreshed
		}
		expires = expired
	}
	// This runs before the unlock, so that after any later Refresh the next call starts a new lookup.
	defer r.unregister(key, l)
	return r.entries.Store(key, rule, func(e *Expiry) {
		e.keepUntil.StoreMax(uint64(keepUntil))
		e.setExpires(expires)
	})
}

// compile returns the key's own compiled rule if the answer is unchanged, and else one that keys may share.
func (r *Resolver[R, C]) compile(key string, answer R) (*C, error) {
	known, _ := r.load(key)
	for _, rule := range [...]*C{known, r.lastShared.Load()} {
		if rule != nil && r.config.Matches(rule, answer) {
			return rule, nil
		}
	}
	rule, err := r.config.Compile(answer)
	if err != nil {
		return nil, err
	}
	if r.shared.Size() >= maxSharedRules {
		r.shared.Clear()
	}
	if shared, _ := r.shared.LoadOrStore(answer.String(), rule); r.config.Matches(shared, answer) {
		rule = shared
	}
	r.lastShared.Store(rule)
	return rule, nil
}

// Refresh makes the next call for each of keys ask ruleFor again; with no keys, for every key. The answer of
// a lookup that is under way is not trusted.
func (r *Resolver[R, C]) Refresh(keys ...string) {
	if len(keys) == 0 {
		for _, l := range r.lookups.Range {
			l.markRefreshed()
		}
		for expiry := range r.entries.Expiries {
			expiry.setExpires(expired)
		}
	}
	for _, key := range keys {
		if l, ok := r.lookups.Load(key); ok {
			l.markRefreshed()
		}
		if entry := r.entries.Load(key); entry != nil {
			entry.Expiry().setExpires(expired)
		}
	}
}

func (l *lookup[C]) markRefreshed() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.refreshed = true
}

// MayDrop reports whether a sweep may drop the key's rule. A rule is kept for a TTL after any lookup, and
// during one, so that a key in steady use always has a rule to fall back on.
func (r *Resolver[R, C]) MayDrop(key string, expiry *Expiry, now time.Duration) bool {
	// A lookup raises keepUntil before it ends, so keepUntil is loaded last.
	_, underWay := r.lookups.Load(key)
	return !underWay && time.Duration(expiry.keepUntil.Load()) <= now-sweep.Grace
}
