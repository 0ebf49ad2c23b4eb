package admit

import (
	"fmt"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/intmath"
	"github.com/sluice/sluice/internal/spec"
)

// maxInteger is the largest integer that a structured header can hold (RFC 9651).
const maxInteger = 999_999_999_999_999

// policy is the part of the quota headers that depends only on the rule.
type policy struct {
	rule         sluice.Rule
	text         string // "30/60s";q=30;w=60
	statusPrefix string // "30/60s";r=
	capacity     string // 30

	// resetRounding is added to the time of a reset before that is truncated to whole seconds.
	resetRounding time.Duration
}

// newPolicy returns nil for a rule that has no quota, such as Unlimited.
func newPolicy(rule sluice.Rule) *policy {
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
	p := &policy{
		rule:          rule,
		text:          fmt.Sprintf("%s;q=%d;w=%d", name, limit, seconds),
		statusPrefix:  name + remainingParam,
		capacity:      strconv.FormatInt(s.Capacity, 10),
		resetRounding: time.Second - 1,
	}
	if s.Kind.ResetsAtOnce && s.Per%time.Second == 0 {
		// The window ends on a whole second. The clock is read a little after the decision, so rounding
		// up would report the second after that.
		p.resetRounding = time.Second / 2
	}
	return p
}

// policyCache is a FIFO cache of policies. Formatting one takes about as long as the rest of the
// middleware, and most servers have only a few rules.
type policyCache struct {
	entries [16]atomic.Pointer[policy]
	added   atomic.Uint32
}

func (c *policyCache) get(rule sluice.Rule) *policy {
	for i := range c.entries {
		if p := c.entries[i].Load(); p != nil && p.rule == rule {
			return p
		}
	}
	p := newPolicy(rule)
	if p != nil {
		c.entries[(c.added.Add(1)-1)%uint32(len(c.entries))].Store(p)
	}
	return p
}
