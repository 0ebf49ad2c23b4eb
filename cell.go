package sluice

// Layout: a cell points at an immutable row, and the row at the words of its state.
//
// Invariant: only the state of the current row is live. To change the rule or to drop the key, the holder
// of the mutex marks the state as moved and publishes another row, or none; a caller who meets the mark
// waits for the mutex. Reset publishes a new state without a mark, so it stalls nobody: a step still under
// way in the old state began before the reset, and counts as made before it.
//
// ABA: the collector keeps a row's address from being reused while anybody holds it.

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/word"
)

// cell is the home of one state: a Limiter's, or a Registry key's.
type cell struct {
	row    atomic.Pointer[row]
	moving sync.Mutex
}

func (c *cell) load() *row {
	word.Yield()
	return c.row.Load()
}

func (c *cell) locate(uint64) row {
	c.moving.Lock()
	defer c.moving.Unlock()
	if r := c.load(); r != nil {
		return *r
	}
	return row{}
}

// update publishes a changed copy of the row. It reports false if the key is gone.
func (c *cell) update(change func(next *row)) bool {
	for {
		old := c.load()
		if old == nil {
			return false
		}
		next := *old
		change(&next)
		word.Yield()
		if c.row.CompareAndSwap(old, &next) {
			return true
		}
	}
}

// setPlan carries the state over to p. Renew gives the row a new state for its plan, and inherit fills
// that in. It reports false if the key is gone.
func (c *cell) setPlan(p *plan, renew func(next *row), inherit inheritor) bool {
	c.moving.Lock()
	defer c.moving.Unlock()
	return c.update(func(next *row) {
		// Only a Reset can make the update repeat, and then with a new state.
		from, moved := next.plan, make([]word.Word, next.plan.words)
		from.Move(moved, next.state)
		next.recallLeases(moved)
		next.plan = p
		renew(next)
		// The clock is read after the move, so that no charge is later than the change.
		inherit(next.state, from, moved, p.clock.Latest())
	})
}

// dropIfIdle empties the cell if its state has been the same as new for the grace, and if wanted still agrees.
// It returns the row that it dropped, or nil.
func (c *cell) dropIfIdle(now, grace time.Duration, wanted func(*row) bool) *row {
	idleAt := now - grace
	if r := c.load(); r == nil || !wanted(r) || !r.plan.Idle(r.state, idleAt) {
		return nil
	}
	c.moving.Lock()
	defer c.moving.Unlock()
	r := c.load()
	if r == nil || !wanted(r) {
		return nil
	}
	moved := make([]word.Word, r.plan.words)
	r.plan.Move(moved, r.state)
	if r.plan.Idle(moved, idleAt) {
		if !r.plan.stateless {
			r.plan.clock.NeverBefore(now)
		}
		if c.row.CompareAndSwap(r, nil) {
			return r
		}
	}
	c.update(func(next *row) {
		if &next.state[0] == &r.state[0] {
			next.state = moved
		}
	})
	return nil
}
