package admit

// A LeakyBucket gives each request a place: a time at which it may go ahead. The store can take a place
// back only if it is the last, so a request that hangs up in the middle would leave a gap. If clients give
// up sooner than the queue is long, every place becomes a gap, and nobody is served.
//
// So the places that this process holds for one key are pooled. Whenever one is due, the request that has
// waited longest takes it, with as many of the following units as it costs. Units that no request needs are
// spare. They are given back if they are last in the store's queue, and else kept for the next arrival.
//
// Invariants: the places hold the waiters' costs plus the spare units, so no waiter goes later than it was
// told. Each unit is used or given back at most once, so no two requests share an instant. A place is
// dropped when it is due, so the store's Capacity bounds the memory of a key.

import (
	"container/list"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice"
)

// keepEmptyQueue is how long a queue outlives its last place. While it exists, a request that would be
// late is refused without a charge that has to be given back.
const keepEmptyQueue = time.Second

// queueID is the index of a limit in the Config, and a key of its store.
type queueID struct {
	limit int
	key   string
}

// queues holds a queue for each key that has delayed requests. No store is called under its mutex.
type queues struct {
	onError func(error) // for an error that belongs to no request

	inUse atomic.Bool // byID is not empty; lets a server that delays nothing skip the mutex
	mu    sync.Mutex  // guards byID, and every queue and waiter
	byID  map[queueID]*queue
}

type queue struct {
	all   *queues
	id    queueID
	store sluice.Store

	places  []*place  // the earliest first
	waiters list.List // of *waiter, the oldest first
	spare   int64
	timer   *time.Timer
}

// waiter is a request in one queue.
type waiter struct {
	queue   *queue
	cost    int64
	element *list.Element // nil once it is released
	ready   chan struct{} // closed when it is released

	// finished are the places whose last unit it took. It alone may settle their receipts.
	finished []*place
}

