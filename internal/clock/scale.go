package clock

// A linear function, called a line here, converts the cycle counter to time. Each line is valid for one
// millisecond. The first caller to find it expired calibrates a new one against the monotonic clock.
//
// Layout: a line is four words. It maps the counts in [count, count+length) to time + Δcount·slope.
//
// Invariant: a reading is within about 1 µs of the monotonic clock, while that keeps its speed. A jump of the counter out of the line's
// range forces a new calibration. A jump within the range makes readings wrong by at most the line's 1 ms.
//
// The words are a seqlock, with count as its sequence number. The writer sets count to noLine first and to
// its new value last. A reader loads count before and after the rest, so it never mixes two lines. There is
// no ABA, since count never repeats while the counter runs forward. If the calibrating goroutine is
// descheduled, the others read the monotonic clock.

import (
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/intmath"
)

const (
	lineSpan  = time.Millisecond
	slopeBits = 32
	noLine    = 1 << 63

	// The slope is lowered by this share, which is more than ntpd slews the monotonic clock. A line thus ends
	// behind that clock, and the step to the next one is forward. Chrony can slew by 8%: when it starts to, a
	// line ends up to 80 µs ahead, and time stands still until the monotonic clock has caught up.
	slopeMargin = 1024

	// Linux stops using the counter if it finds it unsteady. This is how often to check that it has not.
	safetyCheckPeriod = 10 * time.Second

	// A sample that took longer than this was interrupted, and is too imprecise to start a line from.
	maxSampleTime = lineSpan / slopeMargin / 2
)

type calibration struct {
	_                          [64]byte
	count, length, time, slope atomic.Uint64
	_                          [64]byte

	writing     atomic.Bool
	sampleTime  atomic.Int64
	sampleCount uint64        // guarded by writing
	sampleSlope uint64        // guarded by writing
	lineEnd     atomic.Int64  // the time at the end of the last line that was used up
	nextCheck   time.Duration // guarded by writing
	unsafe      atomic.Bool
}

var shared calibration

// Scale turns a reading of [Counter] into the default clock's time. If it cannot, call [Clock.Now].
// The two exist apart so that a hot path can inline both.
func Scale(count uint64) (now time.Duration, ok bool) { return shared.scale(count) }

func (c *calibration) scale(count uint64) (time.Duration, bool) {
	start := c.count.Load()
	count -= start
	return time.Duration(c.time.Load() + count*c.slope.Load()>>slopeBits), count < c.length.Load() && c.count.Load() == start
}

func recalibrate() time.Duration {
	return shared.recalibrate(Counter, func() time.Duration { return time.Since(processStart) }, kernelUsesCounter)
}

func (c *calibration) recalibrate(counter func() uint64, monotonic func() time.Duration, safe func() bool) time.Duration {
	if c.unsafe.Load() {
		return max(monotonic(), time.Duration(c.lineEnd.Load()))
	}
	before := counter()
	now := monotonic()
	after := counter()
	if now-time.Duration(c.sampleTime.Load()) >= lineSpan/2 && c.writing.CompareAndSwap(false, true) {
		if c.count.Load() != noLine && before-c.count.Load() >= c.length.Load() {
			c.lineEnd.Store(int64(c.time.Load() + c.length.Load()*c.slope.Load()>>slopeBits))
		}
		if now < c.nextCheck {
			c.startLine(before, after, now)
		} else if c.nextCheck = now + safetyCheckPeriod; !safe() {
			c.count.Store(noLine)
			c.unsafe.Store(true)
		}
		c.writing.Store(false)
	}
	// Prefer the line, if there is one by now, so that the next caller's reading is not earlier than this one.
	if scaled, ok := c.scale(after); ok {
		return scaled
	}
	return max(now, time.Duration(c.lineEnd.Load()))
}

// startLine starts a line at a sample, if the counter's speed since the last sample agrees with its speed
// before. So nothing sleeps to calibrate, and a counter that jumped is not trusted until its speed is steady.
func (c *calibration) startLine(before, after uint64, now time.Duration) {
	elapsed := now - time.Duration(c.sampleTime.Load())
	if elapsed < lineSpan/2 || before == c.sampleCount {
		return
	}
	slope := intmath.Floor(uint64(elapsed), 1<<slopeBits, before-c.sampleCount)
	steady := slope > 0 && max(slope, c.sampleSlope)-min(slope, c.sampleSlope) <= slope/slopeMargin
	if steady && intmath.Floor(after-before, slope, 1<<slopeBits) > uint64(maxSampleTime) {
		return
	}
	c.sampleTime.Store(int64(now))
	c.sampleCount, c.sampleSlope = before, slope
	c.count.Store(noLine)
	if !steady || now < time.Duration(c.lineEnd.Load()) {
		return
	}
	c.length.Store(uint64(lineSpan) << slopeBits / slope)
	c.time.Store(uint64(now))
	c.slope.Store(slope - slope/slopeMargin)
	c.count.Store(before)
}
