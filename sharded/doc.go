// Package sharded is where the state of many keys lives: a flat [Table] of hashes and words (table.go, with
// eviction in evict.go), and the [Stripes] on which a hot limiter counts.
//
// Most programs want package sluice, whose Keyed is built on a Table. Use a Table directly to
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

// Algorithm is an *atomic.Meter, a *sliding.Window, a *sliding.Weighted or a *sliding.Log.
type Algorithm = step.Provider

// Clock is the time that a table and the callers of its algorithm must share.
type Clock = clock.Clock

// NewClock returns a clock that reads now, or the fastest safe one if now is nil.
func NewClock(now func() time.Time) *Clock { return clock.New(now) }

// Stats counts a store's keys.
type Stats struct {
	// Keys is how many are held.
	Keys int

	// DroppedIdle is how many were dropped because their state was the same as new.
	DroppedIdle uint64

	// DroppedAtCap is how many were evicted to make room for others.
	DroppedAtCap uint64
}
