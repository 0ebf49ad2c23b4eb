package conn

import (
	"context"
	"errors"
	"time"
)

const (
	// After an outage begins, the time between probes doubles from the first of these to the second.
	minProbeGap = 10 * time.Millisecond
	maxProbeGap = 250 * time.Millisecond

	// An outage this soon after the last means that the server answers a probe but cannot take the load.
	// Probes then start at the longest gap, or the limiter would wait and log ten times a second.
	flapInterval = time.Second
)

// probeUntilRecovery sends one probe at a time, until the outage is over.
func (c *Conn) probeUntilRecovery() {
	gap := minProbeGap
	if last := c.recovered.Load(); last != nil && time.Since(*last) < flapInterval {
		gap = maxProbeGap
	}
	for ; ; gap = min(2*gap, maxProbeGap) {
		select {
		case <-c.lifetime.Done():
			return
		case <-time.After(gap):
		}
		known := c.outage.Load()
		if revised := c.probe(known); c.revise(known, revised) && revised == nil {
			c.recovered.Store(new(time.Now()))
			return
		}
	}
}

// probe tries each key that failed, and returns what is left of the outage, or nil. A permanent error
// ends the outage too, so that callers see it.
func (c *Conn) probe(known *outage) *outage {
	commands := make([]Command, len(known.failed))
	for i, key := range known.failed {
		commands[i] = Command{Op: Probe, Key: key}
	}
	ctx, cancel := context.WithTimeout(c.lifetime, c.timeout)
	defer cancel()
	results, err := c.client.Do(ctx, commands)
	if errors.Is(err, ErrUnavailable) {
		return known
	}

	left := &outage{cause: known.cause, only: known.only}
	for i, result := range results {
		if errors.Is(result.Err, ErrUnavailable) {
			left.failed = append(left.failed, known.failed[i])
		}
	}
	if left.failed == nil {
		return nil
	}
	if known.only == nil || len(left.failed) < len(known.failed) {
		left.only = c.keysOfNodes(left.failed)
	}
	return left
}

// keysOfNodes returns a test for all keys on the nodes that hold the given ones, or nil if those are not known.
func (c *Conn) keysOfNodes(keys []string) func(key string) bool {
	primaries, slotOf := c.client.Slots(c.lifetime, c.timeout)
	nodes := map[string]bool{}
	for _, key := range keys {
		if primaries == nil || primaries[slotOf(key)] == "" {
			return nil
		}
		nodes[primaries[slotOf(key)]] = true
	}
	return func(key string) bool { return nodes[primaries[slotOf(key)]] }
}
