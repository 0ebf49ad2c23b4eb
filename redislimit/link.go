package redislimit

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/valkey-io/valkey-go"
)

// maxBatch keeps a batch small enough that Redis works on one while this process fills the next.
const maxBatch = 32

// link carries calls to Redis, and answers each within the timeout.
//
// No caller enters the client itself, which ignores a context while its queue is full or while it
// dials. Callers who arrive together join a batch, which one goroutine sends and one timer bounds.
// A call is written once. It is sent again only after NOSCRIPT, which says that it did not run.
type link struct {
	connector
	health
	timeout   time.Duration
	recovered atomic.Pointer[time.Time] // when the last outage ended

	mu      sync.Mutex
	filling *batch
	flying  int // batches begun and not yet answered
}

// call is one run of the script, or with no rule the deletion of its key.
type call struct{ key, rule, request, history string }

type batch struct {
	calls    []call
	answer   sync.Once
	answered chan struct{}
	results  []valkey.ValkeyResult
	err      error // why there are no results
	closed   bool  // the limiter was, by the time of the answer
}

// pending is a call on its way. With no batch, it was never sent, because of err.
type pending struct {
	batch *batch
	index int
	err   error
}

var closedChannel = func() chan struct{} {
	c := make(chan struct{})
	close(c)
	return c
}()

func (p pending) done() <-chan struct{} {
	if p.batch == nil {
		return closedChannel
	}
	return p.batch.answered
}

// result waits for the call's answer. An outage is an error that wraps [ErrUnavailable].
func (p pending) result() (valkey.ValkeyResult, error) {
	if p.batch == nil {
		return valkey.ValkeyResult{}, p.err
	}
	<-p.batch.answered
	if err := p.batch.errorOf(p.index); err != nil {
		return valkey.ValkeyResult{}, err
	}
	return p.batch.results[p.index], nil
}

func (b *batch) errorOf(call int) error {
	err := b.err
	if err == nil {
		err = classify(b.results[call].Error())
	}
	if err != nil && b.closed {
		return ErrClosed
	}
	return err
}

// submit never blocks on the network. It sends nothing that an outage covers.
func (l *link) submit(c call) pending {
	if o := l.outage.Load(); o.covers(c.key) {
		return pending{err: o.cause}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	b := l.filling
	if b == nil {
		b = &batch{answered: make(chan struct{})}
		l.flying++
		l.filling = b
		go l.fly(b, l.flying > 1, time.Now())
	}
	if b.calls = append(b.calls, c); len(b.calls) == maxBatch {
		l.filling = nil
	}
	return pending{batch: b, index: len(b.calls) - 1}
}

func (l *link) fly(b *batch, busy bool, begun time.Time) {
	era := l.outages.Load()
	if busy {
		runtime.Gosched() // Redis has work, so let the callers that are ready to run join first.
	}
	l.mu.Lock()
	if l.filling == b {
		l.filling = nil
	}
	l.mu.Unlock()

	// A context with no deadline makes the client read its socket all the time, so that it sees a
	// restart before the next call does.
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	timer := time.AfterFunc(l.timeout-time.Since(begun), func() {
		l.land(b, era, nil, fmt.Errorf("%w: no answer in %v", ErrUnavailable, l.timeout))
		cancel()
	})
	results, err := l.exchange(ctx, b.calls)
	timer.Stop()
	l.land(b, era, results, classify(err))
}

// land answers the batch, unless it has been. An outage begins before any caller hears of it.
func (l *link) land(b *batch, era uint64, results []valkey.ValkeyResult, err error) {
	b.answer.Do(func() {
		b.results, b.err, b.closed = results, err, l.life.Err() != nil
		var cause error
		var failed []string
		for i := range b.calls {
			if err := b.errorOf(i); err != nil && errors.Is(err, ErrUnavailable) {
				cause, failed = err, append(failed, b.calls[i].key)
			}
		}
		if cause != nil && l.fail(era, cause, failed) {
			go l.watch()
		}
		l.mu.Lock()
		l.flying--
		l.mu.Unlock()
		close(b.answered)
	})
}

func (l *link) exchange(ctx context.Context, calls []call) ([]valkey.ValkeyResult, error) {
	client, err := l.connect(ctx)
	if err != nil {
		return nil, err
	}
	commands := make(valkey.Commands, len(calls))
	for i := range calls {
		commands[i] = calls[i].command(client, false)
	}
	results := client.DoMulti(ctx, commands...)

	var unrun []int
	commands = nil
	for i := range results {
		if refusal, ok := valkey.IsValkeyErr(results[i].Error()); ok && refusal.IsNoScript() {
			unrun, commands = append(unrun, i), append(commands, calls[i].command(client, true))
		}
	}
	if unrun != nil {
		for i, result := range client.DoMulti(ctx, commands...) {
			results[unrun[i]] = result
		}
	}
	return results, nil
}

func (c *call) command(client valkey.Client, withSource bool) valkey.Completed {
	if c.rule == "" {
		return client.B().Del().Key(c.key).Build()
	}
	args := []string{c.rule, c.request, c.history}
	if c.history == "" {
		args = args[:2]
	}
	source, name := script()
	if withSource {
		return client.B().Eval().Script(source).Numkeys(1).Key(c.key).Arg(args...).Build()
	}
	return client.B().Evalsha().Sha1(name).Numkeys(1).Key(c.key).Arg(args...).Build()
}
