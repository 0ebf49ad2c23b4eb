package sluice

// What the stores do to a whole state, member by member: move it, rank it, merge it, carry it over.

import (
	"cmp"
	"reflect"
	"time"

	"github.com/sluice/sluice/internal/step"
	"github.com/sluice/sluice/internal/word"
	"github.com/sluice/sluice/sliding"
)

func (p *plan) Words() int { return p.words }

func (p *plan) Move(dst, src []word.Word) {
	for i := range p.members {
		m := &p.members[i]
		m.algorithm.Move(m.of(dst), m.of(src))
	}
}

func (p *plan) Idle(state []word.Word, now time.Duration) bool {
	for i := range p.members {
		if m := &p.members[i]; !m.algorithm.Idle(m.of(state), now) {
			return false
		}
	}
	return true
}

// Used ranks a state of several members by the largest share that one of them has used.
func (p *plan) Used(state []word.Word, now time.Duration) step.Usage {
	if len(p.members) == 1 {
		return p.members[0].algorithm.Used(state, now)
	}
	const scale = 1 << 40
	var share float64
	for i := range p.members {
		m := &p.members[i]
		share = max(share, m.algorithm.Used(m.of(state), now).Float()/float64(max(m.algorithm.Capacity(), 1)))
	}
	return step.Usage{Units: int64(min(share, 1<<20) * scale)}
}

func (p *plan) Cover(dst, src []word.Word, now time.Duration) {
	for i := range p.members {
		m := &p.members[i]
		m.algorithm.Cover(m.of(dst), m.of(src), now)
	}
}

// inheritor sets the new state dst to carry on from src, a state of the plan from.
type inheritor func(dst []word.Word, from *plan, src []word.Word, now time.Duration)

// inherit sets the new state dst to carry on from src. Each member follows the old one that is most
// like it, and among equals the one that has used most.
func (p *plan) inherit(dst []word.Word, from *plan, src []word.Word, now time.Duration) {
	for i := range p.members {
		m, best := &p.members[i], &from.members[0]
		for j := 1; j < len(from.members); j++ {
			old := &from.members[j]
			closer := likeness(m.rule, old.rule) - likeness(m.rule, best.rule)
			if closer > 0 || closer == 0 && old.algorithm.Used(old.of(src), now).Float() > best.algorithm.Used(best.of(src), now).Float() {
				best = old
			}
		}
		if m.rule == best.rule {
			word.Copy(m.of(dst), best.of(src))
		} else {
			m.algorithm.Inherit(m.of(dst), best.algorithm, best.of(src), now)
		}
	}
}

// ancestor returns the member of from whose charges m inherits. It is sure only if there is no choice,
// and they pass over whole.
func (m *member) ancestor(from *plan) (index int, sure bool) {
	best := 0
	for i := range from.members {
		if like := likeness(m.rule, from.members[i].rule); like >= best {
			index, sure, best = i, like > best, like
		}
	}
	// A bucket's undo depends on how fast it has refilled since the charge.
	alike := best == identical || best == sameTiming && !isBucket(m)
	return index, sure && alike && m.algorithm.Capacity() >= from.members[index].algorithm.Capacity()
}

const (
	unlike = iota
	sameKind
	sameTiming
	identical
)

func likeness(a, b Rule) int {
	switch {
	case a == b:
		return identical
	case reflect.TypeOf(a) != reflect.TypeOf(b):
		return unlike
	case timing(a) == timing(b):
		return sameTiming
	}
	return sameKind
}

// timing returns the rule without its amounts.
func timing(rule Rule) Rule {
	switch r := rule.(type) {
	case TokenBucket:
		return TokenBucket{Per: r.Per}
	case LeakyBucket:
		return LeakyBucket{Per: r.Per}
	case FixedWindow:
		return FixedWindow{Per: r.Per}
	case SlidingWindow:
		return SlidingWindow{Per: r.Per, Slots: cmp.Or(r.Slots, sliding.DefaultSlots)}
	case SlidingLog:
		return SlidingLog{Per: r.Per}
	case WeightedWindow:
		return WeightedWindow{Per: r.Per}
	}
	return rule
}
