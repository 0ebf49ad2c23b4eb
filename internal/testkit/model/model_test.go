package model_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/model"
)

const ms = time.Millisecond

func at(d time.Duration) time.Time { return time.Unix(1_700_000_000, 0).Add(d) }

func charged(rule sluice.Rule, when time.Duration, n int64) model.State {
	s, _ := model.New(rule).Charge(at(when), n)
	return s
}

// Each row is worked out from the rule's definition: 8 are charged at 250 ms, and 9 asked for later.
func TestEachRuleAgainstItsDefinition(t *testing.T) {
	for _, row := range []struct {
		rule                              sluice.Rule
		when                              time.Duration
		remaining                         int64
		retryAfter, resetAfter, moreAfter time.Duration
	}{
		{sluice.TokenBucket{Limit: 10, Per: time.Second}, 500 * ms, 4, 450 * ms, 550 * ms, 50 * ms},
		{sluice.LeakyBucket{Limit: 3, Per: time.Second, Capacity: 10}, 250 * ms, 2, 2_333_333_334, 2_666_666_667, 333_333_334},
		{sluice.FixedWindow{Limit: 10, Per: time.Second}, 500 * ms, 2, 500 * ms, 500 * ms, 500 * ms},
		{sluice.SlidingWindow{Limit: 10, Per: time.Second, Slots: 10}, 1250 * ms, 2, 50 * ms, 50 * ms, 50 * ms},
		{sluice.SlidingWindow{Limit: 10, Per: time.Second}, 1250 * ms, 2, 16_666_667, 16_666_667, 16_666_667},
		{sluice.SlidingLog{Limit: 10, Per: time.Second}, 1249 * ms, 2, ms, ms, ms},
		{sluice.WeightedWindow{Limit: 10, Per: time.Second}, 1300 * ms, 4, 575 * ms, 700 * ms, 75 * ms},
	} {
		want := sluice.Decision{Remaining: row.remaining, RetryAfter: row.retryAfter, ResetAfter: row.resetAfter, MoreAfter: row.moreAfter, Rule: row.rule}
		before := charged(row.rule, 250*ms, 8)
		after, got := before.Take(at(row.when), 9)
		assert.Equal(t, want, got)
		assert.True(t, after.Equal(before), "a refusal charged %v", row.rule)
	}
}

func TestAStateIsAValue(t *testing.T) {
	rule := sluice.All{sluice.SlidingLog{Limit: 5, Per: time.Second}, sluice.TokenBucket{Limit: 9, Per: time.Second}}
	before := charged(rule, 0, 2)
	after, _ := before.Take(at(0), 1)
	assert.False(t, after.Equal(before))
	assert.True(t, before.Equal(charged(rule, 0, 2)))
	assert.True(t, after.Refund(at(0), 1).Equal(before))
	assert.True(t, after.Reset().Equal(model.New(rule).Reset()))
	assert.False(t, after.Reset().Equal(model.New(rule)), "a Reset voids receipts")
}

func TestChargeReturnsTheWaitThatItSkipped(t *testing.T) {
	for rule, want := range map[sluice.Rule]time.Duration{
		sluice.TokenBucket{Limit: 10, Per: time.Second}: 2400 * ms,
		sluice.LeakyBucket{Limit: 10, Per: time.Second}: 400 * ms,
		sluice.FixedWindow{Limit: 30, Per: time.Second}: time.Second,
		sluice.SlidingLog{Limit: 29, Per: time.Second}:  sluice.Never,
		sluice.Blocked{}:   sluice.Never,
		sluice.Unlimited{}: 0,
	} {
		_, got := charged(rule, 0, 4).Charge(at(0), 30)
		assert.Equal(t, want, got, rule)
	}
}

func TestLoweringALogKeepsItsNewestUnits(t *testing.T) {
	s := model.New(sluice.SlidingLog{Limit: 10, Per: time.Minute})
	for second := range time.Duration(10) {
		s, _ = s.Take(at(second*time.Second), 1)
	}
	s = s.SetRule(at(10*time.Second), sluice.SlidingLog{Limit: 5, Per: time.Minute})
	assert.Equal(t, 55*time.Second, s.Peek(at(10*time.Second), 1).RetryAfter)
}

func TestFractionsPassBetweenBucketsAndRoundUpIntoWindows(t *testing.T) {
	s := charged(sluice.TokenBucket{Limit: 10, Per: time.Second}, 0, 3)
	now := at(50 * ms) // 2.5 are used
	assert.Equal(t, 2500*ms, s.SetRule(now, sluice.LeakyBucket{Limit: 1, Per: time.Second, Capacity: 9}).Peek(now, 1).Delay)
	assert.EqualValues(t, 7, s.SetRule(now, sluice.FixedWindow{Limit: 10, Per: time.Hour}).Peek(now, 1).Remaining)
	assert.Equal(t, time.Second, s.SetRule(now, sluice.TokenBucket{Limit: 2, Per: time.Second}).Peek(now, 1).ResetAfter)
}

func TestSettleGivesBackOnlyThePartThatStillCounts(t *testing.T) {
	// 4 are charged at 900 ms, 3 at 1,000 ms, and then the 4 are settled at 0.
	for rule, want := range map[sluice.Rule]int64{
		sluice.TokenBucket{Limit: 10, Per: time.Second}:   7,
		sluice.LeakyBucket{Limit: 10, Per: time.Second}:   4,
		sluice.FixedWindow{Limit: 10, Per: time.Second}:   7,
		sluice.SlidingWindow{Limit: 10, Per: time.Second}: 7,
		sluice.SlidingLog{Limit: 10, Per: time.Second}:    7,
	} {
		first, now := charged(rule, 900*ms, 4), at(time.Second)
		s, _ := first.Charge(now, 3)
		s = s.Settle(now, model.Receipt{At: at(900 * ms), N: 4, After: first}, 0)
		assert.Equal(t, want, s.Peek(now, 1).Remaining, rule)
	}
}
