package model

import (
	"reflect"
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

// SetRule carries what is used over to another rule.
func (s State) SetRule(now time.Time, rule sluice.Rule) State {
	t := instant(now)
	return NewSkewed(rule, s.skew).with(func(_ int, successor member) meter {
		old, rank, used := s.bestMatch(t, successor)
		oldWindow, isWindow := old.meter.(window)
		switch {
		case rank == identical:
			return old.meter
		case rank == sameShape && isWindow:
			if oldWindow.kind == sliding {
				oldWindow = oldWindow.keepNewest(t)
			}
			oldWindow.limit = successor.capacity()
			return oldWindow.keepNewest(t)
		}
		return successor.meter.holding(t, used.atMost(integer(successor.capacity())))
	})
}

// bestMatch returns the member most like successor: of several, the most used, and then the first.
func (s State) bestMatch(t number, successor member) (best member, rank similarity, used number) {
	for i, old := range s.members {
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
