package sluice

import (
	"fmt"
	"strings"
	"time"
)

const (
	oneDay  = 24 * time.Hour
	oneWeek = 7 * oneDay

	// maxTextDepth keeps the text of an All that contains itself finite.
	maxTextDepth = 16
)

// String returns text such as "token-bucket 100/s burst=200".
func (r TokenBucket) String() string {
	return "token-bucket " + rateText(r.Limit, r.Per) + optionText("burst", r.Burst)
}

// String returns text such as "leaky-bucket 1/2s capacity=100".
func (r LeakyBucket) String() string {
	return "leaky-bucket " + rateText(r.Limit, r.Per) + optionText("capacity", r.Capacity)
}

// String returns text such as "fixed-window 5000/h".
func (r FixedWindow) String() string { return "fixed-window " + rateText(r.Limit, r.Per) }

// String returns text such as "sliding-window 100/m slots=60".
func (r SlidingWindow) String() string {
	return "sliding-window " + rateText(r.Limit, r.Per) + optionText("slots", int64(r.Slots))
}

// String returns text such as "sliding-log 5/15m".
func (r SlidingLog) String() string { return "sliding-log " + rateText(r.Limit, r.Per) }

// String returns text such as "weighted-window 100/m".
func (r WeightedWindow) String() string { return "weighted-window " + rateText(r.Limit, r.Per) }

// String returns "unlimited".
func (Unlimited) String() string { return "unlimited" }

// String returns "blocked".
func (Blocked) String() string { return "blocked" }

// String joins the members with "; ". An All of one member, or inside another, is in parentheses.
func (r All) String() string {
	var text strings.Builder
	r.writeText(&text, 0)
	return text.String()
}

func (r All) writeText(text *strings.Builder, depth int) {
	if depth > 0 || len(r) < 2 {
		text.WriteByte('(')
		defer text.WriteByte(')')
	}
	for i, member := range r {
		if i > 0 {
			text.WriteString("; ")
		}
		if depth > maxTextDepth || text.Len() > maxRuleText {
			text.WriteString("...")
			return
		}
		if nested, ok := member.(All); ok {
			nested.writeText(text, depth+1)
		} else {
			fmt.Fprint(text, member) // prints a nil member, where calling String would panic
		}
	}
}

func optionText(name string, value int64) string {
	if value == 0 {
		return ""
	}
	return fmt.Sprintf(" %s=%d", name, value)
}

func rateText(limit int64, per time.Duration) string {
	return fmt.Sprintf("%d/%s", limit, periodText(per))
}

func periodText(per time.Duration) string {
	switch {
	case per == oneWeek:
		return "week"
	case per == oneDay:
		return "day"
	case per > 0 && per%oneDay == 0:
		return fmt.Sprintf("%ddays", per/oneDay)
	}
	text := strings.NewReplacer("h0m0s", "h", "m0s", "m", "µ", "u").Replace(per.String())
	switch per {
	case time.Hour, time.Minute, time.Second, time.Millisecond, time.Microsecond, time.Nanosecond:
		return strings.TrimPrefix(text, "1")
	}
	return text
}
