package ruletext

import (
	"fmt"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/spec"
)

const (
	oneDay  = 24 * time.Hour
	oneWeek = 7 * oneDay
)

// Format returns the text of a rule that is in the table of kinds.
func Format(rule spec.Rule) string {
	s, _ := spec.AsWritten(rule)
	if s.Kind.Stateless() {
		return s.Kind.Name
	}
	text, option := s.Kind.Name+" "+rateText(s.Limit, s.Per), int64(s.Slots)
	if s.Kind.Bucket {
		option = s.Capacity
	}
	if option == 0 {
		return text
	}
	return fmt.Sprintf("%s %s=%d", text, s.Kind.Option, option)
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
