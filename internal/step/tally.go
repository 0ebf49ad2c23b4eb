package step

import "time"

// Tally combines the answers of several limits into one: the members of an All, in memory or on Redis, or
// the claims of TakeAll. The zero value has counted none.
type Tally struct {
	counted bool

	// Tightest is the index of the limit that decided: the one with the longest wait if any refused, else
	// the one with the least remaining, else the first.
	Tightest int

	Refused    bool
	Remaining  int64         // the least
	Wait       time.Duration // the longest time to retry if Refused, else the longest delay
	ResetAfter time.Duration // the longest
	MoreAfter  time.Duration // of the tightest
}

// Add counts the answer of limit i.
func (t *Tally) Add(i int, refused bool, remaining int64, wait, resetAfter, moreAfter time.Duration) {
	switch {
	case !t.counted:
		t.counted, t.Tightest, t.Refused, t.Remaining, t.Wait, t.MoreAfter = true, i, refused, remaining, wait, moreAfter
	case refused && (!t.Refused || wait > t.Wait):
		t.Tightest, t.Refused, t.Wait, t.MoreAfter = i, true, wait, moreAfter
	case !refused && !t.Refused:
		if remaining < t.Remaining {
			t.Tightest, t.MoreAfter = i, moreAfter
		}
		t.Wait = max(t.Wait, wait)
	}
	t.Remaining, t.ResetAfter = min(t.Remaining, remaining), max(t.ResetAfter, resetAfter)
}

// Outcome returns Refused or Admitted.
func (t *Tally) Outcome() Outcome {
	if t.Refused {
		return Refused
	}
	return Admitted
}
