package sliding

import (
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

// historyOf returns the charges of a state of any algorithm, none of them later than now. If the algorithm
// does not keep their times, all that is used counts as charged now.
func historyOf(a step.Algorithm, state []Word, now time.Duration) (h history) {
	timed, ok := a.(interface {
		history([]Word, time.Duration) history
	})
	if !ok {
		return h.add(now, a.Used(state, now).Ceil())
	}
	for _, c := range timed.history(state, now) {
		h = h.add(min(c.at, now), c.n)
	}
	return h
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
