package engine

// When a Limiter is hot (hot.go): it turns hot under a high rate of admissions with much room left, and a timer
// turns it cold again when that traffic stops.

import (
	"math"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/step"
	"github.com/sluice/sluice/internal/word"
)

const (
	// One admission in sampleOneIn is sampled. A limiter turns hot after hotSamples in a row that are each within
	// hotPeriod of the last, which takes about a million admissions a second. Below that there is little to gain.
	sampleOneIn = 1024
	hotSamples  = 4
	hotPeriod   = time.Millisecond

	// A hot limiter settles every stripe once in hotPeriod, and turns cold if fewer units than this were spent.
	minSpentInPeriod = sampleOneIn / 4

	// After it has turned cold, a limiter stays so for this long. That bounds the cost of mixing Allow with other verbs.
	coldPeriod = 10 * time.Millisecond

	// All allowances together are at most this fraction of the capacity.
	setAsideOneIn = 64

	// A limiter turns hot only while this fraction of its capacity is free, so one under pressure stays exact.
	freeOneIn = 4

	// A smaller allowance would be settled too often to save time. A larger one would save no more.
	minAllowance, maxAllowance = 32, 4096

	// Goroutines pick a stripe by hash, so extra stripes make it less likely that two running ones share one.
	stripesPerCore = 4
	maxStripes     = 256
)

// HotForTest is 0, or an allowance with which every Limiter that is then made on a manual clock or in a
// bubble turns hot at each admission that has the room, with two stripes and no timer. It puts hot limiters under
// the model and the scheduler.
var HotForTest atomic.Uint64

// heat is a Cell's record of its samples.
type heat struct {
	takes      bool   // Take spends allowances too
	forced     uint64 // HotForTest, when the cell was made
	lastSample atomic.Int64
	samples    atomic.Int32
	coldUntil  atomic.Int64
}

// sampled reports whether to sample an admission that changed the word from seen. Hashing the word picks admissions
// at random, without the shared write that a counter would need.
func (c *Compiled) sampled(seen uint64) bool {
	const golden = 0x9e3779b97f4a7c15
	return seen*golden < c.sampleBelow
}

// MayTurnHot turns sampling on, if the rule can be hot. Call it on a new rule that only cells will use.
func (c *Compiled) MayTurnHot() {
	switch {
	case slices.ContainsFunc(c.Members, func(m Member) bool { return !m.spec.Kind.ChargesLate }):
	case !c.Clock.IsDefault() && HotForTest.Load() != 0:
		c.sampleBelow = math.MaxUint64
	case c.Clock.IsDefault() && c.Capacity >= 2*minAllowance*setAsideOneIn:
		c.sampleBelow = math.MaxUint64 / sampleOneIn
	}
}

// sample is called after a sampled admission at the time now.
func (r *Ref) sample(now time.Duration, call *Call) {
	c := r.Store.(*Cell)
	h := &c.heat
	if call.mode() != step.Allow && (!h.takes || call.Mode != step.Take) {
		return
	}
	if h.forced == 0 {
		if now-time.Duration(h.lastSample.Swap(int64(now))) > hotPeriod || int64(now) < h.coldUntil.Load() {
			h.samples.Store(0)
		}
		if h.samples.Add(1) != hotSamples {
			return
		}
		h.samples.Store(0)
	}
	c.turnHot()
}

func (c *Cell) turnHot() {
	cold := c.Load()
	rule := cold.Rule
	if cold.hot != nil || cold.changing || rule.sampleBelow == 0 {
		return
	}
	stripes, allowance, free := 2, int64(c.heat.forced), int64(0)
	if allowance == 0 {
		// Fewer stripes are better than allowances so small that copying the state for each would dominate.
		setAside, least := rule.Capacity/setAsideOneIn, max(minAllowance, int64(rule.words))
		for stripes < min(stripesPerCore*runtime.GOMAXPROCS(0), maxStripes) && 2*int64(stripes)*least <= setAside {
			stripes *= 2
		}
		if allowance, free = min(setAside/int64(stripes), maxAllowance), rule.Capacity/freeOneIn; allowance < least {
			return
		}
	}
	var snap Snapshot
	var t step.Tally
	if !snap.Load(cold) || !cold.Check(&t, &snap, max(free, int64(stripes)*allowance), step.Peek, EveryMember) || t.Refused {
		return
	}

	next := *cold
	next.hot = &hot{allowance: uint64(allowance), takes: c.heat.takes, cell: c, frozen: make([]word.Word, len(rule.Members))}
	next.hot.stripes.Init(stripes)
	next.hot.spare = next.newLedger()
	if c.swap(cold, &next) && c.heat.forced == 0 {
		c.keepHot(&next)
	}
}

// keepHot settles all of r's stripes once a period, so that no unit is dated much later than it was spent. The timer
// is set again only while there is traffic, so it does not keep a dropped limiter alive.
func (c *Cell) keepHot(r *Ref) {
	var timer atomic.Pointer[time.Timer]
	var lastSpent atomic.Uint64
	timer.Store(time.AfterFunc(step.Never, func() {
		spent := uint64(0)
		for i := range r.hot.stripes.Len() {
			spent += r.hot.stripes.Spent(i)
		}
		switch {
		case c.Load() != r:
		case spent-lastSpent.Swap(spent) < minSpentInPeriod || r.settle(0, r.hot.stripes.Len(), 0, 0) == step.Refused:
			c.turnCold(r)
		default:
			timer.Load().Reset(hotPeriod)
		}
	}))
	timer.Load().Reset(hotPeriod)
}

func (c *Cell) turnCold(r *Ref) {
	next := &Ref{Rule: r.Rule, Store: c, State: newState(r.Rule)}
	r.cool(next.State)
	if c.swap(r, next) && c.heat.forced == 0 {
		c.heat.coldUntil.Store(int64(r.Rule.Clock.Now() + coldPeriod))
	}
}

// resumeHot is for an Allow that has found its state moved, having charged the members before firstMember. If that is
// because the limiter has just turned hot, it reports whether it could charge the other members there. Following the
// state would turn the limiter cold again, and on many cores some call is always under way.
func (r *Ref) resumeHot(n int64, firstMember int) bool {
	if r.Rule.sampleBelow == 0 || uint64(n-1) >= uint64(r.Rule.Capacity) {
		return false
	}
	current := r.Store.(*Cell).Load()
	switch {
	case current.hot == nil || current.Rule != r.Rule || &current.State[0] != &r.State[0]:
		return false
	case firstMember == 0:
		return current.spend(n)
	}
	for tries := 1; tries <= maxSettleTries; tries++ {
		if outcome := current.settle(0, 0, n, firstMember); outcome != step.Conflict {
			return outcome == step.Admitted
		}
		word.Backoff(tries)
	}
	return false
}
