package rulecache

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// lookupTimeout bounds a call of ruleFor, unless the caller that started it has a later deadline.
const lookupTimeout = 10 * time.Second

func lookupDeadline(caller context.Context) time.Time {
	own := time.Now().Add(lookupTimeout)
	if deadline, ok := caller.Deadline(); ok && deadline.After(own) {
		return deadline
	}
	return own
}

// lookupContext is the context of a lookup. It has the caller's values and a timeout of its own, and does not end
// when the caller's does. It is made on first use: a ruleFor that only reads a map never looks at it, and the timer
// would be a third of what a new key costs.
type lookupContext struct {
	caller   context.Context
	deadline time.Time
	once     sync.Once
	used     atomic.Bool
	made     context.Context
	cancel   context.CancelFunc
}

func (c *lookupContext) get() context.Context {
	c.once.Do(func() {
		c.made, c.cancel = context.WithDeadline(context.WithoutCancel(c.caller), c.deadline)
		c.used.Store(true)
	})
	return c.made
}

// end releases the timer. A context that is first used after this ends by its timeout.
func (c *lookupContext) end() {
	if c.used.Load() {
		c.cancel()
	}
}

func (c *lookupContext) Deadline() (time.Time, bool) { return c.get().Deadline() }
func (c *lookupContext) Done() <-chan struct{}       { return c.get().Done() }
func (c *lookupContext) Err() error                  { return c.get().Err() }
func (c *lookupContext) Value(key any) any           { return c.get().Value(key) }
