package engine

// Layout: a cell is an atomic pointer to an immutable Ref, which points to the words of the state.
//
// Invariant: only the current Ref's state is live. To change the rule or to rewrite the state, the holder of
// the mutex marks the state as moved and publishes another Ref. A caller that finds the state moved waits
// for the mutex. Reset publishes a new state without marking the old one, so it blocks nobody: a charge that
// is still under way in the old state began before the reset, and counts as made before it.
//
// ABA: the garbage collector keeps a Ref's address from being reused while anybody holds it.

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/step"
	"github.com/sluice/sluice/internal/word"
	"github.com/sluice/sluice/sharded"
)

// Cell holds a Limiter's state.
type Cell struct {
	ref     atomic.Pointer[Ref]
	mu      sync.Mutex
	striped bool
	voids   Voids
}

// Init gives a zero cell a new state. If it is striped, every rule must be a TokenBucket.
func (c *Cell) Init(rule *Compiled, striped bool) {
	c.striped = striped
	r := &Ref{Rule: rule, Store: c}
	c.allocate(r)
	c.ref.Store(r)
}

// allocate gives r a new state for its rule. The state has cache lines of its own, so that writes to it do not
// slow its neighbours.
func (c *Cell) allocate(r *Ref) {
	const wordsPerLine = 8
	r.State = make([]word.Word, r.Rule.words, (r.Rule.words+wordsPerLine-1)/wordsPerLine*wordsPerLine)
	if c.striped {
		r.stripes = sharded.NewStripes(step.NewHandle(r.Rule.algorithm), &r.State[0])
	}
}

// Load returns the current Ref.
func (c *Cell) Load() *Ref {
	word.Yield()
	return c.ref.Load()
}

// Locate implements [Store].
func (c *Cell) Locate(ID) Ref {
	c.mu.Lock()
	defer c.mu.Unlock()
	return *c.Load()
}

// Voids implements [Store].
func (c *Cell) Voids() *Voids { return &c.voids }

// update publishes a changed copy of the Ref.
func (c *Cell) update(change func(next *Ref)) {
	for {
		old := c.Load()
		next := *old
		change(&next)
		word.Yield()
		if c.ref.CompareAndSwap(old, &next) {
			return
		}
	}
}

// Reset replaces the state by a new one.
func (c *Cell) Reset() { c.voids.Around(ID{}, func() { c.update(c.allocate) }) }

// SetRule replaces the state by one for rule, which inherit fills in.
func (c *Cell) SetRule(rule *Compiled, inherit InheritFunc) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.replace(rule, inherit)
}

// Rewrite implements [Store].
func (c *Cell) Rewrite(_ ID, rule *Compiled, edit func([]word.Word)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.Load().Rule == rule {
		c.replace(rule, func(dst []word.Word, _ *Compiled, src []word.Word, _ time.Duration) {
			word.Copy(dst, src)
			edit(dst)
		})
	}
}

func (c *Cell) replace(rule *Compiled, inherit InheritFunc) {
	c.update(func(next *Ref) {
		// Only a Reset can make the update repeat, and then with a new state, so no state is moved twice.
		from, moved := next.Rule, make([]word.Word, next.Rule.words)
		from.Move(moved, next.State)
		next.RecallLeases(moved)
		next.Rule = rule
		c.allocate(next)
		// The clock is read after the move, so that no charge is later than the change.
		inherit(next.State, from, moved, rule.Clock.AfterCharges(rule.Clock.Now()))
	})
}
