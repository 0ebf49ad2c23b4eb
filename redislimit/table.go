package redislimit

import (
	"hash/maphash"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// A table is a set-associative cache of short-lived values. Reading is lock-free.
//
// Layout: a secret hash picks one of tableSets sets, each of tableWays pointers to entries.
// Invariant: a set has at most one entry for a key, since entries are added only under the mutex.
// An entry is replaced only once it has expired, so a flood of new keys evicts no live one: the new key
// is not cached. An operation takes effect at its load or store of the pointer.
// There is no ABA: entries are never reused, and the garbage collector keeps one that a reader still holds.
type table[V any] struct {
	seed maphash.Seed
	mu   sync.Mutex
	sets [tableSets][tableWays]atomic.Pointer[entry[V]]
}

const (
	tableSets = 4096
	tableWays = 4
)

type entry[V any] struct {
	id      string
	expires time.Duration // guarded by the table's mutex
	value   V
}

func newTable[V any]() *table[V] { return &table[V]{seed: maphash.MakeSeed()} }

func (t *table[V]) setOf(id string) int { return int(maphash.String(t.seed, id) % tableSets) }

// get returns the key's value, expired or not, or nil. It also returns the key's set.
func (t *table[V]) get(id string) (_ *V, set int) {
	set = t.setOf(id)
	for way := range tableWays {
		if e := t.sets[set][way].Load(); e != nil && e.id == id {
			return &e.value, set
		}
	}
	return nil, set
}

// getOrAdd returns the key's value, which is new if there was none, and keeps it at least until the given
// time. It returns nil if the set is full of live entries.
func (t *table[V]) getOrAdd(id string, now, until time.Duration) *V {
	set, free := &t.sets[t.setOf(id)], -1
	t.mu.Lock()
	defer t.mu.Unlock()
	for way := range tableWays {
		switch e := set[way].Load(); {
		case e != nil && e.id == id:
			e.expires = max(e.expires, until)
			return &e.value
		case e == nil || e.expires <= now:
			free = way
		}
	}
	if free < 0 {
		return nil
	}
	// The key may be a slice of a large buffer, or of one that will be reused.
	e := &entry[V]{id: strings.Clone(id), expires: until}
	set[free].Store(e)
	return &e.value
}

func (t *table[V]) values(yield func(*V) bool) {
	for set := range tableSets {
		for way := range tableWays {
			if e := t.sets[set][way].Load(); e != nil && !yield(&e.value) {
				return
			}
		}
	}
}
