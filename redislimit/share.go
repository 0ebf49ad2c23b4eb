package redislimit

import (
	"cmp"
	"math"
	"time"

	"github.com/sluice/sluice"
)

// shareOf returns one machine's share of a valid rule.
func shareOf(rule sluice.Rule, machines int) sluice.Rule {
	if machines == 1 {
		return rule
	}
	part := func(count int64) int64 { return max(count/int64(machines), 1) }

	// A bucket's rate is shared exactly, by a longer Per, if that makes a valid rule.
	bucket := func(limit int64, per time.Duration, build func(int64, time.Duration) sluice.Rule) sluice.Rule {
		if limit%int64(machines) != 0 && per <= math.MaxInt64/time.Duration(machines) {
			if slower := build(limit, per*time.Duration(machines)); sluice.Validate(slower) == nil {
				return slower
			}
		}
		return build(part(limit), per)
	}

	return mapLeaves(rule, func(leaf sluice.Rule) sluice.Rule {
		switch r := leaf.(type) {
		case sluice.TokenBucket:
			return bucket(r.Limit, r.Per, func(limit int64, per time.Duration) sluice.Rule {
				return sluice.TokenBucket{Limit: limit, Per: per, Burst: part(cmp.Or(r.Burst, r.Limit))}
			})
		case sluice.LeakyBucket:
			return bucket(r.Limit, r.Per, func(limit int64, per time.Duration) sluice.Rule {
				return sluice.LeakyBucket{Limit: limit, Per: per, Capacity: part(cmp.Or(r.Capacity, r.Limit))}
			})
		case sluice.FixedWindow:
			r.Limit = part(r.Limit)
			return r
		case sluice.SlidingWindow:
			r.Limit = part(r.Limit)
			return r
		case sluice.SlidingLog:
			r.Limit = part(r.Limit)
			return r
		case sluice.WeightedWindow:
			r.Limit = part(r.Limit)
			return r
		}
		return leaf
	})
}
