package sliding

import (
	"slices"
	"time"

	"github.com/sluice/sluice/internal/step"
)

// history is the charges that still count, newest first. States pass through this form to be merged,
// or to be carried over to another rule.
type history []charge

type charge struct {
	at time.Duration
	n  int64
}

// add appends a charge no newer than the last.
func (h history) add(at time.Duration, n int64) history {
	switch last := len(h) - 1; {
	case n == 0:
		return h
	case last >= 0 && h[last].at == at:
		h[last].n += n
		return h
	}
	return append(h, charge{at, n})
}

// usedAt is what a state has used, as one charge at now.
func usedAt(a step.Algorithm, state []Word, now time.Duration) history {
	return history{}.add(now, a.Used(state, now).Ceil())
}

// latest merges a and b into a history that is at least as strict as either. It pairs their units, newest
// first, and keeps the later time of each pair. It changes both.
func latest(a, b history) (merged history) {
	for len(a) > 0 && len(b) > 0 {
		n := min(a[0].n, b[0].n)
		merged = merged.add(max(a[0].at, b[0].at), n)
		a, b = a.without(n), b.without(n)
	}
	for _, c := range append(a, b...) {
		merged = merged.add(c.at, c.n)
	}
	return merged
}

func (h history) without(n int64) history {
	if h[0].n -= n; h[0].n == 0 {
		return h[1:]
	}
	return h
}

// newest shortens the history to this many units.
func (h history) newest(units int64) history {
	for i := range h {
		if units <= h[i].n {
			h[i].n = units
			return h[:i+1]
		}
		units -= h[i].n
	}
	return h
}

// replay sets state to the newest units of h, as many as the capacity.
func replay(a step.Algorithm, state []Word, h history) {
	clear(state)
	for _, c := range slices.Backward(h.newest(a.Capacity())) {
		step.DecideAt(a, state, c.at, c.n, step.Charge)
	}
}
