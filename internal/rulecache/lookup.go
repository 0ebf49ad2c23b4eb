package rulecache

// The life of a lookup. A key has at most one current lookup, and only that one may change the key's entry. It stops
// being current, under its mutex, when it stores its answer, fails, times out, or is replaced after a Refresh. A
// ruleFor that ignores its context cannot be stopped, so it is left running, and its answer is discarded.
//
// Whoever ends a lookup publishes its result to the callers that wait. Those of a replaced lookup get the result of
// its replacement, or else their own lookup's timeout.

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

var (
	errTimeout   = fmt.Errorf("sluice: ruleFor did not return in time: %w", context.DeadlineExceeded)
	errNoReturn  = errors.New("sluice: ruleFor panicked, or ended its goroutine")
	errRefreshed = errors.New("a Refresh came during the lookup")
	errAbandoned = errors.New("the lookup is no longer the key's current one")
)

type lookupState uint8

const (
	current lookupState = iota
	replaced
	ended
)

type result[C any] struct {
	rule     *C
	err      error
	panicked any // what ruleFor panicked with, if it ran on a goroutine of its own
}

// lookup is a call of ruleFor that is under way.
type lookup[C any] struct {
	key      string
	ctx      lookupContext
	previous *lookup[C] // the one that it replaced, if any

	result    result[C] // may be read once done is closed
	done      chan struct{}
	timer     *time.Timer
	watched   sync.Once // guards timer
	published atomic.Bool
	waiters   atomic.Int32

	replaceable atomic.Bool // it is refreshed, and has attempts left; written under mu

	mu        sync.Mutex // held while the answer is stored
	state     lookupState
	refreshed bool
	repeats   uint8 // how many attempts came before this one, including those of the lookups that it replaced
}

func newLookup[C any](ctx context.Context, key string) *lookup[C] {
	return &lookup[C]{
		key:  strings.Clone(key), // the lookup may outlive the caller's buffer
		ctx:  lookupContext{caller: ctx, deadline: lookupDeadline(ctx)},
		done: make(chan struct{}),
	}
}

func (l *lookup[C]) overdue() bool { return time.Until(l.ctx.deadline) <= 0 }

func (l *lookup[C]) markRefreshed() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.refreshed = true
	l.replaceable.Store(l.repeats+1 < maxAttempts)
}

// publish wakes the callers that wait for the lookup, or for one that it replaced. Only the first result counts.
func (l *lookup[C]) publish(res result[C]) {
	if l.published.CompareAndSwap(false, true) {
		l.result = res
		close(l.done)
		l.watched.Do(func() {}) // no timer can be set after this
		if l.timer != nil {
			l.timer.Stop()
		}
	}
	if l.previous != nil {
		l.previous.publish(result[C]{rule: res.rule, err: res.err})
	}
}

// join returns the key's current lookup. If it had to make one, the caller must run it.
func (r *Resolver[R, C]) join(ctx context.Context, key string) (_ *lookup[C], isNew bool) {
	for {
		switch l, underWay := r.lookups.Load(key); {
		case !underWay:
			l = newLookup[C](ctx, key)
			if _, lost := r.lookups.LoadOrStore(l.key, l); !lost {
				return l, true
			}
		case l.overdue():
			r.fail(l, result[C]{err: errTimeout})
		case l.replaceable.Load():
			if next := r.replace(ctx, l); next != nil {
				return next, true
			}
		default:
			return l, false
		}
	}
}

// replace makes a new lookup current in place of l. It returns nil if l has moved on since the caller checked.
func (r *Resolver[R, C]) replace(ctx context.Context, l *lookup[C]) *lookup[C] {
	next := newLookup[C](ctx, l.key)
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.state != current || !l.replaceable.Load() {
		return nil
	}
	l.state, next.previous, next.repeats = replaced, l, l.repeats+1
	r.lookups.Store(next.key, next)
	return next
}

// watch makes the lookup fail at its deadline. One that runs on its only caller's goroutine is not watched, to save
// the timer: the next caller finds it overdue.
func (r *Resolver[R, C]) watch(l *lookup[C]) {
	l.watched.Do(func() {
		l.timer = time.AfterFunc(time.Until(l.ctx.deadline), func() { r.fail(l, result[C]{err: errTimeout}) })
	})
}

// end calls change, which may change the key's entry, if the lookup is current. Unless that fails, it ends the
// lookup before the unlock, so that after any later Refresh the next call starts a new one.
func (r *Resolver[R, C]) end(l *lookup[C], change func() error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.state != current {
		return errAbandoned
	}
	if err := change(); err != nil {
		return err
	}
	l.state = ended
	r.lookups.Delete(l.key)
	return nil
}

func (l *lookup[C]) wasReplaced() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.state == replaced
}

// run calls ruleFor, and ends the lookup however that returns. On a goroutine of its own, a panic would end the
// program, where the caller's goroutine might have recovered. So there it is logged, and passed to the caller if that
// is still waiting.
func (r *Resolver[R, C]) run(l *lookup[C], ownGoroutine bool) {
	res := result[C]{err: errNoReturn}
	defer func() {
		if ownGoroutine {
			if res.panicked = recover(); res.panicked != nil {
				r.logger().ErrorContext(l.ctx.caller, "sluice: ruleFor panicked", "panic", res.panicked, "stack", string(debug.Stack()))
			}
		}
		l.ctx.end()
		if res.err != nil {
			r.fail(l, res)
		} else {
			l.publish(res)
		}
	}()
	res.rule, res.err = r.fetch(l)
}
