package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/sluice/sluice/cmd/bench/internal/raw"
)

// costUnits are the units in which a lower value is always better.
var costUnits = []string{raw.Time, "p50-ns", "p99-ns", "p99.99-ns", "cpu-ns/op", "B/key", "redis-B/key"}

// referenceImpls are measured only for comparison with our own Allow or Wait. No peer or baseline in
// their rows does the same work.
var referenceImpls = []string{"sluice-take", "sluice-take-stripes", "sluice-allow"}

// A comparison sets one of our implementations against the best other one, in one unit.
type comparison struct {
	w                *raw.Workload
	ours, best, unit string
}

func (c comparison) ratio() float64 { return c.w.Median(c.ours, c.unit) / c.w.Median(c.best, c.unit) }

// A lossReport sums up the comparisons in which the best implementation of one group beats ours.
type lossReport struct {
	Table    table // the significant ones, the worst first
	Compared int
	Unclear  int // behind by the median, but within the noise
}

// LossesToPeers compares with other libraries.
func (p *page) LossesToPeers() lossReport { return p.losses(raw.Peer) }

// LossesToBaselines compares with the mutex baselines.
func (p *page) LossesToBaselines() lossReport { return p.losses(raw.Baseline) }

func (p *page) losses(group raw.Group) lossReport {
	report := lossReport{Table: table{labels: 5, header: []string{"Benchmark", "Cores", "Unit", "Ours", "Beaten by", "Ours costs"}}}
	var losses []comparison
	for _, c := range p.comparisons(group) {
		report.Compared++
		switch {
		case c.ratio() <= 1:
		case c.w.Differ(c.ours, c.best, c.unit):
			losses = append(losses, c)
		default:
			report.Unclear++
		}
	}
	slices.SortStableFunc(losses, func(a, b comparison) int { return cmp.Compare(b.ratio(), a.ratio()) })
	for _, c := range losses {
		name := strings.ReplaceAll(c.w.Name, "/", " ")
		if c.w.Clock == raw.PortableClock {
			name += ", portable clock"
		}
		figure := func(impl string) string { return fmt.Sprintf("%s: %s", impl, number(c.w.Median(impl, c.unit))) }
		report.Table.add(name, fmt.Sprint(c.w.Cores), c.unit, figure(c.ours), figure(c.best), times(c.ratio()))
	}
	return report
}

// comparisons pairs each of our implementations with the best of a group, wherever both were measured.
func (p *page) comparisons(group raw.Group) []comparison {
	var comparisons []comparison
	for _, w := range p.Workloads {
		for _, unit := range costUnits {
			// Several rows repeat one measurement of a table's size, so only one of them is compared.
			if unit == "B/key" && (w.Clock != raw.DefaultClock || w.Cores > 1 && p.Find(w.Name, 1).Impls != nil || w.Part("dist") == "zipf") {
				continue
			}
			best := w.Least(unit, group)
			for _, ours := range w.Impls {
				if best != "" && raw.GroupOf(ours) == raw.Ours && !slices.Contains(referenceImpls, ours) && w.Samples(ours, unit) > 0 {
					comparisons = append(comparisons, comparison{w, ours, best, unit})
				}
			}
		}
	}
	return comparisons
}
