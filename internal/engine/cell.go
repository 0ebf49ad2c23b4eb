package engine

// Layout: a cell is an atomic pointer to an immutable Ref, which points to the words of the state.
//
// Invariant: only the current Ref's state is live. To change the rule or to rewrite the state, the holder of the mutex
// publishes a Ref that says so, marks the state as moved, and publishes a Ref to the new state. A caller that finds the
// state moved meanwhile waits for the mutex. Turning hot also moves the state, with no mutex (hot.go). Reset publishes a
// new state without marking the old one, so it blocks nobody: a charge that still lands in the old state began before the
// reset, and counts as made before it.
//
// ABA: the garbage collector keeps a Ref's address from being reused while anybody holds it.

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/word"
)

// Cell holds a Limiter's state.
type Cell struct {
	ref   atomic.Pointer[Ref]
	mu    sync.Mutex
	voids Voids
	heat  heat
}

// Init gives a zero cell a new state. With hotTakes, Take spends a hot limiter's allowances as Allow does.
func (c *Cell) Init(rule *Compiled, hotTakes bool) {
	if c.heat.takes = hotTakes; !rule.Clock.IsDefault() {
		c.heat.forced = HotForTest.Load()
	}
	c.ref.Store(&Ref{Rule: rule, Store: c, State: newState(rule)})
}

// newState returns a state on cache lines of its own, so that writes to it do not slow its neighbours.
func newState(rule *Compiled) []word.Word {
	const wordsPerLine = 8
	return make([]word.Word, rule.words, (rule.words+wordsPerLine-1)/wordsPerLine*wordsPerLine)
}

// Load returns the current Ref. If that is hot, its only usable method is Decide.
func (c *Cell) Load() *Ref {
	word.Yield()
	return c.ref.Load()
}

func (c *Cell) swap(current, next *Ref) bool {
	word.Yield()
	return c.ref.CompareAndSwap(current, next)
}

// Cold returns the current Ref, after turning the limiter cold if it is hot.
func (c *Cell) Cold() *Ref {
	for {
		r := c.Load()
		if r.hot == nil {
			return r
		}
		c.turnCold(r)
	}
}

// Locate implements [Store].
func (c *Cell) Locate(ID) Ref {
	for {
		if r := c.Cold(); !r.changing {
			return *r
		}
		c.mu.Lock()
		c.mu.Unlock() //nolint:staticcheck // This only waits for the change to end.
	}
}

// Voids implements [Store].
func (c *Cell) Voids() *Voids { return &c.voids }

// Reset replaces the state by a new one.
func (c *Cell) Reset() {
	c.voids.Around(ID{}, func() {
		for old := c.Load(); !c.swap(old, &Ref{Rule: old.Rule, Store: c, State: newState(old.Rule)}); {
			old = c.Load()
		}
	})
}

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
	// After the first swap only a Reset can make the second fail, and then with a new state, so no state is moved twice.
	for {
		old := c.Cold()
		changing := *old
		if changing.changing = true; !c.swap(old, &changing) {
			continue
		}
		moved, next := make([]word.Word, old.Rule.words), &Ref{Rule: rule, Store: c, State: newState(rule)}
		old.Rule.Move(moved, old.State)
		// The clock is read after the move, so that no charge is later than the change.
		inherit(next.State, old.Rule, moved, rule.Clock.AfterCharges(rule.Clock.Now()))
		if c.swap(&changing, next) {
			return
		}
	}
}
