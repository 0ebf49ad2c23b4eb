// Package conn sends commands to Redis in batches, answers each within a timeout, and stops sending
// during an outage, as a circuit breaker. Only valkey.go and dial.go know the client library.
package conn

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

// maxBatch keeps a batch small enough that Redis works on one while this process fills the next.
const maxBatch = 32

// Conn is one limiter's connection to Redis. It is safe for concurrent use.
//
// No caller enters the client itself, which ignores a context while its queue is full or while it
// dials. Callers that arrive together join a batch, which one goroutine sends and one timer bounds.
type Conn struct {
	breaker
	client  Client
	timeout time.Duration
	cancel  context.CancelFunc // ends the breaker's lifetime

	recovered atomic.Pointer[time.Time] // when the last outage ended

	batching sync.Mutex
	filling  *batch
	inFlight int // batches begun and not yet answered
}

type batch struct {
	commands []Command
	once     sync.Once
	answered chan struct{}
	results  []Result
	err      error // why there are no results
	closed   bool  // whether Close came before the answer
}

// New returns a Conn, and does not call Redis. It calls onChange with the cause when an outage begins,
// and with nil when it ends: in order, one call at a time, and never from a caller's goroutine.
func New(client Client, timeout time.Duration, onChange func(cause error)) *Conn {
	lifetime, cancel := context.WithCancel(context.Background())
	return &Conn{breaker: breaker{lifetime: lifetime, onChange: onChange}, client: client, timeout: timeout, cancel: cancel}
}

// Close stops the probes and closes the client. A command that fails from then on gets [ErrClosed].
func (c *Conn) Close() {
	c.cancel()
	c.client.Close()
}

// Send never blocks on the network. A command whose key is in an outage fails at once, and is not sent.
func (c *Conn) Send(command Command) Pending {
	if o := c.outage.Load(); o.covers(command.Key) {
		return Pending{err: o.cause}
	}
	c.batching.Lock()
	defer c.batching.Unlock()
	b := c.filling
	if b == nil {
		b = &batch{answered: make(chan struct{})}
		c.inFlight++
		c.filling = b
		go c.flush(b, c.inFlight > 1, time.Now())
	}
	if b.commands = append(b.commands, command); len(b.commands) == maxBatch {
		c.filling = nil
	}
	return Pending{batch: b, index: len(b.commands) - 1}
}

func (c *Conn) flush(b *batch, busy bool, begun time.Time) {
	outagesBefore := c.Outages()
	if busy {
		runtime.Gosched() // Redis has work, so let the callers that are ready to run join first.
	}
	c.batching.Lock()
	if c.filling == b {
		c.filling = nil
	}
	c.batching.Unlock()

	// A context with no deadline makes the client read its socket all the time, so that it sees a
	// restart before the next call does.
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	timer := time.AfterFunc(c.timeout-time.Since(begun), func() {
		c.answer(b, outagesBefore, nil, fmt.Errorf("%w: no answer in %v", ErrUnavailable, c.timeout))
		cancel()
	})
	results, err := c.client.Do(ctx, b.commands)
	timer.Stop()
	c.answer(b, outagesBefore, results, err)
}

// answer completes the batch, unless that has been done. The breaker opens before any caller sees the error.
func (c *Conn) answer(b *batch, outagesBefore uint64, results []Result, err error) {
	b.once.Do(func() {
		b.results, b.err, b.closed = results, err, c.lifetime.Err() != nil
		var cause error
		var failed []string
		for i := range b.commands {
			if _, err := b.result(i); errors.Is(err, ErrUnavailable) {
				cause, failed = err, append(failed, b.commands[i].Key)
			}
		}
		if cause != nil && c.trip(outagesBefore, cause, failed) {
			go c.probeUntilRecovery()
		}
		c.batching.Lock()
		c.inFlight--
		c.batching.Unlock()
		close(b.answered)
	})
}

func (b *batch) result(i int) (string, error) {
	result := Result{Err: b.err}
	if b.err == nil {
		result = b.results[i]
	}
	if result.Err != nil && b.closed {
		return "", ErrClosed
	}
	return result.Text, result.Err
}

// Pending is a command in flight. The zero value is one that needed no answer.
type Pending struct {
	batch *batch // nil if the command was not sent, because of err
	index int
	err   error
}

// Await returns the context's error if that ends before the command is answered. Call Result next.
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

// Result waits for the reply, for at most the timeout. An outage is an error that wraps [ErrUnavailable].
func (p Pending) Result() (string, error) {
	if p.batch == nil {
		return "", p.err
	}
	<-p.batch.answered
	return p.batch.result(p.index)
}
