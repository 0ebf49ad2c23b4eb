package model

import (
	"slices"
	"time"
)

type kind int

const (
	fixed kind = iota
	sliding
	log
	weighted
)

// shape is all of a window's rule but its Limit.
type shape struct {
	kind  kind
	per   time.Duration
	slots int
}

// window is every rule that is not a bucket. They differ in when a charge expires, and in that a
// WeightedWindow's charge counts for less and less through its last Per.
type window struct {
	shape
	limit   int64
	entries []entry // oldest first
}

// entry is what was charged in one slot, one window, or for a log at one instant.
type entry struct {
	expires number
	n       int64
	made    *number // of a slot's charges that were inherited: when the newest was made
}

func (s shape) slot() number { return integer(s.per).div(integer(s.slots)) }

// expiry returns when a charge made at t is gone.
func (s shape) expiry(t number) number {
	if s.kind == log {
		return t.add(integer(s.per))
	}
	slot := s.slot()
	slotEnd := t.div(slot).floor().add(integer(1)).mul(slot)
	if s.kind == fixed {
		return slotEnd
	}
	return slotEnd.add(integer(s.per))
}

// weight returns the share of a live entry that counts at t.
func (s shape) weight(t number, e entry) number {
	if s.kind == weighted {
		return e.expires.sub(t).div(integer(s.per)).atMost(integer(1))
	}
	return integer(1)
}

// live returns a copy of the entries that still count at t.
func (w window) live(t number) []entry {
	return slices.DeleteFunc(slices.Clone(w.entries), func(e entry) bool { return !t.less(e.expires) })
}

// current returns the expiry of the slot that is current at t. It is never earlier than a slot already charged.
func (w window) current(t number) number {
	if len(w.entries) == 0 {
		return w.expiry(t)
	}
	return w.expiry(t).atLeast(w.entries[len(w.entries)-1].expires)
}

func (w window) capacity() int64 { return w.limit }

func (w window) used(t number) number {
	used := zero
	for _, e := range w.live(t) {
		used = used.add(integer(e.n).mul(w.weight(t, e)))
	}
	return used
}

func (w window) until(t number, level int64) time.Duration {
	for _, e := range slices.Backward(w.live(t)) {
		if e.n <= level {
			level -= e.n
			continue
		}
		at := e.expires
		if w.kind == weighted {
			at = at.sub(integer(w.per).mul(integer(level)).div(integer(e.n)))
		}
		return time.Duration(at.sub(t).roundedUp())
	}
	return 0
}

func (w window) charge(t number, n int64) meter {
	current := w.current(t)
	if w.kind == log {
		// A log keeps its newest units even after they expire. They count again if the clock steps back.
		w.entries = slices.Clone(w.entries)
	} else {
		w.entries = w.live(t)
	}
	if len(w.entries) == 0 || w.entries[len(w.entries)-1].expires.less(current) {
		w.entries = append(w.entries, entry{expires: current})
	}
	newest := &w.entries[len(w.entries)-1]
	newest.n, newest.made = newest.n+min(n, w.limit-newest.n), nil
	if w.kind == log {
		return w.cutToLimit(t)
	}
	return w
}

func (w window) holding(t, used number) meter {
	if used.equal(zero) {
		return w
	}
	w, _ = w.charge(t, used.roundedUp()).(window)
	w.entries[len(w.entries)-1].made = &t
	return w
}

// keepNewest keeps the newest units that count at t, up to the limit.
func (w window) keepNewest(t number) window {
	w.entries = w.live(t)
	return w.cutToLimit(t)
}

// cutToLimit cuts the oldest units, in place, until the rest are within the limit. Of an entry that counts
// only in part, it keeps the count that fills the limit, rounded up.
func (w window) cutToLimit(t number) window {
	room := w.limit
	for i, e := range slices.Backward(w.entries) {
		w.entries[i].n = min(e.n, integer(room).div(w.weight(t, e)).roundedUp())
		room = max(0, room-e.n)
	}
	return w.withoutEmpty()
}

func (w window) refund(t number, n int64) meter {
	current := w.current(t)
	return w.remove(t, n, func(e entry) bool { return w.kind == log || e.expires.equal(current) })
}

func (w window) undo(t, at, _ number, units, _ int64, _ meter) meter {
	own := w.expiry(at)
	if w.kind == fixed && !own.equal(w.current(t)) {
		return w
	}
	return w.remove(t, units, func(e entry) bool { return e.expires.equal(own) })
}

// remove takes up to n units, newest first, from the live entries in reach.
func (w window) remove(t number, n int64, inReach func(entry) bool) window {
	w.entries = slices.Clone(w.entries)
	for i, e := range slices.Backward(w.entries) {
		if t.less(e.expires) && inReach(e) {
			w.entries[i].n -= min(n, e.n)
			n -= min(n, e.n)
			if e.expires.equal(w.current(t)) {
				w.entries[i].made = nil
			}
		}
	}
	return w.withoutEmpty()
}

func (w window) withoutEmpty() window {
	w.entries = slices.DeleteFunc(w.entries, func(e entry) bool { return e.n == 0 })
	return w
}

func (w window) whole(resolution time.Duration) bool {
	if w.kind != weighted {
		return w.slot().multipleOf(resolution)
	}
	return !slices.ContainsFunc(w.entries, func(e entry) bool {
		return !integer(w.per).div(integer(e.n)).multipleOf(resolution)
	})
}

func (w window) equal(other meter) bool {
	o, _ := other.(window)
	return slices.EqualFunc(w.entries, o.entries, entry.equal)
}

func (e entry) equal(other entry) bool {
	sameMade := e.made == other.made || e.made != nil && other.made != nil && e.made.equal(*other.made)
	return e.n == other.n && e.expires.equal(other.expires) && sameMade
}
