package sluice

// What happens to a sleeper and its booking when its key is reset or its rule changes.

import (
	"time"

	"github.com/sluice/sluice/internal/word"
)

// reset runs the reset of a key's state. Its sleeper books again afterwards.
func (w *waiters[K]) reset(key K, reset func()) {
	w.with(w.Find(key), func(t *turn) {
		t.booking.cancel()
		t.pace = pace{}
	})
	reset()
	w.Find(key).Kick()
}

// changeRule runs the change of a key's rule, which must carry the state over with [waiters.inherit].
func (w *waiters[K]) changeRule(key K, change func()) {
	w.changing.Lock()
	defer w.changing.Unlock()
	change()
	w.Find(key).Kick()
}

func (w *waiters[K]) inheritor(key K, p *plan) inheritor {
	return func(dst []word.Word, from *plan, src []word.Word, now time.Duration) {
		w.inherit(key, p, dst, from, src, now)
	}
}

// inherit is plan.inherit for a key that may have a booking; the caller holds changing. The booking is
// taken out of the old state, where it would count as used, and made again in the new one, both while
// nobody else can reach them. So Allow gets no chance at what the sleeper has already waited for.
func (w *waiters[K]) inherit(key K, p *plan, dst []word.Word, from *plan, src []word.Word, now time.Duration) {
	q := w.Find(key)
	if q == nil {
		p.inherit(dst, from, src, now)
		return
	}
	q.With(func(t *turn) {
		b := &t.booking
		r, n := b.row, b.n
		// A booking that is due only waits for a late timer.
		pending := b.open() && r.plan == from && (b.due > now || from.hasWindows())
		if pending {
			b.cancelIn(row{plan: from, state: src})
			*b = booking{}
		}
		p.inherit(dst, from, src, now)
		if r.plan, r.state = p, dst; pending && n <= p.capacity {
			b.book(r, n, now)
		}
	})
}
