package atomic

import (
	"time"
	"unsafe"

	"github.com/sluice/sluice/internal/step"
	"github.com/sluice/sluice/internal/word"
)

// Word is the state of one limit. The zero value is a new one. It must not be copied while in use.
type Word = word.Word

// Never is the wait of a request that cannot fit.
const Never = step.Never

// Meter is a token bucket, a leaky bucket or a fixed window. It is immutable.
//
// Its methods take the time as a duration since an origin of the caller's choosing, such as time.Since(start).
type Meter struct{ handle }

type handle = step.Handle

// Allow reports whether n units may go right now, and if so charges them to state.
func (m *Meter) Allow(state *Word, now time.Duration, n int64) bool {
	return step.DecideAt(step.AlgorithmOf(m), unsafe.Slice(state, 1), now, n, step.Allow).Outcome == step.Admitted
}

// Take charges n units to state if they fit. The wait is the time until a refused request would pass, or
// the delay that a leaky bucket asks of an admitted one.
func (m *Meter) Take(state *Word, now time.Duration, n int64) (allowed bool, remaining int64, wait time.Duration) {
	r := step.DecideAt(step.AlgorithmOf(m), unsafe.Slice(state, 1), now, n, step.Take)
	return r.Outcome == step.Admitted, r.Remaining, r.Wait
}

// oneWord is what both algorithms share: their state is one word, and a higher word admits less.
type oneWord struct {
	capacity uint64 // in units
}

func (o *oneWord) Words() int           { return 1 }
func (o *oneWord) Capacity() int64      { return int64(o.capacity) }
func (o *oneWord) Move(dst, src []Word) { word.Move(dst, src) }

func (o *oneWord) Merge(dst, src []Word, _ time.Duration) {
	dst[0].Init(max(dst[0].Load(), src[0].Load()))
}
