package registry

// At its cap a registry samples a few shards. It drops their idle keys; if those are too few, it evicts the keys
// that have used least under one rule (see victim). A flood of invented keys is of one rule, so it evicts only
// keys of that rule.
//
// An evicted key must not get a fresh quota, and cannot be told from a new one. So the evicted states of a rule are
// merged into one, which every new key of that rule starts from, until that state is idle.

import (
	"errors"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/extendible"
	"github.com/sluice/sluice/internal/sweep"
	"github.com/sluice/sluice/internal/word"
	"github.com/sluice/sluice/sharded"
)

// ErrTooManyKeys is exported and documented by package sluice.
var ErrTooManyKeys = errors.New("sluice: too many keys")

const (
	slotBytes = 64

	// maxBytes is the default cap. The rest of the default memory is for rebuilds, and for the states of tombstones.
	maxBytes = sharded.DefaultMaxBytes / 8 * 7

	// keyOverhead is what a key takes beside its text and a wide state: its share of a shard that has just been built.
	keyOverhead = 128

	// An eviction looks at about this many keys, and frees one in evictOneIn of them.
	sampleKeys = 256
	evictOneIn = 8

	// A rule is preferred for eviction only if it has at least one key in this many.
	commonOneIn = 16

	// maxPrecharged bounds the rules that have an initial state. It is reached only if most keys have their own rule.
	maxPrecharged = 256

	// A sweep rebuilds a shard if at least one key in this many can be dropped.
	sweepOneIn = 16

	// sweepTimePerKey is about what a sweep spends on a key.
	sweepTimePerKey = 20 * time.Nanosecond
)

// capacity counts what a registry holds.
type capacity struct {
	maxKeys      int64 // 0 to cap the bytes instead
	keys, bytes  atomic.Int64
	droppedIdle  atomic.Uint64
	droppedAtCap atomic.Uint64

	// precharged is immutable. It is replaced under evicting, while the evicted keys' shard is still locked.
	precharged atomic.Pointer[[]precharge]

	evicting   sync.Mutex
	nextSample uint64     // the hash at which the next sample starts; guarded by evicting
	skipsLeft  int        // how many more keys with no state are served without a sample; guarded by evicting
	sweeping   sync.Mutex // only its holder locks two shards at once
}

// precharge is the state that new keys of a rule start from.
type precharge struct {
	rule  *engine.Compiled
	state []word.Word
}

func keyBytes(key string) int64 { return keyOverhead + allocated(len(key)) }

// allocated returns about what Go's allocator takes for an object: whole pages for a large one, and for a small
// one a size class that is up to an eighth larger.
func allocated(bytes int) int64 {
	const maxSmall, page = 32 << 10, 8 << 10
	if bytes > maxSmall {
		return int64(bytes+page-1) / page * page
	}
	return int64(bytes + bytes/8)
}

func stateBytes(rule *engine.Compiled) int64 {
	if rule.Words() == 1 {
		return 0
	}
	return allocated(8 * rule.Words())
}

func (c *capacity) precharges() []precharge {
	if list := c.precharged.Load(); list != nil {
		return *list
	}
	return nil
}

// initialState returns the state that a new key of the rule starts from, or nil if that is a new one.
func (c *capacity) initialState(rule *engine.Compiled) []word.Word {
	for _, p := range c.precharges() {
		if p.rule.SameLayout(rule) {
			return p.state
		}
	}
	return nil
}

// setPrecharges replaces those that remove picks by the added ones. The caller holds evicting.
func (c *capacity) setPrecharges(remove func(precharge) bool, added ...precharge) {
	list := append(slices.DeleteFunc(slices.Clone(c.precharges()), remove), added...)
	for _, p := range c.precharges() {
		c.bytes.Add(-stateBytes(p.rule))
	}
	for _, p := range list {
		c.bytes.Add(stateBytes(p.rule))
	}
	c.precharged.Store(&list)
}

// tryAdd counts more keys and bytes, if they fit.
func (c *capacity) tryAdd(keys, bytes int64) bool {
	capped, more, most := &c.bytes, bytes, int64(maxBytes)
	if c.maxKeys > 0 {
		capped, more, most = &c.keys, keys, c.maxKeys
	}
	for held := capped.Load(); more <= 0 || held+more <= most; held = capped.Load() {
		if capped.CompareAndSwap(held, held+more) {
			if c.maxKeys > 0 {
				c.bytes.Add(bytes)
			} else {
				c.keys.Add(keys)
			}
			return true
		}
	}
	return false
}

