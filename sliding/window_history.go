package sliding

// A Window's state is converted to a history to be merged, edited or inherited by another rule, and is
// then built again from that. No other goroutine can reach the state meanwhile.
//
// A slot's charges count as made at its last instant. If that were rounded up again at each change of Per or
// Slots, frequent changes would keep charges from ever expiring. So a ring entry that is built from a history
// also records its earliness: how long before the slot's last instant its newest charge was made.
//
// The head has no room for an earliness. A head that is built from a history is therefore also written, in the form
// of an entry, to the ceiling word, with the closed bit set so that it is not taken for a ceiling. That copy applies
// only while it matches the head, and the first charge overwrites it.

import (
	"slices"
	"time"

	"github.com/sluice/sluice/internal/step"
)

func (w *slidingWindow) lastInstant(packed uint64) time.Duration { return w.startAfter(packed, 1) - 1 }

// stamp returns the entry, with a total of 0, for a charge made at a time within the horizon.
func (w *slidingWindow) stamp(at time.Duration) uint64 {
	base := w.baseAt(at)
	return base + uint64((w.lastInstant(base)-at)/w.earlinessUnit)*(w.limit+1)
}

// madeAt is the inverse of stamp, rounded up.
func (w *slidingWindow) madeAt(entry uint64) time.Duration {
	_, low := w.split(entry)
	return w.lastInstant(entry) - time.Duration(w.perModulus.Of(low))*w.earlinessUnit
}

// headStamp returns the stamp of the head's newest charge.
func (v *view) headStamp() uint64 {
	if inherited := v.state[ceilingWord].Load() ^ closed; inherited-v.headBase < v.w.radix && v.w.total(inherited) == v.count {
		return inherited - v.count
	}
	return v.headBase
}

func (w *slidingWindow) history(state []Word, now time.Duration) history {
	var v view
	v.load(w, state, state[0].Load(), w.baseAt(w.horizon.Clamp(now)))
	h := make(history, 0, v.live+1).add(w.madeAt(v.headStamp()), int64(v.count))
	for age := range v.live {
		h = h.add(w.madeAt(v.entry(age)), int64(v.held(age+1)-v.held(age)))
	}
	return h.newest(int64(w.limit))
}

// restore sets state to the newest units of h, as many as the limit, less those that have expired by now.
func (w *slidingWindow) restore(state []Word, h history, now time.Duration) {
	clear(state)
	if h = h.newest(int64(w.limit)); len(h) == 0 {
		return
	}
	head := w.baseAt(w.horizon.Clamp(max(now, h[0].at)))
	var inHead, total, entries, lastBase uint64
	for _, c := range slices.Backward(h) {
		at := w.horizon.Clamp(c.at)
		switch base := w.baseAt(at); {
		case base == head:
			inHead += uint64(c.n)
			state[ceilingWord].Init(closed | (w.stamp(at) + inHead))
		case base+w.span >= head:
			if entries == 0 || base != lastBase {
				entries, lastBase = entries+1, base
			}
			total += uint64(c.n)
			state[ringWord+entries].Init(w.stamp(at) + total)
		}
	}
	state[0].Init(head + inHead)
	state[cursorWord].Init(entries<<placeBits | entries)
}

func (w *slidingWindow) Merge(dst, src []Word, now time.Duration) {
	w.restore(dst, latest(w.history(dst, now), w.history(src, now)), now)
}

func (w *slidingWindow) Inherit(dst []Word, from step.Algorithm, src []Word, now time.Duration) {
	w.restore(dst, historyOf(from, src, now), now)
}

func (w *slidingWindow) UndoEarlier(state []Word, now time.Duration, refund step.Refund) {
	h, slot := w.history(state, now), w.baseAt(w.horizon.Clamp(refund.At))
	if i := slices.IndexFunc(h, func(c charge) bool { return w.baseAt(c.at) == slot }); i >= 0 {
		if h[i].n -= refund.Units; h[i].n <= 0 {
			h = slices.Delete(h, i, i+1)
		}
	}
	w.restore(state, h, now)
}
