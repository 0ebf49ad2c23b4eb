package sluice

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/clock"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/engine/wait"
	"github.com/sluice/sluice/internal/step"
)

// Limiter applies one rule to everybody who calls it. It is safe for concurrent use, and there is
// nothing to close. Make one with [New].
//
// Pick the verb by what you do about a refusal: Allow to drop the request, Take to tell the caller
// when to come back, Wait to slow down. A cost of 0 always passes; a negative one never does.
//
// Under about a million calls of Allow a second or more, a limiter with a large capacity and much room left turns
// hot: it admits from small allowances for each core, and charges them about a millisecond later. It still never
// exceeds its rule, and every other verb first charges what was spent.
type Limiter struct {
	cell    engine.Cell
	waiters wait.Queues[struct{}]
	logger  *slog.Logger

	changing sync.Mutex
	changed  chan struct{} // closed at the next change of rule; nil if nobody is waiting for one
}

// New returns a limiter for rule. It takes the options [WithClock], [WithLogger] and [WithStripes].
func New(rule Rule, opts ...Option) (*Limiter, error) {
	s, err := configure("New", opts)
	if err != nil {
		return nil, err
	}
	c, compiled := clock.Shared(s.now), lastCompiled.Load()
	if compiled == nil || compiled.Clock != c || !isCompiledFrom(compiled, rule) {
		if compiled, err = engine.Compile[All](rule, c); err != nil {
			return nil, err
		}
		if compiled.MayTurnHot(); c.IsDefault() {
			lastCompiled.Store(compiled)
		}
	}
	l := &Limiter{logger: s.logger}
	l.cell.Init(compiled, s.striped)
	return l, nil
}

// lastCompiled spares a program that makes a limiter for each connection most of the work of New.
var lastCompiled atomic.Pointer[engine.Compiled]

// Allow reports whether one unit may go right now, and if so charges it. A [LeakyBucket] says yes only
// when there would be no delay.
func (l *Limiter) Allow() bool { return l.cell.Load().Decide(1, nil) == step.Admitted }

// AllowN is Allow for n units: all of them or none.
func (l *Limiter) AllowN(n int64) bool { return l.cell.Load().Decide(n, nil) == step.Admitted }

// Take charges n units if they fit, and says what remains. If a [LeakyBucket] allows the request,
// wait for the Decision's Delay before going ahead.
func (l *Limiter) Take(n int64) (d Decision) {
	l.decide(n, step.Take, &d)
	return d
}

// Peek reports whether Take(n) would pass, and charges nothing. Remaining and ResetAfter do not include n.
func (l *Limiter) Peek(n int64) (d Decision) {
	l.decide(n, step.Peek, &d)
	return d
}

// decide writes through a pointer, so that Take and Peek are inlined and the Decision is built in their caller.
func (l *Limiter) decide(n int64, mode step.Mode, d *Decision) {
	call := engine.Call{Mode: mode}
	d.set(l.cell.Load().Decide(n, &call), &call)
}

// Wait is WaitN for one unit.
func (l *Limiter) Wait(ctx context.Context) error { return l.WaitN(ctx, 1) }

// WaitN blocks until n units may go, and charges them. Waiters go in order of arrival, and on the
// buckets callers of Allow cannot starve them.
//
// It fails, having charged nothing, with the context's error, with [ErrNeverFits], or with
// [ErrWouldMissDeadline] as soon as that is certain.
func (l *Limiter) WaitN(ctx context.Context, n int64) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if l.waiters.Empty() && l.AllowN(n) {
		return nil
	}
	return l.waiters.Wait(ctx, struct{}{}, n, *l.cell.Cold(), func() (engine.Ref, error) { return *l.cell.Cold(), nil })
}

// Charge charges n units whether they fit or not, for work that has already been done. To book ahead, use
// [Limiter.Reserve]. It returns how long the caller would have had to wait, which is 0 if it could go at once.
//
// A bucket runs into debt, of up to a year's refill. A window counts up to Limit in its current slot.
func (l *Limiter) Charge(n int64) time.Duration {
	call := engine.Call{Mode: step.Charge}
	l.cell.Load().Decide(n, &call)
	return call.Wait
}

// Refund gives back up to n of the newest units charged, never more than makes the limiter full. In
// the fixed, sliding and weighted windows it reaches only the current slot or window.
func (l *Limiter) Refund(n int64) {
	l.cell.Cold().Refund(n)
	l.waiters.Find(struct{}{}).Wake()
}

// Reset makes the limiter the same as new.
func (l *Limiter) Reset() {
	l.waiters.Reset(struct{}{}, l.cell.Reset)
}

// Rule returns the rule in force.
func (l *Limiter) Rule() Rule { return ruleOf(l.cell.Load().Rule) }

// SetRule changes the rule under traffic. What is used carries over, up to the new capacity, and lasts
// through a time under [Blocked] or [Unlimited]. Between sliding rules, charges keep their times. Waiters follow the new rule. The same rule
// again changes nothing, and neither does an invalid one.
func (l *Limiter) SetRule(rule Rule) error {
	l.changing.Lock()
	defer l.changing.Unlock()
	current := l.cell.Load().Rule
	if isCompiledFrom(current, rule) {
		return nil
	}
	next, err := engine.Compile[All](rule, current.Clock)
	if err != nil {
		return err
	}
	next = next.After(current)
	next.MayTurnHot()
	l.waiters.SetRule(struct{}{}, next, func(inherit engine.InheritFunc) { l.cell.SetRule(next, inherit) })
	if l.changed != nil {
		close(l.changed)
		l.changed = nil
	}
	logRuleChange(l.logger, current.Rule, next.Rule)
	return nil
}

// awaitChange blocks until the rule in force is no longer from.
func (l *Limiter) awaitChange(ctx context.Context, from *engine.Compiled) error {
	l.changing.Lock()
	if l.changed == nil {
		l.changed = make(chan struct{})
	}
	changed, current := l.changed, l.cell.Load().Rule
	l.changing.Unlock()
	if current != from {
		return nil
	}
	select {
	case <-changed:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
