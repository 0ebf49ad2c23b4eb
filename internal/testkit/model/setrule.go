package model

import (
	"reflect"
	"slices"
	"time"

	"github.com/sluice/sluice"
)

// similarity ranks an old member as the one that a new member inherits from.
type similarity int

const (
	otherKind similarity = iota
	sameKind
	sameShape // kind, Per and Slots
	identical
)

// SetRule carries what is used over to another rule. Unlimited and Blocked keep it for the rule after them.
func (s State) SetRule(now time.Time, rule sluice.Rule) State {
	if reflect.DeepEqual(rule, s.rule) {
		return s
	}
	t, next := instant(now), NewSkewed(rule, s.skew)
	next.voids = s.voids + 1
	if !slices.ContainsFunc(next.members, member.hasMeter) {
		next.kept = slices.DeleteFunc(slices.Concat(s.members, s.kept), func(m member) bool { return !m.hasMeter() })
	}
	return next.with(func(_ int, successor member) meter {
		old, rank, used := s.bestMatch(t, successor)
		from, wasWindow := old.meter.(window)
		to, isWindow := successor.meter.(window)
		switch {
		case rank == identical:
			return old.meter
		case !wasWindow || !isWindow:
		case from.keepsTimes() && to.keepsTimes():
			return to.withTimesOf(t, from, s.skew)
		case from.kind == weighted && to.kind == weighted:
			return to.withCountsOf(t, from, s.skew.Resolution)
		}
		return successor.meter.holding(t, used.atMost(integer(successor.capacity())))
	})
}

func (m member) hasMeter() bool { return m.meter != nil }

func (s shape) keepsTimes() bool { return s.kind == sliding || s.kind == log }

// withTimesOf returns this new window with the newest charges of old, each at the time that it was made. A slot's
// charges count as made at its last instant. A store may round an inherited time up, as far as the last instant of
// the slot that it falls in, and the strict model always does.
func (w window) withTimesOf(t number, old window, skew Skew) window {
	resolution := integer(skew.Resolution)
	for _, e := range old.keepNewest(t).entries {
		made := e.expires.sub(integer(old.per))
		switch {
		case old.kind == log:
		case e.made != nil && skew.By >= 0:
			made = *e.made
		default:
			made = integer(0).sub(integer(0).sub(made).div(resolution).floor()).mul(resolution).sub(resolution)
			if !old.whole(skew.Resolution) {
				made = made.sub(integer(skew.By))
			}
		}
		made = made.atMost(t)
		inherited := entry{expires: w.expiry(made), n: e.n}
		if w.kind == sliding && !w.whole(skew.Resolution) && made.less(t) {
			inherited.expires = w.expiry(made.sub(integer(skew.By)).atMost(t))
		}
		if w.kind == sliding {
			inherited.made = &made
		}
		if last := len(w.entries) - 1; last >= 0 && !w.entries[last].expires.less(inherited.expires) {
			inherited.n, w.entries = inherited.n+w.entries[last].n, w.entries[:last]
		}
		w.entries = append(w.entries, inherited)
	}
	return w.keepNewest(t)
}

// withCountsOf returns this new estimate with the current count of old, and a previous count that weighs as much
// as old's did, rounded up.
func (w window) withCountsOf(t number, old window, resolution time.Duration) window {
	if w.per == old.per {
		old.limit = w.limit
		return old.keepNewest(t)
	}
	per, current := integer(w.per), w.expiry(t)
	for _, e := range old.live(t) {
		if e.expires.equal(old.current(t)) {
			w.entries = append(w.entries, entry{expires: current, n: e.n})
			continue
		}
		share := integer(old.weight(t, e).mul(per).div(integer(resolution)).roundedUp()).mul(integer(resolution))
		previous := current.sub(per)
		w.entries = append(w.entries, entry{expires: previous, n: integer(e.n).mul(share).div(previous.sub(t)).roundedUp()})
	}
	return w.keepNewest(t)
}

// bestMatch returns the member most like successor: of several, the most used, and then the first.
func (s State) bestMatch(t number, successor member) (best member, rank similarity, used number) {
	for i, old := range slices.Concat(s.members, s.kept) {
		l, at := compare(old, successor), s.skew.read(old, t)
		u := old.used(at)
		// However far it was overcharged, a SlidingWindow passes on only its newest Limit units.
		if w, ok := old.meter.(window); ok && w.kind == sliding {
			u = u.atMost(integer(w.limit))
		}
		if i == 0 || l > rank || (l == rank && used.less(u)) {
			best, rank, used = old, l, u
		}
	}
	return best, rank, used
}

func compare(a, b member) similarity {
	switch {
	case a.rule == b.rule:
		return identical
	case reflect.TypeOf(a.rule) != reflect.TypeOf(b.rule):
		return otherKind
	case shapeOf(a) == shapeOf(b):
		return sameShape
	}
	return sameKind
}

func shapeOf(m member) shape {
	switch r := m.rule.(type) {
	case sluice.TokenBucket:
		return shape{per: r.Per}
	case sluice.LeakyBucket:
		return shape{per: r.Per}
	}
	w, _ := m.meter.(window)
	return w.shape
}
