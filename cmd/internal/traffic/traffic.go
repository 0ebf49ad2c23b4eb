// Package traffic makes seeded requests from one client, in patterns that show how the algorithms differ.
package traffic

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"time"
)

// DefaultPeriods is one period to use up a rule's burst and eleven to measure it by. That is too few
// to show the 1.6% that a SlidingWindow of 60 slots loses under overload, which takes 62.
const DefaultPeriods = 12

// MinPeriods is the shortest run that includes every part of each pattern.
const MinPeriods = 4

// Load is the limit that a pattern is scaled to, and how long it runs.
type Load struct {
	Limit   int64
	Per     time.Duration
	Periods int // the length, in units of Per; 0 means DefaultPeriods
	Seed    uint64
}

// Pattern is one shape of traffic.
type Pattern struct {
	Name        string
	Description string
	segments    func(periods float64) []segment
}

// A segment is an interval with a constant rate. Times are in periods and rates in multiples of the limit.
type segment struct {
	from, to, rate float64
	random         bool // Poisson arrivals; otherwise evenly spaced
}

// The patterns.
var (
	Steady = Pattern{"steady", "evenly spaced, at exactly the limit", func(n float64) []segment {
		return []segment{{0, n, 1, false}}
	}}
	Poisson = Pattern{"poisson", "random arrivals, at 90% of the limit on average", func(n float64) []segment {
		return []segment{{0, n, 0.9, true}}
	}}
	Spike = Pattern{"spike", "half the limit, and ten times the limit for half a period", func(n float64) []segment {
		at := math.Floor(n/3) + 0.25
		return []segment{{0, at, 0.5, true}, {at, at + 0.5, 10, true}, {at + 0.5, n, 0.5, true}}
	}}
	OnOff = Pattern{"on-off", "twice the limit for one period, then two periods of silence", func(n float64) []segment {
		var on []segment
		for at := 0.5; at+1 <= n; at += 3 {
			on = append(on, segment{at, at + 1, 2, true})
		}
		return on
	}}
	Boundary = Pattern{"boundary", "a whole limit just before a window ends, and another just after", func(n float64) []segment {
		var bursts []segment
		for at := 1.0; at < n; at += 4 {
			bursts = append(bursts, segment{at - 0.1, at, 10, false}, segment{at, at + 0.1, 10, false})
		}
		return bursts
	}}
	Overload = Pattern{"overload", "random arrivals, at three times the limit throughout", func(n float64) []segment {
		return []segment{{0, n, 3, true}}
	}}
)

// Patterns returns every pattern, the lightest load first.
func Patterns() []Pattern { return []Pattern{Steady, Poisson, Spike, OnOff, Boundary, Overload} }

// ErrTooMany means that a pattern would hold more requests than the caller allows.
var ErrTooMany = errors.New("too many requests")

const (
	maxPeriods = 1_000_000
	maxLength  = 25 * 365 * 24 * time.Hour
)

// Times returns the instant of each request, in order, in nanoseconds from 0. Read as Unix time, 0
// is the start of every rule's window. The same Load gives the same times. It returns [ErrTooMany],
// before doing the work, if more than maxRequests requests are to be expected.
func (p Pattern) Times(load Load, maxRequests int) ([]int64, error) {
	load.Periods = cmp.Or(load.Periods, DefaultPeriods)
	switch {
	case load.Limit <= 0 || load.Per <= 0:
		return nil, fmt.Errorf("a limit of %d per %v is not positive", load.Limit, load.Per)
	case load.Periods < MinPeriods || load.Periods > maxPeriods:
		return nil, fmt.Errorf("%d periods is not between %d and %d", load.Periods, MinPeriods, maxPeriods)
	case load.Per > maxLength/time.Duration(load.Periods):
		return nil, fmt.Errorf("%d periods of %v is more than 25 years", load.Periods, load.Per)
	}
	expected := p.Expected(load)
	if expected > float64(maxRequests) {
		return nil, fmt.Errorf("%w: the %s pattern would make about %.0f, and the most is %d", ErrTooMany, p.Name, expected, maxRequests)
	}

	random := rand.New(rand.NewPCG(load.Seed, 0)) //nolint:gosec // the traffic must be repeatable
	times := make([]int64, 0, int(expected+5*math.Sqrt(expected)))
	for _, s := range p.segments(float64(load.Periods)) {
		if s.random {
			times = s.appendRandom(times, load, random)
		} else {
			times = s.appendEven(times, load)
		}
	}
	return slices.Clip(times), nil
}

// Expected returns the mean number of requests that Times makes of a load that it accepts.
func (p Pattern) Expected(load Load) (requests float64) {
	for _, s := range p.segments(float64(min(cmp.Or(load.Periods, DefaultPeriods), maxPeriods))) {
		requests += s.requests(load)
	}
	return requests
}

func (s segment) requests(load Load) float64 { return (s.to - s.from) * s.rate * float64(load.Limit) }

func (s segment) bounds(load Load) (from, to int64) {
	return int64(math.Round(s.from * float64(load.Per))), int64(math.Round(s.to * float64(load.Per)))
}

func (s segment) appendRandom(times []int64, load Load, random *rand.Rand) []int64 {
	from, to := s.bounds(load)
	meanGap := float64(load.Per) / (s.rate * float64(load.Limit))
	// The conversions stop a fused multiply-add, which would round differently on some processors.
	for at := float64(random.ExpFloat64() * meanGap); at < float64(to-from); at += float64(random.ExpFloat64() * meanGap) {
		times = append(times, from+int64(at))
	}
	return times
}

// appendEven divides in integers, so that at the limit's own rate requests Limit apart are exactly Per apart.
func (s segment) appendEven(times []int64, load Load) []int64 {
	from, to := s.bounds(load)
	count := int64(math.Round(s.requests(load)))
	gap, rest := (to-from)/count, (to-from)%count
	for i := range count {
		times = append(times, from+i*gap+i*rest/count)
	}
	return times
}
