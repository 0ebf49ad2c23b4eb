package sharded

// A Table uses extendible hashing (package extendible), with linear probing inside each shard.
//
// Layout: a directory maps a hash's top bits to a shard. A shard is one pointer-free array of slots, each
// a hash and then a state. Shards split and merge so that each stays small.
//
// Invariant: a key has one live state. A slot is filled once, state first and hash last, under its shard's
// mutex, and is never used for another key, so ABA cannot happen. To grow, shrink or evict, the holder of
// the mutex marks every state as moved, copies those that it keeps to new shards, retires the old shard, and
// only then publishes the new ones (rebuild.go).
//
// A lookup takes no lock. A charge takes effect at its own compare-and-swap. If that comes before the state
// is marked, the charge is copied. If it comes after, it fails, and its caller waits for the mutex and looks
// the key up again.

import (
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/extendible"
	"github.com/sluice/sluice/internal/step"
	"github.com/sluice/sluice/internal/sweep"
	"github.com/sluice/sluice/internal/word"
)

// DefaultMaxBytes is what a store may take when no cap on its keys is given.
const DefaultMaxBytes = 256 << 20

// Two hashes are reserved: for an empty slot, and for the tombstone that Reset leaves.
const (
	emptySlot = 0
	tombstone = 1
)

// Table holds a state for each 64-bit hash. Idle keys are dropped automatically, and there is nothing to close.
type Table[A Algorithm] struct {
	shards      extendible.Directory[slots[A]]
	clock       *Clock
	sweeper     *sweep.Sweeper
	config      Config
	usesCounter bool // a copy of clock.UsesCounter()

	_            [64]byte // lookups read the above; new keys write the below
	keys         atomic.Int64
	maxKeys      atomic.Int64
	droppedIdle  atomic.Uint64
	droppedAtCap atomic.Uint64
	maintaining  sync.Mutex // held to sweep or convert; only its holder locks two shards at once
}

// Config is a table's settings. The zero value has the defaults.
type Config struct {
	// MaxKeys caps the keys held. 0 means as many as fit in [DefaultMaxBytes].
	MaxKeys int

	// OnSweep, if set, is called after each sweep for idle keys.
	OnSweep func()
}

type shard[A Algorithm] = extendible.Shard[slots[A]]

// slots is the contents of a shard.
type slots[A Algorithm] struct {
	words      []Word
	size       uint64 // in slots, one at least of which is empty
	stride     uint64
	fastMaxN   uint64         // the largest n that TryAllow handles; 0 turns it off
	fast       step.Algorithm // ops, if that is a single algorithm
	algorithm  A
	ops        step.States // of the algorithm
	initial    []Word      // the state that a new key starts from; never written
	precharged bool        // initial is not blank: it has used as much as the keys that were evicted
	blank      []Word      // a new state, shared by all shards

	// These two are guarded by the shard's mutex.
	keys      int
	freeSlots int // slots that may yet be filled
}

// NewTable returns an empty table for states of algorithm, which its callers step at the times of clock.
func NewTable[A Algorithm](algorithm A, clock *Clock, config Config) (*Table[A], error) {
	if config.MaxKeys < 0 {
		return nil, fmt.Errorf("sharded: MaxKeys is %d, and must be at least 0", config.MaxKeys)
	}
	t := &Table[A]{clock: clock, usesCounter: clock.UsesCounter(), config: config}
	t.sweeper = sweep.New(clock, sweepTimePerKey, t.Len, t.sweep)
	t.maxKeys.Store(t.capFor(algorithm))
	ops := step.StatesOf(algorithm)
	blank := make([]Word, ops.Words())
	t.shards.Init(&shard[A]{Data: slots[A]{
		words: make([]Word, 1), size: 1, stride: uint64(len(blank)) + 1, algorithm: algorithm, ops: ops, initial: blank, blank: blank,
	}})
	return t, nil
}

// MaxKeys returns the cap on keys under an algorithm, and whether that is the default.
func (t *Table[A]) MaxKeys(algorithm A) (keys int64, isDefault bool) {
	return t.capFor(algorithm), t.config.MaxKeys == 0
}

func (t *Table[A]) capFor(algorithm A) int64 {
	if t.config.MaxKeys > 0 {
		return int64(t.config.MaxKeys)
	}
	// A large table has at most two slots to a key.
	return max(DefaultMaxBytes/(2*slotBytes(algorithm)), 1)
}

func slotBytes(algorithm Algorithm) int64 { return 8 * int64(step.StatesOf(algorithm).Words()+1) }

// Find returns the state of a key that is held, or else nil. It takes no lock. If a step finds that the
// state has moved, [Table.FindOrAdd] returns the new one.
func (t *Table[A]) Find(hash uint64) (algorithm A, state []Word) {
	hash = unreserved(hash)
	s := &t.shards.Find(hash).Data
	if at, found := s.probe(hash); found {
		return s.algorithm, s.state(at)
	}
	return s.algorithm, nil
}

