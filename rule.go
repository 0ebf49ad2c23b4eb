package sluice

import (
	"math"
	"time"

	"github.com/sluice/sluice/internal/clock"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/spec"
)

// A Rule says how much may pass. It is one of [TokenBucket], [LeakyBucket], [FixedWindow],
// [SlidingWindow], [SlidingLog], [WeightedWindow], [All], [Unlimited] and [Blocked], by value.
type Rule interface {
	// String returns the text that [ParseRule] reads back as this rule.
	String() string

	isRule()
}

// TokenBucket starts full with Burst units and refills smoothly at Limit every Per.
// At most Burst + Limit·d/Per units pass in any span d, so with the default Burst nearly twice
// Limit can pass in the first Per. For a hard ceiling, use [SlidingWindow].
type TokenBucket struct {
	Limit int64
	Per   time.Duration
	Burst int64 // 0 means Limit
}

// LeakyBucket is a queue of Capacity units that drains smoothly at Limit every Per. Requests that
// honour [Decision.Delay] leave evenly. Allow cannot report a delay, so it passes only a request
// that finds the queue empty.
type LeakyBucket struct {
	Limit    int64
	Per      time.Duration
	Capacity int64 // 0 means Limit
}

// FixedWindow passes Limit units in each window of Per, and so up to twice that across a boundary.
// Windows are aligned to Unix time: a day's window ends at midnight UTC. They follow the wall
// clock when that is stepped or the machine sleeps.
type FixedWindow struct {
	Limit int64
	Per   time.Duration
}

// SlidingWindow never passes more than Limit units in any span of Per. It counts in slots of
// Per/Slots and holds a charge up to one slot too long, so it sustains Slots/(Slots+1) of the limit.
type SlidingWindow struct {
	Limit int64
	Per   time.Duration
	Slots int // 0 means 60, or as few as 10 for a very high Limit
}

// SlidingLog never passes more than Limit units in any span of Per, and holds a charge for exactly
// Per. It takes 8 bytes for each unit of Limit, and is the one rule that takes a lock to admit.
type SlidingLog struct {
	Limit int64
	Per   time.Duration
}

// WeightedWindow estimates a sliding window from two fixed ones: it counts the previous window by
// the share of the current one still to come. Nearly twice Limit can pass in a span of Per, and a
// caller who keeps to the limit can be refused.
type WeightedWindow struct {
	Limit int64
	Per   time.Duration
}

// All passes a request only if every member does, and charges none of them otherwise.
type All []Rule

// Unlimited admits everything.
type Unlimited struct{}

// Blocked admits nothing.
type Blocked struct{}

func (TokenBucket) isRule()    {}
func (LeakyBucket) isRule()    {}
func (FixedWindow) isRule()    {}
func (SlidingWindow) isRule()  {}
func (SlidingLog) isRule()     {}
func (WeightedWindow) isRule() {}
func (All) isRule()            {}
func (Unlimited) isRule()      {}
func (Blocked) isRule()        {}

// Never is the RetryAfter of a request that no amount of waiting lets through.
const Never time.Duration = math.MaxInt64

// Validate returns the error that [New] would give for rule. It wraps [ErrInvalidRule].
func Validate(rule Rule) error {
	_, err := engine.Compile[All](rule, clock.Shared(nil))
	return err
}

// ruleOf returns a copy of the rule that c was compiled from, which the caller may change.
func ruleOf(c *engine.Compiled) Rule { return spec.Clone[All](c.Rule.(Rule)) }

func isCompiledFrom(c *engine.Compiled, rule Rule) bool { return spec.Equal[All](c.Rule.(Rule), rule) }
