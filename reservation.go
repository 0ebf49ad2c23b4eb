package sluice

import (
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/engine/wait"
)

// Reservation is units that [Limiter.Reserve] has charged for a request that may go after a delay. It is safe
// for concurrent use.
type Reservation struct {
	limiter   *Limiter // nil unless the reservation is OK
	cancelled atomic.Bool
	held      wait.Reservation
}

// Reserve charges n units for a request that the caller will delay itself, as x/time/rate's ReserveN does. Most
// callers want [Limiter.WaitN], which also does the waiting.
//
// A bucket books ahead, by up to a year. A window has no debt, so the reservation is OK only if n fits now, and
// the window counts it from now. A reservation may take the time of a cancelled one, and so be due before others
// that were made earlier.
func (l *Limiter) Reserve(n int64) *Reservation {
	r, stamp := new(Reservation), l.cell.Voids().Stamp()
	if l.waiters.Reserve(&r.held, stamp, *l.cell.Cold(), n) {
		r.limiter = l
	}
	return r
}

// OK reports whether the units were reserved. If not, nothing was charged.
func (r *Reservation) OK() bool { return r.limiter != nil }

// Delay returns how long from now the request must wait, or [Never] if the reservation is not OK.
func (r *Reservation) Delay() time.Duration {
	if !r.OK() {
		return Never
	}
	return r.held.Delay()
}

// Cancel says that the request will not go, and gives back what the reservation still holds. While a later booking
// is waiting, the buckets keep the units, so that no two requests are ever given the same time. The next Reserve of
// as many units then takes this one's time, or the units come back once the later reservations are cancelled too.
// A second Cancel does nothing.
func (r *Reservation) Cancel() {
	if r.OK() && !r.cancelled.Swap(true) {
		r.limiter.waiters.Cancel(struct{}{}, &r.held)
	}
}
