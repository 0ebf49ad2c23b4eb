//go:build sluice_sched

package sluice_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/word"
)

func TestSchedAllIsChargedOnceWhereverTheRuleChangesUnderIt(t *testing.T) {
	before := sluice.Must(sluice.ParseRule("token-bucket 10/h; sliding-window 10/h; fixed-window 100/h"))
	after := sluice.Must(sluice.ParseRule("fixed-window 200/h; sliding-window 11/h; token-bucket 10/h"))
	defer word.SetHook(nil)
	for changeAt, changed := 1, true; changed; changeAt++ {
		l := sluice.Must(sluice.New(before, sluice.WithClock(func() time.Time { return midnight })))
		steps := 0
		word.SetHook(func() {
			if steps++; steps == changeAt {
				assert.NoError(t, l.SetRule(after))
			}
		})
		d := l.Take(6)
		word.SetHook(nil)
		changed = steps >= changeAt
		require.True(t, d.Allowed, "step %d", changeAt)
		require.EqualValues(t, 4, l.Peek(0).Remaining, "step %d", changeAt)
	}
}
