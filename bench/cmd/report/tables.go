package main

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/sluice/sluice/cmd/bench/internal/raw"
	"github.com/sluice/sluice/cmd/bench/internal/targets"
)

// MostCores is the greatest number of cores that was run.
func (p *page) MostCores() int { return slices.Max(p.Cores()) }

// fewestAndMostCores keeps the workloads on one core and on the most cores. The charts show those between.
func (p *page) fewestAndMostCores(clock, prefix string) []*raw.Workload {
	kept := slices.DeleteFunc(p.Under(clock, prefix), func(w *raw.Workload) bool { return w.Cores != 1 && w.Cores != p.MostCores() })
	slices.SortStableFunc(kept, func(a, b *raw.Workload) int { return a.Cores - b.Cores })
	return kept
}

// keysOf returns the keys of a name's key=value parts.
func keysOf(name string) []string {
	var keys []string
	for part := range strings.SplitSeq(name, "/") {
		if key, _, ok := strings.Cut(part, "="); ok {
			keys = append(keys, key)
		}
	}
	return keys
}

// columnsOf returns the implementations, with those of one group together.
func columnsOf(workloads []*raw.Workload) []string {
	impls := raw.Impls(workloads)
	slices.SortStableFunc(impls, func(a, b string) int { return cmp.Compare(raw.GroupOf(a), raw.GroupOf(b)) })
	return impls
}

func appendNew(list []string, items ...string) []string {
	for _, item := range items {
		if !slices.Contains(list, item) {
			list = append(list, item)
		}
	}
	return list
}

// byWorkload has a row for each workload, labelled by its cores and the parts of its name.
func byWorkload(workloads []*raw.Workload, columns []string, cells func(*raw.Workload) []string) table {
	var keys []string
	for _, w := range workloads {
		keys = appendNew(keys, keysOf(w.Name)...)
	}
	t := table{labels: 1 + len(keys), header: slices.Concat([]string{"cores"}, keys, columns)}
	for _, w := range workloads {
		row := []string{fmt.Sprint(w.Cores)}
		for _, key := range keys {
			row = append(row, w.Part(key))
		}
		t.add(append(row, cells(w)...)...)
	}
	return t
}

func medians(w *raw.Workload, impls []string, unit string) []string {
	var cells []string
	for _, impl := range impls {
		cells = append(cells, number(w.Median(impl, unit)))
	}
	return cells
}

// Grid has a column for each implementation.
func (p *page) Grid(prefix, unit string) table {
	workloads := p.fewestAndMostCores(raw.DefaultClock, prefix)
	impls := columnsOf(workloads)
	return byWorkload(workloads, impls, func(w *raw.Workload) []string { return medians(w, impls, unit) })
}

// AgainstPeers has the times of our implementations and of the baselines, then the fastest peer, and
// our speed as a multiple of that peer's.
func (p *page) AgainstPeers(clock, prefix string) table {
	workloads := p.fewestAndMostCores(clock, prefix)
	impls := slices.DeleteFunc(columnsOf(workloads), func(impl string) bool { return raw.GroupOf(impl) == raw.Peer })
	return byWorkload(workloads, append(slices.Clone(impls), "fastest peer", "ratio"), func(w *raw.Workload) []string {
		peer, named := w.Least(raw.Time, raw.Peer), absent
		if peer != "" {
			named = fmt.Sprintf("%s (%s)", number(w.Median(peer, raw.Time)), peer)
		}
		return append(medians(w, impls, raw.Time), named, "**"+times(w.Speedup("sluice", peer))+"**")
	})
}

// Units has a row for each implementation of each workload, and a column for each unit.
func (p *page) Units(prefix string, units ...string) table {
	var impls []string
	var repeated []*raw.Workload
	for _, w := range p.fewestAndMostCores(raw.DefaultClock, prefix) {
		for _, impl := range w.Impls {
			repeated, impls = append(repeated, w), append(impls, impl)
		}
	}
	t := byWorkload(repeated, append([]string{"impl"}, units...), func(w *raw.Workload) []string {
		cells := []string{impls[0]}
		for _, unit := range units {
			cells = append(cells, number(w.Median(impls[0], unit)))
		}
		impls = impls[1:]
		return cells
	})
	t.labels++
	return t
}

// Pivot has our times, with a column for each value of one part of the name.
func (p *page) Pivot(prefix, key string) table {
	var (
		values []string
		rows   []*raw.Workload
		cells  = map[string]string{}
	)
	id := func(name string, cores int, value string) string { return fmt.Sprint(name, " ", cores, " ", value) }
	for _, w := range p.fewestAndMostCores(raw.DefaultClock, prefix) {
		value := w.Part(key)
		rest := strings.Replace(w.Name, "/"+key+"="+value, "", 1)
		values, cells[id(rest, w.Cores, value)] = appendNew(values, value), number(w.Median("sluice", raw.Time))
		if !slices.ContainsFunc(rows, func(row *raw.Workload) bool { return row.Name == rest && row.Cores == w.Cores }) {
			rows = append(rows, &raw.Workload{Name: rest, Cores: w.Cores})
		}
	}
	return byWorkload(rows, values, func(w *raw.Workload) []string {
		var row []string
		for _, value := range values {
			row = append(row, cmp.Or(cells[id(w.Name, w.Cores, value)], absent))
		}
		return row
	})
}

// WhenHot says when the hot figures apply.
func (*page) WhenHot() string { return targets.WhenHot }

// Targets is the speed targets that were met, or those that were not.
func (p *page) Targets(met bool) table {
	t := table{labels: 3, header: targets.Columns[:len(targets.Columns)-1]}
	for _, check := range targets.Of(p.Run) {
		if check.Met() == met {
			t.add(check.Cells()[:len(t.header)]...)
		}
	}
	return t
}

// Len is the number of rows.
func (t table) Len() int { return len(t.rows) }

// Samples is the smallest number of samples that any time is the median of.
func (p *page) Samples() int {
	fewest := math.MaxInt
	for _, w := range p.Workloads {
		for _, impl := range w.Impls {
			if n := w.Samples(impl, raw.Time); n > 0 {
				fewest = min(fewest, n)
			}
		}
	}
	return fewest
}

// Noise describes the widths of the times' 95% intervals.
func (p *page) Noise() string {
	var widths []float64
	for _, w := range p.Workloads {
		for _, impl := range w.Impls {
			if s := w.Summary(impl, raw.Time); s.Center > 0 && !math.IsInf(s.Hi, 0) {
				widths = append(widths, max(s.Hi/s.Center-1, 1-s.Lo/s.Center))
			}
		}
	}
	if len(widths) == 0 {
		return "There are too few samples for an interval."
	}
	slices.Sort(widths)
	return fmt.Sprintf("The 95%% interval is within ±%s for half of the times, and within ±%s for nine in ten.",
		percent(widths[len(widths)/2]), percent(widths[len(widths)*9/10]))
}
