package sharded

import (
	"math"
	"time"
	"unsafe"

	"github.com/sluice/sluice/internal/clock"
	"github.com/sluice/sluice/internal/step"
	"github.com/sluice/sluice/internal/word"
)

// Allow reports whether n units may go for the key with this hash, and if so charges them.
func Allow[A Algorithm](t *Table[A], hash uint64, n int64) bool {
	if allowed, decided := t.TryAllow(hash, n); decided {
		return allowed
	}
	t.SweepIfDue()
	for {
		algorithm, state := t.FindOrAdd(hash)
		var r step.Result
		if r.Decide(step.AlgorithmOf(algorithm), state, t.clock.Ordered, n, step.Allow); r.Outcome.Decided() {
			return r.Outcome == step.Admitted
		}
	}
}

// TryAllow makes one attempt at Allow, for a key that is held. If it has not decided, nothing was charged.
//
// It repeats the probe and the engine's fast path in as few instructions as it can. In a large table a call is mostly
// one cache miss, and the CPU can start on the next call's only if this one's instructions fit in its reorder buffer.
func (t *Table[A]) TryAllow(hash uint64, n int64) (allowed, decided bool) {
	s := &t.shards.Find(hash).Data
	if uint64(n-1) >= s.fastMaxN || hash <= tombstone {
		return false, false
	}
	// The index is always that of a slot, so the bounds checks are left out.
	words, at := unsafe.Pointer(unsafe.SliceData(s.words)), (hash&math.MaxUint32*s.size>>32)*s.stride
	for held := (*Word)(unsafe.Add(words, 8*at)).Load(); held != hash; held = (*Word)(unsafe.Add(words, 8*at)).Load() {
		if held == emptySlot {
			return false, false
		}
		if at += s.stride; at == uint64(len(s.words)) {
			at = 0
		}
	}
	first := (*Word)(unsafe.Add(words, 8*at+8))
	seen := first.Load()

	now, scaled := time.Duration(0), false
	if t.usesCounter {
		now, scaled = clock.Scale(clock.Counter())
	}
	if !scaled {
		t.SweepIfDue()
		if now = t.clock.Now(); now > step.Lifetime {
			return false, false
		}
	}
	if seen == word.Moved {
		return false, false
	}
	switch s.fast.TryAllow((*[maxWords]Word)(unsafe.Pointer(first))[:s.stride-1:s.stride-1], seen, now, n) {
	case step.Admitted:
		if !scaled {
			t.clock.NoteCharge(now)
		}
		return true, true
	case step.Refused:
		return false, true
	case step.Conflict:
		word.Backoff(1)
	}
	return false, false
}

// maxWords is more than any state has.
const maxWords = 1 << 24
