package redislimit

import (
	"math"
	"sync/atomic"
	"time"
)

// refusalMemory is the longest that a refusal is remembered, and so the longest that another
// machine's Refund or Reset goes unseen.
const refusalMemory = time.Second

// maxSwitches is how often in a row a refused key may change its cost, and have Redis work out the exact
// wait for it. After that it is a flood, and a larger cost is told to wait until the key is as new.
const maxSwitches = 8

// refusals answers again, without Redis, what Redis has just refused. A nil *refusals remembers nothing.
type refusals struct {
	table *table[atomic.Pointer[refusal]]

	// A refusal holds only while its set's epoch is the one read before it was asked for. So one that
	// was on its way during a Refund is void when it arrives.
	epochs [tableSets]atomic.Uint32
}

type refusal struct {
	plan     *plan
	reply    reply
	least    int64 // it holds for this n or more
	switches int
	epoch    uint32
	received time.Duration
	until    time.Duration

	// scout is set by the first take after the refusal has lapsed, and closed when Redis has answered it.
	scout atomic.Pointer[chan struct{}]
}

// ticket is what a call notes before it goes to Redis.
type ticket struct {
	set    int
	epoch  uint32
	lapsed *refusal // one that held for this request until lately
}

func newRefusals() *refusals { return &refusals{table: newTable[atomic.Pointer[refusal]]()} }

// size orders requests by how hard they are to pass.
func size(n int64) int64 {
	if n < 0 {
		return math.MaxInt64
	}
	return n
}

func (r *refusal) holds(p *plan, t ticket, n int64, at time.Duration) bool {
	return r != nil && at < r.until && size(n) >= r.least && r.epoch == t.epoch && r.plan.sameAs(p)
}

// recall returns the reading that refuses the request, if there is one.
func (r *refusals) recall(p *plan, id string, req *request, now time.Duration) (reading, ticket, bool) {
	if r == nil {
		return reading{}, ticket{}, false
	}
	set := r.table.setOf(id)
	t := ticket{set: set, epoch: r.epochs[set].Load()}
	slot := r.table.find(set, id)
	if slot == nil {
		return reading{}, t, false
	}
	known := slot.Load()
	if !known.holds(p, t, req.n, now) {
		if known.holds(p, t, req.n, now-refusalMemory) {
			t.lapsed = known
		}
		return reading{}, t, false
	}
	aged := known.reply.after(max(now-known.received, 0))
	aged.larger = size(req.n) > known.least
	onlyRedisKnowsTheWait := aged.larger && p.graded && p.fits(req.n)
	return aged, t, !onlyRedisKnowsTheWait || known.switches >= maxSwitches && !req.atOnce
}

// remember counts from when the call was sent, so that the refusal never outlasts its RetryAfter.
func (r *refusals) remember(t ticket, p *plan, id string, n int64, answer reply, sent, received time.Duration) {
	if r == nil {
		return
	}
	// A waiter is refused a LeakyBucket's Delay too, so the verdict is worked out afresh for a take.
	until := sent + min(p.decide(&request{n: n}, answer.after(0), false).RetryAfter, refusalMemory)
	if until <= received {
		return
	}
	slot := r.table.hold(t.set, id, received, until)
	if slot == nil {
		return
	}
	fresh := &refusal{plan: p, reply: answer, least: size(n), epoch: t.epoch, received: received, until: until}
	switch old := slot.Load(); {
	case old.holds(p, t, n, until) && (!p.graded || old.least == fresh.least):
		return // it says as much, for longer
	case old != nil && received < old.until && old.least != fresh.least:
		fresh.switches = old.switches + 1
	}
	slot.Store(fresh)
}

// scoutOrFollow lets one take of a flood go to Redis when the refusal lapses, and not all who come during
// that round trip. It returns nil to that one, which must call scouted, and to the others a channel.
func (r *refusal) scoutOrFollow() <-chan struct{} {
	if r.scout.Load() == nil && r.scout.CompareAndSwap(nil, new(make(chan struct{}))) {
		return nil
	}
	return *r.scout.Load()
}

// scouted releases the followers, who find either a new refusal or none.
func (r *refusals) scouted(t ticket, id string) {
	if slot := r.table.find(t.set, id); slot != nil {
		slot.CompareAndSwap(t.lapsed, nil)
	}
	close(*t.lapsed.scout.Load())
}

// outdate drops a refusal after a charge, which leaves its verdict right but its numbers wrong.
func (r *refusals) outdate(id string) {
	if r == nil {
		return
	}
	if slot := r.table.find(r.table.setOf(id), id); slot != nil {
		slot.Store(nil)
	}
}

// void ends the key's refusal, and any that is on its way, after units were given back.
func (r *refusals) void(id string) {
	if r != nil {
		r.epochs[r.table.setOf(id)].Add(1)
	}
}
