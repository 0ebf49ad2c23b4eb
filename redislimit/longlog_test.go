package redislimit_test

import (
	"encoding/binary"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/conformance"
	"github.com/sluice/sluice/internal/testkit/redistest"
	"github.com/sluice/sluice/redislimit"
)

// longLog is a key whose log is filled directly, with one charge in each millisecond.
type longLog struct {
	*redislimit.Limiter
	t      *testing.T
	server *redistest.Server
	clock  *conformance.Clock
	meter  *meter
}

func newLongLog(t *testing.T, rule sluice.SlidingLog) *longLog {
	t.Helper()
	server := redistest.Start(t)
	clock, option := stoppedClock()
	m := &meter{Client: redislimit.Valkey(newClient(t, server))}
	c := sluice.Must(redislimit.NewConnection(m, strict(option, redislimit.WithoutRefusalMemory())...))
	defer func() { require.NoError(t, c.Close()) }()
	l := sluice.Must(c.New("test", rule))
	t.Cleanup(func() { require.NoError(t, l.Close()) })
	return &longLog{l, t, server, clock, m}
}

// fill appends charges to the stored value, which must end with its last entry.
func (l *longLog) fill(charges int) {
	const seenAt, lastAt, spaceAt, entriesAt = 35, 55, 59, 63
	value := []byte(l.server.Text("GET", storedKey))
	last := int(binary.LittleEndian.Uint32(value[lastAt:]))
	value = value[:entriesAt+16*last]
	total := math.Float64frombits(binary.LittleEndian.Uint64(value[len(value)-8:]))
	per := l.Rule().(sluice.SlidingLog).Per
	for i := range charges {
		expires := l.clock.Advance(ms).Add(per)
		value = sluice.Must(binary.Append(value, binary.LittleEndian, [2]float64{float64(expires.UnixMicro()), total + float64(i+1)}))
	}
	binary.LittleEndian.PutUint64(value[seenAt:], math.Float64bits(float64(l.clock.Now().UnixMicro())))
	binary.LittleEndian.PutUint32(value[lastAt:], uint32(last+charges))
	binary.LittleEndian.PutUint32(value[spaceAt:], uint32(last+charges))
	l.server.Do("SET", storedKey, string(value), "EX", "3600")
}

func (l *longLog) take(n int64) sluice.Receipt {
	l.t.Helper()
	l.clock.Advance(ms)
	d, receipt, err := l.TakeWithReceipt(l.t.Context(), "k", n)
	require.NoError(l.t, err)
	require.True(l.t, d.Allowed)
	return receipt
}

// A log of 100,000 charges takes 1.6 MB.
func TestNoCallCostsInProportionToTheLog(t *testing.T) {
	rule := sluice.SlidingLog{Limit: 200_000, Per: time.Hour}
	l := newLongLog(t, rule)
	l.take(1)
	l.fill(100)
	oldest := l.take(7)
	l.fill(50_000)
	middle := l.take(5)
	l.fill(50_000)
	newest := l.take(3)
	l.take(1)

	used := int64(100_100 + 1 + 7 + 5 + 3 + 1)
	for name, receipt := range map[string]struct {
		sluice.Receipt
		n int64
	}{"oldest": {oldest, 7}, "middle": {middle, 5}, "newest": {newest, 3}} {
		require.NoError(t, receipt.Settle(t.Context(), 0))
		used -= receipt.n
		assert.Equal(t, rule.Limit-used, peek(t, l, "k", 1).Remaining, name)
	}
	for _, limit := range []int64{150_000, 200_000} {
		require.NoError(t, l.SetRule(sluice.SlidingLog{Limit: limit, Per: rule.Per}))
		l.take(1)
		used++
		assert.Equal(t, limit-used, peek(t, l, "k", 1).Remaining)
	}
	before := peek(t, l, "k", 150_000).RetryAfter
	require.NoError(t, l.SetRule(sluice.SlidingLog{Limit: rule.Limit, Per: 2 * rule.Per}))
	l.take(1)
	d := peek(t, l, "k", 150_000)
	assert.Equal(t, rule.Limit-used-1, d.Remaining)
	assert.GreaterOrEqual(t, d.RetryAfter, before+rule.Per-ms, "a charge may be dated late, and never early")
	assert.Less(t, d.RetryAfter, before+rule.Per+250*ms)

	assert.Less(t, l.meter.most.Load(), int64(100_000), "bytes that one call read and wrote")
}

func TestALongLogIsCompactedInParts(t *testing.T) {
	const charges = 30_000
	rule := sluice.SlidingLog{Limit: charges + 10, Per: charges * ms}
	l := newLongLog(t, rule)
	l.take(1)
	l.fill(5 * charges / 2)
	length := l.server.Int("STRLEN", storedKey)
	for i := range 200 {
		if receipt := l.take(2); i%3 == 0 {
			require.NoError(t, receipt.Settle(t.Context(), 1))
		} else {
			require.NoError(t, l.Refund(t.Context(), "k", 1))
		}
	}
	for n := int64(11); n < charges; n += 997 {
		require.Equal(t, time.Duration(n-10)*ms, peek(t, l, "k", n).RetryAfter)
	}
	assert.Less(t, l.server.Int("STRLEN", storedKey), length+20*16, "later charges took the space of expired ones")
	assert.Less(t, l.meter.most.Load(), int64(100_000), "bytes that one call read and wrote")
}
