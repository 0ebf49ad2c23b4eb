// Package targets holds the project's speed targets. It checks a run against them, and sums up the work that they cover.
package targets

import (
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/sluice/sluice/cmd/bench/internal/raw"
)

// A Check is one target, measured.
type Check struct {
	Work    string
	Cores   int
	Against string // the implementation that Value is a ratio to, if any
	Value   float64
	Bound   float64
	Unit    string
	AtMost  bool // whether Bound is an upper bound, and not a lower one

	// WithinNoise says that the ratio cannot be told. Value is then the worst that the samples allow.
	WithinNoise bool
}

// Met reports whether the measurement reaches the target.
func (c Check) Met() bool {
	if c.AtMost {
		return c.Value <= c.Bound
	}
	return c.Value >= c.Bound
}

// Columns names the cells of [Check.Cells].
var Columns = []string{"Work", "Cores", "Against", "Measured", "Target", "Verdict"}

// Cells returns the check as a row of a table.
func (c Check) Cells() []string {
	relation, verdict := "≥", "met"
	if c.AtMost {
		relation = "≤"
	}
	measured, unmet := fmt.Sprintf("%.2f%s", c.Value, c.Unit), "MISSED"
	if c.WithinNoise {
		measured, unmet = withinNoise, "unclear"
	}
	if !c.Met() {
		verdict = unmet
	}
	return []string{
		c.Work, fmt.Sprint(c.Cores), c.Against,
		measured, fmt.Sprintf("%s %g%s", relation, c.Bound, c.Unit), verdict,
	}
}

// Print writes checks as a table for a terminal.
func Print(out io.Writer, checks []Check) error {
	rows := [][]string{Columns}
	for _, c := range checks {
		rows = append(rows, c.Cells())
	}
	return printTable(out, rows)
}

func printTable(out io.Writer, rows [][]string) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		_, _ = fmt.Fprintln(table, strings.Join(row, "\t")) // Flush reports the error
	}
	return table.Flush()
}

// Of returns every target that the run measured. Targets are set for one core and for two.
func Of(run *raw.Run) []Check {
	c := checker{run: run}
	for _, w := range works() {
		c.speed(w)
	}
	c.oneLimiter()
	c.perKey()
	c.waiting()
	c.allocations()
	return slices.DeleteFunc(c.checks, func(c Check) bool { return math.IsNaN(c.Value) })
}

type checker struct {
	run    *raw.Run
	checks []Check
}

func (c *checker) atLeast(work string, cores int, value, bound float64, unit string) {
	c.checks = append(c.checks, Check{Work: work, Cores: cores, Value: value, Bound: bound, Unit: unit})
}

func (c *checker) atMost(work string, cores int, value, bound float64, unit string) {
	c.checks = append(c.checks, Check{Work: work, Cores: cores, Value: value, Bound: bound, Unit: unit, AtMost: true})
}

// speed checks a kind of work against its bounds.
func (c *checker) speed(w work) {
	for i, cores := range coreCounts {
		add := func(r rival, bound float64) {
			if bound > 0 {
				c.checks = append(c.checks, Check{
					Work: w.name, Cores: cores, Against: r.impl, Value: r.speedup, WithinNoise: r.withinNoise, Bound: bound, Unit: "× the speed",
				})
			}
		}
		m := w.measure(c.run, cores)
		add(m.peer, w.overPeer[i])
		add(m.mutex, w.overMutex[i])
	}
}

// within bounds the time of one implementation as a multiple of another's.
func (c *checker) within(work, workload string, cores int, impl, of string, bound float64) {
	ratio := c.run.Find(workload, cores).Speedup(of, impl)
	c.checks = append(c.checks, Check{Work: work, Cores: cores, Against: of, Value: ratio, Bound: bound, Unit: "× the time", AtMost: true})
}

func (c *checker) oneLimiter() {
	for _, cores := range coreCounts {
		c.within(logWork.name, logWork.workload, cores, "sluice", "mutex-tuned", 1.5)
	}
	c.within(newWork.name, newWork.workload, 1, "sluice", "x-time-rate", 2)
	for _, w := range c.run.Under(raw.DefaultClock, "Allow") {
		// Take never turns a default limiter hot, so it is not held to the hot figure.
		if path := w.Part("path"); w.Cores == 1 && path != "hot" {
			c.within(fmt.Sprintf("Take, path %s: %s", path, w.Part("rule")), w.Name, 1, "sluice-take", "sluice", 2)
		}
	}
	c.within("Allow, exact, over a bare read of the clock", "Clock", 1, "sluice", "none-clock", 1.15)
}

func (c *checker) perKey() {
	sizes := c.run.Find(manyKeys, 1)
	c.atMost("Keyed, 1,000,000 keys", 1, sizes.Median("sluice", "B/key"), 24, " bytes a key")
	c.atMost("Registry, 1,000,000 IPv4 keys", 1, sizes.Median(registry, "B/key"), 128, " bytes a key")
	for _, w := range c.run.Under(raw.DefaultClock, "Growth") {
		c.atMost("Keyed, p99.99 while it grows", w.Cores, w.Median("sluice", "p99.99-ns")/1000, 200, " µs")
	}
}

func (c *checker) waiting() {
	c.within(waitWork.name, waitWork.workload, 1, "sluice", "sluice-allow", 1.5)
	for _, w := range c.run.Under(raw.DefaultClock, "Pace") {
		work := fmt.Sprintf("Wait at %s/s, goroutines: %s", w.Part("rate"), w.Part("goroutines"))
		c.atLeast(work, w.Cores, min(w.Median("sluice", "%-of-rate"), w.Median("sluice-leaky", "%-of-rate")), 98, "% of the rate")
		c.atMost(work, w.Cores, max(w.Median("sluice", "%-of-core"), w.Median("sluice-leaky", "%-of-core")), 25, "% of a core")
	}
	for _, w := range c.run.Under(raw.DefaultClock, "Copy") {
		reached := min(w.Median("sluice", "%-of-rate"), w.Median("sluice-writer", "%-of-rate"))
		c.atLeast("Copy at "+w.Part("megabytes")+" MB/s", w.Cores, reached, 98, "% of the rate")
	}
}

func (c *checker) allocations() {
	for _, family := range []string{"Allow", "Keyed", "Wait"} {
		var counts []float64
		for _, w := range c.run.Under(raw.DefaultClock, family) {
			for _, impl := range w.Impls {
				if raw.GroupOf(impl) == raw.Ours {
					counts = append(counts, w.Median(impl, "allocs/op"))
				}
			}
		}
		if len(counts) > 0 {
			c.atMost(family+", the worst of our rows", slices.Max(c.run.Cores()), slices.Max(counts), 0, " allocations")
		}
	}
}
