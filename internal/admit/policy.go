package admit

import (
	"fmt"
	"strconv"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/intmath"
	"github.com/sluice/sluice/internal/spec"
)

// maxInteger is the largest integer that a structured header can hold (RFC 9651).
const maxInteger = 999_999_999_999_999

// policy is the part of the quota headers that depends only on the rule.
type policy struct {
	reporter     *reporter
	rule         sluice.Rule
	text         string // "30/60s";q=30;w=60
	statusPrefix string // "30/60s";r=
	limitText    string // 30
	capacity     int64

	// unusable is the part of a queue's Capacity that lies beyond the longest delay. It is not reported as
	// remaining, because a request for it would be refused.
	unusable int64

	// resetRounding is added to the time of a reset before that is truncated to whole seconds.
	resetRounding time.Duration
}

// newPolicy returns nil for a rule that has no quota, such as Unlimited.
func (r *reporter) newPolicy(rule sluice.Rule) *policy {
	s, ok := spec.Of(rule)
	if ok && s.Blocks() {
		s.Per = time.Second // reported as 0 a second
	}
	if s.Per <= 0 || s.Limit < 0 {
		return nil
	}
	// The period is rounded up to whole seconds, and the limit is scaled to match. The limit is rounded
	// down, so that a client that keeps to it also keeps to the rule.
	seconds := RoundUp(s.Per, time.Second)
	limit := min(intmath.Floor(uint64(s.Limit), uint64(seconds)*uint64(time.Second), uint64(s.Per)), maxInteger)
	name := fmt.Sprintf(`"%d/%ds"`, limit, seconds)
	usable := s.Capacity
	if s.Kind.Delays {
		usable = int64(min(intmath.Floor(uint64(r.maxDelay), uint64(s.Limit), uint64(s.Per)), uint64(usable-1))) + 1
	}
	p := &policy{
		reporter:      r,
		unusable:      s.Capacity - usable,
		rule:          rule,
		text:          fmt.Sprintf("%s;q=%d;w=%d", name, limit, seconds),
		statusPrefix:  name + ";r=",
		capacity:      s.Capacity,
		limitText:     strconv.FormatInt(usable, 10),
		resetRounding: time.Second - 1,
	}
	if s.Kind.ResetsAtOnce && s.Per%time.Second == 0 {
		// The window ends on a whole second. The clock is read a little after the decision, so rounding
		// up would report the second after that.
		p.resetRounding = time.Second / 2
	}
	return p
}

// policyOf returns the policy of rule, or nil if there is nothing to report.
func (r *reporter) policyOf(rule sluice.Rule) *policy {
	if r.families == 0 {
		return nil
	}
	for i := range r.policies {
		if p := r.policies[i].Load(); p != nil && p.rule == rule {
			return p
		}
	}
	p := r.newPolicy(rule)
	if p != nil {
		r.policies[(r.added.Add(1)-1)%uint32(len(r.policies))].Store(p)
	}
	return p
}

// RoundUp returns d in whole units, rounded up so that a client who waits that long is never early.
func RoundUp(d, unit time.Duration) int64 {
	if d <= 0 {
		return 0
	}
	return int64((d-1)/unit) + 1
}
