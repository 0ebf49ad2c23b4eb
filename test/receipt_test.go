package sluice_test

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
)

// receipt takes n units, which must be allowed.
func (p *probe) receipt(n int64) sluice.Receipt {
	d, receipt, err := sluice.TakeWithReceipt(context.Background(), p.Store, p.key, n)
	p.check(err)
	assert.True(p.t, d.Allowed)
	return receipt
}

func (p *probe) settle(receipt sluice.Receipt, cost int64) {
	p.check(receipt.Settle(context.Background(), cost))
}

func (p *probe) remaining() int64 { return p.peek(0).Remaining }

// probeReceiptStores is probeStores without the Limiter, which has Reserve instead of receipts.
func probeReceiptStores(t *testing.T, rules []sluice.Rule, test func(t *testing.T, p *probe)) {
	t.Helper()
	forTypes(t, typesWithKeys, rules, func(t *testing.T, typ storeType, rule sluice.Rule) { test(t, newProbe(t, typ, rule)) })
}

// Each call outlasts its own charge, so it has nothing left to give back.
func TestSlowCallsThatOverlapSettleNoMoreThanTheLimit(t *testing.T) {
	probeReceiptStores(t, eachKindAndAll(10_000, time.Minute), func(t *testing.T, p *probe) {
		var slow []sluice.Receipt
		for range 4 {
			slow = append(slow, p.receipt(10_000))
			p.clock.Advance(2 * time.Minute)
		}
		passed := p.passes(10_001)
		for _, receipt := range slow {
			p.settle(receipt, 100)
			passed += p.passes(10_000)
		}
		assert.Equal(t, 10_000, passed)
	})
}

func TestSettleGivesBackWhatItsOwnChargeStillHolds(t *testing.T) {
	// 600 are taken at 59 s and 300 at 61 s. At 62 s the first turns out to cost 100.
	for text, want := range map[string]int64{
		"fixed-window 1000/m":                        700, // the first charge was in the window before
		"sliding-window 1000/m":                      600,
		"sliding-log 1000/m":                         600,
		"weighted-window 1000/m":                     603, // 58/60 of the 100 count
		"token-bucket 1000/m":                        650, // 50 have been regained
		"token-bucket 100/s burst=1000":              700, // only 300 of the 600 are still held
		"leaky-bucket 1000/m":                        150, // the second request is queued behind the first
		"fixed-window 2000/h; sliding-window 1000/m": 600,
	} {
		probeReceiptStores(t, parsedRules(text), func(t *testing.T, p *probe) {
			first := p.at(59 * time.Second).receipt(600)
			p.at(61 * time.Second).receipt(300)
			p.at(62*time.Second).settle(first, 100)
			assert.Equal(t, want, p.remaining())
		})
	}
}

func TestSettleTakesNothingFromALaterWindow(t *testing.T) {
	probeReceiptStores(t, parsedRules("fixed-window 1000/m"), func(t *testing.T, p *probe) {
		first := p.at(59 * time.Second).receipt(600)
		p.at(61 * time.Second).receipt(900)
		p.at(62*time.Second).settle(first, 100)
		assert.EqualValues(t, 100, p.remaining())
	})
}

func TestSettleMakesTheChargeItsCostAfterTheContextHasEnded(t *testing.T) {
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	for _, cost := range []int64{0, 3, 4, 9} {
		probeStores(t, eachKindAndAll(10, time.Hour), func(t *testing.T, p *probe) {
			receipt := p.receipt(4)
			require.ErrorContains(t, receipt.Settle(ended, -1), "at least 0")
			require.NoError(t, receipt.Settle(ended, cost))
			assert.Equal(t, 10-cost, p.remaining())
		})
	}
}

func TestARefusalHasAZeroReceipt(t *testing.T) {
	probeStores(t, eachKindAndAll(10, time.Hour), func(t *testing.T, p *probe) {
		p.take(8)
		d, receipt, err := sluice.TakeWithReceipt(t.Context(), p.Store, p.key, 3)
		require.NoError(t, err)
		assert.False(t, d.Allowed)
		p.settle(receipt, 0)
		p.settle(receipt, 5)
		assert.EqualValues(t, 2, p.remaining())
	})
}

func TestAReceiptGivesBackNothingAfterAResetOrAChangeOfRule(t *testing.T) {
	probeReceiptStores(t, eachKindAndAll(10, time.Hour), func(t *testing.T, p *probe) {
		receipt, othersReceipt := p.receipt(4), p.on("other").receipt(4)
		p.reset()
		p.take(4)
		p.settle(receipt, 0)
		p.settle(othersReceipt, 0)
		assert.EqualValues(t, 6, p.remaining())
		assert.EqualValues(t, 10, p.on("other").remaining())
	})
	forTypes(t, typesWithKeys, eachKindAndAll(10, time.Hour), func(t *testing.T, typ storeType, rule sluice.Rule) {
		p := newProbe(t, typ, rule)
		receipt := p.receipt(4)
		require.NoError(t, p.SetRule(daily(20)))
		require.NoError(t, p.SetRule(rule))
		p.settle(receipt, 0)
		assert.EqualValues(t, 6, p.remaining())
	})
}

func TestAReceiptFollowsItsKeyAsTheTableGrows(t *testing.T) {
	probeReceiptStores(t, eachKindAndAll(10, time.Hour), func(t *testing.T, p *probe) {
		receipt := p.receipt(4)
		p.at(time.Minute)
		for i := range 2000 {
			p.on(strconv.Itoa(i)).take(1)
		}
		p.settle(receipt, 1)
		assert.EqualValues(t, 9, p.remaining())
	})
}

func TestTakeWithReceiptAllocatesNothing(t *testing.T) {
	forTypes(t, typesWithKeys, eachKindAndAll(10_000, time.Hour), func(t *testing.T, typ storeType, rule sluice.Rule) {
		p := newProbe(t, typ, rule)
		assert.Zero(t, testing.AllocsPerRun(100, func() {
			_, receipt, err := sluice.TakeWithReceipt(context.Background(), p.Store, p.key, 2)
			p.check(err)
			p.settle(receipt, 1)
		}))
		assert.EqualValues(t, 10_000-101, p.remaining())
	})
}

// The manual's recipe for LLM tokens quotes these figures.
func TestAWindowServesOverlappingCallsWithHighEstimatesThatABucketRefuses(t *testing.T) {
	served := func(rule sluice.Rule) (count int) {
		now := time.Date(2027, 1, 1, 0, 0, 0, 0, time.UTC)
		store := sluice.AsStore(sluice.Must(sluice.NewKeyed[string](rule, sluice.WithClock(func() time.Time { return now }))))
		var running [5]sluice.Receipt // each call takes 5 s
		for second := range 600 {
			now = now.Add(time.Second)
			require.NoError(t, running[second%5].Settle(t.Context(), 500))
			d, receipt, err := sluice.TakeWithReceipt(t.Context(), store, "k", 4000)
			require.NoError(t, err)
			if running[second%5] = receipt; d.Allowed {
				count++
			}
		}
		return count
	}
	assert.Equal(t, 600, served(sluice.SlidingWindow{Limit: 90_000, Per: time.Minute}))
	assert.Less(t, served(sluice.TokenBucket{Limit: 90_000, Per: time.Minute}), 300)
}
