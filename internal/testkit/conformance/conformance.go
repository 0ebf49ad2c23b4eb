// Package conformance drives a [sluice.Store] through seeded random timelines, and checks each
// answer, in every field, against the exact model.
//
// Run it longer, or on other timelines, with rapid's flags: -rapid.checks=5000 -rapid.seed=7.
package conformance

import (
	"cmp"
	"errors"
	"flag"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/sluice/sluice"
)

// Subject is a store under test. The functions are optional.
type Subject struct {
	Store   sluice.Store
	SetRule func(rule sluice.Rule) error
	Allow   func(key string) bool
	AllowN  func(key string, n int64) bool
	Close   func() // called at the end of the timeline
}

// Config describes a kind of store.
type Config struct {
	// New returns a store in which every key is new. For a rule past the store's bounds it returns
	// an error that wraps [sluice.ErrInvalidRule]; no rule of [BoundRules] is past them.
	New func(rule sluice.Rule, clock *Clock) (Subject, error)

	// Resolution is the step of the clock, and of each rule's Per. 0 means 1 ns.
	Resolution time.Duration

	// Tolerance is how far an answer may be off where an instant is not a multiple of Resolution.
	// All other answers must be exact.
	Tolerance time.Duration

	// Timelines is how many to run for each family of rules. 0 means 30.
	Timelines int

	// AnyEra lets clocks start before 1970 and after 2100.
	AnyEra bool

	// Receipts checks [sluice.TakeWithReceipt] too.
	Receipts bool

	// ConvertsOnWrite is for a store whose SetRule leaves each key stored under its old rule until the key is
	// next written. A key that is not written between two changes skips the rule between them.
	ConvertsOnWrite bool
}

// Run runs the suite, as one subtest for each family of rules and one for contexts that have ended. It sets
// rapid's flags, so it must not run in parallel with another property test.
func Run(t *testing.T, config Config) {
	t.Helper()
	config.Resolution = cmp.Or(config.Resolution, time.Nanosecond)
	for _, family := range families(config.Resolution) {
		t.Run(family.name, func(t *testing.T) {
			Check(t, cmp.Or(config.Timelines, 30), func(t *rapid.T) { config.runTimeline(t, family) })
		})
	}
	t.Run("ended context", config.runEndedContext)
}

// Check is [rapid.Check] with a fixed seed and a number of checks, unless rapid's flags say otherwise.
func Check(t *testing.T, checks int, property func(*rapid.T)) {
	t.Helper()
	for name, value := range map[string]string{
		"rapid.seed": "1", "rapid.checks": strconv.Itoa(checks), "rapid.nofailfile": "true", "rapid.shrinktime": "5s",
	} {
		given := false
		flag.Visit(func(f *flag.Flag) { given = given || f.Name == name })
		if !given {
			// Setting the Value, and not the flag, leaves it "not given" for the next caller.
			require.NoError(t, flag.Lookup(name).Value.Set(value))
		}
	}
	rapid.Check(t, property)
}

func (c Config) runTimeline(t *rapid.T, family family) {
	rule := family.rules.Draw(t, "rule")
	clock := NewClock(origins(c).Draw(t, "origin"))
	subject, err := c.New(rule, clock)
	if errors.Is(err, sluice.ErrInvalidRule) && !family.mustAccept {
		t.Skip(err)
	}
	require.NoError(t, err)
	if subject.Close != nil {
		defer subject.Close()
	}

	line := newTimeline(c, subject, rule, clock)
	defer func() {
		if t.Failed() {
			t.Log(line.story.String())
		}
	}()
	line.tell("%s from %s", rule, clock.Now().Format(time.RFC3339Nano))
	t.Repeat(line.actions())
	line.peekEveryKey(t)
}
