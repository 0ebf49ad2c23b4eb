package wait

import (
	"time"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/step"
)

// Reservation is a booking whose holder does the waiting, and a charge on the windows.
type Reservation struct {
	booking booking
	windows engine.Receipt
}

// Reserve books n units on the buckets and takes them from the windows. It reports false, having charged
// nothing, if a window has no room now, or if the wait would be longer than a bucket's debt can be.
func (w *Queues[K]) Reserve(res *Reservation, r engine.Ref, n int64) (ok bool) {
	w.reserved.Store(true)
	res.windows.Stamp = r.Store.Voids().Stamp()
	for ; ; r.Follow() {
		if n <= 0 || n > r.Rule.Capacity {
			return n == 0
		}
		var snap engine.Snapshot
		var windows step.Tally
		if !snap.Load(&r) || !r.Check(&windows, &snap, n, step.Peek, engine.WindowsOnly) {
			continue
		}
		r.RecallLeases(r.State)
		if windows.Refused || res.booking.book(r, n, snap.Now) != 0 {
			return false
		}
		if res.booking.exists() && r.ChargeEach(&windows, &snap, n, step.Take, engine.WindowsOnly, &res.windows) && !windows.Refused {
			return true
		}
		res.booking.cancel(w.reserved.Load)
	}
}

// Delay returns how long it is until the reservation is due.
func (res *Reservation) Delay() time.Duration {
	if !res.booking.exists() {
		return 0
	}
	return max(res.booking.due-res.booking.ref.Rule.Clock.Now(), 0)
}

// Cancel gives back the part of a reservation that still counts. Call it at most once.
func (w *Queues[K]) Cancel(key K, res *Reservation) {
	b := res.booking
	if r := b.ref; b.exists() && r.Store.Voids().Valid(r.ID, res.windows.Stamp) && r.Follow() {
		r.Settle(&res.windows, b.n)
		b.cancel(w.reserved.Load)
		w.Find(key).Wake()
	}
}
