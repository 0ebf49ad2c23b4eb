package sluice_test

import (
	"runtime"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/conformance"
)

// stampede has four goroutines take from one key of a rule of about 10 a millisecond, while the
// clock moves on every read. Spells of overload alternate with lulls, in which keys go idle, and
// one-off keys keep the tables changing.
//
// Now and then a caller yields the core just after it has read the clock, which is the worst place.
// The test fails unless one was really overtaken there by a charge.
func stampede(t *testing.T, kind storeKind, rule sluice.Rule) []timedCall {
	t.Helper()
	const callers, callsEach = 4, 400
	clock := conformance.NewClock(midnight)
	var reads, admissions, collisions atomic.Int64
	p := newProbe(t, kind, rule, sluice.WithClock(func() time.Time {
		read := reads.Add(1)
		step := 7 * time.Microsecond
		if read%512 >= 448 {
			step = 250 * time.Microsecond
		}
		now := clock.Advance(step)
		if read%5 == 0 {
			before := admissions.Load()
			// On a busy machine a yield can come straight back, with the others stuck on a descheduled thread.
			if runtime.Gosched(); collisions.Load() == 0 {
				time.Sleep(time.Microsecond)
			}
			collisions.Add(admissions.Load() - before)
		}
		return now
	}))

	histories := make([][]timedCall, callers)
	var group sync.WaitGroup
	for caller := range callers {
		group.Go(func() {
			for i := range callsEach {
				call := timeCall(clock, 1+int64(i%7/5), p.take)
				histories[caller] = append(histories[caller], call)
				if call.allowed {
					admissions.Add(1)
				}
				if kind.name != limiterKind.name && i%2 == 0 {
					p.on(strconv.Itoa(caller*callsEach + i)).take(1)
				}
			}
		})
	}
	group.Wait()
	require.Positive(t, collisions.Load(), "no two calls collided, so nothing was tested")
	return slices.Concat(histories...)
}

// The default clock has shortcuts of its own, which a fake clock never takes. These rules' promises do
// not depend on where a window starts, which the test cannot see.
func TestNeverOverOnTheDefaultClock(t *testing.T) {
	const clocksMayDiffer = 100 * time.Microsecond
	rules := parsedRules("token-bucket 20/4ms", "leaky-bucket 20/4ms", "sliding-window 20/4ms", "sliding-log 20/4ms")
	forStores(t, rules, func(t *testing.T, kind storeKind, rule sluice.Rule) {
		p := &probe{builtStore: sluice.Must(kind.build(rule)), t: t, key: conformance.Keys[0]}
		admitted := make([][]timedCall, 4)
		origin := time.Now()
		var group sync.WaitGroup
		for caller := range admitted {
			group.Go(func() {
				for len(admitted[caller]) < 25 {
					start, usesAllow := time.Since(origin), caller%2 == 0 && p.Allow != nil
					if usesAllow && p.Allow(p.key) || !usesAllow && p.take(1).Allowed {
						admitted[caller] = append(admitted[caller], timedCall{start, time.Since(origin) + clocksMayDiffer, 1, true})
					}
				}
			})
		}
		group.Wait()
		assertNeverOver(t, rule, slices.Concat(admitted...))
	})
}

// With the clock stopped, the count is exact: a charge that is lost, or counted twice, shows.
func TestNoChargeIsLostOrCountedTwice(t *testing.T) {
	const callers, rounds, limit = 4, 500, 10_000
	probeStores(t, rulesAndAll(limit, time.Hour), func(t *testing.T, p *probe) {
		var group sync.WaitGroup
		for range callers {
			group.Go(func() {
				for range rounds {
					p.take(3)
					p.charge(2)
					p.refund(4)
				}
			})
		}
		group.Wait()
		require.EqualValues(t, limit-callers*rounds, p.peek(1).Remaining)
	})
}
