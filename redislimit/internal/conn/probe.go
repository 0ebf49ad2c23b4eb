package conn

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/sluice/sluice/redislimit/internal/script"
)

const (
	// After an outage begins, the time between probes doubles from the first of these to the second.
	minProbeGap = 10 * time.Millisecond
	maxProbeGap = 250 * time.Millisecond

	// An outage this soon after the last means that the server answers a probe but cannot take the load.
	// Probes then start at the longest gap, or the limiter would wait and log ten times a second.
	flapInterval = time.Second

	// lateProbeWait is how long a probe that has timed out delays the next, which may go another way.
	lateProbeWait = time.Second

	// hangUps is how many of a client's connections are closed at once. valkey-go picks one of up to four
	// at random for each command.
	hangUps = 16
)

// trip opens the circuit breaker, after a call on the key failed. Only a probe closes it.
func (n *node) trip(cause error, key string) {
	cause = notSent(cause)
	if n.lifetime.Err() == nil && n.outage.CompareAndSwap(nil, &cause) {
		n.countDown(cause)
		go n.probeUntilRecovery(cause, key)
	}
}

func (n *node) probeUntilRecovery(cause error, key string) {
	gap := minProbeGap
	n.queue.Lock()
	if time.Since(n.recovered) < flapInterval {
		gap = maxProbeGap
	}
	n.queue.Unlock()

	for timely := false; !timely; gap = min(2*gap, maxProbeGap) {
		n.reroute(cause)
		if !n.sleep(gap) {
			return
		}
		timely, cause = n.probe(key)
		if n.nodeOf(key) != n {
			break // The routes have changed, and the key's new node has a breaker of its own.
		}
		if cause == nil {
			ctx, cancel := context.WithTimeout(n.lifetime, maxProbeGap)
			n.OnAnswer(ctx, func(key string) bool { return n.nodeOf(key) == n })
			cancel()
		}
	}

	n.queue.Lock()
	n.recovered = time.Now()
	n.outage.Store(nil)
	n.countDown(nil)
	n.queue.Unlock()
	n.OnAnswer(n.lifetime, n.Up)
}

// probe tries a write, since a replica or a full server still answers reads. It reports whether that ends
// the outage. A permanent error does, so that callers see it.
func (n *node) probe(key string) (recovered bool, _ error) {
	sent := n.SendAnyway(n.lifetime, Call{Key: key, Arg: script.ProbeArg})
	_, err := sent.Result()
	if !errors.Is(err, ErrInDoubt) || n.lifetime.Err() != nil {
		return !errors.Is(err, ErrUnavailable) && n.lifetime.Err() == nil, err
	}
	outcome := make(chan error, 1)
	go func() {
		_, err := sent.Outcome()
		outcome <- err
	}()
	select {
	case err = <-outcome:
	case <-time.After(lateProbeWait):
		if own, ok := n.client.(*Dialer); ok {
			own.sockets.closeDead(n.lifetime)
		}
	case <-n.lifetime.Done():
	}
	return false, err
}

// reroute looks for the primary that has taken over. In a cluster that is a new map. Behind one address the old
// primary keeps its connections and answers READONLY, so it is asked to hang up, and the client dials again.
func (n *node) reroute(cause error) {
	switch routes := n.routes.Load(); {
	case routes == nil: // The probe connects.
	case len(*routes) > 0:
		n.connect()
	case hasCode(cause, "READONLY"):
		ctx, cancel := context.WithTimeout(n.lifetime, lateProbeWait)
		defer cancel()
		var quitting sync.WaitGroup
		for range hangUps {
			quitting.Go(func() { n.client.Do(ctx, [][]string{{"QUIT"}}, func(int, []string, error) {}) })
		}
		quitting.Wait()
	}
}
