package sluice_test

import (
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/sluice/sluice"
)

// One-off keys split the shards and fill the cap, sweeps drop them and join the shards, and the rule keeps changing.
// The key under test regains nothing meanwhile.
func TestARegistryIsNeverOverAsItsTableChangesUnderParallelCalls(t *testing.T) {
	const limit = 300
	rules := parsedRules("token-bucket 1/720h burst=300", "sliding-window 300/8760h", "sliding-log 300/8760h", "blocked")
	for _, maxKeys := range []int{600, 100_000} {
		p := newProbe(t, registryType, rules[0], sluice.WithMaxKeys(maxKeys))
		var kept atomic.Int64
		var done atomic.Bool
		var disturbers, callers sync.WaitGroup
		disturbers.Go(func() {
			for i := range scaled(20_000) {
				key := strconv.Itoa(i)
				if i%4000 < 2000 {
					_, _ = p.Store.Take(t.Context(), key, 1) // A registry full of keys that are Blocked may have no room.
					p.on(strconv.Itoa(i - 700)).reset()
				} else if _, _ = p.Store.Peek(t.Context(), key, 1); i%1000 == 999 {
					p.clock.Advance(3 * time.Minute)
				}
			}
		})
		disturbers.Go(func() {
			for i := range scaled(400) {
				_ = p.SetRule(rules[i%len(rules)])
			}
		})
		for range 3 {
			callers.Go(func() {
				for !done.Load() {
					if d, receipt, _ := sluice.TakeWithReceipt(t.Context(), p.Store, p.key, 2); d.Allowed {
						kept.Add(1)
						p.settle(receipt, 1)
					}
				}
			})
		}
		disturbers.Wait()
		done.Store(true)
		callers.Wait()
		assert.Positive(t, kept.Load())
		assert.LessOrEqual(t, kept.Load(), int64(limit))
		assert.LessOrEqual(t, p.Stats().Keys, maxKeys)
		assert.Positive(t, p.Stats().DroppedIdle)
	}
}
