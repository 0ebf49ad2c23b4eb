package redislimit

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/valkey-io/valkey-go"
)

const (
	// After an outage begins, probes follow each other at these distances, doubling.
	firstProbeGap = 10 * time.Millisecond
	lastProbeGap  = 250 * time.Millisecond

	// An outage this soon after the last is of a server that bears a probe but not the load. It is left
	// alone for longer, or the limiter would wait and log ten times a second.
	relapse = time.Second

	clusterSlots = 16384

	// nodesAsked is how many nodes one probe asks for the cluster's map before it gives up.
	nodesAsked = 3
)

// watch sends one probe at a time, until the outage is over.
func (l *link) watch() {
	gap := firstProbeGap
	if last := l.recovered.Load(); last != nil && time.Since(*last) < relapse {
		gap = lastProbeGap
	}
	for ; ; gap = min(2*gap, lastProbeGap) {
		select {
		case <-l.life.Done():
			return
		case <-time.After(gap):
		}
		known := l.outage.Load()
		if revised := l.probe(known); l.revise(known, revised) && revised == nil {
			l.recovered.Store(new(time.Now()))
			return
		}
	}
}

// probe returns what is left of the outage, or nil. It writes, since a replica or a full server still
// answers reads. What it writes changes nothing: an empty value is a new key.
func (l *link) probe(known *outage) *outage {
	ctx, cancel := l.bounded()
	defer cancel()
	client, err := l.connect(ctx)
	if err != nil {
		if errors.Is(classify(err), ErrUnavailable) {
			return known
		}
		return nil // a fault, which calls must hear of
	}

	commands := make(valkey.Commands, len(known.suspects))
	for i, key := range known.suspects {
		commands[i] = client.B().Set().Key(key).Value("").Nx().PxMilliseconds(1).Build()
	}
	left := &outage{cause: known.cause, only: known.only}
	for i, result := range client.DoMulti(ctx, commands...) {
		if errors.Is(classify(result.Error()), ErrUnavailable) {
			left.suspects = append(left.suspects, known.suspects[i])
		}
	}
	if left.suspects == nil {
		return nil
	}
	if client.Mode() == valkey.ClientModeCluster && (known.only == nil || len(left.suspects) < len(known.suspects)) {
		left.only = l.slotsBeside(client, left.suspects)
	}
	return left
}

// bounded returns a context that is cancelled after the timeout. As in fly, it has no deadline.
func (l *link) bounded() (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(l.life)
	timer := time.AfterFunc(l.timeout, cancel)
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

// slotsBeside returns all the slots of the nodes that hold the keys, or nil if the cluster does not say.
func (l *link) slotsBeside(client valkey.Client, keys []string) *slotSet {
	ranges := l.slotRanges(client)
	if ranges == nil {
		return nil
	}
	set := &slotSet{slotOf: func(key string) int64 {
		command := client.B().Get().Key(key).Build()
		return int64(command.Slot())
	}}
	var away []string
	for _, key := range keys {
		slot := set.slotOf(key)
		i := slices.IndexFunc(ranges, func(r slotRange) bool { return r.first <= slot && slot <= r.last })
		if i < 0 {
			return nil
		}
		away = append(away, ranges[i].primary)
	}
	for _, r := range ranges {
		if slices.Contains(away, r.primary) {
			for slot := max(r.first, 0); slot <= min(r.last, clusterSlots-1); slot++ {
				set.held[slot] = true
			}
		}
	}
	return set
}

type slotRange struct {
	first, last int64
	primary     string // its node ID
}

// slotRanges asks a few nodes at random for CLUSTER SLOTS, whose entries begin: first, last, [host, port, ID].
func (l *link) slotRanges(client valkey.Client) (ranges []slotRange) {
	asked := 0
	for _, node := range client.Nodes() {
		ctx, cancel := l.bounded()
		entries, _ := node.Do(ctx, node.B().ClusterSlots().Build()).ToArray() // none from a node that is away
		cancel()
		for _, entry := range entries {
			fields, _ := entry.ToArray()
			if len(fields) < 3 {
				return nil
			}
			first, firstErr := fields[0].AsInt64()
			last, lastErr := fields[1].AsInt64()
			primary, _ := fields[2].AsStrSlice()
			if firstErr != nil || lastErr != nil || len(primary) < 3 {
				return nil
			}
			ranges = append(ranges, slotRange{first, last, primary[2]})
		}
		if asked++; ranges != nil || asked == nodesAsked {
			break
		}
	}
	return ranges
}
