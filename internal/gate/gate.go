// Package gate lets the goroutines that wait on a key take their turns in order of arrival.
//
// Only the one whose turn it is holds a timer, so waiters cost time in proportion to their number.
// No channel or timer outlasts the waits that overlap it, and no mutex is held while sleeping, as
// testing/synctest requires.
package gate

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/puzpuzpuz/xsync/v3"
)

// minPrune is the number of queues below which lingering ones are left to [Gate.Prune].
const minPrune = 64

// Gate is a queue for each key that has waiters. Each queue carries a state S from one turn to the
// next. The zero value is ready for use.
type Gate[K comparable, S any] struct {
	open    atomic.Int32 // queues in the map
	pruneAt atomic.Int32
	queues  atomic.Pointer[xsync.MapOf[K, *Queue[S]]]
}

// Queue is one key's waiters.
type Queue[S any] struct {
	mu      sync.Mutex
	state   S
	waiting waiter  // the ends of a circular list
	holder  *waiter // the place from which the turn was last given
	spare   *waiter // for reuse while the queue is held, so that a busy one allocates nothing
	held    bool    // it is somebody's turn
	removed bool
	kicked  bool
	wake    chan struct{} // of the sleeper, if there is one
}

type waiter struct {
	turn       chan struct{} // buffered, and sent to once
	prev, next *waiter
}

func (q *Queue[S]) push() *waiter {
	w := q.spare
	if w == nil {
		w = &waiter{turn: make(chan struct{}, 1)}
	}
	q.spare = w.next
	w.prev, w.next = q.waiting.prev, &q.waiting
	w.prev.next, w.next.prev = w, w
	return w
}

func (w *waiter) unlink() {
	w.prev.next, w.next.prev = w.next, w.prev
	w.prev, w.next = nil, nil
}

// Empty reports whether no key has a queue. It is one atomic load.
func (g *Gate[K, S]) Empty() bool { return g.open.Load() == 0 }

// Find returns the key's queue, or nil. It takes no lock.
func (g *Gate[K, S]) Find(key K) *Queue[S] {
	if g.Empty() {
		return nil
	}
	q, _ := g.queues.Load().Load(key)
	return q
}

// All visits every queue.
func (g *Gate[K, S]) All(yield func(K, *Queue[S]) bool) {
	if !g.Empty() {
		g.queues.Load().Range(yield)
	}
}

// Enter waits for the caller's turn, which it must end with [Gate.Leave]. Queued tells whether
// somebody was ahead.
func (g *Gate[K, S]) Enter(ctx context.Context, key K) (q *Queue[S], queued bool, err error) {
	q = g.lock(key)
	if !q.held {
		q.held = true
		q.mu.Unlock()
		return q, false, nil
	}
	w := q.push()
	q.mu.Unlock()

	select {
	case <-w.turn:
		return q, true, nil
	case <-ctx.Done():
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	select {
	case <-w.turn:
		g.pass(key, q, false)
	default:
		w.unlink()
	}
	return nil, true, ctx.Err()
}

// lock returns the key's queue, locked.
func (g *Gate[K, S]) lock(key K) *Queue[S] {
	if g.queues.Load() == nil {
		g.queues.CompareAndSwap(nil, xsync.NewMapOf[K, *Queue[S]]())
	}
	if g.open.Load() > g.pruneAt.Load()+minPrune {
		g.Prune()
	}
	for {
		q, _ := g.queues.Load().LoadOrCompute(key, func() *Queue[S] {
			g.open.Add(1)
			q := new(Queue[S])
			q.waiting.prev, q.waiting.next = &q.waiting, &q.waiting
			return q
		})
		q.mu.Lock()
		if !q.removed {
			return q
		}
		q.mu.Unlock()
	}
}

// Leave gives the turn to the next waiter. With none, the queue and its state are dropped, unless
// they are to linger for one that may come soon.
func (g *Gate[K, S]) Leave(key K, q *Queue[S], linger bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	g.pass(key, q, linger)
}

func (g *Gate[K, S]) pass(key K, q *Queue[S], linger bool) {
	// The one who leaves has had its turn, so its place can serve again.
	if q.holder != nil {
		q.holder.next, q.spare, q.holder = q.spare, q.holder, nil
	}
	if next := q.waiting.next; next != &q.waiting {
		next.unlink()
		q.holder = next
		next.turn <- struct{}{}
		return
	}
	q.spare = nil
	q.held = false
	if !linger {
		q.removed = true
		g.queues.Load().Delete(key)
		g.open.Add(-1)
	}
}

// Prune drops the queues that only linger.
func (g *Gate[K, S]) Prune() {
	for key, q := range g.All {
		q.mu.Lock()
		if !q.held && !q.removed {
			g.pass(key, q, false)
		}
		q.mu.Unlock()
	}
	g.pruneAt.Store(2 * g.open.Load())
}

// With calls f with the queue's state, under its lock. It does nothing on a nil queue.
func (q *Queue[S]) With(f func(state *S)) {
	if q == nil {
		return
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	f(&q.state)
}

// Kick ends the current or the next [Queue.Sleep] early. It does nothing on a nil queue.
func (q *Queue[S]) Kick() {
	q.With(func(*S) {
		if q.wake == nil {
			q.kicked = q.held
			return
		}
		close(q.wake)
		q.wake = nil
	})
}

// Sleep is for the caller whose turn it is. It reports whether all of d passed without a kick.
func (q *Queue[S]) Sleep(ctx context.Context, d time.Duration) (slept bool, err error) {
	wake, kicked := make(chan struct{}), false
	q.With(func(*S) { q.wake, q.kicked, kicked = wake, false, q.kicked })
	defer q.With(func(*S) { q.wake = nil })
	if kicked {
		return false, nil
	}
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true, nil
	case <-wake:
		return false, nil
	case <-ctx.Done():
		return false, ctx.Err()
	}
}
