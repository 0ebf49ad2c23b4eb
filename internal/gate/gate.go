// Package gate keeps a first-in, first-out queue of waiting goroutines for each key.
//
// Only the goroutine whose turn it is holds a timer, so a queue costs time in proportion to its length. No
// channel or timer outlasts the waits that overlap it, and no mutex is held while sleeping, as
// testing/synctest requires.
package gate

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/puzpuzpuz/xsync/v3"
)

// minPrune is the number of queues below which Enter does not prune the empty ones.
const minPrune = 64

// Gate is a queue for each key that has waiters. Each queue carries a state S from one turn to the next.
// The zero value is ready for use.
type Gate[K comparable, S any] struct {
	open    atomic.Int32 // queues in the map
	pruneAt atomic.Int32
	queues  atomic.Pointer[xsync.MapOf[K, *Queue[S]]]
}

// Queue is one key's waiters.
type Queue[S any] struct {
	mu      sync.Mutex
	state   S
	waiters int // including the one whose turn it is
	removed bool

	// turn is a semaphore of size 1, and is nil while there are no waiters. The runtime serves the goroutines
	// that are blocked on a channel in order of arrival.
	turn chan struct{}

	wake        chan struct{} // closed to end the current Sleep; nil if there is none
	wakePending bool          // Wake came between two sleeps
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

func (g *Gate[K, S]) all(yield func(K, *Queue[S]) bool) {
	if !g.Empty() {
		g.queues.Load().Range(yield)
	}
}

// Enter waits for the caller's turn, which it must end with [Gate.Leave]. Queued tells whether another
// waiter was ahead.
func (g *Gate[K, S]) Enter(ctx context.Context, key K) (q *Queue[S], queued bool, err error) {
	q = g.lock(key)
	if q.waiters++; q.waiters == 1 {
		q.turn = make(chan struct{}, 1)
		q.turn <- struct{}{}
		q.mu.Unlock()
		return q, false, nil
	}
	turn := q.turn
	q.mu.Unlock()

	select {
	case turn <- struct{}{}:
		return q, true, nil
	case <-ctx.Done():
		g.exit(key, q, false)
		return nil, true, ctx.Err()
	}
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
			return new(Queue[S])
		})
		q.mu.Lock()
		if !q.removed {
			return q
		}
		q.mu.Unlock()
	}
}

// Leave gives the turn to the next waiter. If there is none, the queue and its state are dropped, unless
// keep is set because another waiter may come soon.
func (g *Gate[K, S]) Leave(key K, q *Queue[S], keep bool) {
	<-q.turn
	g.exit(key, q, keep)
}

func (g *Gate[K, S]) exit(key K, q *Queue[S], keep bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.waiters--; q.waiters == 0 {
		if q.turn = nil; !keep {
			g.remove(key, q)
		}
	}
}

func (g *Gate[K, S]) remove(key K, q *Queue[S]) {
	q.removed = true
	g.queues.Load().Delete(key)
	g.open.Add(-1)
}

// Prune drops the queues that were kept without waiters.
func (g *Gate[K, S]) Prune() {
	for key, q := range g.all {
		q.mu.Lock()
		if q.waiters == 0 && !q.removed {
			g.remove(key, q)
		}
		q.mu.Unlock()
	}
	g.pruneAt.Store(2 * g.open.Load())
}

// WakeAll calls Wake on every queue.
func (g *Gate[K, S]) WakeAll() {
	for _, q := range g.all {
		q.Wake()
	}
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

// Wake ends the current or the next [Queue.Sleep] early. It does nothing on a nil queue.
func (q *Queue[S]) Wake() {
	q.With(func(*S) {
		if q.wake == nil {
			q.wakePending = q.waiters > 0
			return
		}
		close(q.wake)
		q.wake = nil
	})
}

// Sleep is for the caller whose turn it is. It reports whether all of d passed without a Wake.
func (q *Queue[S]) Sleep(ctx context.Context, d time.Duration) (slept bool, err error) {
	wake, woken := make(chan struct{}), false
	q.With(func(*S) { q.wake, q.wakePending, woken = wake, false, q.wakePending })
	defer q.With(func(*S) { q.wake = nil })
	if woken {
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
