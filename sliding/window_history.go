package sliding

// A Window's state is converted to a history to be merged, edited or inherited by another rule, and is
// then built again from that. No other goroutine can reach the state meanwhile.
//
// A slot's charges count as made at its last instant. If that were rounded up again at each change of Per or
// Slots, frequent changes would keep charges from ever expiring. So a ring entry that is built from a history
// also records its earliness: how long before the slot's last instant its newest charge was made.

import (
	"slices"
	"time"

	"github.com/sluice/sluice/internal/step"
)

func (w *slidingWindow) lastInstant(packed uint64) time.Duration { return w.startAfter(packed, 1) - 1 }

func (w *slidingWindow) history(state []Word, now time.Duration) history {
	var v view
	v.load(w, state, state[0].Load(), w.baseAt(w.horizon.Clamp(now)))
	h := make(history, 0, v.live+1).add(w.lastInstant(v.headBase), int64(v.count))
	for age := range v.live {
		_, low := w.split(v.entry(age))
		earliness := time.Duration(w.perModulus.Of(low)) * w.earlinessUnit
		h = h.add(w.lastInstant(v.entry(age))-earliness, int64(v.held(age+1)-v.held(age)))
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
		case base+w.span >= head:
			if entries == 0 || base != lastBase {
				entries, lastBase = entries+1, base
			}
			total += uint64(c.n)
			earliness := uint64((w.lastInstant(base) - at) / w.earlinessUnit)
			state[ringWord+entries].Init(base + earliness*(w.limit+1) + total)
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
