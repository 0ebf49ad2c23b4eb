//go:build sluice_sched

package sluice_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/conformance"
)

func newLimiter(rule sluice.Rule) (*sluice.Limiter, *conformance.Clock) {
	clock := conformance.NewClock(midnight)
	return sluice.Must(sluice.New(rule, sluice.WithClock(clock.Now))), clock
}

func drain(l *sluice.Limiter) (passed int) {
	for l.Allow() {
		passed++
	}
	return passed
}

// A change between two members' charges makes the call start again, so it may be charged twice, but never less than once.
func TestSchedAllLosesNoChargeWhereverTheRuleChangesUnderIt(t *testing.T) {
	before := parsed("token-bucket 10/h; sliding-window 10/h; fixed-window 100/h")
	after := parsed("fixed-window 200/h; sliding-window 11/h; token-bucket 10/h")
	raceAtEachStep(t, func() (take, change, check func()) {
		l, _ := newLimiter(before)
		return func() { assert.True(t, l.Take(3).Allowed) },
			func() { assert.NoError(t, l.SetRule(after)) },
			func() { assert.Contains(t, []int64{7, 4}, l.Peek(0).Remaining) }
	})
}

// The second attempt meets the first one's charge on the bucket, which leaves no room for it.
func TestSchedAnAllThatStartsAgainMayBeRefusedAndKeepPartOfItsCharge(t *testing.T) {
	type result struct {
		allowed   bool
		remaining int64
	}
	results := map[result]bool{}
	raceAtEachStep(t, func() (take, change, check func()) {
		l, _ := newLimiter(parsed("token-bucket 10/h; fixed-window 100/h"))
		var allowed bool
		return func() { allowed = l.Take(6).Allowed },
			func() { assert.NoError(t, l.SetRule(parsed("token-bucket 10/h; fixed-window 200/h"))) },
			func() { results[result{allowed, l.Peek(0).Remaining}] = true }
	})
	assert.Equal(t, map[result]bool{{true, 4}: true, {false, 4}: true}, results)
}

func TestSchedAnAllWhoseRuleChangesGivesBackNoOtherCallersUnits(t *testing.T) {
	fast, slow := parsed("token-bucket 100/s burst=10; fixed-window 1000/h"), parsed("token-bucket 1/s burst=10; fixed-window 1000/h")
	for name, change := range map[string]func(*sluice.Limiter) (passed int){
		"to a slower rule": func(l *sluice.Limiter) int {
			passed := drain(l)
			assert.NoError(t, l.SetRule(slow))
			return passed
		},
		"to another rule and back": func(l *sluice.Limiter) int {
			assert.NoError(t, l.SetRule(sluice.Unlimited{}))
			assert.NoError(t, l.SetRule(fast))
			return 0
		},
	} {
		raceAtEachStep(t, func() (take, changeAndDrain, check func()) {
			l, clock := newLimiter(fast)
			passed := 0
			changeAndDrain = func() {
				clock.Advance(100 * ms)
				passed = change(l)
				passed += drain(l)
			}
			return func() { l.Take(6) }, changeAndDrain, func() {
				assert.Equal(t, 10, passed+drain(l), name)
			}
		})
	}
}
