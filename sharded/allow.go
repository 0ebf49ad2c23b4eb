package sharded

import (
	"github.com/sluice/sluice/internal/step"
	"github.com/sluice/sluice/internal/word"
)

// Allow reports whether n units may go for the key with this hash, and if so charges them. It is for a
// table of one of the algorithms of packages atomic and sliding.
func Allow[A step.Algorithm](t *Table[A], hash uint64, n int64) bool {
	t.Tend()
	algorithm, state := t.Find(hash)
	for losses := 1; ; losses++ {
		if state == nil {
			algorithm, state = t.Hold(hash)
		}
		seen := state[0].Load()
		if seen == word.Moved {
			state = nil
			continue
		}
		if outcome, _, _, _ := algorithm.Step(state, seen, t.clock.Now(), n, step.Allow); outcome != step.Again {
			return outcome == step.Admitted
		}
		word.Backoff(losses)
	}
}
