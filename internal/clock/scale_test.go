package clock

import (
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// machine is a CPU whose counter can jump and change speed, and whose every read takes a little time.
type machine struct {
	calibration
	now       time.Duration
	count     float64
	gigahertz float64
	slowReads int
	demoted   bool // Linux has stopped using the counter
}

func (m *machine) pass(d time.Duration) {
	m.now += d
	m.count += float64(d) * m.gigahertz
}

func (m *machine) counter() uint64 {
	m.pass(10)
	return uint64(m.count)
}

func (m *machine) read() time.Duration {
	if now, ok := m.scale(m.counter()); ok {
		return now
	}
	m.slowReads++
	return m.recalibrate(m.counter, func() time.Duration { m.pass(30); return m.now }, func() bool { return !m.demoted })
}

// run reads the clock for a span, and returns its worst error and its longest step back.
func (m *machine) run(span time.Duration) (off, back time.Duration) {
	random := rand.New(rand.NewPCG(uint64(m.now), 1))
	for end, last := m.now+span, time.Duration(0); m.now < end; m.pass(time.Duration(random.IntN(3000))) {
		now := m.read()
		off, back, last = max(off, (now-m.now).Abs()), max(back, last-now), now
	}
	return off, back
}

func newMachine(gigahertz float64) *machine { return &machine{count: 1e12, gigahertz: gigahertz} }

func TestTheLineStaysWithTheMonotonicClock(t *testing.T) {
	for _, gigahertz := range []float64{0.025, 1, 2.445, 5.7} {
		m := newMachine(gigahertz)
		m.run(5 * time.Millisecond)
		m.slowReads = 0
		// The most that NTP slews, one way and then the other.
		for _, slew := range []float64{1, 1.0005, 1, 0.9995} {
			m.gigahertz = gigahertz * slew
			off, back := m.run(25 * time.Millisecond)
			assert.Less(t, off, 2*time.Microsecond)
			assert.Zero(t, back)
		}
		assert.Less(t, m.slowReads, 1500, "about once a millisecond, of 66,000 reads")
	}
}

func TestTheClockRecoversAfterTheCounterJumps(t *testing.T) {
	for _, jump := range []time.Duration{300, 400 * time.Microsecond, 3 * time.Millisecond, 100 * time.Second} {
		for _, direction := range []float64{1, -1} {
			m := newMachine(2.445)
			m.run(5*time.Millisecond + 450*time.Microsecond)
			m.count += direction * float64(jump) * m.gigahertz
			off, _ := m.run(4 * time.Millisecond)
			require.LessOrEqual(t, off, lineSpan)

			m.slowReads = 0
			off, back := m.run(10 * time.Millisecond)
			assert.Less(t, off, 2*time.Microsecond)
			assert.Zero(t, back)
			assert.Less(t, m.slowReads, 20)
		}
	}
}

func TestTheClockRecoversOnAMachineOfAnotherSpeed(t *testing.T) {
	for _, gigahertz := range []float64{1.2, 4.8, 0} {
		m := newMachine(2.4)
		m.run(5 * time.Millisecond)
		m.gigahertz, m.count = gigahertz, 5e9
		m.run(5 * time.Millisecond)
		off, _ := m.run(10 * time.Millisecond)
		assert.Less(t, off, 2*time.Microsecond)
	}
}

func TestTheClockWorksWhileTheCalibratingGoroutineIsDescheduled(t *testing.T) {
	m := newMachine(2.445)
	m.run(5 * time.Millisecond)
	m.writing.Store(true)
	m.calibration.count.Store(noLine)
	off, back := m.run(5 * time.Millisecond)
	assert.Less(t, off, time.Microsecond)
	assert.Zero(t, back)
}

func TestTheDefaultClockLiesBetweenTwoMonotonicReadings(t *testing.T) {
	c := New(nil)
	for range 200_000 {
		before, now, after := time.Since(processStart), c.Ordered(), time.Since(processStart)
		if now < before-lineSpan || now > after+lineSpan {
			require.Fail(t, "the clock is off", "%v is not within %v to %v", now, before, after)
		}
	}

	// The wall clock may be adjusted meanwhile, so the margin is wide.
	before, now, after := time.Now(), c.Origin().Add(c.Now()), time.Now()
	assert.WithinRange(t, now, before.Add(-time.Minute), after.Add(time.Minute))
}

func TestABubbleHasItsOwnTime(t *testing.T) {
	require.False(t, InBubble())
	synctest.Test(t, func(t *testing.T) {
		c := New(nil)
		time.Sleep(time.Hour)
		assert.Equal(t, time.Hour, c.Now())
	})
}

func TestTimeNeverGoesBackWhenChronySlewsAtItsFastest(t *testing.T) {
	m := newMachine(3)
	m.run(5 * time.Millisecond)
	for _, slew := range []float64{1.083, 1, 0.917, 1, 1.083, 0.917, 1.083} {
		last := m.read()
		m.gigahertz = 3 * slew
		require.GreaterOrEqual(t, m.read(), last)
		off, back := m.run(10300 * time.Microsecond)
		assert.Less(t, off, 200*time.Microsecond, "slew %v", slew)
		assert.Zero(t, back, "slew %v", slew)
	}
}

func TestTheCounterIsGivenUpOnceLinuxStopsUsingIt(t *testing.T) {
	m := newMachine(3)
	m.run(5 * time.Millisecond)
	m.demoted = true
	m.pass(safetyCheckPeriod)
	_, back := m.run(5 * time.Millisecond)
	assert.Zero(t, back)
	m.gigahertz = 1
	off, _ := m.run(5 * time.Millisecond)
	assert.Zero(t, off, "every reading is the monotonic clock's")
}
