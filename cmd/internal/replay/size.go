package replay

import (
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/sliding"
)

// BytesPerKey returns the size of one key's slot in a Keyed under a valid rule: its hash and its
// state. The table's spare slots come on top.
func BytesPerKey(rule sluice.Rule) int { return 8 * (1 + stateWords(rule)) }

func stateWords(rule sluice.Rule) (words int) {
	origin := time.Unix(0, 0)
	switch r := rule.(type) {
	case sluice.TokenBucket, sluice.LeakyBucket, sluice.FixedWindow, sluice.Unlimited, sluice.Blocked:
		return 1
	case sluice.SlidingWindow:
		return sluice.Must(sliding.NewWindow(r.Limit, r.Per, r.Slots, origin)).Words()
	case sluice.SlidingLog:
		return sluice.Must(sliding.NewLog(r.Limit, r.Per)).Words()
	case sluice.WeightedWindow:
		return sluice.Must(sliding.NewWeighted(r.Limit, r.Per, origin)).Words()
	case sluice.All:
		for _, part := range r {
			words += stateWords(part)
		}
	}
	return words
}
