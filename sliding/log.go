package sliding

// Layout: the first word is locked | version | the index of the oldest entry. Then comes a ring buffer with
// an entry for each of the newest Limit units: the time at which it expires, or 0. A long log ends with a
// search hint: how many entries a recent charge found expired. It only says where a search starts, so any
// value is safe.
//
// Invariant: entries ascend from the oldest, and change only while the first word is locked. That word is a
// seqlock. A charge takes effect when it takes the lock. A refusal takes no lock: it reads the ring, and is
// valid if the word is unchanged afterwards. ABA: every unlock raises the version, which has 43 bits.

import (
	"slices"
	"time"

	"github.com/sluice/sluice/internal/step"
	"github.com/sluice/sluice/internal/word"
)

const (
	maxLogLimit    = 1_000_000
	logVersionUnit = 1 << 20
	locked         = 1 << 63

	// A log longer than this keeps a hint. In a shorter one, a plain binary search is as fast.
	longLog = 256
)

type slidingLog struct {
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
	return &Log{wrap(&slidingLog{limit: int(limit), per: per, horizon: step.NewHorizon(uint64(step.Never))})}, nil
}

func (l *slidingLog) Words() int {
	if l.limit > longLog {
		return 2 + l.limit
	}
	return 1 + l.limit
}

func (l *slidingLog) Capacity() int64 { return int64(l.limit) }

func (l *slidingLog) entries(state []Word, seqlock uint64) entries {
	return entries{state[1 : 1+l.limit], int(seqlock % logVersionUnit)}
}

func unlock(state []Word, seen uint64, oldest int) {
	state[0].Store((seen&^(logVersionUnit-1)+logVersionUnit)&^locked | uint64(oldest))
}

func (l *slidingLog) TryAllow(state []Word, seen uint64, now time.Duration, n int64) step.Outcome {
	outcome, _, wait, _, _ := l.Step(state, seen, now, n, step.Allow)
	if outcome == step.Refused && wait < step.ClockSkew {
		return step.Unsure
	}
	return outcome
}

func (l *slidingLog) Step(state []Word, seen uint64, now time.Duration, n int64, mode step.Mode) (outcome step.Outcome, remaining int64, wait, resetAfter, moreAfter time.Duration) {
	if seen&locked != 0 {
		return step.Conflict, 0, 0, 0, 0
	}
	now = l.horizon.Clamp(now)
	e := l.entries(state, seen)
	newest := e.expiry(l.limit - 1)
	hintIsOff := false
	if mode&step.OutcomeOnly == 0 {
		hint := 0
		if l.limit > longLog {
			hint = int(min(state[1+l.limit].Load(), uint64(l.limit)))
		}
		expired := e.expiredNear(now, hint)
		remaining, hintIsOff = int64(expired), l.limit > longLog && max(expired-hint, hint-expired) > hintSlack
	}

	outcome, wait, answered := step.Trivial(n, int64(l.limit), mode)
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
				return step.Conflict, 0, 0, 0, 0
			}
			newest = max(newest, now+l.per)
			for i := range units {
				e.set(i, newest)
			}
			if hintIsOff {
				state[1+l.limit].StoreLocked(uint64(remaining))
			}
			remaining, e.oldest = max(remaining-n, 0), e.place(units)
			if mode&step.OutcomeOnly == 0 {
				moreAfter = e.expiry(int(remaining)) - now
			}
			unlock(state, seen, e.oldest)
			return outcome, remaining, wait, newest - now, moreAfter
		}
	}
	if remaining < int64(l.limit) && mode&step.OutcomeOnly == 0 {
		moreAfter = e.expiry(int(remaining)) - now
	}
	if state[0].Load() != seen {
		return step.Conflict, 0, 0, 0, 0
	}
	return outcome, remaining, wait, max(newest-now, 0), moreAfter
}

// Undo removes unexpired units: those charged at the given time, or the newest.
func (l *slidingLog) Undo(state []Word, seen uint64, now time.Duration, refund step.Refund) step.Outcome {
	if seen&locked != 0 || !state[0].CompareAndSwap(seen, seen|locked) {
		return step.Conflict
	}
	e := l.entries(state, seen)
	from, to := e.expiredBy(l.horizon.Clamp(now)), l.limit
	if refund.At != step.Newest {
		expiry := l.horizon.Clamp(refund.At) + l.per
		from, to = max(from, e.expiredBy(expiry-1)), e.expiredBy(expiry)
	}
	units := int(min(refund.Units, int64(max(to-from, 0))))
	if units > 0 {
		for i := to; i < l.limit; i++ {
			e.set(i-units, e.expiry(i))
		}
		for i := l.limit - units; i < l.limit; i++ {
			e.set(i, 0)
		}
	}
	unlock(state, seen, e.place(l.limit-units))
	return step.Admitted
}

// Move waits until the log is unlocked.
func (l *slidingLog) Move(dst, src []Word) {
	step.RetryCAS(src, func(seen uint64) bool {
		dst[0].Init(seen)
		return seen&locked == 0 && src[0].CompareAndSwap(seen, word.Moved)
	})
	word.Copy(dst[1:], src[1:])
}

func (l *slidingLog) Idle(state []Word, now time.Duration) bool {
	seen := state[0].Load()
	return seen&locked == 0 && l.entries(state, seen).expiry(l.limit-1) <= l.horizon.Clamp(now)
}

func (l *slidingLog) Used(state []Word, now time.Duration) step.Usage {
	return step.Usage{Units: int64(l.limit - l.entries(state, state[0].Load()).expiredBy(l.horizon.Clamp(now)))}
}

func (l *slidingLog) Merge(dst, src []Word, now time.Duration) {
	to, from := l.entries(dst, dst[0].Load()), l.entries(src, src[0].Load())
	for i := from.expiredBy(l.horizon.Clamp(now)); i < l.limit; i++ {
		to.set(i, max(to.expiry(i), from.expiry(i)))
	}
}

func (l *slidingLog) Inherit(dst []Word, from step.Algorithm, src []Word, now time.Duration) {
	for _, c := range slices.Backward(historyOf(from, src, now).newest(l.Capacity())) {
		step.DecideAt(l, dst, c.at, c.n, step.Charge)
	}
}

func (l *slidingLog) history(state []Word, now time.Duration) (h history) {
	e := l.entries(state, state[0].Load())
	for i, expired := l.limit-1, e.expiredBy(l.horizon.Clamp(now)); i >= expired; i-- {
		h = h.add(e.expiry(i)-l.per, 1)
	}
	return h
}
