package sluice

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/internal/clock"
	"github.com/sluice/sluice/internal/step"
	"github.com/sluice/sluice/internal/word"
	"github.com/sluice/sluice/sliding"
)

// The model can drive only a manual clock, which takes none of the shortcuts of allow and judge. So each
// shortcut is held against Step, on the same state at the same time.
func TestEveryShortcutAgreesWithStep(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 300 {
		limit, per := 1+random.Int64N(1<<random.IntN(11)), time.Duration(1000+random.Int64N(1<<(10+random.IntN(30))))
		for _, rule := range []Rule{
			TokenBucket{limit, per, random.Int64N(2 * limit)}, LeakyBucket{limit, per, random.Int64N(2 * limit)}, FixedWindow{limit, per},
			SlidingWindow{limit, per, random.IntN(20)}, WeightedWindow{limit, per}, SlidingLog{limit, per},
		} {
			p := Must(compile(rule, clock.New(func() time.Time { return time.Unix(1_700_000_000, 123) })))
			m, state, now := &p.members[0], make([]word.Word, p.words), time.Duration(0)
			for range 60 {
				now = max(now+time.Duration(random.Int64N(int64(per>>random.IntN(9))))-per/200, 0)
				n := 1 + random.Int64N(max(p.capacity>>random.IntN(4), 1))
				if m.meter != nil {
					checkMeterShortcuts(t, m, state, now, n)
				} else {
					checkRingShortcut(t, m, state, now, n)
				}
				step.Run(m.algorithm, state, now, n, []step.Mode{step.Take, step.Take, step.Take, step.Charge}[random.IntN(4)])
			}
		}
	}
}

func cloneState(state []word.Word) []word.Word {
	clone := make([]word.Word, len(state))
	word.Copy(clone, state)
	return clone
}

func checkRingShortcut(t *testing.T, m *member, state []word.Word, now time.Duration, n int64) {
	tried, stepped := cloneState(state), cloneState(state)
	want, _, _, _ := step.Run(m.algorithm, stepped, now, n, step.Take)
	require.Equal(t, want, m.algorithm.(sliding.Algorithm).Try(tried, state[0].Load(), now, n), m.rule)
	if log, isLog := m.rule.(SlidingLog); isLog {
		// After the ring comes a guess, which only a step that counts what remains can make.
		stepped, tried = stepped[:1+log.Limit], tried[:1+log.Limit]
	}
	require.Equal(t, stepped, tried, m.rule)
}

func checkMeterShortcuts(t *testing.T, m *member, state []word.Word, now time.Duration, n int64) {
	meter, seen, mark := m.meter, state[0].Load(), m.meter.Mark(now)
	tried, stepped := cloneState(state), cloneState(state)
	allowed, _, _, _ := step.Run(meter, cloneState(state), now, n, step.Allow)
	outcome, remaining, wait, resetAfter := step.Run(meter, stepped, now, n, step.Take)
	want := []any{outcome, remaining, wait, resetAfter}

	if meter.Fits(seen, mark, n) {
		require.Equal(t, step.Admitted, allowed, m.rule)
		require.True(t, meter.Charge(&tried[0], seen, mark, n))
		require.Equal(t, stepped, tried, m.rule)
		end := tried[0].Load()
		require.Equal(t, want, []any{step.Admitted, meter.Remaining(end - mark), time.Duration(0), meter.When(end) - now}, m.rule)
	}
	if meter.SurelyRefuses(seen, mark, n) {
		require.Equal(t, step.Refused, allowed, m.rule)
	}
	if meter.SurelyOverflows(seen, mark, n) {
		require.Equal(t, want, []any{step.Refused, meter.Remaining(seen - mark), meter.When(meter.FitsAt(seen, n)) - now, meter.When(seen) - now}, m.rule)
		require.True(t, meter.Bookable() || wait == resetAfter, m.rule)
	}
	require.False(t, meter.Fits(word.Moved, mark, n) || meter.SurelyRefuses(word.Moved, mark, n) || meter.SurelyOverflows(word.Moved, mark, n))
}
