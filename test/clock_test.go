package sluice_test

import (
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/step"
	"github.com/sluice/sluice/internal/testkit/conformance"
	"github.com/sluice/sluice/internal/testkit/model"
)

// modelledProbe is a probe and its model. Each of its methods makes a call on both, and requires the same answer.
type modelledProbe struct {
	*probe
	exact model.State
}

func (m *modelledProbe) checkAllow(n int64) {
	m.t.Helper()
	var want bool
	m.exact, want = m.exact.AllowN(m.clock.Now(), n)
	require.Equal(m.t, want, m.allow(n), "AllowN(%d) at %v", n, m.clock.Elapsed())
}

func (m *modelledProbe) checkTake(n int64) {
	m.t.Helper()
	var want sluice.Decision
	m.exact, want = m.exact.Take(m.clock.Now(), n)
	require.Equal(m.t, want, m.take(n), "Take(%d) at %v", n, m.clock.Elapsed())
}

// checkTakePasses compares only Allowed. After a charge at an early time, the durations may be off by as much.
func (m *modelledProbe) checkTakePasses(n int64) {
	m.t.Helper()
	m.exact, _ = m.exact.Take(m.clock.Now(), n)
	require.True(m.t, m.take(n).Allowed, "Take(%d) at %v", n, m.clock.Elapsed())
}

// checkRandomCall is checkAllow or checkTake, for 1 or 2 units.
func (m *modelledProbe) checkRandomCall(random *rand.Rand) {
	m.t.Helper()
	if n := 1 + random.Int64N(2); random.IntN(2) == 0 {
		m.checkAllow(n)
	} else {
		m.checkTake(n)
	}
}

// earlyClock is a clock that can be told to give one reading that is too early.
type earlyClock struct {
	*conformance.Clock
	by        time.Duration
	countdown int // the reading that makes this 0 is early
}

func (c *earlyClock) now() time.Time {
	if c.countdown--; c.countdown == 0 {
		return c.Now().Add(-c.by)
	}
	return c.Now()
}

// checkEarlyReadings calls check just after a write, with a clock that gives one reading from just before it.
// That is what a caller sees if the CPU reads the cycle counter before it has loaded the state.
func checkEarlyReadings(t *testing.T, typ storeType, rule sluice.Rule, check func(m *modelledProbe, n int64)) {
	t.Helper()
	clock, random := &earlyClock{Clock: conformance.NewClock(midnight)}, rand.New(rand.NewPCG(1, 1))
	m := modelledProbe{newProbe(t, typ, rule, sluice.WithClock(clock.now)), model.New(rule)}
	m.clock = clock.Clock
	for range 300 {
		now := clock.Advance(250 * ms * time.Duration(1+random.IntN(4)))
		if !m.exact.Peek(now, 1).Allowed {
			continue
		}
		m.checkTakePasses(1)
		if random.IntN(3) == 0 {
			m.refund(1)
			m.exact = m.exact.Refund(now, 1)
		}

		// A request for all that remains is the one that an early time would refuse. A store may read the
		// clock for a sweep or for a rule's TTL before it reads it to decide.
		n := min(m.exact.Peek(now, 0).Remaining, 1+random.Int64N(6))
		clock.by, clock.countdown = []time.Duration{1, step.ClockSkew - 1}[random.IntN(2)], 1+random.IntN(3)
		check(&m, n)
		clock.countdown = 0
	}
}

// aloneAndInAlls returns the rules, and each as the only member of an All that ever refuses.
func aloneAndInAlls(rules []sluice.Rule) []sluice.Rule {
	for _, rule := range rules {
		rules = append(rules, sluice.All{sluice.FixedWindow{Limit: 1_000_000, Per: time.Second}, rule})
	}
	return rules
}

func TestGuarantee2AnEarlyClockReadingRefusesNoAllow(t *testing.T) {
	forStores(t, aloneAndInAlls(conformance.EachKind(4, time.Second)), func(t *testing.T, typ storeType, rule sluice.Rule) {
		checkEarlyReadings(t, typ, rule, (*modelledProbe).checkAllow)
	})
}

