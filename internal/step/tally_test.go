package step_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice/internal/step"
)

func TestATallyFindsTheTightestLimit(t *testing.T) {
	type answer struct {
		refused          bool
		remaining        int64
		wait, resetAfter time.Duration
	}
	for name, c := range map[string]struct {
		answers  []answer
		tightest int
		want     answer
	}{
		"the least remaining, with the longest delay": {[]answer{{false, 5, 9, 1}, {false, 2, 0, 7}, {false, 3, 4, 2}}, 1, answer{false, 2, 9, 7}},
		"the first of equals":                         {[]answer{{false, 2, 0, 1}, {false, 2, 0, 1}}, 0, answer{false, 2, 0, 1}},
		"a refusal, whatever the others' delays":      {[]answer{{false, 0, 9, 9}, {true, 4, 3, 3}, {false, 1, 8, 8}}, 1, answer{true, 0, 3, 9}},
		"the first refusal with the longest wait":     {[]answer{{true, 0, 3, 3}, {true, 4, 5, 5}, {true, 1, 5, 6}}, 1, answer{true, 0, 5, 6}},
	} {
		var tally step.Tally
		for i, a := range c.answers {
			tally.Add(i, a.refused, a.remaining, a.wait, a.resetAfter, time.Duration(i))
		}
		assert.Equal(t, c.tightest, tally.Tightest, name)
		assert.EqualValues(t, c.tightest, tally.MoreAfter, name)
		assert.Equal(t, c.want, answer{tally.Outcome() == step.Refused, tally.Remaining, tally.Wait, tally.ResetAfter}, name)
	}
}
