package conn

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// A batch is kept small, so that Redis works on one while this process fills the next. One that has to
	// wait for its turn anyway may grow, but all those in flight must take Redis far less than a timeout.
	maxBatch       = 32
	maxQueuedBatch = 64

	// maxInFlight bounds the connections that a client with a pool uses. The other batches wait here, where
	// they can still be dropped unsent.
	maxInFlight = 16
)

// node is the calls to one primary, and its circuit breaker.
//
// No caller enters the client itself, which may ignore a context while its queue is full, while it dials,
// or while it reads. Callers that arrive together join a batch, which one goroutine sends.
type node struct {
	*Conn
	outage atomic.Pointer[error] // the cause; nil while the breaker is closed
	pings  atomic.Int32          // in flight

	queue     sync.Mutex
	batches   []*batch  // those whose callers are waiting, oldest first
	heard     time.Time // when the node last replied
	recovered time.Time // when its last outage ended
	watched   bool
}

type batch struct {
	calls       []Call
	begun, sent time.Time
	cancel      context.CancelFunc // set once the batch has a goroutine

	// stalled is how long it has been the oldest batch, with no reply to one that was sent before it. It is the
	// sum of the watchdog's pauses, so it leaves out the time in which this process was too busy to run.
	stalled time.Duration

	answered chan struct{} // closed when there are results, or a failure
	failure  error         // why the callers were released with no results
	late     chan struct{} // made at a failure if the batch was sent, and closed when there are results
	results  []result
}

func (n *node) send(call Call) Pending {
	n.queue.Lock()
	defer n.queue.Unlock()
	if len(n.batches) == 0 || !n.batches[len(n.batches)-1].hasRoom() {
		n.batches = append(n.batches, &batch{begun: time.Now(), answered: make(chan struct{})})
		n.dispatch()
	}
	if !n.watched {
		n.watched = true
		go n.watch()
	}
	b := n.batches[len(n.batches)-1]
	b.calls = append(b.calls, call)
	return Pending{batch: b, index: len(b.calls) - 1}
}

func (b *batch) hasRoom() bool {
	return b.sent.IsZero() && (len(b.calls) < maxBatch || b.cancel == nil && len(b.calls) < maxQueuedBatch)
}

// dispatch needs n.queue. It starts the batches whose turn has come.
func (n *node) dispatch() {
	for i, b := range n.batches[:min(len(n.batches), maxInFlight)] {
		if b.cancel == nil {
			// A context with no deadline makes valkey-go read its socket all the time, so that it sees a
			// restart before the next call does.
			var ctx context.Context
			ctx, b.cancel = context.WithCancel(context.Background()) //nolint:gosec // flush calls it.
			go n.flush(ctx, b, i > 0)
		}
	}
}

func (n *node) flush(ctx context.Context, b *batch, busy bool) {
	defer b.cancel()
	if busy {
		runtime.Gosched() // Redis has work, so let the callers that are ready to run join first.
	}
	n.queue.Lock()
	dropped := b.failure != nil
	b.sent = time.Now()
	n.queue.Unlock()
	if dropped {
		return
	}

	b.results = n.run(ctx, b.calls, n.hear)
	failed := slices.IndexFunc(b.results, func(r result) bool { return errors.Is(r.err, ErrUnavailable) })
	n.queue.Lock()
	defer n.queue.Unlock()
	switch {
	case b.late != nil:
		close(b.late)
		return
	case n.lifetime.Err() != nil && failed >= 0:
		b.failure = ErrClosed
	case failed >= 0:
		n.trip(b.results[failed].err, b.calls[failed].Key) // before any caller sees the error
	}
	close(b.answered)
	n.batches = slices.DeleteFunc(n.batches, func(other *batch) bool { return other == b })
	if len(n.batches) > 0 && !b.sent.After(n.batches[0].sent) {
		n.batches[0].stalled = 0
	}
	n.dispatch()
}

func (n *node) hear() {
	n.queue.Lock()
	defer n.queue.Unlock()
	n.heard = time.Now()
}

// fail needs n.queue. It releases the callers of the oldest batches, which are dropped if not yet sent.
func (n *node) fail(count int, cause error) {
	for _, b := range n.batches[:count] {
		if b.failure = cause; !b.sent.IsZero() {
			b.failure, b.late = inDoubt{cause}, make(chan struct{})
			time.AfterFunc(lateLimit, b.cancel)
		}
		close(b.answered)
	}
	n.batches = slices.Delete(n.batches, 0, count)
	n.dispatch()
}

// Pending is a call in flight. The zero value is one that needed no answer.
type Pending struct {
	batch *batch // nil if the call was not sent, because of err
	index int
	err   error
}

// Await returns the context's error if that ends before the call is answered. Call Result next.
func (p Pending) Await(ctx context.Context) error {
	if p.batch == nil || ctx.Done() == nil {
		return nil // Result waits as well, at less cost than a select.
	}
	select {
	case <-p.batch.answered:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Result waits for the reply, within the bounds that the timeout sets.
func (p Pending) Result() (string, error) {
	if p.batch == nil {
		return "", p.err
	}
	if <-p.batch.answered; p.batch.failure != nil {
		return "", p.batch.failure
	}
	return p.batch.results[p.index].text, p.batch.results[p.index].err
}

// Outcome is Result, but goes on waiting for a reply that is late.
func (p Pending) Outcome() (string, error) {
	text, err := p.Result()
	if p.batch == nil || p.batch.late == nil {
		return text, err
	}
	<-p.batch.late
	return p.batch.results[p.index].text, p.batch.results[p.index].err
}
