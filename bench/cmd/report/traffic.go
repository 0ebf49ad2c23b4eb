package main

import (
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/cmd/bench/internal/raw"
	"github.com/sluice/sluice/cmd/internal/chart"
	"github.com/sluice/sluice/cmd/internal/replay"
	"github.com/sluice/sluice/cmd/internal/traffic"
)

// simulations holds the results of every traffic pattern under each rule.
type simulations struct {
	Load  traffic.Load
	Rules []ruleFigures
	runs  []replay.Simulation
}

// ruleFigures sums up one rule over all the patterns.
type ruleFigures struct {
	Type, Name string // as in Go, and as in a rule's text

	Burst         string // the most admitted in one bin of the spike
	Variation     string // of the gaps, under overload
	Sustained     string // under overload
	Overshoot     string // the worst of any pattern
	WrongRefusals string // of all the requests in all the patterns
	Delay         string // the longest of any pattern

	index int
}

func simulate() (simulations, error) {
	s := simulations{Load: traffic.Load{Limit: 100, Per: time.Second, Periods: traffic.DefaultPeriods, Seed: 1}}
	rules := replay.EveryAlgorithm(s.Load.Limit, s.Load.Per)
	for _, pattern := range traffic.Patterns() {
		run, err := replay.Simulate(pattern, s.Load, rules, 1_000_000)
		if err != nil {
			return s, err
		}
		s.runs = append(s.runs, run)
	}
	for i, rule := range rules {
		s.Rules = append(s.Rules, s.sumUp(i, rule))
	}
	return s, nil
}

func (s simulations) of(pattern traffic.Pattern) replay.Simulation {
	return s.runs[slices.IndexFunc(s.runs, func(run replay.Simulation) bool { return run.Pattern.Name == pattern.Name })]
}

func (s simulations) sumUp(i int, rule sluice.Rule) ruleFigures {
	var (
		overshoot       float64
		delay           time.Duration
		wrong, requests int
	)
	for _, run := range s.runs {
		result := run.Results[i]
		overshoot, delay = max(overshoot, result.Overshoot()), max(delay, result.DelayMax)
		wrong, requests = wrong+result.WrongRefusals, requests+result.Admitted+result.Refused
	}
	overload := s.of(traffic.Overload).Flows[i]
	name, _, _ := strings.Cut(rule.String(), " ")
	return ruleFigures{
		Type:          reflect.TypeOf(rule).Name(),
		Name:          name,
		Burst:         fmt.Sprint(slices.Max(s.of(traffic.Spike).Results[i].Timeline.Passed)),
		Variation:     fmt.Sprintf("%.2f", overload.GapVariation),
		Sustained:     percent(overload.Sustained),
		Overshoot:     times(overshoot),
		WrongRefusals: fmt.Sprintf("%.1f%%", 100*float64(wrong)/float64(requests)),
		Delay:         delay.Round(time.Millisecond).String(),
		index:         i,
	}
}

// Rule returns the figures of the rule with the given Go type.
func (s simulations) Rule(typeName string) ruleFigures {
	return s.Rules[slices.IndexFunc(s.Rules, func(r ruleFigures) bool { return r.Type == typeName })]
}

// Bin is the width of a timeline's bins.
func (s simulations) Bin() time.Duration { return s.runs[0].Bins.Width }

// Patterns describes the traffic.
func (s simulations) Patterns() table {
	t := table{labels: 2, header: []string{"Pattern", "Traffic", "Requests"}}
	for _, run := range s.runs {
		t.add(run.Pattern.Name, run.Pattern.Description, fmt.Sprint(run.Table.Requests()))
	}
	return t
}

