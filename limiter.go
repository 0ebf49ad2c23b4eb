package sluice

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/clock"
	"github.com/sluice/sluice/internal/step"
	"github.com/sluice/sluice/internal/word"
	"github.com/sluice/sluice/sharded"
)

// A cache line is this many words.
const lineWords = 8

// Limiter applies one rule to everybody who calls it. It is safe for concurrent use, and there is
// nothing to close. Make one with [New].
//
// Pick the verb by what you do about a refusal: Allow to drop the request, Take to tell the caller
// when to come back, Wait to slow down. A cost of 0 always passes; a negative one never does.
type Limiter struct {
	cell    cell
	striped bool
	waiters waiters[struct{}]

	changing sync.Mutex
	changed  chan struct{} // closed at the next change of rule; nil if nobody asked
}

// New returns a limiter for rule. It takes the options [WithClock] and [WithStripes].
func New(rule Rule, opts ...Option) (*Limiter, error) {
	s, err := configure("New", opts, clockOption, stripesOption)
	if err != nil {
		return nil, err
	}
	l := &Limiter{striped: s.striped}
	p, err := l.compile(rule, s.clock)
	if err != nil {
		return nil, err
	}
	r := &row{plan: p, home: &l.cell}
	l.renew(r)
	l.cell.row.Store(r)
	return l, nil
}

func (l *Limiter) compile(rule Rule, c *clock.Clock) (*plan, error) {
	p, err := compile(rule, c)
	if err != nil {
		return nil, err
	}
	if _, isBucket := rule.(TokenBucket); l.striped && !isBucket {
		return nil, fmt.Errorf("%w: WithStripes needs a TokenBucket, not %T", ErrInvalidRule, rule)
	}
	return p, nil
}

// renew gives a row a new state, on cache lines of its own.
func (l *Limiter) renew(r *row) {
	words := r.plan.words
	r.state = make([]word.Word, words, (words+lineWords-1)/lineWords*lineWords)
	if l.striped {
		r.stripes = sharded.NewStripes(r.plan.members[0].meter, &r.state[0])
	}
}

// Allow reports whether one unit may go right now, and if so charges it. A [LeakyBucket] says yes only
// when there would be no delay.
func (l *Limiter) Allow() bool { return l.cell.row.Load().allow(1) }

// AllowN is Allow for n units: all of them or none.
func (l *Limiter) AllowN(n int64) bool { return l.cell.row.Load().allow(n) }

// Take charges n units if they fit, and says how things stand. If a [LeakyBucket] allows the request,
// wait for the Decision's Delay before going ahead.
func (l *Limiter) Take(n int64) (d Decision) {
	d.set(l.cell.load().judge(n, step.Take, Never))
	return d
}

// Peek reports whether Take(n) would pass, and charges nothing. Remaining and ResetAfter are as they stand.
func (l *Limiter) Peek(n int64) (d Decision) {
	d.set(l.cell.load().judge(n, step.Peek, Never))
	return d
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
	return l.waiters.wait(ctx, struct{}{}, n, *l.cell.load(), func() (row, error) { return *l.cell.load(), nil })
}

// Charge charges n units whether they fit or not: for a cost known only afterwards, or to book ahead.
// It returns how long the caller would have had to wait, which is 0 if it could go at once.
//
// A bucket runs into debt, of up to a year's refill. A window counts up to Limit in its current slot.
func (l *Limiter) Charge(n int64) time.Duration {
	_, _, _, wait, _ := l.cell.load().judge(n, step.Charge, Never)
	return wait
}

// Refund gives back up to n of the newest units charged, never more than makes the limiter full. In
// the fixed, sliding and weighted windows it reaches only the current slot or window.
func (l *Limiter) Refund(n int64) {
	refund(*l.cell.load(), n)
	l.waiters.Find(struct{}{}).Kick()
}

// Reset makes the limiter the same as new.
func (l *Limiter) Reset() {
	l.waiters.reset(struct{}{}, func() { l.cell.update(l.renew) })
}

// Rule returns the rule in force.
func (l *Limiter) Rule() Rule { return cloneRule(l.cell.load().plan.rule) }

// SetRule changes the rule under traffic. What is used carries over, up to the new capacity, and a
// window that changes only its Limit keeps its history. Waiters follow the new rule. The same rule
// again changes nothing, and neither does an invalid one.
func (l *Limiter) SetRule(rule Rule) error {
	l.changing.Lock()
	defer l.changing.Unlock()
	current := l.cell.load().plan
	if sameRule(current.rule, rule) {
		return nil
	}
	p, err := l.compile(rule, current.clock)
	if err != nil {
		return err
	}
	p.changes = current.changes + 1
	l.waiters.changeRule(struct{}{}, func() { l.cell.setPlan(p, l.renew, l.waiters.inheritor(struct{}{}, p)) })
	if l.changed != nil {
		close(l.changed)
		l.changed = nil
	}
	return nil
}

// awaitChange blocks until the plan is no longer from.
func (l *Limiter) awaitChange(ctx context.Context, from *plan) error {
	l.changing.Lock()
	if l.changed == nil {
		l.changed = make(chan struct{})
	}
	changed, current := l.changed, l.cell.load().plan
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
