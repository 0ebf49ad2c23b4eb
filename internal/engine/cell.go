package engine

// Layout: a cell is an atomic pointer to an immutable Ref, which points to the words of the state.
//
// Invariant: only the current Ref's state is live. To change the rule or to drop the key, the holder of the
// mutex marks the state as moved and publishes another Ref, or nil. A caller that finds the state moved waits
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

// Cell holds one state: a Limiter's, or a Registry key's.
type Cell struct {
	ref atomic.Pointer[Ref]
	mu  sync.Mutex
}

// Layout says how a cell's states are allocated.
type Layout uint8

// The layouts.
const (
	Compact Layout = iota
	Padded         // on cache lines of its own, so that writes to it do not slow its neighbours
	Striped        // Padded, with stripes; the rule must be a TokenBucket
)

// allocate gives r a new state for its rule.
func (l Layout) allocate(r *Ref) {
	const wordsPerLine = 8
	room := r.Rule.words
	if l != Compact {
		room = (room + wordsPerLine - 1) / wordsPerLine * wordsPerLine
	}
	r.State = make([]word.Word, r.Rule.words, room)
	if l == Striped {
		r.stripes = sharded.NewStripes(step.NewHandle(r.Rule.algorithm), &r.State[0])
	}
}

// Init gives a zero cell a new state.
func (c *Cell) Init(rule *Compiled, layout Layout) {
	r := &Ref{Rule: rule, store: c}
	layout.allocate(r)
	c.ref.Store(r)
}

// InlineCell is a Cell with room for its first Ref and a state of one word. Each pointer that a call follows
// is then to memory that the CPU is already fetching.
type InlineCell struct {
	state [1]word.Word
	Cell
	first Ref
}

// Init gives a zero cell a new state.
func (c *InlineCell) Init(rule *Compiled) {
	if rule.words > len(c.state) {
		// A separate Ref, so that the cell does not keep a large state alive after it is replaced.
		c.Cell.Init(rule, Compact)
		return
	}
	c.first = Ref{Rule: rule, State: c.state[:], store: &c.Cell}
	c.ref.Store(&c.first)
}

// Load returns the current Ref, or nil if the key has been dropped.
func (c *Cell) Load() *Ref {
	word.Yield()
	return c.ref.Load()
}

// Locked calls f with the current Ref, or nil, while no change of rule and no DropIfIdle is under way.
func (c *Cell) Locked(f func(*Ref)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	f(c.Load())
}

// Locate returns a copy of the current Ref, once any move has ended.
func (c *Cell) Locate(uint64) (found Ref) {
	c.Locked(func(r *Ref) {
		if r != nil {
			found = *r
		}
	})
	return found
}

// update publishes a changed copy of the Ref. It reports false if the key has been dropped.
func (c *Cell) update(change func(next *Ref)) bool {
	for {
		old := c.Load()
		if old == nil {
			return false
		}
		next := *old
		change(&next)
		word.Yield()
		if c.ref.CompareAndSwap(old, &next) {
			return true
		}
	}
}

// Reset replaces the state by a new one.
func (c *Cell) Reset(layout Layout) { c.update(layout.allocate) }

// SetRule replaces the state by one for rule, which inherit fills in. It reports false if the key has been dropped.
func (c *Cell) SetRule(rule *Compiled, layout Layout, inherit InheritFunc) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.update(func(next *Ref) {
		// Only a Reset can make the update repeat, and then with a new state, so no state is moved twice.
		from, moved := next.Rule, make([]word.Word, next.Rule.words)
		from.Move(moved, next.State)
		next.RecallLeases(moved)
		next.Rule = rule
		layout.allocate(next)
		// The clock is read after the move, so that no charge is later than the change.
		inherit(next.State, from, moved, rule.Clock.AfterCharges(rule.Clock.Now()))
	})
}

// DropIfIdle empties the cell if its state has been idle for the grace period and wanted agrees. It returns
// the rule of the state that it dropped, or nil.
func (c *Cell) DropIfIdle(now, grace time.Duration, wanted func(*Compiled) bool) *Compiled {
	idleAt := now - grace
	if r := c.Load(); r == nil || !wanted(r.Rule) || !r.Rule.Idle(r.State, idleAt) {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	r := c.Load()
	if r == nil || !wanted(r.Rule) {
		return nil
	}
	// A charge may land after the check above. Only a moved copy can be trusted to stay idle.
	moved := make([]word.Word, r.Rule.words)
	r.Rule.Move(moved, r.State)
	if r.Rule.Idle(moved, idleAt) {
		if !r.Rule.Stateless {
			r.Rule.Clock.NeverBefore(now)
		}
		if c.ref.CompareAndSwap(r, nil) {
			return r.Rule
		}
	}
	// The key stays. Publish the copy, unless a Reset has replaced the state meanwhile.
	c.update(func(next *Ref) {
		if &next.State[0] == &r.State[0] {
			next.State = moved
		}
	})
	return nil
}
