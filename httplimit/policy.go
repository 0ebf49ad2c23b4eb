package httplimit

import (
	"math"
	"math/bits"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/admit"
)

// quota is what a client is told of a rule.
type quota struct {
	limit    int64
	per      time.Duration
	capacity int64 // the most that can remain
}

// quotaOf reports false for a rule with no quota to tell of.
func quotaOf(rule sluice.Rule) (quota, bool) {
	var q quota
	switch r := rule.(type) {
	case sluice.TokenBucket:
		q = quota{r.Limit, r.Per, r.Burst}
	case sluice.LeakyBucket:
		q = quota{r.Limit, r.Per, r.Capacity}
	case sluice.FixedWindow:
		q = quota{limit: r.Limit, per: r.Per}
	case sluice.SlidingWindow:
		q = quota{limit: r.Limit, per: r.Per}
	case sluice.SlidingLog:
		q = quota{limit: r.Limit, per: r.Per}
	case sluice.WeightedWindow:
		q = quota{limit: r.Limit, per: r.Per}
	case sluice.Blocked:
		q = quota{per: time.Second}
	}
	if q.capacity == 0 {
		q.capacity = q.limit
	}
	return q, q.per > 0 && q.limit >= 0
}

// inWholeSeconds stretches the period to whole seconds, and the limit with it. The limit is rounded
// down, so a client that keeps to it keeps to the rule.
func (q quota) inWholeSeconds() (limit, seconds int64) {
	seconds = admit.RoundUp(q.per, time.Second)
	hi, lo := bits.Mul64(uint64(q.limit), uint64(seconds)*uint64(time.Second))
	if hi >= uint64(q.per) {
		return math.MaxInt64, seconds
	}
	scaled, _ := bits.Div64(hi, lo, uint64(q.per))
	return int64(min(scaled, math.MaxInt64)), seconds
}

// policy is the header text that depends only on the quota.
type policy struct {
	quota quota

	policyField, statusPrefix, capacityField string
}

const policyCacheBits = 8

// policyCache holds the policies last seen, so that a request formats only its own numbers. It is
// bounded however many rules a Registry has: a collision costs one more formatting.
type policyCache [1 << policyCacheBits]atomic.Pointer[policy]

func (c *policyCache) get(q quota) *policy {
	const golden = 0x9E3779B97F4A7C15 // Fibonacci hashing spreads round numbers well
	hash := ((uint64(q.limit)*golden+uint64(q.per))*golden + uint64(q.capacity)) * golden
	slot := &c[hash>>(64-policyCacheBits)]
	p := slot.Load()
	if p == nil || p.quota != q {
		p = newPolicy(q)
		slot.Store(p)
	}
	return p
}
