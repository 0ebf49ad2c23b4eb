package rulecache

import (
	"cmp"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"
)

// After a failed lookup, a known key is left alone for as long as ruleFor has been failing, but at least this
// long and at most a TTL. So the pauses double.
const minBackoff = time.Second

// failures describes the current run of failed lookups.
type failures struct {
	// since is 1 more than the time at which lookups of known keys began to fail, or 0 if the last one did not.
	since atomic.Int64

	newKeyLogged atomic.Bool
}

func (f *failures) noteSuccess(known bool) {
	if known && f.since.Load() != 0 {
		f.since.Store(0)
	}
	if f.newKeyLogged.Load() {
		f.newKeyLogged.Store(false)
	}
}

// fail ends a lookup with an error, if it is still current. It may be called more than once, from any goroutine.
func (r *Resolver[R, C]) fail(l *lookup[C], res result[C]) {
	timedOut := errors.Is(res.err, errTimeout)
	known, _ := r.entries.Load(l.key)
	var now time.Duration
	if known != nil {
		now = r.config.Clock.Now()
	}
	first := false
	err := r.end(l, func() error {
		if known != nil {
			first = r.backOff(l, now, timedOut)
		}
		return nil
	})
	if err != nil {
		if timedOut && l.wasReplaced() {
			l.publish(res)
		}
		return
	}
	defer l.publish(res)
	switch {
	case errors.Is(res.err, errNoReturn): // a panic is logged or raised where it happens
	case first:
		r.logger().WarnContext(l.ctx.caller, "sluice: known keys stay on their old rules while ruleFor fails", "error", res.err)
	case known == nil && (timedOut || l.waiters.Load() == 0) && r.failures.newKeyLogged.CompareAndSwap(false, true):
		// A timeout is logged even if a caller is left, since that one may be stuck inside ruleFor.
		r.logger().WarnContext(l.ctx.caller, "sluice: the lookup of a new key's rule timed out, or failed after its callers had given up", "error", res.err)
	}
}

// backOff postpones a known key's next lookup, and reports whether this failure is the first of a run. A timeout
// has been a pause already. The caller holds l.mu.
func (r *Resolver[R, C]) backOff(l *lookup[C], now time.Duration, timedOut bool) (first bool) {
	first = r.failures.since.CompareAndSwap(0, int64(now)+1)
	pause := minBackoff
	if timedOut {
		pause = 0
	} else if since := r.failures.since.Load(); since != 0 {
		pause = max(pause, now-time.Duration(since-1))
	}
	expiry := newExpiry(max(now+min(pause, r.config.TTL), 1), true)
	if l.refreshed {
		expiry = expiry.withRefresh()
	}
	r.entries.Update(func(Expiry) Expiry { return expiry }, l.key)
	return first
}

func (r *Resolver[R, C]) logger() *slog.Logger { return cmp.Or(r.config.Logger, slog.Default()) }
