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
	for _, before := range conformance.SixRules(100, time.Minute) {
		for _, after := range conformance.SixRules(10, time.Minute) {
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
	for _, larger := range conformance.SixRules(20, time.Minute) {
		for _, smaller := range conformance.SixRules(6, time.Minute) {
			name := freshName()
			old, young := open(t, url, name, larger, opts...), open(t, url, name, smaller, opts...)
			var byOld, byYoung int
			for range 25 {
				byOld += passes(t, old, "k", 1)
				byYoung += passes(t, young, "k", 1)
			}
			assert.Equal(t, [2]int{17, 3}, [2]int{byOld, byYoung}, "%v beside %v", larger, smaller)
		}
	}
}

func TestARefusalUnderASlowerRuleKeepsTheKeyAlive(t *testing.T) {
	server := redistest.Start(t)
	take(t, machine(t, server, bucket(5, time.Minute, 0)), "k", 5)
	require.False(t, take(t, machine(t, server, bucket(2, day, 0)), "k", 1).Allowed)
	assert.InDelta(t, day.Milliseconds(), server.Int("PTTL", storedKey), 60_000)
}

func TestAnIdleKeyGoesThroughEveryRuleThatItMissed(t *testing.T) {
	server := redistest.Start(t)
	clock, option := stoppedClock()
	writer, changer := machine(t, server, slow(10), option), machine(t, server, slow(10), option)
	take(t, writer, "k", 8)
	clock.Advance(time.Microsecond)
	require.NoError(t, changer.SetRule(slow(3)))
	require.NoError(t, changer.SetRule(slow(10)))
	clock.Advance(time.Microsecond)
	assert.EqualValues(t, 6, take(t, changer, "k", 1).Remaining)
	assert.EqualValues(t, 5, take(t, writer, "k", 1).Remaining)
	assert.EqualValues(t, 4, take(t, changer, "k", 1).Remaining, "the change was applied twice")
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
