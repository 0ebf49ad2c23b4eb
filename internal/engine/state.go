package engine

// A compiled rule implements step.States for its whole state, member by member.

import (
	"time"

	"github.com/sluice/sluice/internal/spec"
	"github.com/sluice/sluice/internal/step"
	"github.com/sluice/sluice/internal/word"
)

// Words returns the length of a state.
func (c *Compiled) Words() int { return c.words }

// Move marks src as moved and copies it to dst.
func (c *Compiled) Move(dst, src []word.Word) {
	for i := range c.stored {
		m := &c.stored[i]
		m.Algorithm.Move(m.Of(dst), m.Of(src))
	}
}

// Idle reports whether every member is the same as new.
func (c *Compiled) Idle(state []word.Word, now time.Duration) bool {
	for i := range c.stored {
		if m := &c.stored[i]; !m.Algorithm.Idle(m.Of(state), now) {
			return false
		}
	}
	return true
}

// Used ranks a state for eviction. With several members it is the largest share that one has used of its
// capacity, as a fixed-point number.
func (c *Compiled) Used(state []word.Word, now time.Duration) step.Usage {
	if len(c.stored) == 1 {
		return c.stored[0].Algorithm.Used(state, now)
	}
	const scale, maxShare = 1 << 40, 1 << 20
	var share float64
	for i := range c.stored {
		m := &c.stored[i]
		share = max(share, m.used(state, now)/float64(max(m.Algorithm.Capacity(), 1)))
	}
	return step.Usage{Units: int64(min(share, maxShare) * scale)}
}

func (m *Member) used(state []word.Word, now time.Duration) float64 {
	return m.Algorithm.Used(m.Of(state), now).Float()
}

// Merge raises dst so that it never admits more than src would.
func (c *Compiled) Merge(dst, src []word.Word, now time.Duration) {
	for i := range c.stored {
		m := &c.stored[i]
		m.Algorithm.Merge(m.Of(dst), m.Of(src), now)
	}
}

// InheritFunc is [Compiled.Inherit], or a function that wraps it.
type InheritFunc = func(dst []word.Word, from *Compiled, src []word.Word, now time.Duration)

// Inherit sets the new state dst to carry on from src, a state of the rule from. Each member inherits from
// the old member that is most similar to it, and among equals from the one that has used most.
func (c *Compiled) Inherit(dst []word.Word, from *Compiled, src []word.Word, now time.Duration) {
	for i := range c.stored {
		m, best := &c.stored[i], &from.stored[0]
		for j := 1; j < len(from.stored); j++ {
			old := &from.stored[j]
			closer := similarity(m.spec, old.spec) - similarity(m.spec, best.spec)
			if closer > 0 || closer == 0 && old.used(src, now) > best.used(src, now) {
				best = old
			}
		}
		if m.spec == best.spec {
			word.Copy(m.Of(dst), best.Of(src))
		} else {
			m.Algorithm.Inherit(m.Of(dst), best.Algorithm, best.Of(src), now)
		}
	}
}

func similarity(a, b spec.Spec) int {
	const otherKind, sameKind, samePeriod, identical = 0, 1, 2, 3
	switch {
	case a == b:
		return identical
	case a.Kind != b.Kind:
		return otherKind
	case a.Per == b.Per && a.WithDefaults().Slots == b.WithDefaults().Slots:
		return samePeriod
	}
	return sameKind
}
