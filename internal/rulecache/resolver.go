// Package rulecache caches the answers of ruleFor, for both sluice.Registry and redislimit.Registry. It holds no
// limiter state.
//
// A [Resolver] decides when to call ruleFor and what to do with its answer. A [Cache] is a Resolver with a
// map of its own. The registry in memory uses a Resolver alone, and stores each answer beside its key's state.
package rulecache

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/puzpuzpuz/xsync/v3"

	"github.com/sluice/sluice/internal/clock"
	"github.com/sluice/sluice/internal/spec"
	"github.com/sluice/sluice/internal/sweep"
)

// DefaultTTL is how long an answer is trusted, unless the user says otherwise.
const DefaultTTL = time.Minute

const (
	// If a Refresh comes during a lookup, the lookup is replaced or repeated, up to this many attempts in all. The
	// last answer is then stored as already expired. With no bound, frequent Refreshes could discard every answer.
	maxAttempts = 3

	// Beyond this many different rules, each key probably has its own, and sharing them gains nothing.
	maxSharedRules = 1024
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
	// Load returns the key's rule, which is nil if the key is not held.
	Load(key string) (*C, Expiry)

	// Store puts the key's rule in force. Calls for one key never overlap. It may keep key.
	Store(key string, rule *C, expiry Expiry) error

	// Update atomically changes the expiry of each of keys that is held; with no keys, of every key.
	Update(change func(Expiry) Expiry, keys ...string)
}

// Resolver calls ruleFor for keys whose rule is unknown or has expired. Callers that ask for one key at the
// same time share one call (singleflight).
type Resolver[R spec.Rule, C any] struct {
	config  Config[R, C]
	entries Entries[C]
	lookups *xsync.MapOf[string, *lookup[C]]

	failures failures

	// Keys with the same rule share one compiled rule.
	shared     *xsync.MapOf[string, *C] // by the rule's text
	lastShared atomic.Pointer[C]
}

// NewResolver returns a Resolver that keeps its answers in entries.
func NewResolver[R spec.Rule, C any](config Config[R, C], entries Entries[C]) *Resolver[R, C] {
	return &Resolver[R, C]{
		config: config, entries: entries,
		lookups: xsync.NewMapOf[string, *lookup[C]](), shared: xsync.NewMapOf[string, *C](),
	}
}

// Resolve returns the key's rule, after calling ruleFor if that is due.
//
// For a known key only the caller that starts the lookup waits for it, and goes on under the old rule if the lookup
// fails or its own context ends. While ruleFor is failing, not even that caller waits, unless it follows a Refresh.
func (r *Resolver[R, C]) Resolve(ctx context.Context, key string) (*C, error) {
	known, expiry := r.entries.Load(key)
	if r.fresh(known, expiry) {
		return known, nil
	}
	l, isNew := r.join(ctx, key)
	// A manual clock may be read only inside the user's calls, so with one the caller always waits.
	waits := known == nil || isNew && (expiry.refreshed() || r.failures.since.Load() == 0 || r.config.Clock.Manual())
	if waits {
		l.waiters.Add(1)
		defer l.waiters.Add(-1)
	}
	switch {
	case !isNew:
	case waits && ctx.Done() == nil:
		r.run(l, false) // This caller cannot give up, so the lookup needs no goroutine.
	default:
		go r.run(l, true)
	}
	if !l.published.Load() {
		r.watch(l)
	}
	if !waits {
		return known, nil
	}
	var res result[C]
	select {
	case <-l.done:
		res = l.result
	case <-ctx.Done():
		res.err = ctx.Err()
	}
	if res.panicked != nil && isNew {
		panic(res.panicked)
	}
	if res.err != nil && known != nil {
		return known, nil
	}
	return res.rule, res.err
}

func (r *Resolver[R, C]) fresh(rule *C, expiry Expiry) bool {
	return rule != nil && r.config.Clock.Now() < expiry.At()
}

// fetch asks ruleFor, and stores the answer. If it succeeds, it has ended the lookup.
func (r *Resolver[R, C]) fetch(l *lookup[C]) (*C, error) {
	// Another lookup may have ended since the caller checked.
	known, expiry := r.entries.Load(l.key)
	if r.fresh(known, expiry) {
		return known, r.end(l, func() error { return nil })
	}
	for {
		answer, err := r.config.RuleFor(&l.ctx, l.key)
		if l.overdue() {
			return nil, errTimeout
		}
		if err != nil {
			return nil, fmt.Errorf("sluice: ruleFor: %w", err)
		}
		rule, err := r.compile(known, answer)
		if err != nil {
			return nil, fmt.Errorf("%w (from ruleFor)", err)
		}
		switch err := r.store(l, rule); {
		case err == nil:
			r.failures.noteSuccess(known != nil)
			return rule, nil
		case !errors.Is(err, errRefreshed):
			return nil, err
		}
	}
}

// store leaves the lookup current if it fails, so that backOff learns of a Refresh that comes first.
func (r *Resolver[R, C]) store(l *lookup[C], rule *C) error {
	expiry := newExpiry(r.config.Clock.Now()+r.config.TTL, false)
	return r.end(l, func() error {
		if l.replaceable.Load() {
			l.replaceable.Store(false)
			l.refreshed = false
			l.repeats++
			return errRefreshed
		}
		if l.refreshed {
			expiry = expiry.withRefresh()
		}
		return r.entries.Store(l.key, rule, expiry)
	})
}

// compile returns the key's own compiled rule if the answer is unchanged, and else one that keys may share.
func (r *Resolver[R, C]) compile(known *C, answer R) (*C, error) {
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
	}
	for _, key := range keys {
		if l, ok := r.lookups.Load(key); ok {
			l.markRefreshed()
		}
	}
	r.entries.Update(Expiry.withRefresh, keys...)
}

// MayDrop reports whether a sweep may drop the key's rule. The expiry must not change until it has been dropped.
func (r *Resolver[R, C]) MayDrop(key string, expiry Expiry, now time.Duration) bool {
	if expiry.keepUntil(r.config.TTL) > now-sweep.Grace {
		return false
	}
	_, underWay := r.lookups.Load(key)
	return !underWay
}