// reserve counts more keys and bytes for a key of rule, if there is room or room can be made. A new key with no
// state needs no room in order to be served, so it may only displace idle keys.
func (g *Registry) reserve(keys, bytes int64, rule *engine.Compiled) bool {
	mayEvict := keys == 0 || !rule.Stateless
	for !g.capacity.tryAdd(keys, bytes) {
		switch g.tryWithEviction(keys, bytes, rule, mayEvict) {
		case roomMade:
			return true
		case noRoom:
			return false
		case roomPending:
			runtime.Gosched()
		}
	}
	return true
}

// room is the outcome of an attempt to make room.
type room int

const (
	noRoom room = iota
	roomMade
	roomPending // the table is empty, and other goroutines are about to add or to free the keys that are counted
)

// tryWithEviction is tryAdd, after making room as often as that takes.
func (g *Registry) tryWithEviction(keys, bytes int64, rule *engine.Compiled, mayEvict bool) room {
	c := &g.capacity
	c.evicting.Lock()
	defer c.evicting.Unlock()
	for !c.tryAdd(keys, bytes) {
		if !mayEvict && c.skipsLeft > 0 {
			c.skipsLeft--
			return noRoom
		}
		if outcome := g.makeRoom(g.clock.Now(), rule, mayEvict); outcome != roomMade {
			return outcome
		}
	}
	return roomMade
}

// sample is what an eviction learns of some adjacent shards.
type sample struct {
	hashes     []uint64 // one in each shard
	keys, idle int
	used       map[*engine.Compiled][]float64 // by the keys that may be evicted
}

func (g *Registry) takeSample(now time.Duration) sample {
	c, found := &g.capacity, sample{used: map[*engine.Compiled][]float64{}}
	for start, wrapped := c.nextSample, false; found.keys < sampleKeys && (!wrapped || c.nextSample < start); {
		s := g.shards.Lock(c.nextSample)
		for at := range s.Data.all {
			// A key that is Blocked or Unlimited for now keeps an earlier rule's state, which no precharge would cover.
			if found.keys++; at.rule.Idle(at.state(), now) {
				found.idle++
			} else if !at.rule.Stateless {
				found.used[at.rule] = append(found.used[at.rule], at.rule.Used(at.state(), now).Float())
			}
		}
		s.Unlock()
		found.hashes, c.nextSample = append(found.hashes, s.First), s.Next()
		wrapped = wrapped || c.nextSample == 0
	}
	return found
}

// victim returns the rule to evict under, or nil. Eviction costs the rule's new keys a part of their quota. So among the
// common rules it prefers one whose new keys already pay that, then that of the key which needs the room, and only then
// the most common.
func (c *capacity) victim(found sample, newcomer *engine.Compiled) (victim *engine.Compiled) {
	best := 0
	for rule, used := range found.used {
		score, common, precharged := len(used), len(used)*commonOneIn >= found.keys, c.initialState(rule) != nil
		if common && precharged {
			score += 2 * found.keys
		}
		if common && rule.SameLayout(newcomer) {
			score += found.keys
		}
		if score > best && (precharged || len(c.precharges()) < maxPrecharged) {
			victim, best = rule, score
		}
	}
	return victim
}

