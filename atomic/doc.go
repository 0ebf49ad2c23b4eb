// Package atomic holds the algorithms whose whole state is one 64-bit word: the token bucket, the
// leaky bucket and the fixed window. A decision is one compare-and-swap, and a refusal writes nothing.
//
// Most programs want package sluice, which adds the clock, keys and waiting. Use this one to keep
// the 8 bytes in a struct of your own. A [Meter] owns no state, so one serves any number of words.
package atomic

import (
	"github.com/sluice/sluice/internal/step"
	"github.com/sluice/sluice/internal/word"
)

// Word is the state of one limit. The zero value is a new one. It must not be copied while in use.
type Word = word.Word

// Never is the wait of a request that cannot fit.
const Never = step.Never
