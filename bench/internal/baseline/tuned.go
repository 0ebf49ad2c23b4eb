package baseline

import (
	"math/bits"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/clock"
)

// The tuned limiters read the clock before they lock, which is faster under contention.

// TunedTokenBucket is GCRA: its one integer is the theoretical arrival time, at which the bucket is full again.
type TunedTokenBucket struct {
	mu              sync.Mutex
	clock           fallback
	interval, slack int64
	restsAt         int64
	latest          int64
}

// NewTunedTokenBucket returns a full bucket.
func NewTunedTokenBucket(q Quota) *TunedTokenBucket {
	return &TunedTokenBucket{clock: newFallback(), interval: q.interval(), slack: (q.Burst - 1) * q.interval()}
}

// Allow charges one unit if it fits.
func (l *TunedTokenBucket) Allow() bool {
	now := l.clock.orRead(clock.Scale(clock.Counter()))
	l.mu.Lock()
	now = max(now, l.latest) // A reading from before a long wait for the lock would refuse a request that fits.
	l.latest = now
	fits := l.fits(now)
	if fits {
		l.charge(now)
	}
	l.mu.Unlock()
	return fits
}

func (l *TunedTokenBucket) fits(now int64) bool { return l.restsAt-now <= l.slack }
func (l *TunedTokenBucket) charge(now int64)    { l.restsAt = max(l.restsAt, now) + l.interval }

// TunedLeakyBucket reads the clock under its lock. With an older reading, an empty bucket could seem not to be.
type TunedLeakyBucket struct {
	mu                sync.Mutex
	clock             fallback
	interval, emptyAt int64
}

// NewTunedLeakyBucket returns an empty bucket.
func NewTunedLeakyBucket(q Quota) *TunedLeakyBucket {
	return &TunedLeakyBucket{clock: newFallback(), interval: q.interval()}
}

// Allow passes a request that finds the bucket empty.
func (l *TunedLeakyBucket) Allow() bool {
	l.mu.Lock()
	now := l.clock.orRead(clock.Scale(clock.Counter()))
	// The CPU may read its counter before it has the lock, so a narrow refusal reads the clock again.
	if l.emptyAt > now && l.emptyAt-now < int64(time.Microsecond) {
		now = int64(l.clock.clock.Ordered())
	}
	empty := l.emptyAt <= now
	if empty {
		l.emptyAt = now + l.interval
	}
	l.mu.Unlock()
	return empty
}

// TunedFixedWindow divides only when a window ends.
type TunedFixedWindow struct {
	mu         sync.Mutex
	clock      fallback
	limit, per int64
	end, count int64
}

// NewTunedFixedWindow returns an empty window.
func NewTunedFixedWindow(q Quota) *TunedFixedWindow {
	return &TunedFixedWindow{clock: newFallback(), limit: q.Limit, per: int64(q.Per)}
}

// Allow counts a request if the window has room.
func (l *TunedFixedWindow) Allow() bool {
	now := l.clock.orRead(clock.Scale(clock.Counter()))
	l.mu.Lock()
	fits := l.fits(now)
	if fits {
		l.count++
	}
	l.mu.Unlock()
	return fits
}

func (l *TunedFixedWindow) fits(now int64) bool {
	if now >= l.end {
		l.end, l.count = now-now%l.per+l.per, 0
	}
	return l.count < l.limit
}

// TunedSlidingWindow keeps a ring of counts and their running total.
type TunedSlidingWindow struct {
	mu           sync.Mutex
	clock        fallback
	limit, width int64
	end, total   int64
	head         int
	ring         []int64
}

// NewTunedSlidingWindow returns an empty window.
func NewTunedSlidingWindow(q Quota) *TunedSlidingWindow {
	width := int64(q.Per) / int64(q.Slots)
	return &TunedSlidingWindow{clock: newFallback(), limit: q.Limit, width: width, ring: make([]int64, q.Slots+1)}
}

// Allow counts a request if the ring has room.
func (l *TunedSlidingWindow) Allow() bool {
	now := l.clock.orRead(clock.Scale(clock.Counter()))
	l.mu.Lock()
	fits := l.fits(now)
	if fits {
		l.charge()
	}
	l.mu.Unlock()
	return fits
}