// makeRoom drops or evicts some of a sample of keys. The caller holds evicting.
func (g *Registry) makeRoom(now time.Duration, newcomer *engine.Compiled, mayEvict bool) room {
	c, found := &g.capacity, g.takeSample(now)
	g.expirePrecharges(now)
	var victim *engine.Compiled
	if mayEvict {
		victim = c.victim(found, newcomer)
	} else if found.idle*evictOneIn < found.keys {
		c.skipsLeft = found.keys / evictOneIn // The sample frees little, so its cost is spread over later keys.
	}
	wanted, threshold, evictions := found.keys/evictOneIn+1, 0.0, 0
	if used := found.used[victim]; found.idle*4 < wanted && victim != nil {
		slices.Sort(used)
		evictions = min(wanted, len(used)/2+1)
		threshold = used[evictions-1]
		// Keys below the threshold all go, so only the rest of the evictions is left for those that equal it.
		below, _ := slices.BinarySearch(used, threshold)
		evictions -= below
	} else if victim = nil; found.idle == 0 {
		if mayEvict && found.keys == 0 && c.keys.Load() > 0 {
			return roomPending
		}
		return noRoom
	}

	var merged []word.Word
	var idle bool // what wanted last found; drop must not ask again, since a step of the wall clock can change the answer
	f := &filter{
		wanted: func(at *slot) bool {
			idle = sweep.ConfirmIdle(g.clock, now, func() bool { return at.rule.Idle(at.state(), now) })
			if idle || at.rule != victim {
				return idle
			}
			used := victim.Used(at.state(), now).Float()
			return used < threshold || used == threshold && evictions > 0
		},
		drop: func(at *slot) {
			if idle {
				g.countDropped(at, at.rule.Stateless)
				return
			}
			g.clock.NeverBefore(now) // before the merge, which keeps only what counts at now
			if merged == nil {
				merged = make([]word.Word, victim.Words())
				word.Copy(merged, c.initialState(victim))
			}
			if victim.Used(at.state(), now).Float() == threshold {
				evictions--
			}
			victim.Merge(merged, at.state(), now)
			g.countDropped(at, true)
		},
		done: func() {
			if merged != nil {
				c.setPrecharges(func(p precharge) bool { return p.rule.SameLayout(victim) }, precharge{victim, merged})
				merged = nil
			}
		},
	}
	for _, hash := range found.hashes {
		s := g.shards.Lock(hash)
		g.rebuild(s.Range, f, s)
	}
	return roomMade
}

func (g *Registry) countDropped(at *slot, atCap bool) {
	c := &g.capacity
	c.keys.Add(-1)
	c.bytes.Add(-keyBytes(at.key) - stateBytes(at.rule))
	if atCap {
		c.droppedAtCap.Add(1)
	} else {
		c.droppedIdle.Add(1)
	}
}

// expirePrecharges drops the initial states that have become idle. The caller holds evicting.
func (g *Registry) expirePrecharges(now time.Duration) {
	idle := func(p precharge) bool { return p.rule.Idle(p.state, now) }
	if slices.ContainsFunc(g.capacity.precharges(), idle) {
		g.clock.NeverBefore(now)
		g.capacity.setPrecharges(idle)
	}
}

// sweep drops the keys that are idle and whose rules have expired.
func (g *Registry) sweep(now time.Duration) {
	// With a manual clock the sweep runs inside a user's call, which must not wait for another.
	c := &g.capacity
	if !c.sweeping.TryLock() {
		return
	}
	defer c.sweeping.Unlock()
	if c.evicting.TryLock() {
		g.expirePrecharges(now - sweep.Grace)
		c.evicting.Unlock()
	}
	// While new keys start precharged, an idle key differs from a new one, and dropping it would undo its Reset.
	unused := func(at *slot) bool {
		return g.rules.MayDrop(at.key, at.expires(), now) && at.rule.Idle(at.state(), now-sweep.Grace) && c.initialState(at.rule) == nil
	}
	f := &filter{
		wanted: func(at *slot) bool { return sweep.ConfirmIdle(g.clock, now, func() bool { return unused(at) }) },
		drop:   func(at *slot) { g.countDropped(at, false) },
	}
	g.shards.Each(nil, func(s *shard) {
		droppable := 0
		for at := range s.Data.all {
			if unused(at) {
				droppable++
			}
		}
		if droppable > 0 && droppable*sweepOneIn >= s.Data.keys {
			g.rebuild(s.Range, f, s)
		} else {
			s.Unlock()
		}
		small := func(lower, upper *slots) bool { return lower.keys+upper.keys <= maxShardKeys/4 }
		g.shards.Join(s.Next()-1, small, func(whole extendible.Range, lower, upper *shard) { g.rebuild(whole, nil, lower, upper) })
	})
	g.shards.Shrink()
	g.waiters.Prune()
}

// Stats counts the keys held and dropped.
func (g *Registry) Stats() sharded.Stats {
	g.sweeper.SweepIfDue()
	c := &g.capacity
	return sharded.Stats{Keys: int(c.keys.Load()), DroppedIdle: c.droppedIdle.Load(), DroppedAtCap: c.droppedAtCap.Load()}
}
