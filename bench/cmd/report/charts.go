package main

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice/sluice/cmd/bench/internal/harness"
	"github.com/sluice/sluice/cmd/bench/internal/raw"
	"github.com/sluice/sluice/cmd/internal/chart"
)

const timeLabel = "time a call (ns), less is better"

// A labelledWorkload is a workload with the name that it has in a chart.
type labelledWorkload struct {
	name string
	w    *raw.Workload
}

func measured(all []labelledWorkload) []labelledWorkload {
	return slices.DeleteFunc(all, func(s labelledWorkload) bool { return len(s.w.Impls) == 0 })
}

// barsByImpl has a category for each implementation, and a series for each workload.
func (p *page) barsByImpl(file, title, label, unit string, series []labelledWorkload) (string, error) {
	if series = measured(series); len(series) == 0 {
		return "", nil
	}
	c := chart.Bar{Title: title, Label: label, Categories: series[0].w.Impls}
	for _, s := range series {
		bars := chart.Bars{Name: s.name}
		for _, impl := range c.Categories {
			bars.Values = append(bars.Values, s.w.Median(impl, unit))
		}
		c.Series = append(c.Series, bars)
	}
	return p.embed(file, title, c)
}

// BucketChart shows every implementation of the token bucket on one path.
func (p *page) BucketChart(path, doing string) (string, error) {
	var series []labelledWorkload
	for _, cores := range slices.Compact([]int{1, p.MostCores()}) {
		series = append(series, labelledWorkload{coresText(cores), p.Find("Allow/rule=token-bucket/path="+path, cores)})
	}
	return p.barsByImpl("bucket-"+path, "One token bucket, "+doing, timeLabel, raw.Time, series)
}

// ClockChart shows the token bucket on both clocks.
func (p *page) ClockChart() (string, error) {
	const name = "Allow/rule=token-bucket/path=exact"
	return p.barsByImpl("clocks", "One token bucket, on the exact path and 1 core, on each clock", timeLabel, raw.Time, []labelledWorkload{
		{"default clock: " + p.Config["default-clock"], p.Find(name, 1)},
		{"portable clock", p.On(raw.PortableClock, name, 1)},
	})
}

func uniformKeys(keys int, shape string) string {
	return fmt.Sprintf("Keyed/keys=%d/key=%s/dist=uniform", keys, shape)
}

// KeysChart shows how the time of a call grows with the number of keys.
func (p *page) KeysChart() (string, error) {
	return p.barsByImpl("keys", "A limit for each key, on 1 core", timeLabel, raw.Time, []labelledWorkload{
		{"1,000 keys", p.Find(uniformKeys(1000, "ipv4"), 1)},
		{"1,000,000 keys", p.Find(uniformKeys(1_000_000, "ipv4"), 1)},
	})
}

// BytesChart shows the memory that a key takes.
func (p *page) BytesChart() (string, error) {
	return p.barsByImpl("bytes", "Memory at 1,000,000 keys", "bytes a key, less is better", "B/key", []labelledWorkload{
		{"IPv4 keys", p.Find(uniformKeys(1_000_000, "ipv4"), 1)},
		{"64-byte keys", p.Find(uniformKeys(1_000_000, "64-bytes"), 1)},
	})
}

// lines has a line for each implementation, through its value at each point of the x axis. NaN leaves a point out.
func (p *page) lines(file string, c chart.Line, impls []string, value func(impl string, tick int) float64) (string, error) {
	for _, impl := range impls {
		s := chart.Series{Name: impl, Points: true, Reference: raw.GroupOf(impl) == raw.Control, Dashed: raw.GroupOf(impl) != raw.Ours}
		for i, tick := range c.X.Ticks {
			if v := value(impl, i); !math.IsNaN(v) && (v > 0 || !c.Y.Log) {
				s.X, s.Y = append(s.X, tick.Value), append(s.Y, v)
			}
		}
		if len(s.X) > 0 {
			c.Series = append(c.Series, s)
		}
	}
	if len(c.Series) == 0 {
		return "", nil
	}
	return p.embed(file, c.Title, c)
}

// CoresChart shows how the calls a second of one workload grow with the cores.
func (p *page) CoresChart(file, title, workload string, impls ...string) (string, error) {
	cores := p.Cores()
	c := chart.Line{Title: title, X: chart.Axis{Label: "cores"}, Y: chart.Axis{Label: "million calls a second, more is better"}}
	for _, n := range cores {
		c.X.Ticks = append(c.X.Ticks, chart.Tick{Value: float64(n), Label: strconv.Itoa(n)})
	}
	return p.lines(file, c, impls, func(impl string, tick int) float64 {
		return 1000 / p.Find(workload, cores[tick]).Median(impl, raw.Time)
	})
}

// LatencyChart shows the tail latency of one workload.
func (p *page) LatencyChart(file, title, workload string, impls ...string) (string, error) {
	w := p.Find(workload, p.MostCores())
	c := chart.Line{Title: title + ", on " + coresText(w.Cores), X: chart.Axis{Label: "percentile"}, Y: chart.Axis{Label: "time (ns)", Log: true}}
	for i, percentile := range harness.Percentiles {
		if percentile.Rank < 1 {
			c.X.Ticks = append(c.X.Ticks, chart.Tick{Value: float64(i), Label: strings.TrimSuffix(percentile.Unit, "-ns")})
		}
	}
	return p.lines(file, c, impls, func(impl string, tick int) float64 { return w.Median(impl, harness.Percentiles[tick].Unit) })
}

// PaceChart shows how much of each rate a single loop of Wait reaches.
func (p *page) PaceChart() (string, error) {
	workloads := p.Under(raw.DefaultClock, "Pace/goroutines=1")
	c := chart.Line{
		Title: "A lone loop of Wait, at burst 1",
		X:     chart.Axis{Label: "rate asked for (calls a second)"},
		Y:     chart.Axis{Label: "share of the rate reached (%)"},
	}
	for i, w := range workloads {
		c.X.Ticks = append(c.X.Ticks, chart.Tick{Value: float64(i), Label: w.Part("rate")})
	}
	return p.lines("pace", c, raw.Impls(workloads), func(impl string, tick int) float64 { return workloads[tick].Median(impl, "%-of-rate") })
}
