package rulecache

import (
	"cmp"
	"context"
	"strings"
	"sync/atomic"
	"time"

	"github.com/puzpuzpuz/xsync/v3"

	"github.com/sluice/sluice/internal/spec"
	"github.com/sluice/sluice/internal/sweep"
	"github.com/sluice/sluice/sharded"
)

const (
	entryBytes            = 128 // about what a key takes beside its text
	sweepTimePerKey       = 100 * time.Nanosecond
	evictOneIn      int64 = 16
)

// Cache is a [Resolver] with a map of its own, for a registry whose state is kept elsewhere. At its cap it
// evicts arbitrary keys, which costs each of them only another lookup.
type Cache[R spec.Rule, C any] struct {
	*Resolver[R, C]
	entries *xsync.MapOf[string, entry[C]]
	sweeper *sweep.Sweeper

	maxKeys int          // 0 to cap the bytes instead
	used    atomic.Int64 // in keys or in bytes, whichever is capped
}

type entry[C any] struct {
	rule   *C
	expiry Expiry
}

// NewCache returns a cache of at most maxKeys keys. If that is 0, it holds as many as fit in 256 MiB.
func NewCache[R spec.Rule, C any](config Config[R, C], maxKeys int) *Cache[R, C] {
	c := &Cache[R, C]{entries: xsync.NewMapOf[string, entry[C]](), maxKeys: maxKeys}
	c.Resolver = NewResolver(config, c)
	c.sweeper = sweep.New(config.Clock, sweepTimePerKey, c.entries.Size, func(now time.Duration) {
		c.drop(func(key string, e entry[C]) bool { return c.MayDrop(key, e.expiry, now) })
	})
	return c
}

// Rule returns the key's rule, after calling ruleFor if that is due.
func (c *Cache[R, C]) Rule(ctx context.Context, key string) (*C, error) {
	c.sweeper.SweepIfDue()
	return c.Resolve(ctx, key)
}

// Load implements [Entries].
func (c *Cache[R, C]) Load(key string) (*C, Expiry) {
	e, _ := c.entries.Load(key)
	return e.rule, e.expiry
}

// Store implements [Entries].
func (c *Cache[R, C]) Store(key string, rule *C, expiry Expiry) error {
	for !c.tryStore(key, entry[C]{rule, expiry}) {
		count := int64(0)
		c.drop(func(string, entry[C]) bool { count++; return count%evictOneIn == 1 })
	}
	c.sweeper.Arm()
	return nil
}

// Update implements [Entries].
func (c *Cache[R, C]) Update(change func(Expiry) Expiry, keys ...string) {
	update := func(key string, _ entry[C]) bool {
		// The map keeps the key that it is given, which may be a slice of the caller's buffer.
		c.entries.Compute(strings.Clone(key), func(e entry[C], held bool) (_ entry[C], remove bool) {
			return entry[C]{e.rule, change(e.expiry)}, !held
		})
		return true
	}
	if len(keys) == 0 {
		c.entries.Range(update)
	}
	for _, key := range keys {
		update(key, entry[C]{})
	}
}

// tryStore fails if the key is new and the cache is full.
func (c *Cache[R, C]) tryStore(key string, e entry[C]) (stored bool) {
	c.entries.Compute(key, func(_ entry[C], held bool) (_ entry[C], remove bool) {
		stored = held || c.reserve(key)
		return e, !stored
	})
	return stored
}

// reserve counts a new key, unless the cache is full.
func (c *Cache[R, C]) reserve(key string) bool {
	most := cmp.Or(int64(c.maxKeys), sharded.DefaultMaxBytes)
	for used := c.used.Load(); used < most; used = c.used.Load() {
		if c.used.CompareAndSwap(used, used+c.size(key)) {
			return true
		}
	}
	return false
}

// size returns what the key counts for against the cap.
func (c *Cache[R, C]) size(key string) int64 {
	if c.maxKeys > 0 {
		return 1
	}
	return entryBytes + int64(len(key))
}

func (c *Cache[R, C]) drop(wanted func(string, entry[C]) bool) {
	for key, e := range c.entries.Range {
		if !wanted(key, e) {
			continue
		}
		// Store may have replaced the entry since it was checked.
		c.entries.Compute(key, func(current entry[C], held bool) (_ entry[C], remove bool) {
			if held && current == e {
				c.used.Add(-c.size(key))
			}
			return current, !held || current == e
		})
	}
}