func TestGuarantee2AnEarlyClockReadingRefusesNoTake(t *testing.T) {
	forStores(t, aloneAndInAlls(conformance.EachKind(4, time.Second)), func(t *testing.T, typ storeType, rule sluice.Rule) {
		checkEarlyReadings(t, typ, rule, (*modelledProbe).checkTakePasses)
	})
}

// A refusal by less than ClockSkew is decided again, which must not repeat a charge that was forced.
func TestAChargeThatOnlyJustDoesNotFitIsMadeOnce(t *testing.T) {
	forStores(t, conformance.EachKind(4, time.Second), func(t *testing.T, typ storeType, rule sluice.Rule) {
		m := modelledProbe{newProbe(t, typ, rule), model.New(rule)}
		m.checkTake(4)
		_, wait := m.exact.Charge(m.clock.Now(), 1)
		m.exact, _ = m.exact.Charge(m.clock.Advance(wait-1), 1)
		assert.Equal(t, time.Nanosecond, m.charge(1))
		m.checkTake(4)
	})
}

func TestOrdinaryRulesAgreeWithTheModelLongAfterTheirLifetime(t *testing.T) {
	forStores(t, conformance.EachKind(4, time.Second), func(t *testing.T, typ storeType, rule sluice.Rule) {
		m, random := modelledProbe{newProbe(t, typ, rule), model.New(rule)}, rand.New(rand.NewPCG(2, 2))
		for _, start := range []time.Duration{step.Lifetime - 2*time.Second, 3 * step.Lifetime} {
			m.at(start)
			for range 60 {
				m.clock.Advance(125 * ms * time.Duration(random.IntN(2)))
				m.checkRandomCall(random)
			}
		}
	})
}

// An extreme rule's time stops some years after its lifetime, before its count could overflow. The model's never stops.
func TestTimeStopsForAllowAsItDoesForTake(t *testing.T) {
	forStores(t, conformance.BoundRules(), func(t *testing.T, typ storeType, rule sluice.Rule) {
		allowing, taking := newProbe(t, typ, rule), newProbe(t, typ, rule)
		capacity := model.Capacity(rule)
		for _, elapsed := range []time.Duration{step.Lifetime + 1, 2 * step.Lifetime, 5 * step.Lifetime, 11 * step.Lifetime, math.MaxInt64} {
			require.Equal(t, taking.at(elapsed).take(capacity).Allowed, allowing.at(elapsed).allow(capacity), "at %v", elapsed)
			require.False(t, allowing.allow(1), "at %v", elapsed)
			require.False(t, taking.take(1).Allowed, "at %v", elapsed)
		}
	})
}

func TestAClockThatStepsBackAgreesWithTheModel(t *testing.T) {
	forStores(t, conformance.EachKind(4, time.Second), func(t *testing.T, typ storeType, rule sluice.Rule) {
		m, random := modelledProbe{newProbe(t, typ, rule).at(time.Hour), model.New(rule)}, rand.New(rand.NewPCG(3, 3))
		for range 300 {
			m.clock.Advance(125 * ms * time.Duration(random.IntN(9)-3))
			m.checkRandomCall(random)
		}
	})
}

// On the default clock the fast path reads the cycle counter itself, while a cost of 0 takes the general path.
// Readings in order must give times in order, however long the calls take.
func TestTheFastPathAndTheGeneralOneReadTheSameDefaultClock(t *testing.T) {
	// The clock needs a few milliseconds of readings to calibrate, and is off by 1 ms at worst.
	const span, worstError = 20 * ms, ms
	forStores(t, parsedRules("token-bucket 1/day"), func(t *testing.T, typ storeType, rule sluice.Rule) {
		p := newDefaultClockProbe(t, typ, rule)
		p.charge(1)
		start := p.peek(0).ResetAfter
		for before := start; start-before < span; {
			fast, after := p.peek(1).ResetAfter, p.peek(0).ResetAfter
			if fast > before+worstError || fast < after-worstError {
				require.Fail(t, "the fast path's time is off", "ResetAfter went from %v to %v to %v", before, fast, after)
			}
			before = after
		}
	})
}