// has reports whether the key of any claim has a queue. Claim i is on limit i.
func (all *queues) has(claims []sluice.Claim) bool {
	if !all.inUse.Load() {
		return false
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	for i := range claims {
		if all.byID[queueID{i, claims[i].Key}] != nil {
			return true
		}
	}
	return false
}

// joinSpare queues a request on spare units. It returns nil if there are too few.
func (all *queues) joinSpare(id queueID, cost int64) (w *waiter, delay time.Duration) {
	all.mu.Lock()
	defer all.mu.Unlock()
	q := all.byID[id]
	if q == nil || cost <= 0 {
		return nil, 0
	}
	if len(q.places) == 0 {
		q.schedule() // keeps an empty queue for as long as requests arrive
	}
	if q.spare < cost {
		return nil, 0
	}
	return q.join(cost)
}

// joinWith queues a request that brings its own place.
func (all *queues) joinWith(id queueID, store sluice.Store, p *place) (w *waiter, delay time.Duration) {
	all.mu.Lock()
	defer all.mu.Unlock()
	q := all.byID[id]
	if q == nil {
		if all.byID == nil {
			all.byID = map[queueID]*queue{}
			all.inUse.Store(true)
		}
		q = &queue{all: all, id: id, store: store}
		q.timer = time.AfterFunc(keepEmptyQueue, q.onTimer)
		all.byID[id] = q
	}
	i, _ := slices.BinarySearchFunc(q.places, p.due, func(other *place, due time.Time) int { return other.due.Compare(due) })
	q.places = slices.Insert(q.places, i, p)
	q.spare += p.left
	q.schedule()
	return q.join(p.left)
}

// join gives a new waiter the earliest spare units, of which there must be enough.
func (q *queue) join(cost int64) (w *waiter, delay time.Duration) {
	i, spare := len(q.places)-1, q.spare
	for ; spare > q.places[i].left; i-- {
		spare -= q.places[i].left
	}
	q.spare -= cost
	w = &waiter{queue: q, cost: cost, ready: make(chan struct{})}
	w.element = q.waiters.PushBack(w)
	return w, max(time.Until(q.places[i].after(q.places[i].left-spare)), 0)
}

func (q *queue) schedule() {
	if len(q.places) == 0 {
		q.timer.Reset(keepEmptyQueue)
	} else {
		q.timer.Reset(time.Until(q.places[0].due))
	}
}

func (q *queue) onTimer() {
	// The time of an unused place is lost, but the other members of an All still count it.
	for _, p := range q.advance() {
		if p.byRefund {
			continue
		}
		if err := p.giveBack(context.Background()); err != nil {
			q.all.onError(err)
		}
	}
}

// advance releases the waiters whose time has come, and returns the due places that found no waiter.
func (q *queue) advance() (unused []*place) {
	q.all.mu.Lock()
	defer q.all.mu.Unlock()
	if len(q.places) == 0 {
		q.all.remove(q)
		return nil
	}
	for now := time.Now(); len(q.places) > 0 && !q.places[0].due.After(now); {
		if oldest := q.waiters.Front(); oldest != nil {
			q.release(q.waiters.Remove(oldest).(*waiter))
		} else {
			q.spare -= q.places[0].left
			unused = append(unused, q.removeFirst())
		}
	}
	q.schedule()
	return unused
}

func (all *queues) remove(q *queue) {
	if all.byID[q.id] == q { // a timer that was reset as it fired runs twice
		delete(all.byID, q.id)
	}
	if len(all.byID) == 0 {
		all.byID = nil // a map never shrinks
		all.inUse.Store(false)
	}
}

func (q *queue) release(w *waiter) {
	for needed := w.cost; needed > 0; {
		p := q.places[0]
		used := min(needed, p.left)
		needed, p.left, p.due = needed-used, p.left-used, p.after(used)
		if p.left == 0 {
			w.finished = append(w.finished, q.removeFirst())
		}
	}
	w.element = nil
	close(w.ready)
}

func (q *queue) removeFirst() *place {
	p := q.places[0]
	q.places[0], q.places = nil, q.places[1:]
	return p
}

// leave takes a request that will not be served out of the queue, which moves those behind it up.
func (w *waiter) leave(ctx context.Context) error {
	q := w.queue
	q.all.mu.Lock()
	released := w.element == nil
	if !released {
		q.waiters.Remove(w.element)
		q.spare += w.cost
	}
	q.all.mu.Unlock()
	if released {
		return w.settle(ctx, 0)
	}
	return q.trim(ctx)
}

// trim gives spare places back, from the last, until it finds one that another process has queued behind.
// It asks the store first, because Settle does not say whether it freed the place, and so a place that was
// settled can never be used. A wrong answer only wastes the place.
func (q *queue) trim(ctx context.Context) error {
	for {
		last, halfAUnitPast := q.lastSpare()
		if last == nil {
			return nil
		}
		end, err := endOfQueue(ctx, q.store, q.id.key)
		if err != nil || end.After(halfAUnitPast) || !q.removeSpare(last) {
			return err
		}
		if err := last.giveBack(ctx); err != nil {
			return err
		}
	}
}

// lastSpare returns the last place if all of it is spare. The time is half a unit past its end, which
// allows for the latency of the store.
func (q *queue) lastSpare() (last *place, halfAUnitPast time.Time) {
	q.all.mu.Lock()
	defer q.all.mu.Unlock()
	if !q.endsInSpare() {
		return nil, time.Time{}
	}
	last = q.places[len(q.places)-1]
	return last, last.after(last.left).Add(last.interval / 2)
}

// removeSpare removes p, if that is still the last place and still spare.
func (q *queue) removeSpare(p *place) bool {
	q.all.mu.Lock()
	defer q.all.mu.Unlock()
	n := len(q.places)
	if !q.endsInSpare() || q.places[n-1] != p {
		return false
	}
	q.places, q.spare = slices.Delete(q.places, n-1, n), q.spare-p.left
	q.schedule()
	return true
}

func (q *queue) endsInSpare() bool {
	return len(q.places) > 0 && q.places[len(q.places)-1].left <= q.spare
}

// settle is the Receipt of a waiter that has been released. The units of one key are interchangeable, so
// it does not matter which request first took the charges that it corrects.
func (w *waiter) settle(ctx context.Context, cost int64) (err error) {
	if cost > w.cost {
		_, err = w.queue.store.Charge(ctx, w.queue.id.key, cost-w.cost)
		return err
	}
	excess := w.cost - cost
	for _, p := range slices.Backward(w.finished) {
		if back := min(excess, p.charged); back > 0 {
			excess -= back
			err = errors.Join(err, p.receipt.Settle(ctx, p.charged-back))
		}
	}
	return err
}
