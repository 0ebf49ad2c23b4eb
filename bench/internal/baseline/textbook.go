package baseline

import (
	"sync"
	"time"
)

// TextbookTokenBucket keeps a float balance.
type TextbookTokenBucket struct {
	mu                  sync.Mutex
	rate, burst, tokens float64
	last                time.Time
}

// NewTextbookTokenBucket returns a full bucket.
func NewTextbookTokenBucket(q Quota) *TextbookTokenBucket {
	return &TextbookTokenBucket{rate: q.Rate(), burst: float64(q.Burst), tokens: float64(q.Burst), last: time.Now()}
}

// Allow takes a token if there is one.
func (l *TextbookTokenBucket) Allow() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.fits(time.Now()) {
		return false
	}
	l.tokens--
	return true
}

func (l *TextbookTokenBucket) fits(now time.Time) bool {
	l.tokens = min(l.burst, l.tokens+now.Sub(l.last).Seconds()*l.rate)
	l.last = now
	return l.tokens >= 1
}

// TextbookLeakyBucket keeps a float level.
type TextbookLeakyBucket struct {
	mu          sync.Mutex
	rate, level float64
	last        time.Time
}

// NewTextbookLeakyBucket returns an empty bucket.
func NewTextbookLeakyBucket(q Quota) *TextbookLeakyBucket {
	return &TextbookLeakyBucket{rate: q.Rate(), last: time.Now()}
}

// Allow passes a request that finds the bucket empty.
func (l *TextbookLeakyBucket) Allow() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	l.level = max(0, l.level-now.Sub(l.last).Seconds()*l.rate)
	l.last = now
	if l.level > 0 {
		return false
	}
	l.level++
	return true
}

// TextbookFixedWindow keeps a window's start and its count.
type TextbookFixedWindow struct {
	mu    sync.Mutex
	quota Quota
	start time.Time
	count int64
}

// NewTextbookFixedWindow returns an empty window.
func NewTextbookFixedWindow(q Quota) *TextbookFixedWindow {
	return &TextbookFixedWindow{quota: q, start: time.Now()}
}

// Allow counts a request if the window has room.
func (l *TextbookFixedWindow) Allow() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.fits(time.Now()) {
		return false
	}
	l.count++
	return true
}

func (l *TextbookFixedWindow) fits(now time.Time) bool {
	if now.Sub(l.start) >= l.quota.Per {
		l.start, l.count = now, 0
	}
	return l.count < l.quota.Limit
}

// TextbookSlidingWindow keeps a list of slots, and adds them up on each call.
type TextbookSlidingWindow struct {
	mu    sync.Mutex
	quota Quota
	width time.Duration
	slots []textbookSlot
}

type textbookSlot struct {
	start time.Time
	count int64
}

// NewTextbookSlidingWindow returns an empty window.
func NewTextbookSlidingWindow(q Quota) *TextbookSlidingWindow {
	return &TextbookSlidingWindow{quota: q, width: q.Per / time.Duration(q.Slots)}
}

// Allow counts a request if the live slots have room.
func (l *TextbookSlidingWindow) Allow() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	if !l.fits(now) {
		return false
	}
	l.charge(now)
	return true
}

func (l *TextbookSlidingWindow) fits(now time.Time) bool {
	for len(l.slots) > 0 && now.Sub(l.slots[0].start) >= l.quota.Per+l.width {
		l.slots = l.slots[1:]
	}
	var total int64
	for _, slot := range l.slots {
		total += slot.count
	}
	return total < l.quota.Limit
}

func (l *TextbookSlidingWindow) charge(now time.Time) {
	if len(l.slots) == 0 || now.Sub(l.slots[len(l.slots)-1].start) >= l.width {
		l.slots = append(l.slots, textbookSlot{start: now})
	}
	l.slots[len(l.slots)-1].count++
}

// TextbookSlidingLog keeps a list of times.
type TextbookSlidingLog struct {
	mu    sync.Mutex
	quota Quota
	times []time.Time
}

// NewTextbookSlidingLog returns an empty log.
func NewTextbookSlidingLog(q Quota) *TextbookSlidingLog {
	return &TextbookSlidingLog{quota: q}
}

// Allow logs a request if fewer than Limit are younger than Per.
func (l *TextbookSlidingLog) Allow() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	for len(l.times) > 0 && now.Sub(l.times[0]) >= l.quota.Per {
		l.times = l.times[1:]
	}
	if int64(len(l.times)) >= l.quota.Limit {
		return false
	}
	l.times = append(l.times, now)
	return true
}

// TextbookWeightedWindow keeps two counts, and multiplies the older by a float weight.
type TextbookWeightedWindow struct {
	mu                sync.Mutex
	quota             Quota
	start             time.Time
	previous, current float64
}

// NewTextbookWeightedWindow returns an empty window.
func NewTextbookWeightedWindow(q Quota) *TextbookWeightedWindow {
	return &TextbookWeightedWindow{quota: q, start: time.Now()}
}

// Allow counts a request if the estimate has room.
func (l *TextbookWeightedWindow) Allow() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	elapsed := time.Now().Sub(l.start) //nolint:staticcheck // tutorials write this, and not the faster time.Since
	for ; elapsed >= l.quota.Per; elapsed -= l.quota.Per {
		l.start, l.previous, l.current = l.start.Add(l.quota.Per), l.current, 0
	}
	toCome := 1 - float64(elapsed)/float64(l.quota.Per)
	if l.previous*toCome+l.current+1 > float64(l.quota.Limit) {
		return false
	}
	l.current++
	return true
}

// TextbookAllOfThree is a token bucket, a fixed window and a sliding window, with one lock and one reading of the clock.
type TextbookAllOfThree struct {
	mu      sync.Mutex
	bucket  *TextbookTokenBucket
	fixed   *TextbookFixedWindow
	sliding *TextbookSlidingWindow
}

// NewTextbookAllOfThree gives each of the three the same quota.
func NewTextbookAllOfThree(q Quota) *TextbookAllOfThree {
	return &TextbookAllOfThree{bucket: NewTextbookTokenBucket(q), fixed: NewTextbookFixedWindow(q), sliding: NewTextbookSlidingWindow(q)}
}

// Allow charges all three if each has room.
func (l *TextbookAllOfThree) Allow() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	if !l.bucket.fits(now) || !l.fixed.fits(now) || !l.sliding.fits(now) {
		return false
	}
	l.bucket.tokens--
	l.fixed.count++
	l.sliding.charge(now)
	return true
}
