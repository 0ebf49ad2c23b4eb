package redislimit

import (
	"math"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/spec"
)

// shareOf returns one machine's share of a valid rule.
func shareOf(rule sluice.Rule, machines int64) sluice.Rule {
	if machines == 1 {
		return rule
	}
	return spec.MapMembers[sluice.All](rule, func(member sluice.Rule) sluice.Rule {
		whole, _ := spec.AsWritten(member)
		share := whole
		share.Limit, share.Capacity = max(whole.Limit/machines, 1), max(whole.WithDefaults().Capacity/machines, 1)

		// A bucket's rate is shared exactly, by a longer Per, if that makes a valid rule.
		if whole.Kind.Bucket && whole.Limit%machines != 0 && whole.Per <= math.MaxInt64/time.Duration(machines) {
			exact := share
			exact.Limit, exact.Per = whole.Limit, whole.Per*time.Duration(machines)
			if sluice.Validate(exact.Rule().(sluice.Rule)) == nil {
				share = exact
			}
		}
		return share.Rule().(sluice.Rule)
	})
}
