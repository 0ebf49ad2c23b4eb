package redislimit

import (
	"encoding/binary"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/redislimit/internal/script"
)

func TestATableIsBoundedAndKeepsWhatIsLive(t *testing.T) {
	tab := newTable[int]()
	add := func(id string, now time.Duration) *int { return tab.getOrAdd(id, now, now+time.Second) }
	*add("first", 0) = 7
	for i := range 10 * tableSets * tableWays {
		add(strconv.Itoa(i), 0)
	}
	held := 0
	for range tab.values {
		held++
	}
	assert.Equal(t, tableSets*tableWays, held)
	first, _ := tab.get("first")
	assert.Equal(t, 7, *first)
	assert.Nil(t, add("late", time.Second-1))
	assert.NotNil(t, add("late", time.Second))
}

func TestARefusalInFlightDuringARefundIsNotUsed(t *testing.T) {
	rule := sluice.Must(script.Compile(sluice.FixedWindow{Limit: 1, Per: time.Hour}, 0))
	c := &call{Request: script.Request{Verb: script.Take, N: 1}, rule: rule, id: "k"}
	refused := script.Reply(sluice.Must(binary.Append([]byte{0}, binary.LittleEndian, []float64{1, 0, 1, 5e6, 5e6})))
	for _, refunded := range []bool{false, true} {
		cache := newRefusalCache()
		miss, _ := cache.lookup(c, 0, new(sluice.Decision))
		if refunded {
			cache.invalidate("k")
		}
		cache.add(c, miss, refused, 0, 0)
		_, hit := cache.lookup(c, 0, new(sluice.Decision))
		assert.Equal(t, !refunded, hit)
	}
}

func TestNoUnitOfALeaseIsBothSpentAndGivenBack(t *testing.T) {
	const granted = 20_000
	for round := range int64(40) {
		var l lease
		l.left.Store(granted)
		var spent, returned atomic.Int64
		var spenders sync.WaitGroup
		for n := int64(1); n <= 4; n++ {
			spenders.Go(func() {
				for i := 0; ; i++ {
					left, ok := l.spend(n)
					if !ok || left < round*granted/40 {
						unspent, _ := l.close()
						returned.Add(unspent)
					}
					if !ok {
						return
					}
					if i%3 != 0 || !l.putBack(n) {
						spent.Add(n)
					}
				}
			})
		}
		spenders.Wait()
		require.EqualValues(t, granted, spent.Load()+returned.Load())
	}
}

func TestShares(t *testing.T) {
	for rule, want := range map[string]string{
		"token-bucket 100/s":                   "token-bucket 25/s burst=25",
		"token-bucket 10/s burst=3":            "token-bucket 10/4s burst=1",
		"leaky-bucket 1/s capacity=100":        "leaky-bucket 1/4s capacity=25",
		"token-bucket 1/87600h":                "token-bucket 1/87600h burst=1",
		"fixed-window 10/m; sliding-log 3/s":   "fixed-window 2/m; sliding-log 1/s",
		"sliding-window 80/m slots=6; blocked": "sliding-window 20/m slots=6; blocked",
		"weighted-window 100/m":                "weighted-window 25/m",
	} {
		assert.Equal(t, sluice.Must(sluice.ParseRule(want)), shareOf(sluice.Must(sluice.ParseRule(rule)), 4))
	}
}
