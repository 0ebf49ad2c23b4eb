package replay

import (
	"math"
	"sort"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/cmd/internal/arrivals"
)

// Suggestion is the lowest limit of one algorithm at which enough clients have no request refused.
type Suggestion struct {
	// Rule has that limit. If Found is false no valid limit is enough, and Rule has the highest valid one.
	Rule      sluice.Rule
	Found     bool
	Untouched int // clients with no request refused
}

// Suggest returns, for each of [EveryAlgorithm], the lowest limit for each per at which at least the given
// share of clients have no request refused.
func Suggest(table *arrivals.Table, per time.Duration, share float64) ([]Suggestion, error) {
	if err := checkSpan(table); err != nil {
		return nil, err
	}
	for _, rule := range EveryAlgorithm(1, per) {
		if err := sluice.Validate(rule); err != nil {
			return nil, err
		}
	}
	// 0.07 × 100 is a little over 7 in floating point, and must not ask for an eighth client.
	wanted := int(math.Ceil(share * float64(table.Clients()) * (1 - 1e-12)))
	kinds := algorithms()
	found := make([]Suggestion, len(kinds))
	inParallel(len(found), func(i int) {
		found[i] = search(table, wanted, func(limit int64) sluice.Rule { return ruleOf(kinds[i], limit, per) })
	})
	return found, nil
}

// search doubles the limit and then bisects. A client with no refusal at one limit has none at any higher
// one, so each step decides some clients for all later steps, and only the rest are replayed.
func search(table *arrivals.Table, wanted int, ruleAt func(limit int64) sluice.Rule) Suggestion {
	highest := int64(sort.Search(max(1, table.Requests()), func(i int) bool { return sluice.Validate(ruleAt(int64(i)+1)) != nil }))
	undecided := make([]uint32, table.Clients()) // the clients with a refusal at low, and none at high
	for c := range undecided {
		undecided[c] = uint32(c) //nolint:gosec // at most arrivals.MaxRequests
	}
	var low, high int64 // too low, and enough; high is 0 until a limit has been enough
	decided := 0        // the number of clients with no refusal at low
	for low < highest && high != low+1 {
		limit := (low + high) / 2
		if high == 0 {
			limit = min(max(1, 2*low), highest)
		}
		limiter := sluice.Must(newReusedLimiter(ruleAt(limit))) // valid, since it is at most highest
		untouched := 0
		for i, c := range undecided {
			if limiter.allowsAll(table.Times(int(c))) {
				undecided[i], undecided[untouched] = undecided[untouched], c
				untouched++
			}
		}
		if decided+untouched >= wanted {
			high, undecided = limit, undecided[:untouched]
		} else {
			low, undecided, decided = limit, undecided[untouched:], decided+untouched
		}
	}
	if high == 0 {
		return Suggestion{Rule: ruleAt(highest), Untouched: decided}
	}
	return Suggestion{Rule: ruleAt(high), Found: true, Untouched: decided + len(undecided)}
}
