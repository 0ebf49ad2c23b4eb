package wait

// What happens to a sleeping waiter and its booking when its key is reset or its rule changes.

import (
	"time"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/word"
)

// Reset cancels the key's booking, calls reset, and wakes the waiter so that it books again. The waiter is shut out
// meanwhile, since a booking made in the old state must not be cancelled in the new one.
func (w *Queues[K]) Reset(key K, reset func()) {
	w.RuleLock.Lock() // The queue's own lock would not shut out a waiter that has yet to make the queue.
	defer w.RuleLock.Unlock()
	w.Find(key).With(w.cancel)
	reset()
	w.Find(key).Wake()
}

// SetRule calls replace, which must put rule in force for the key and fill in its state with inherit.
func (w *Queues[K]) SetRule(key K, rule *engine.Compiled, replace func(inherit engine.InheritFunc)) {
	w.RuleLock.Lock()
	defer w.RuleLock.Unlock()
	replace(func(dst []word.Word, from *engine.Compiled, src []word.Word, now time.Duration) {
		w.Inherit(key, rule, dst, from, src, now)
	})
	w.Find(key).Wake()
}

// Inherit is [engine.Compiled.Inherit] for a key that may have a booking. The caller holds RuleLock.
//
// The booking is removed from the old state, where it would count as used, and made again in the new one.
// No other goroutine can reach either state yet, so Allow cannot take the units that the waiter has slept for.
func (w *Queues[K]) Inherit(key K, to *engine.Compiled, dst []word.Word, from *engine.Compiled, src []word.Word, now time.Duration) {
	q := w.Find(key)
	if q == nil {
		to.Inherit(dst, from, src, now)
		return
	}
	q.With(func(f *front) {
		b := &f.booking
		r, n := b.ref, b.n
		// A booking that is already due counts as used: its waiter's timer is only late.
		pending := b.exists() && r.Rule == from && (b.due > now || from.HasWindows())
		if pending {
			b.undoIn(engine.Ref{Rule: from, State: src}, w.reserved.Load)
			*b = booking{}
		}
		to.Inherit(dst, from, src, now)
		if r.Rule, r.State = to, dst; pending && n <= to.Capacity {
			b.book(r, n, now)
		}
	})
}