// FindOrInitial is Find, but for a key that is not held it returns the state that the key would start from,
// which must not be charged. That state is a new one unless precharged, which follows an eviction.
func (t *Table[A]) FindOrInitial(hash uint64) (algorithm A, state []Word, held, precharged bool) {
	hash = unreserved(hash)
	for {
		current := t.shards.Find(hash)
		s := &current.Data
		if at, found := s.probe(hash); found {
			return s.algorithm, s.state(at), true, false
		}
		if !current.Retired() {
			return s.algorithm, s.initial, false, s.precharged
		}
		t.shards.Lock(hash).Unlock()
	}
}

// FindOrAdd returns a key's state, adding the key if need be. It waits while the key's shard is rebuilt.
func (t *Table[A]) FindOrAdd(hash uint64) (algorithm A, state []Word) {
	hash = unreserved(hash)
	for {
		locked := t.shards.Lock(hash)
		s := &locked.Data
		at, found := s.probe(hash)
		if found || t.add(s, at, hash, s.initial) {
			locked.Unlock()
			return s.algorithm, s.state(at)
		}
		t.makeRoom(locked)
	}
}

// Reset makes a key's state new.
func (t *Table[A]) Reset(hash uint64) {
	_, state, held, precharged := t.FindOrInitial(hash)
	if !held && !precharged {
		return
	}
	for held && len(state) == 1 {
		seen := state[0].Load()
		if seen == word.Moved {
			break
		}
		if state[0].CompareAndSwap(seen, 0) {
			return
		}
	}
	t.replace(unreserved(hash), nil)
}

// Edit calls edit on a copy of the key's state, if the key is held, and puts the copy in its place. Calls on the
// key wait meanwhile.
func (t *Table[A]) Edit(hash uint64, edit func(algorithm A, state []Word)) {
	t.replace(unreserved(hash), edit)
}

// replace moves a held key's state to a new slot, where edit changes it. With no edit, the state is cleared, and a key
// that is not held is added.
func (t *Table[A]) replace(hash uint64, edit func(algorithm A, state []Word)) {
	for {
		locked := t.shards.Lock(hash)
		s := &locked.Data
		at, found := s.probe(hash)
		switch {
		case found && s.freeSlots > 0:
			next := s.nextEmpty(at)
			if s.ops.Move(s.state(next), s.state(at)); edit != nil {
				edit(s.algorithm, s.state(next))
			} else {
				clear(s.state(next))
			}
			s.fill(next, hash, nil)
			s.words[at].Store(tombstone)
		case found:
			t.grow(locked)
			continue
		case edit == nil && !t.add(s, at, hash, nil):
			t.makeRoom(locked)
			continue
		}
		locked.Unlock()
		return
	}
}

// add puts a new key in the empty slot at, if the shard and the cap have room.
func (t *Table[A]) add(s *slots[A], at, hash uint64, state []Word) bool {
	for s.freeSlots > 0 {
		keys := t.keys.Load()
		if keys >= t.maxKeys.Load() {
			break
		}
		if t.keys.CompareAndSwap(keys, keys+1) {
			if !s.precharged {
				state = nil
			}
			s.fill(at, hash, state)
			s.keys++
			t.sweeper.Arm()
			return true
		}
	}
	return false
}

// SweepIfDue drops idle keys if the clock is the user's own and a sweep is due. No timer may read such a
// clock, so call this before each use of the table.
func (t *Table[A]) SweepIfDue() { t.sweeper.SweepIfDue() }

// Len returns the number of keys held.
func (t *Table[A]) Len() int { return int(t.keys.Load()) }

// Stats counts the keys held and dropped.
func (t *Table[A]) Stats() Stats {
	return Stats{Keys: t.Len(), DroppedIdle: t.droppedIdle.Load(), DroppedAtCap: t.droppedAtCap.Load()}
}

// unreserved keeps a hash clear of the two reserved values.
func unreserved(hash uint64) uint64 {
	if hash <= tombstone {
		return hash + 2
	}
	return hash
}

// probe returns the index of the key's slot, or of the empty one where it would go.
func (s *slots[A]) probe(hash uint64) (at uint64, found bool) {
	at = (hash & math.MaxUint32 * s.size >> 32) * s.stride
	for {
		if held := s.words[at].Load(); held == hash || held == emptySlot {
			return at, held == hash
		}
		if at += s.stride; at >= uint64(len(s.words)) {
			at = 0
		}
	}
}

func (s *slots[A]) state(at uint64) []Word { return s.words[at+1 : at+s.stride] }

func (s *slots[A]) nextEmpty(at uint64) uint64 {
	for s.words[at].Load() != emptySlot {
		at = (at + s.stride) % uint64(len(s.words))
	}
	return at
}

func (s *slots[A]) fill(at, hash uint64, state []Word) {
	word.Copy(s.words[at+1:], state)
	s.words[at].Store(hash)
	s.freeSlots--
}

// entries visits each key's hash and state. The caller holds the shard's mutex.
func (s *slots[A]) entries(yield func(hash uint64, state []Word) bool) {
	for at := uint64(0); at < uint64(len(s.words)); at += s.stride {
		if hash := s.words[at].Load(); hash > tombstone && !yield(hash, s.state(at)) {
			return
		}
	}
}

// stillPrecharged reports whether a new key would start with units in use.
func (s *slots[A]) stillPrecharged(now time.Duration) bool {
	return s.precharged && !s.ops.Idle(s.initial, now)
}
