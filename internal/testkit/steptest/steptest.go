// Package steptest checks what [step.Algorithm] requires of the algorithms in packages atomic and sliding.
package steptest

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice/internal/step"
	"github.com/sluice/sluice/internal/word"
)

// CheckTryAllow takes a state through random charges, refunds and times, for a rule whose period is per. At
// each point TryAllow must do what Step does in the mode Allow, or else return Unsure and write nothing.
func CheckTryAllow(t *testing.T, provider step.Provider, per time.Duration) {
	t.Helper()
	a, random := step.AlgorithmOf(provider), rand.New(rand.NewPCG(1, 1))
	outcomes := map[step.Outcome]int{}
	for _, now := range []time.Duration{0, step.Lifetime / 2} {
		state := make([]word.Word, a.Words())
		for range 2000 {
			n := 1 + random.Int64N(a.Capacity())>>random.IntN(3)
			now = min(max(now+drawStep(random, a, state, now, n, per), 0), step.Lifetime)
			outcomes[compare(t, a, state, now, n)]++

			switch random.IntN(8) {
			case 0:
				step.DecideAt(a, state, now, n, step.Charge)
			case 1:
				require.Equal(t, step.Admitted, a.Undo(state, state[0].Load(), now, step.Refund{Units: n, At: step.Newest}))
			default:
				step.DecideAt(a, state, now, n, step.Allow)
			}
		}
	}
	require.Greater(t, outcomes[step.Admitted], 100, "TryAllow must admit by itself")
	require.Greater(t, outcomes[step.Refused], 100, "TryAllow must refuse by itself")
}

// drawStep favours the instant at which a request for n starts to pass, and the nanoseconds beside it.
func drawStep(random *rand.Rand, a step.Algorithm, state []word.Word, now time.Duration, n int64, per time.Duration) time.Duration {
	switch random.IntN(8) {
	case 0, 1:
		return step.DecideAt(a, state, now, n, step.NoDelay).Wait + time.Duration(random.IntN(3)-1)
	case 2:
		return time.Duration(random.Int64N(int64(2 * per)))
	case 3:
		return time.Duration(random.Int64N(int64(per/4 + 1)))
	case 4:
		return -time.Duration(random.Int64N(int64(per/4 + 1)))
	}
	return 0
}

// compare runs TryAllow and Step on copies of the state, and returns TryAllow's outcome.
func compare(t *testing.T, a step.Algorithm, state []word.Word, now time.Duration, n int64) step.Outcome {
	t.Helper()
	seen, tried, stepped := state[0].Load(), clone(state), clone(state)
	outcome := a.TryAllow(tried, seen, now, n)
	want := step.DecideAt(a, stepped, now, n, step.Allow).Outcome
	if outcome != step.Unsure {
		require.Equal(t, want, outcome, "the outcome for %d units at %v", n, now)
	}
	if outcome != step.Admitted {
		require.True(t, slices.Equal(state, tried), "TryAllow wrote without admitting %d units at %v", n, now)
		return outcome
	}

	peek := func(state []word.Word) step.Result { return step.DecideAt(a, state, now, a.Capacity(), step.Peek) }
	require.Equal(t, peek(stepped), peek(tried), "the state after %d units at %v", n, now)

	// The first word has changed since it was seen, as if another caller had won a race.
	require.NotEqual(t, step.Admitted, a.TryAllow(tried, seen, now, n), "%d units at %v passed after a lost race", n, now)
	require.Equal(t, peek(stepped), peek(tried), "the state after a lost race for %d units at %v", n, now)
	return outcome
}

func clone(state []word.Word) []word.Word {
	copied := make([]word.Word, len(state))
	word.Copy(copied, state)
	return copied
}
