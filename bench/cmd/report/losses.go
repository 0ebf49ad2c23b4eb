package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/sluice/sluice/cmd/bench/internal/raw"
)

// costUnits are those in which less is better, whatever else the row did.
var costUnits = []string{raw.Time, "p50-ns", "p99-ns", "p99.99-ns", "cpu-ns/op", "B/key", "redis-B/key"}

// sideVerbs are there to be compared with our own Allow or Wait: nobody else in their rows does their work.
var sideVerbs = []string{"sluice-take", "sluice-allow"}

type loss struct {
	w                  *raw.Workload
	ours, winner, unit string
}

func (l loss) ratio() float64 { return l.w.Median(l.ours, l.unit) / l.w.Median(l.winner, l.unit) }

// A defeat is every comparison in which the best of one kind beats ours.
type defeat struct {
	Table    table // the significant ones, the worst first
	Compared int
	Unclear  int // behind by the median, but within the noise
}

// LossesToPeers compares with other libraries.
func (p *page) LossesToPeers() defeat { return p.losses(raw.Peer) }

// LossesToBaselines compares with the mutex baselines.
func (p *page) LossesToBaselines() defeat { return p.losses(raw.Baseline) }

func (p *page) losses(kind raw.Kind) defeat {
	d := defeat{Table: table{labels: 5, header: []string{"Benchmark", "Cores", "Unit", "Ours", "Beaten by", "Ours costs"}}}
	var losses []loss
	for _, l := range p.contests(kind) {
		d.Compared++
		switch {
		case l.ratio() <= 1:
		case l.w.Differ(l.ours, l.winner, l.unit):
			losses = append(losses, l)
		default:
			d.Unclear++
		}
	}
	slices.SortStableFunc(losses, func(a, b loss) int { return cmp.Compare(b.ratio(), a.ratio()) })
	for _, l := range losses {
		name := strings.ReplaceAll(l.w.Name, "/", " ")
		if l.w.Clock == raw.PortableClock {
			name += ", portable clock"
		}
		figure := func(impl string) string { return fmt.Sprintf("%s: %s", impl, number(l.w.Median(impl, l.unit))) }
		d.Table.add(name, fmt.Sprint(l.w.Cores), l.unit, figure(l.ours), figure(l.winner), times(l.ratio()))
	}
	return d
}

// contests pairs each of ours with the best of a kind, wherever both were measured.
func (p *page) contests(kind raw.Kind) []loss {
	var contests []loss
	for _, w := range p.Workloads {
		for _, unit := range costUnits {
			// A table is weighed once, whatever then times it.
			if unit == "B/key" && (w.Clock != raw.DefaultClock || w.Cores > 1 && p.Find(w.Name, 1).Impls != nil || w.Part("dist") == "zipf") {
				continue
			}
			winner := w.Least(unit, kind)
			for _, ours := range w.Impls {
				if winner != "" && raw.KindOf(ours) == raw.Ours && !slices.Contains(sideVerbs, ours) && w.Samples(ours, unit) > 0 {
					contests = append(contests, loss{w, ours, winner, unit})
				}
			}
		}
	}
	return contests
}
