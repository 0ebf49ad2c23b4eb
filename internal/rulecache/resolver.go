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
	"runtime/debug"
	"strings"
	"sync"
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
	// If a Refresh comes during a lookup, the lookup is repeated, up to this many times in all. The last answer
	// is then stored as already expired.
	maxAttempts = 3

	// Beyond this many different rules, each key probably has its own, and sharing them gains nothing.
	maxSharedRules = 1024

	// After a failed lookup, a known key is left alone for as long as ruleFor has been failing, but at least this
	// long and at most a TTL. So the pauses double.
	minBackoff = time.Second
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

	// failingSince is 1 more than the time at which lookups of known keys began to fail, or 0 if the last one did not.
	failingSince atomic.Int64

	// Keys with the same rule share one compiled rule.
	shared     *xsync.MapOf[string, *C] // by the rule's text
	lastShared atomic.Pointer[C]
}

// lookup is a call of ruleFor that is under way.
type lookup[C any] struct {
	ctx      lookupContext
	done     chan struct{}
	rule     *C
	err      error
	panicked any // what ruleFor panicked with, if it ran on a goroutine of its own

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
//
// For a known key only the caller that starts the lookup waits for it, and goes on under the old rule if the lookup
// fails or its own context ends. While ruleFor is failing, not even that caller waits, unless it follows a Refresh.
func (r *Resolver[R, C]) Resolve(ctx context.Context, key string) (*C, error) {
	known, expiry := r.entries.Load(key)
	if r.fresh(known, expiry) {
		return known, nil
	}
	l, underWay := r.lookups.Load(key)
	if !underWay {
		key = strings.Clone(key) // the lookup may outlive the caller's buffer
		l, underWay = r.lookups.LoadOrStore(key, &lookup[C]{done: make(chan struct{})})
	}
	// A manual clock may be read only inside the user's calls, so with one the caller always waits.
	waits := known == nil || !underWay && (expiry.refreshed() || r.failingSince.Load() == 0 || r.config.Clock.Manual())
	switch {
	case underWay:
	case waits && ctx.Done() == nil:
		r.run(ctx, key, l) // This caller cannot give up, so the lookup needs no goroutine.
	default:
		go r.runAndRecover(ctx, key, l)
	}
	if !waits {
		return known, nil
	}
	select {
	case <-l.done:
	case <-ctx.Done():
		if known == nil {
			return nil, ctx.Err()
		}
		return known, nil
	}
	if l.panicked != nil && !underWay {
		panic(l.panicked)
	}
	return l.rule, l.err
}

func (r *Resolver[R, C]) fresh(rule *C, expiry Expiry) bool {
	return rule != nil && r.config.Clock.Now() < expiry.At()
}

var errNoReturn = errors.New("sluice: ruleFor panicked, or ended its goroutine")

// runAndRecover is run, for a goroutine of its own. A panic there would end the program, where the caller's own
// goroutine might have recovered. So it is logged, and passed to the caller if that is still waiting.
func (r *Resolver[R, C]) runAndRecover(ctx context.Context, key string, l *lookup[C]) {
	defer r.finish(key, l)
	defer func() {
		if l.panicked = recover(); l.panicked != nil {
			r.logger().ErrorContext(ctx, "sluice: ruleFor panicked", "panic", l.panicked, "stack", string(debug.Stack()))
			r.backOff(key, l)
		}
	}()
	r.lookUp(ctx, key, l)
}

func (r *Resolver[R, C]) run(ctx context.Context, key string, l *lookup[C]) {
	defer r.finish(key, l)
	r.lookUp(ctx, key, l)
}

func (r *Resolver[R, C]) finish(key string, l *lookup[C]) {
	r.unregister(key, l)
	close(l.done)
}

// lookUp sets the lookup's result.
func (r *Resolver[R, C]) lookUp(ctx context.Context, key string, l *lookup[C]) {
	// Another lookup may have ended since the caller checked.
	known, expiry := r.entries.Load(key)
	if r.fresh(known, expiry) {
		l.rule = known
		return
	}
	l.ctx.caller = ctx
	defer l.ctx.end()

	l.err = errNoReturn
	l.rule, l.err = r.fetch(&l.ctx, key, known, l)
	switch {
	case known == nil:
	case l.err != nil:
		if r.backOff(key, l) {
			r.logger().WarnContext(ctx, "sluice: known keys stay on their old rules while ruleFor fails", "error", l.err)
		}
		l.rule, l.err = known, nil
	case r.failingSince.Load() != 0:
		r.failingSince.Store(0)
	}
}

// backOff postpones the key's next lookup after a failure. It reports whether that failure is the first of a run.
func (r *Resolver[R, C]) backOff(key string, l *lookup[C]) (first bool) {
	now := r.config.Clock.Now()
	first = r.failingSince.CompareAndSwap(0, int64(now)+1)
	pause := minBackoff
	if since := r.failingSince.Load(); since != 0 {
		pause = max(pause, now-time.Duration(since-1))
	}
	expiry := newExpiry(now+min(pause, r.config.TTL), true)
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.refreshed {
		expiry = expiry.withRefresh()
	}
	r.entries.Update(func(Expiry) Expiry { return expiry }, key)
	r.unregister(key, l)
	return first
}

func (r *Resolver[R, C]) logger() *slog.Logger { return cmp.Or(r.config.Logger, slog.Default()) }

func (r *Resolver[R, C]) unregister(key string, l *lookup[C]) {
	r.lookups.Compute(key, func(current *lookup[C], loaded bool) (*lookup[C], bool) { return current, !loaded || current == l })
}

var errRefreshed = errors.New("a Refresh came during the lookup")

func (r *Resolver[R, C]) fetch(ctx context.Context, key string, known *C, l *lookup[C]) (*C, error) {
	for attempt := 1; ; attempt++ {
		answer, err := r.config.RuleFor(ctx, key)
		if err != nil {
			return nil, fmt.Errorf("sluice: ruleFor: %w", err)
		}
		rule, err := r.compile(known, answer)
		if err != nil {
			return nil, fmt.Errorf("%w (from ruleFor)", err)
		}
		if err := r.store(key, rule, l, attempt == maxAttempts); !errors.Is(err, errRefreshed) {
			return rule, err
		}
	}
}

func (r *Resolver[R, C]) store(key string, rule *C, l *lookup[C], lastAttempt bool) error {
	expiry := newExpiry(r.config.Clock.Now()+r.config.TTL, false)
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.refreshed {
		if !lastAttempt {
			l.refreshed = false
			return errRefreshed
		}
		expiry = expiry.withRefresh()
	}
	if err := r.entries.Store(key, rule, expiry); err != nil {
		return err // The lookup stays registered, so that backOff learns of a Refresh that comes first.
	}
	// This runs before the unlock, so that after any later Refresh the next call starts a new lookup.
	r.unregister(key, l)
	return nil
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

func (l *lookup[C]) markRefreshed() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.refreshed = true
}

// MayDrop reports whether a sweep may drop the key's rule. The expiry must not change until it has been dropped.
func (r *Resolver[R, C]) MayDrop(key string, expiry Expiry, now time.Duration) bool {
	if expiry.keepUntil(r.config.TTL) > now-sweep.Grace {
		return false
	}
	_, underWay := r.lookups.Load(key)
	return !underWay
}