// ByPattern is what one rule did to each pattern.
func (s simulations) ByPattern(r ruleFigures) table {
	t := table{labels: 1, header: []string{"Pattern", "Admitted", "Most in any " + s.Load.Per.String(), "Wrong refusals", "Gap variation", "Delay, p99"}}
	for _, run := range s.runs {
		result := run.Results[r.index]
		t.add(run.Pattern.Name, percent(float64(result.Admitted)/float64(run.Table.Requests())), fmt.Sprint(result.Peak),
			fmt.Sprint(result.WrongRefusals), fmt.Sprintf("%.2f", run.Flows[r.index].GapVariation), result.DelayP99.Round(time.Millisecond).String())
	}
	return t
}

// BytesPerKey is a rule's memory in a Keyed.
func (p *page) BytesPerKey(r ruleFigures) string {
	return number(p.Find("Memory/rule="+r.Name, 1).Median("sluice", "B/key"))
}

// AllowTimes is two cells: the nanoseconds that a rule takes to admit on one core, when hot and on the exact path.
func (p *page) AllowTimes(r ruleFigures) string {
	hot, exact := p.Find("Allow/rule="+r.Name+"/path=hot", 1), p.Find("Allow/rule="+r.Name+"/path=exact", 1)
	exactTime := exact.Median("sluice", raw.Time)
	if math.IsNaN(exactTime) {
		exactTime = hot.Median("sluice-exact", raw.Time)
	}
	return number(hot.Median("sluice", raw.Time)) + " | " + number(exactTime)
}

// overTime draws the counts of the bins from first, up to but not including last.
func overTime(name string, bins replay.Bins, counts []int, first, last int) chart.Series {
	s := chart.Series{Name: name, Steps: true}
	for i := first; i < last; i++ {
		s.X, s.Y = append(s.X, (time.Duration(i)*bins.Width).Seconds()), append(s.Y, float64(counts[i]))
	}
	return s
}

// FlowCharts shows how one rule handles the spike and the start of the overload, side by side.
func (p *page) FlowCharts(r ruleFigures) (string, error) {
	spike, errSpike := p.flowChart(r, traffic.Spike)
	overload, errOverload := p.flowChart(r, traffic.Overload)
	return spike + " " + overload, errors.Join(errSpike, errOverload)
}

// flowChart shows five periods, from one before the offered load first passes twice the limit.
func (p *page) flowChart(r ruleFigures, pattern traffic.Pattern) (string, error) {
	run, load := p.Traffic.of(pattern), p.Traffic.Load
	period, counts := int(load.Per/run.Bins.Width), run.Bins.Offered(run.Table)
	first := max(0, slices.IndexFunc(counts, func(n int) bool { return int64(n*period) > 2*load.Limit })-period)
	last := min(first+5*period, len(counts))
	offered := overTime("offered", run.Bins, counts, first, last)
	offered.Reference = true
	c := chart.Line{
		Title:  r.Type + ": " + pattern.Name,
		X:      chart.Axis{Label: "time (s)"},
		Y:      chart.Axis{Label: "requests in " + run.Bins.Width.String()},
		Series: []chart.Series{offered, overTime("let through", run.Bins, run.Results[r.index].Timeline.Passed, first, last)},
		Width:  300,
		Height: 150,
	}
	return p.embed(pattern.Name+"-"+r.Name, c.Title, c)
}

// OvershootChart shows the most that each rule admitted in one period.
func (p *page) OvershootChart() (string, error) {
	c := chart.Bar{
		Title: fmt.Sprintf("The most let through in any %v, at a limit of %d", p.Traffic.Load.Per, p.Traffic.Load.Limit),
		Label: "requests",
	}
	for _, r := range p.Traffic.Rules {
		c.Categories = append(c.Categories, r.Type)
	}
	for _, pattern := range []traffic.Pattern{traffic.Spike, traffic.Boundary, traffic.Overload} {
		bars := chart.Bars{Name: pattern.Name}
		for _, result := range p.Traffic.of(pattern).Results {
			bars.Values = append(bars.Values, float64(result.Peak))
		}
		c.Series = append(c.Series, bars)
	}
	return p.embed("overshoot", c.Title, c)
}
