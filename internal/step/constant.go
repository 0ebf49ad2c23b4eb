package step

import (
	"time"

	"github.com/sluice/sluice/internal/word"
)

// Constant returns the algorithm of Unlimited and Blocked: a capacity that is never used up. Its one word
// only ever says whether the state has moved.
func Constant(capacity int64) Provider { return NewHandle(constant(capacity)) }

type constant int64

func (constant) Words() int                              { return 1 }
func (c constant) Capacity() int64                       { return int64(c) }
func (constant) Move(dst, src []word.Word)               { word.Move(dst, src) }
func (constant) Idle([]word.Word, time.Duration) bool    { return true }
func (constant) Used([]word.Word, time.Duration) Usage   { return Usage{} }
func (constant) Merge(_, _ []word.Word, _ time.Duration) {}

func (constant) Inherit([]word.Word, Algorithm, []word.Word, time.Duration) {}

func (constant) Undo([]word.Word, uint64, time.Duration, Refund) Outcome { return Admitted }

func (c constant) Step(_ []word.Word, _ uint64, _ time.Duration, n int64, _ Mode) (outcome Outcome, remaining int64, wait, resetAfter, moreAfter time.Duration) {
	outcome, wait, answered := Trivial(n, int64(c), Peek)
	if !answered {
		outcome = Admitted
	}
	return outcome, int64(c), wait, 0, 0
}

func (constant) TryAllow([]word.Word, uint64, time.Duration, int64) Outcome { return Admitted }
