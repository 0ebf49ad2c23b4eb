package model

import (
	"reflect"
	"time"

	"github.com/sluice/sluice"
)

// likeness ranks an old member as the one that a new member inherits from.
type likeness int

const (
	unlike likeness = iota
	sameKind
	sameShape // kind, Per and Slots
	identical
)

// SetRule carries what is used over to another rule.
func (s State) SetRule(now time.Time, rule sluice.Rule) State {
	t := instant(now)
	return NewSkewed(rule, s.skew).with(func(_ int, heir member) meter {
		old, like, used := s.bestMatch(t, heir)
		oldWindow, isWindow := old.meter.(window)
		switch {
		case like == identical:
			return old.meter
		case like == sameShape && isWindow:
			if oldWindow.kind == sliding {
				oldWindow = oldWindow.keepNewest(t)
			}
			oldWindow.limit = heir.capacity()
			return oldWindow.keepNewest(t)
		}
		return heir.meter.holding(t, used.atMost(integer(heir.capacity())))
	})
}

// bestMatch returns the member most like heir: of several, the most used, and then the first.
func (s State) bestMatch(t number, heir member) (best member, like likeness, used number) {
	for i, old := range s.members {
		l, at := compare(old, heir), s.skew.read(old, t)
		u := old.used(at)
		// However far it was overcharged, a SlidingWindow passes on only its newest Limit units.
		if w, ok := old.meter.(window); ok && w.kind == sliding {
			u = u.atMost(integer(w.limit))
		}
		if i == 0 || l > like || (l == like && used.less(u)) {
			best, like, used = old, l, u
		}
	}
	return best, like, used
}

func compare(a, b member) likeness {
	switch {
	case a.rule == b.rule:
		return identical
	case reflect.TypeOf(a.rule) != reflect.TypeOf(b.rule):
		return unlike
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
