//go:build sluice_sched

package sluice_test

import (
	"context"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/conformance"
	"github.com/sluice/sluice/internal/testkit/sched"
	"github.com/sluice/sluice/internal/word"
)

// A rebuild of hundreds of keys takes thousands of steps. So the calls on the key under test are parked at each of
// their own steps instead, while the whole split or join runs.
func TestSchedARegistryLosesNoChargeAsItsShardsSplitAndJoin(t *testing.T) {
	for _, rule := range parsedRules("token-bucket 4/day", "sliding-window 4/day slots=2") {
		for _, call := range []scriptedCall{takeOne, {verb: verbReset}, {verb: verbSetRule, rule: withLimit(rule, 8)}} {
			for _, joins := range []bool{false, true} {
				for steps, reached := 1, true; reached; steps += 1 + steps/4 {
					s := newRunner(t, registryType, rule)
					s.perform(takeOne)
					grow := func() {
						for i := range 700 {
							s.on(strconv.Itoa(i)).peek(1)
						}
					}
					rebuild := func() { grow(); s.perform(takeOne) }
					if joins {
						grow()
						rebuild = func() { s.perform(advanceBy(time.Hour), takeOne) }
					}
					parking := sched.Parking{Steps: steps}
					require.NoError(t, runWorkers(&s.scheduler, parking.Pick, func() { s.perform(call) }, func() {
						word.SetHook(nil)
						rebuild()
					}))
					require.Equal(t, joins, s.Stats().DroppedIdle > 600)
					s.peekAsSlotsExpire()
					checkLinearizable(s, rule, uint64(steps))
					reached = parking.Parked && steps < 100
				}
			}
		}
	}
}

func TestSchedAFullRegistryDoesNotScanForEachCall(t *testing.T) {
	const maxKeys, calls = 5000, 2000
	for name, call := range map[string]func(p *probe, i int){
		"refunds and new keys": func(p *probe, i int) {
			p.on(strconv.Itoa(i)).refund(1)
			p.on("new " + strconv.Itoa(i)).take(1)
		},
		"blocked keys": func(p *probe, i int) { p.on("blocked " + strconv.Itoa(i)).take(1) },
	} {
		g := sluice.Must(sluice.NewRegistry(func(_ context.Context, key string) (sluice.Rule, error) {
			if strings.HasPrefix(key, "blocked") {
				return sluice.Blocked{}, nil
			}
			return sluice.TokenBucket{Limit: 100, Per: day}, nil
		}, sluice.WithMaxKeys(maxKeys), sluice.WithClock(conformance.NewClock(midnight).Now)))
		p := &probe{builtStore: builtStore{Subject: conformance.Subject{Store: g}}, t: t}
		for i := range maxKeys {
			p.on(strconv.Itoa(i)).take(2)
		}
		operations := 0
		word.SetHook(func() { operations++ })
		for i := range calls {
			call(p, i)
		}
		word.SetHook(nil)
		t.Log(name, operations/calls)
		assert.Less(t, operations/calls, 500, "operations on words for each call with %s; one sample of the table takes over 1,000", name)
	}
}
