package conn

import (
	"context"
	"errors"
	"slices"
	"time"
)

const (
	// After an outage begins, the time between probes doubles from the first of these to the second.
	minProbeGap = 10 * time.Millisecond
	maxProbeGap = 250 * time.Millisecond

	// An outage this soon after the last means that the server answers a probe but cannot take the load.
	// Probes then start at the longest gap, or the limiter would wait and log ten times a second.
	flapInterval = time.Second

	clusterSlots = 16384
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
	ctx, cancel := cancelAfter(c.lifetime, c.timeout)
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
		left.only = c.slotsOfNodes(left.failed)
	}
	return left
}

// cancelAfter is [context.WithTimeout] with no deadline, for the reason that flush gives.
func cancelAfter(parent context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(parent)
	timer := time.AfterFunc(timeout, cancel)
	return ctx, func() {
		timer.Stop()
		cancel()
	}
}

// slotSet is some of a cluster's slots.
type slotSet struct {
	slotOf func(key string) int64
	held   [clusterSlots]bool
}

func (s *slotSet) holds(key string) bool { return s.held[s.slotOf(key)] }

// slotsOfNodes returns all the slots of the nodes that hold the keys, or nil if those are not known.
func (c *Conn) slotsOfNodes(keys []string) *slotSet {
	ranges, slotOf := c.client.Slots(c.lifetime, c.timeout)
	if ranges == nil {
		return nil
	}
	var nodes []string
	for _, key := range keys {
		slot := slotOf(key)
		i := slices.IndexFunc(ranges, func(r SlotRange) bool { return r.First <= slot && slot <= r.Last })
		if i < 0 {
			return nil
		}
		nodes = append(nodes, ranges[i].Primary)
	}
	set := &slotSet{slotOf: slotOf}
	for _, r := range ranges {
		if slices.Contains(nodes, r.Primary) {
			for slot := max(r.First, 0); slot <= min(r.Last, clusterSlots-1); slot++ {
				set.held[slot] = true
			}
		}
	}
	return set
}
