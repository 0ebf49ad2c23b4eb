package replay

import (
	"cmp"
	"math"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/cmd/internal/arrivals"
	"github.com/sluice/sluice/cmd/internal/traffic"
)

// Simulation is what several rules did to one pattern of traffic.
type Simulation struct {
	Pattern traffic.Pattern
	Table   *arrivals.Table
	Bins    Bins // from 0, to a period past the traffic's end
	Results []Result
	Flows   []Flow // one for each Result
}

// Flow describes what one client got through after the first period, in which a rule allows its
// initial burst, and before the traffic ends.
type Flow struct {
	// Sustained is the rate, as a multiple of the Load's limit.
	Sustained float64

	// GapVariation measures smoothness: the standard deviation of the gaps between requests, over
	// their mean. It is 0 for an even flow, 1 for a random one, and more for a bursty one.
	GapVariation float64
}

// Simulate runs a pattern through each rule. It is an error if the pattern is expected to exceed maxRequests.
func Simulate(pattern traffic.Pattern, load traffic.Load, rules []sluice.Rule, maxRequests int) (Simulation, error) {
	times, err := pattern.Times(load, min(maxRequests, arrivals.MaxRequests))
	if err != nil {
		return Simulation{}, err
	}
	periods := cmp.Or(load.Periods, traffic.DefaultPeriods)
	s := Simulation{
		Pattern: pattern,
		Table:   arrivals.OneClient(pattern.Name, times),
		Bins:    simulationBins(load, periods),
		Results: make([]Result, len(rules)),
		Flows:   make([]Flow, len(rules)),
	}
	runs := make([]*run, len(rules))
	for i, rule := range rules {
		if runs[i], err = newRun(rule, 1, Options{Bins: s.Bins}); err != nil {
			return Simulation{}, err
		}
	}
	inParallel(len(rules), func(i int) {
		meter := flowMeter{from: int64(load.Per), to: int64(load.Per) * int64(periods)}
		runs[i].observe = meter.add
		s.Results[i] = runs[i].replayAll(s.Table)
		s.Flows[i] = Flow{meter.count / float64(periods-1) / float64(load.Limit), meter.variation()}
	})
	return s, nil
}

// simulationBins has ten bins a period, or fewer where there would be too many to see.
func simulationBins(load traffic.Load, periods int) Bins {
	width := max(load.Per/10, 1)
	if periods > 30 {
		width = load.Per * time.Duration(periods/300+1)
	}
	return Bins{Width: width, Count: int(load.Per * time.Duration(periods+1) / width)}
}

type flowMeter struct {
	from, to, previous int64
	count              float64
	mean, squares      float64 // of the gaps, by Welford's method
}

func (m *flowMeter) add(through int64) {
	if through < m.from || through >= m.to {
		return
	}
	if m.count > 0 {
		gap := float64(through - m.previous)
		offMean := gap - m.mean
		m.mean += offMean / m.count
		m.squares += offMean * (gap - m.mean)
	}
	m.previous = through
	m.count++
}

func (m *flowMeter) variation() float64 {
	if m.mean == 0 {
		return 0
	}
	return math.Sqrt(m.squares/(m.count-1)) / m.mean
}
