// Package sharded is where the state of many keys lives: a flat [Table] of hashes and words, a [Map]
// of whole keys, and [Stripes] that spread one hot bucket over the cores.
//
// Most programs want package sluice, whose Keyed and Registry stand on these. Use a Table directly to
// bring your own hash, with an algorithm from package atomic or sliding.
package sharded

import (
	"time"

	"github.com/sluice/sluice/internal/clock"
	"github.com/sluice/sluice/internal/step"
	"github.com/sluice/sluice/internal/word"
)

// Word is one word of a key's state.
type Word = word.Word

// Usage is how much of its capacity a key has taken.
type Usage = step.Usage

// Clock is the time that a table and the callers of its algorithm must share.
type Clock = clock.Clock

// NewClock returns a clock that reads now, or the fastest safe one if now is nil.
func NewClock(now func() time.Time) *Clock { return clock.New(now) }

// Algorithm is what a [Table] needs to know about the states that it holds. Those of packages atomic
// and sliding implement it.
type Algorithm interface {
	// Words is the size of a state, which is all zero when new.
	Words() int

	// Move marks src so that no step on it succeeds any more, and copies it to dst.
	Move(dst, src []Word)

	// Idle reports whether the state is the same as new. On a state in use it is only a hint.
	Idle(state []Word, now time.Duration) bool

	// Used ranks keys by what they owe.
	Used(state []Word, now time.Duration) Usage

	// Cover raises dst so that, from now on, it always owes at least what src would.
	Cover(dst, src []Word, now time.Duration)
}

// Stats counts a store's keys.
type Stats struct {
	// Keys is how many are held.
	Keys int

	// DroppedIdle is how many were dropped because their state was the same as new.
	DroppedIdle uint64

	// DroppedAtCap is how many were dropped to make room for others.
	DroppedAtCap uint64
}
