package redislimit_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/conformance"
	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/redislimit"
)

func TestADeployThatLowersTheLimitKeepsWhatWasUsed(t *testing.T) {
	url := redistest.Start(t).URL()
	_, frozen := stoppedClock()
	for _, before := range conformance.EachKind(100, time.Minute) {
		for _, after := range conformance.EachKind(10, time.Minute) {
			name := freshName()
			take(t, open(t, url, name, before, strict(frozen)...), "k", 1)
			assert.EqualValues(t, 8, take(t, open(t, url, name, after, strict(frozen)...), "k", 1).Remaining, "%v to %v", before, after)
		}
	}
}

func TestMachinesOnTwoRulesPassNoMoreThanTheLarger(t *testing.T) {
	url := redistest.Start(t).URL()
	_, frozen := stoppedClock()
	opts := strict(frozen, redislimit.WithoutRefusalMemory())
	for _, larger := range conformance.EachKind(20, time.Minute) {
		for _, smaller := range conformance.EachKind(6, time.Minute) {
			name := freshName()
			old, updated := open(t, url, name, larger, opts...), open(t, url, name, smaller, opts...)
			var byOld, byUpdated int
			for range 25 {
				byOld += passes(t, old, "k", 1)
				byUpdated += passes(t, updated, "k", 1)
			}
			assert.Equal(t, [2]int{17, 3}, [2]int{byOld, byUpdated}, "%v beside %v", larger, smaller)
		}
	}
}

func TestARefusalUnderASlowerRuleKeepsTheKeyAlive(t *testing.T) {
	server := redistest.Start(t)
	take(t, machine(t, server, bucket(5, time.Minute, 0)), "k", 5)
	require.False(t, take(t, machine(t, server, bucket(2, day, 0)), "k", 1).Allowed)
	assert.InDelta(t, day.Milliseconds(), server.Int("PTTL", storedKey), 60_000)
}

func TestAKeyThatMissedSeveralRulesIsConvertedOnce(t *testing.T) {
	server := redistest.Start(t)
	clock, option := stoppedClock()
	l := machine(t, server, slow(10), option)
	take(t, l, "unused", 8)
	take(t, l, "used", 8)

	require.NoError(t, l.SetRule(slow(3)))
	require.NoError(t, l.Refund(t.Context(), "used", 1))
	clock.Advance(time.Hour)
	require.NoError(t, l.SetRule(bucket(2, time.Hour, 20)))
	clock.Advance(30 * time.Minute)

	// Each key regained one unit before the last change, and one since.
	assert.EqualValues(t, 20-6, peek(t, l, "unused", 1).Remaining, "it was never cut to the Burst of 3")
	assert.EqualValues(t, 20, peek(t, l, "used", 1).Remaining)
	assert.EqualValues(t, 20-7, take(t, l, "unused", 1).Remaining)
	assert.EqualValues(t, 20-8, take(t, l, "unused", 1).Remaining)
}

func TestARuleThatIsChangedAndChangedBackLeavesAnUnusedKeyAlone(t *testing.T) {
	_, frozen := stoppedClock()
	l := machine(t, redistest.Start(t), slow(10), frozen)
	take(t, l, "k", 8)
	for _, between := range []sluice.Rule{slow(3), sluice.Unlimited{}} {
		require.NoError(t, l.SetRule(between))
		require.NoError(t, l.SetRule(slow(10)))
		assert.EqualValues(t, 2, peek(t, l, "k", 1).Remaining, between)
	}
}

func TestALongLogSurvivesAChangeOfLimit(t *testing.T) {
	clock, option := stoppedClock()
	l := machine(t, redistest.Start(t), sluice.SlidingLog{Limit: 500, Per: time.Hour}, option)
	for range 400 {
		take(t, l, "k", 1)
		clock.Advance(time.Second)
	}
	require.NoError(t, l.SetRule(sluice.SlidingLog{Limit: 300, Per: time.Hour}))
	assert.Equal(t, time.Hour-300*time.Second, take(t, l, "k", 1).RetryAfter)
	clock.Advance(time.Hour - 290*time.Second)
	assert.Equal(t, 11, passes(t, l, "k", 20))
}
