package wait

// What happens to a reservation's booking that is cancelled while a later booking is waiting.
//
// It stays charged, whole, until a new reservation takes it over or the bookings after it are gone. To the buckets,
// the first is the same as if its holder had gone on time, and the second as if its holder had cancelled later.
// So neither can make two bookings due too close together.

import (
	"slices"
	"sort"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/engine"
)

// maxCancelled keeps a limiter's list to about a megabyte. A booking that is dropped from it stays charged.
const maxCancelled = 4096

// cancelledBookings lists the cancelled bookings that are still charged. They are all of one key, since only a Limiter
// has reservations.
type cancelledBookings struct {
	mu       sync.Mutex  // taken before RuleLock
	byDue    []*booking  // earliest first
	nonEmpty atomic.Bool // spares Reserve the lock
}

// dueFrom returns the index of the first booking that is due at t or later.
func (c *cancelledBookings) dueFrom(t time.Duration) int {
	return sort.Search(len(c.byDue), func(i int) bool { return c.byDue[i].due >= t })
}

func (c *cancelledBookings) unlock() {
	if len(c.byDue) == 0 {
		c.byDue = nil
	}
	c.nonEmpty.Store(c.byDue != nil)
	c.mu.Unlock()
}

// cancelBooking cancels a reservation's booking, unless a Reset since the stamp has made it void.
func (w *Queues[K]) cancelBooking(b booking, stamp uint64) {
	voids, id := b.ref.Store.Voids(), b.ref.ID
	b.void = func() bool { return !voids.Valid(id, stamp) }

	c := &w.cancelled
	c.mu.Lock()
	defer c.unlock()
	c.byDue = slices.Insert(c.byDue, c.dueFrom(b.due+1), &b)
	w.trimCancelled(b.ref.Rule.Clock.Now())
}

// takeOver sets b to the earliest cancelled booking of n units whose time has not passed, if there is one.
func (w *Queues[K]) takeOver(b *booking, rule *engine.Compiled, n int64, now time.Duration) (found bool) {
	c := &w.cancelled
	if !c.nonEmpty.Load() {
		return false
	}
	c.mu.Lock()
	defer c.unlock()
	w.trimCancelled(now)
	for i := c.dueFrom(now); i < len(c.byDue); i++ {
		if old := c.byDue[i]; old.n == n && old.ref.Rule == rule && !old.isVoid() {
			*b = *old
			c.byDue = slices.Delete(c.byDue, i, i+1)
			return true
		}
	}
	return false
}

// trimCancelled gives back the latest bookings, up to one that must stay charged. Then it drops the earliest, if they
// have lapsed or there are too many. The caller holds the list's lock.
func (w *Queues[K]) trimCancelled(now time.Duration) {
	list := w.cancelled.byDue
	for last := len(list) - 1; last >= 0 && w.giveBack(list[last]); last-- {
		list[last], list = nil, list[:last]
	}
	for len(list) > maxCancelled || len(list) > 0 && list[0].hasLapsed(now) {
		list[0], list = nil, list[1:]
	}
	w.cancelled.byDue = list
}

// giveBack undoes a cancelled booking. If it reports false, the booking is still charged in full on every bucket.
func (w *Queues[K]) giveBack(b *booking) (done bool) {
	// With several buckets, a booking made between the check and the undoing would leave this one half undone.
	// Charge and Take can still do that, and the other half then stays charged.
	if b.ref.Rule.Buckets() > 1 {
		w.RuleLock.Lock()
		defer w.RuleLock.Unlock()
	}
	r := b.ref
	return !r.Follow() || b.isVoid() || !b.undoIn(r, w.reserved.Load)
}
