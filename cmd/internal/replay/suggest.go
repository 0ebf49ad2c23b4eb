package replay

import (
	"math"
	"sort"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/cmd/internal/arrivals"
)

// Suggestion is the lowest limit of one algorithm that refuses nothing of enough clients.
type Suggestion struct {
	// Rule has that limit. If Found is false no valid limit is enough, and it has the highest.
	Rule      sluice.Rule
	Found     bool
	Untouched int // clients with no request refused
}

// Suggest returns, for each of [Six], the lowest limit for each per that leaves at least the given
// share of clients untouched.
func Suggest(table *arrivals.Table, per time.Duration, share float64) ([]Suggestion, error) {
	if err := checkSpan(table); err != nil {
		return nil, err
	}
	lowest := Six(1, per)
	for _, rule := range lowest {
		if err := sluice.Validate(rule); err != nil {
			return nil, err
		}
	}
	// 0.07 × 100 is a little over 7 in floating point, and must not ask for an eighth client.
	wanted := int(math.Ceil(share * float64(table.Clients()) * (1 - 1e-12)))
	found := make([]Suggestion, len(lowest))
	inParallel(len(found), func(i int) {
		found[i] = search(table, wanted, func(limit int64) sluice.Rule { return Six(limit, per)[i] })
	})
	return found, nil
}

// search doubles the limit and then bisects. A client that one limit leaves untouched is untouched
// by every higher one, so each step settles some clients for good and replays only the rest.
func search(table *arrivals.Table, wanted int, ruleAt func(limit int64) sluice.Rule) Suggestion {
	highest := int64(sort.Search(max(1, table.Requests()), func(i int) bool { return sluice.Validate(ruleAt(int64(i)+1)) != nil }))
	open := make([]uint32, table.Clients()) // touched at low, and untouched at high
	for c := range open {
		open[c] = uint32(c) //nolint:gosec // at most arrivals.MaxRequests
	}
	var low, high int64 // too low, and enough; high is 0 until a limit has been enough
	settled := 0        // untouched at low
	for low < highest && high != low+1 {
		limit := (low + high) / 2
		if high == 0 {
			limit = min(max(1, 2*low), highest)
		}
		p := sluice.Must(newPlayer(ruleAt(limit))) // valid, since it is at most highest
		untouched := 0
		for i, c := range open {
			if p.untouched(table.Times(int(c))) {
				open[i], open[untouched] = open[untouched], c
				untouched++
			}
		}
		if settled+untouched >= wanted {
			high, open = limit, open[:untouched]
		} else {
			low, open, settled = limit, open[untouched:], settled+untouched
		}
	}
	if high == 0 {
		return Suggestion{Rule: ruleAt(highest), Untouched: settled}
	}
	return Suggestion{Rule: ruleAt(high), Found: true, Untouched: settled + len(open)}
}
