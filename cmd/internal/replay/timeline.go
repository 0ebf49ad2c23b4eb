package replay

import (
	"time"

	"github.com/sluice/sluice/cmd/internal/arrivals"
)

// Bins divides time into Count equal parts, from Start in Unix nanoseconds.
type Bins struct {
	Start int64
	Width time.Duration
	Count int
}

// Timeline counts requests, of all clients together, in each bin. Passed counts them when they got through;
// it leaves out any that are delayed past the last bin.
type Timeline struct {
	Bins
	Passed, Refused []int
}

func newTimeline(bins Bins) Timeline {
	return Timeline{Bins: bins, Passed: make([]int, bins.Count), Refused: make([]int, bins.Count)}
}

func (b *Bins) add(counts []int, at int64) {
	if len(counts) == 0 || at < b.Start {
		return
	}
	if i := (at - b.Start) / int64(b.Width); i < int64(len(counts)) {
		counts[i]++
	}
}

// Offered counts the requests that arrived in each bin.
func (b Bins) Offered(table *arrivals.Table) []int {
	counts := make([]int, b.Count)
	for c := range table.Clients() {
		for _, at := range table.Times(c) {
			b.add(counts, at)
		}
	}
	return counts
}

// BinsFor covers a table with about 150 bins at most, of a round width that is no finer than its times.
func BinsFor(table *arrivals.Table) Bins {
	const day = 24 * time.Hour
	first, last := table.Span()
	least := max(time.Duration(last-first)/150, table.Resolution())
	width := (least + day - 1) / day * day
	for _, unit := range []time.Duration{time.Hour, time.Minute, time.Second, time.Millisecond, time.Microsecond, 1} {
		multiples := []time.Duration{500, 200, 100, 50, 20, 10, 5, 2, 1}
		if unit == time.Hour {
			multiples = []time.Duration{12, 6, 3, 2, 1}
		} else if unit >= time.Second {
			multiples = []time.Duration{30, 15, 10, 5, 2, 1}
		}
		for _, multiple := range multiples {
			if multiple*unit >= least {
				width = multiple * unit
			}
		}
	}
	start := first - first%int64(width)
	return Bins{Start: start, Width: width, Count: int((last-start)/int64(width)) + 1}
}
