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
	refused := script.Reply(sluice.Must(binary.Append(make([]byte, 5), binary.LittleEndian, []float64{1, 0, 1, 5e6, 5e6, 5e6})))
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