func (l *TunedSlidingWindow) fits(now int64) bool {
	if now >= l.end {
		l.advance(now)
	}
	return l.total < l.limit
}

func (l *TunedSlidingWindow) charge() {
	l.ring[l.head]++
	l.total++
}

// advance is kept out of line so that fits is small enough to inline.
//
//go:noinline
func (l *TunedSlidingWindow) advance(now int64) {
	ended := (now-l.end)/l.width + 1
	l.end += ended * l.width
	for range min(ended, int64(len(l.ring))) {
		l.head = (l.head + 1) % len(l.ring)
		l.total -= l.ring[l.head]
		l.ring[l.head] = 0
	}
}

// TunedSlidingLog keeps a ring of the times at which the newest Limit requests expire.
type TunedSlidingLog struct {
	mu       sync.Mutex
	clock    fallback
	per      int64
	oldest   int
	expiries []int64
}

// NewTunedSlidingLog returns an empty log.
func NewTunedSlidingLog(q Quota) *TunedSlidingLog {
	return &TunedSlidingLog{clock: newFallback(), per: int64(q.Per), expiries: make([]int64, q.Limit)}
}

// Allow logs a request if the oldest has expired.
func (l *TunedSlidingLog) Allow() bool {
	now := l.clock.orRead(clock.Scale(clock.Counter()))
	l.mu.Lock()
	fits := l.expiries[l.oldest] <= now
	if fits {
		l.expiries[l.oldest] = now + l.per
		if l.oldest++; l.oldest == len(l.expiries) {
			l.oldest = 0
		}
	}
	l.mu.Unlock()
	return fits
}

// TunedWeightedWindow compares two products, so as not to divide.
type TunedWeightedWindow struct {
	mu                sync.Mutex
	clock             fallback
	limit, per, end   int64
	previous, current int64
}

// NewTunedWeightedWindow returns an empty window.
func NewTunedWeightedWindow(q Quota) *TunedWeightedWindow {
	return &TunedWeightedWindow{clock: newFallback(), limit: q.Limit, per: int64(q.Per)}
}

// Allow counts a request if the estimate has room.
func (l *TunedWeightedWindow) Allow() bool {
	now := l.clock.orRead(clock.Scale(clock.Counter()))
	l.mu.Lock()
	if now >= l.end {
		if now >= l.end+l.per {
			l.current = 0
		}
		l.end, l.previous, l.current = now-now%l.per+l.per, l.current, 0
	}
	room := l.limit - l.current - 1
	fits := room >= l.previous || (room >= 0 && productAtMost(l.previous, l.end-now, room, l.per))
	if fits {
		l.current++
	}
	l.mu.Unlock()
	return fits
}

// productAtMost reports whether a·b ≤ c·d. None is negative.
func productAtMost(a, b, c, d int64) bool {
	leftHigh, leftLow := bits.Mul64(uint64(a), uint64(b))
	rightHigh, rightLow := bits.Mul64(uint64(c), uint64(d))
	return leftHigh < rightHigh || (leftHigh == rightHigh && leftLow <= rightLow)
}

// TunedAllOfThree is a token bucket, a fixed window and a sliding window, with one lock and one reading of the clock.
type TunedAllOfThree struct {
	mu      sync.Mutex
	clock   fallback
	bucket  TunedTokenBucket
	fixed   TunedFixedWindow
	sliding TunedSlidingWindow
}

// NewTunedAllOfThree gives each of the three the same quota.
func NewTunedAllOfThree(q Quota) *TunedAllOfThree {
	return &TunedAllOfThree{clock: newFallback(), bucket: *NewTunedTokenBucket(q), fixed: *NewTunedFixedWindow(q), sliding: *NewTunedSlidingWindow(q)}
}

// Allow charges all three if each has room.
func (l *TunedAllOfThree) Allow() bool {
	now := l.clock.orRead(clock.Scale(clock.Counter()))
	l.mu.Lock()
	fits := l.bucket.fits(now) && l.fixed.fits(now) && l.sliding.fits(now)
	if fits {
		l.bucket.charge(now)
		l.fixed.count++
		l.sliding.charge()
	}
	l.mu.Unlock()
	return fits
}
