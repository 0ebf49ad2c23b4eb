package redislimit

import (
	"hash/maphash"
	"iter"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// A table holds a short-lived value for each of a bounded number of keys. Reading is lock-free.
//
// Layout: a secret hash picks one of tableSets sets, of tableWays pointers to entries.
// Invariant: a set has at most one entry for a key, since entries are placed only under the mutex.
// An entry gives way only once it has lapsed, so a flood of new keys displaces no live one; the
// newcomer goes without. An operation takes effect at its load or store of the pointer.
// There is no ABA: entries are never reused, and the collector keeps one that a reader still holds.
type table[V any] struct {
	seed    maphash.Seed
	placing sync.Mutex
	sets    [tableSets][tableWays]atomic.Pointer[entry[V]]
}

const (
	tableSets = 4096
	tableWays = 4
)

type entry[V any] struct {
	id     string
	lapses time.Duration // guarded by placing
	value  V
}

func newTable[V any]() *table[V] { return &table[V]{seed: maphash.MakeSeed()} }

func (t *table[V]) setOf(id string) int { return int(maphash.String(t.seed, id) % tableSets) }

// find returns the key's value, lapsed or not, or nil.
func (t *table[V]) find(set int, id string) *V {
	for way := range tableWays {
		if e := t.sets[set][way].Load(); e != nil && e.id == id {
			return &e.value
		}
	}
	return nil
}

// hold returns the key's value, which is new if there was none, and keeps it at least until the
// given time. It returns nil if the set is full of live entries.
func (t *table[V]) hold(set int, id string, now, until time.Duration) *V {
	t.placing.Lock()
	defer t.placing.Unlock()
	free := -1
	for way := range tableWays {
		switch e := t.sets[set][way].Load(); {
		case e != nil && e.id == id:
			e.lapses = max(e.lapses, until)
			return &e.value
		case e == nil || e.lapses <= now:
			free = way
		}
	}
	if free < 0 {
		return nil
	}
	// The key may be a slice of a large buffer, or of one that will be reused.
	e := &entry[V]{id: strings.Clone(id), lapses: until}
	t.sets[set][free].Store(e)
	return &e.value
}

func (t *table[V]) values() iter.Seq[*V] {
	return func(yield func(*V) bool) {
		for set := range tableSets {
			for way := range tableWays {
				if e := t.sets[set][way].Load(); e != nil && !yield(&e.value) {
					return
				}
			}
		}
	}
}
