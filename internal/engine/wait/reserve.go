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

// Reserve books n units on the buckets, or takes over a cancelled booking, and takes them from the windows. It reports
// false, having charged nothing, if a window has no room now, or if the wait would be longer than a bucket's debt can be.
//
// The stamp must be from before r was loaded, or a charge on a state that a Reset has replaced would count as valid.
func (w *Queues[K]) Reserve(res *Reservation, stamp uint64, r engine.Ref, n int64) (ok bool) {
	w.reserved.Store(true)
	res.windows.Stamp = stamp
	for ; ; r.Follow() {
		if n <= 0 || n > r.Rule.Capacity {
			return n == 0
		}
		var snap engine.Snapshot
		var windows step.Tally
		if !snap.Load(&r) || !r.Check(&windows, &snap, n, step.Peek, engine.WindowsOnly) {
			continue
		}
		if windows.Refused {
			return false
		}
		if !w.takeOver(&res.booking, r.Rule, n, snap.Now) && w.bookAlone(&res.booking, r, n, snap.Now) != 0 {
			return false
		}
		if !res.booking.exists() {
			continue
		}
		if r.ChargeEach(&windows, &snap, n, step.Take, engine.WindowsOnly, &res.windows) && !windows.Refused {
			return true
		}
		w.cancelBooking(res.booking, stamp)
		res.booking = booking{}
	}
}

// bookAlone is book, with other bookings shut out if there are several buckets. Two that overlapped could get
// their places in a different order on each bucket, and so be due too close together.
func (w *Queues[K]) bookAlone(b *booking, r engine.Ref, n int64, start time.Duration) (tooLong time.Duration) {
	if r.Rule.Buckets() > 1 {
		w.RuleLock.Lock()
		defer w.RuleLock.Unlock()
	}
	return b.book(r, n, start)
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
	if r := b.ref; b.exists() && r.Follow() {
		r.Settle(&res.windows, b.n)
		w.cancelBooking(b, res.windows.Stamp)
		w.Find(key).Wake()
	}
}
