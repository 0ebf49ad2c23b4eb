package sliding

// Layout: the head is locked | version | the place of the oldest entry. Then comes a ring with an entry
// for each of the newest Limit units: the time at which it expires, or 0. A long log ends with a guess:
// how many entries a recent charge found expired. It only says where a search starts, so any value is safe.
//
// Invariant: entries ascend from the oldest, and change only while the head is locked. A charge takes
// effect when it locks the head. A refusal takes no lock: it reads the ring, and stands if the head is
// still as seen. ABA: every unlock raises the version, which has 43 bits.

import (
	"time"

	"github.com/sluice/sluice/internal/step"
	"github.com/sluice/sluice/internal/word"
)

const (
	maxLogLimit    = 1_000_000
	logVersionUnit = 1 << 20
	locked         = 1 << 63

	// A log longer than this keeps a guess. In a shorter one, a search from nothing is as quick.
	longLog = 256
)

// Log never passes more than its limit in any span of its period, and holds each unit for exactly
// that period. It takes a word for each unit of the limit, and a charge locks it while writing them.
type Log struct {
	limit   int
	per     time.Duration
	horizon step.Horizon
}

// NewLog returns a log of limit units in any span of per.
func NewLog(limit int64, per time.Duration) (*Log, error) {
	if err := step.CheckRate(limit, per); err != nil {
		return nil, err
	}
	if err := step.CheckRange("Limit", limit, 1, maxLogLimit); err != nil {
		return nil, err
	}
	return &Log{limit: int(limit), per: per, horizon: step.NewHorizon(uint64(step.Never))}, nil
}

// Words returns the size of the state.
func (l *Log) Words() int {
	if l.limit > longLog {
		return 2 + l.limit
	}
	return 1 + l.limit
}

// Capacity returns the limit.
func (l *Log) Capacity() int64 { return int64(l.limit) }

func (l *Log) entries(state []Word, head uint64) entries {
	return entries{state[1 : 1+l.limit], int(head % logVersionUnit)}
}

func unlock(state []Word, seen uint64, oldest int) {
	state[0].Store((seen&^(logVersionUnit-1)+logVersionUnit)&^locked | uint64(oldest))
}

// Try is Step for Allow.
func (l *Log) Try(state []Word, seen uint64, now time.Duration, n int64) step.Outcome {
	outcome, _, _, _ := l.Step(state, seen, now, n, step.Allow)
	return outcome
}

// Step makes one attempt at a request, from the head seen before the clock was read.
func (l *Log) Step(state []Word, seen uint64, now time.Duration, n int64, mode step.Mode) (outcome step.Outcome, remaining int64, wait, resetAfter time.Duration) {
	if seen&locked != 0 {
		return step.Again, 0, 0, 0
	}
	now = l.horizon.Clamp(now)
	e := l.entries(state, seen)
	newest := e.expiry(l.limit - 1)
	guessIsOff := false
	if mode&step.Terse == 0 {
		guess := 0
		if l.limit > longLog {
			guess = int(min(state[1+l.limit].Load(), uint64(l.limit)))
		}
		expired := e.expiredNear(now, guess)
		remaining, guessIsOff = int64(expired), l.limit > longLog && max(expired-guess, guess-expired) > guessSlack
	}

	outcome, wait, answered := step.Screen(n, int64(l.limit), mode)
	if !answered {
		units := int(min(n, int64(l.limit)))
		switch free := e.expiry(units - 1); {
		case n > int64(l.limit):
			outcome, wait = step.Refused, step.Never
		case free > now:
			outcome, wait = step.Refused, free-now
		default:
			outcome = step.Admitted
		}
		if mode.Charges(outcome) {
			if !state[0].CompareAndSwap(seen, seen|locked) {
				return step.Again, 0, 0, 0
			}
			newest = max(newest, now+l.per)
			for i := range units {
				e.set(i, newest)
			}
			if guessIsOff {
				state[1+l.limit].Store(uint64(remaining))
			}
			unlock(state, seen, e.place(units))
			return outcome, max(remaining-n, 0), wait, newest - now
		}
	}
	if state[0].Load() != seen {
		return step.Again, 0, 0, 0
	}
	return outcome, remaining, wait, max(newest-now, 0)
}

// Undo removes up to n live units: those charged at the time at, or the newest. It reports false if
// the head is no longer seen.
func (l *Log) Undo(state []Word, seen uint64, now time.Duration, n int64, at time.Duration) bool {
	if seen&locked != 0 || !state[0].CompareAndSwap(seen, seen|locked) {
		return false
	}
	e := l.entries(state, seen)
	from, to := e.expiredBy(l.horizon.Clamp(now)), l.limit
	if at != step.Newest {
		expiry := l.horizon.Clamp(at) + l.per
		from, to = max(from, e.expiredBy(expiry-1)), e.expiredBy(expiry)
	}
	units := int(min(n, int64(max(to-from, 0))))
	if units > 0 {
		for i := to; i < l.limit; i++ {
			e.set(i-units, e.expiry(i))
		}
		for i := l.limit - units; i < l.limit; i++ {
			e.set(i, 0)
		}
	}
	unlock(state, seen, e.place(l.limit-units))
	return true
}

// Move waits for the lock, marks src as moved and copies it to dst.
func (l *Log) Move(dst, src []Word) {
	for losses := 1; ; losses++ {
		if head := src[0].Load(); head&locked == 0 && src[0].CompareAndSwap(head, word.Moved) {
			dst[0].Init(head)
			word.Copy(dst[1:], src[1:])
			return
		}
		word.Backoff(losses)
	}
}

// Idle reports whether the state is the same as new.
func (l *Log) Idle(state []Word, now time.Duration) bool {
	head := state[0].Load()
	return head&locked == 0 && l.entries(state, head).expiry(l.limit-1) <= l.horizon.Clamp(now)
}

// Used returns the number of live units.
func (l *Log) Used(state []Word, now time.Duration) step.Usage {
	return step.Usage{Units: int64(l.limit - l.entries(state, state[0].Load()).expiredBy(l.horizon.Clamp(now)))}
}

// Cover raises dst so that it always owes at least what src would.
func (l *Log) Cover(dst, src []Word, now time.Duration) {
	to, from := l.entries(dst, dst[0].Load()), l.entries(src, src[0].Load())
	for i := from.expiredBy(l.horizon.Clamp(now)); i < l.limit; i++ {
		to.set(i, max(to.expiry(i), from.expiry(i)))
	}
}

// Inherit sets the new state dst to carry on from src. A log of the same period keeps its history.
func (l *Log) Inherit(dst []Word, from step.Algorithm, src []Word, now time.Duration) {
	old, ok := from.(*Log)
	if !ok || old.per != l.per {
		replay(l, dst, usedAt(from, src, now))
		return
	}
	var h history
	e := old.entries(src, src[0].Load())
	for i, expired := old.limit-1, e.expiredBy(l.horizon.Clamp(now)); i >= expired; i-- {
		h = h.add(e.expiry(i)-l.per, 1)
	}
	replay(l, dst, h)
}
