package replay

import (
	"cmp"
	"math"
	"time"

	"github.com/sluice/sluice"
)

// Six returns every algorithm at one limit, with each optional field left at its default.
func Six(limit int64, per time.Duration) []sluice.Rule {
	return []sluice.Rule{
		sluice.TokenBucket{Limit: limit, Per: per},
		sluice.LeakyBucket{Limit: limit, Per: per},
		sluice.FixedWindow{Limit: limit, Per: per},
		sluice.SlidingWindow{Limit: limit, Per: per},
		sluice.SlidingLog{Limit: limit, Per: per},
		sluice.WeightedWindow{Limit: limit, Per: per},
	}
}

// A member is what the replay needs to know of one rule that has a rate.
type member struct {
	limit    int64
	per      time.Duration
	capacity int64 // the most that can pass at one instant
	delays   bool
}

// members returns the parts of a valid rule that have a rate, and whether any part is Blocked.
func members(rule sluice.Rule) (found []member, blocked bool) {
	switch r := rule.(type) {
	case sluice.TokenBucket:
		return []member{{r.Limit, r.Per, cmp.Or(r.Burst, r.Limit), false}}, false
	case sluice.LeakyBucket:
		return []member{{r.Limit, r.Per, cmp.Or(r.Capacity, r.Limit), true}}, false
	case sluice.FixedWindow:
		return []member{{r.Limit, r.Per, r.Limit, false}}, false
	case sluice.SlidingWindow:
		return []member{{r.Limit, r.Per, r.Limit, false}}, false
	case sluice.SlidingLog:
		return []member{{r.Limit, r.Per, r.Limit, false}}, false
	case sluice.WeightedWindow:
		return []member{{r.Limit, r.Per, r.Limit, false}}, false
	case sluice.Blocked:
		return nil, true
	case sluice.All:
		for _, part := range r {
			more, stops := members(part)
			found, blocked = append(found, more...), blocked || stops
		}
	}
	return found, blocked
}

// Rate returns a rule's Limit and Per. For an All they are those of the member with the longest Per,
// and of those the lowest Limit. A rule with no rate has 0 a second.
func Rate(rule sluice.Rule) (limit int64, per time.Duration) {
	found, _ := members(rule)
	for _, m := range found {
		if m.per > per || m.per == per && m.limit < limit {
			limit, per = m.limit, m.per
		}
	}
	return limit, cmp.Or(per, time.Second)
}

// TooCoarse reports whether times rounded to resolution can change much of what the rule does: when
// one step of them is more than a tenth of a window, or of the time that a bucket takes to refill.
func TooCoarse(resolution time.Duration, rule sluice.Rule) bool {
	found, _ := members(rule)
	for _, m := range found {
		if 10*float64(resolution) > float64(m.per)*float64(m.capacity)/float64(m.limit) {
			return true
		}
	}
	return false
}

// cycle returns the least time after which all the members' windows line up again, or 0 if that is
// past the horizon.
func cycle(found []member) int64 {
	common := int64(1)
	for _, m := range found {
		divisor, rest := common, int64(m.per)
		for rest != 0 {
			divisor, rest = rest, divisor%rest
		}
		if common/divisor > math.MaxInt64/int64(m.per) {
			return 0
		}
		if common = common / divisor * int64(m.per); common > horizon {
			return 0
		}
	}
	return common
}
