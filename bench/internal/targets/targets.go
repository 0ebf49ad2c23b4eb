// Package targets holds the project's speed targets, and checks a run against them.
package targets

import (
	"cmp"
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
	if !c.Met() {
		verdict = "MISSED"
	}
	return []string{
		c.Work, fmt.Sprint(c.Cores), c.Against,
		fmt.Sprintf("%.2f%s", c.Value, c.Unit), fmt.Sprintf("%s %g%s", relation, c.Bound, c.Unit), verdict,
	}
}

// Print writes checks as a table for a terminal.
func Print(out io.Writer, checks []Check) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	rows := [][]string{Columns}
	for _, c := range checks {
		rows = append(rows, c.Cells())
	}
	for _, row := range rows {
		_, _ = fmt.Fprintln(table, strings.Join(row, "\t")) // Flush reports the error
	}
	return table.Flush()
}

// Of returns every target that the run measured. Targets are set for one core and for two.
func Of(run *raw.Run) []Check {
	c := checker{run: run}
	c.oneLimiter()
	c.perKey()
	c.waiting()
	c.outside()
	c.allocations()
	return slices.DeleteFunc(c.checks, func(c Check) bool { return math.IsNaN(c.Value) })
}

type checker struct {
	run    *raw.Run
	checks []Check
}

const fastestPeer = ""

// faster takes a bound for one core and then for two. A bound of 0 means that there is no target.
func (c *checker) faster(work, workload, impl, than string, bounds ...float64) {
	for i, bound := range bounds {
		w := c.run.Find(workload, i+1)
		against := cmp.Or(than, w.Least(raw.Time, raw.Peer))
		if bound > 0 {
			c.checks = append(c.checks, Check{work, w.Cores, against, w.Speedup(impl, against), bound, "× the speed", false})
		}
	}
}

func (c *checker) within(work, workload, impl, of string, bound float64) {
	c.checks = append(c.checks, Check{work, 1, of, c.run.Find(workload, 1).Speedup(of, impl), bound, "× the time", true})
}

func (c *checker) oneLimiter() {
	allow := func(rule, path string) string { return "Allow/rule=" + rule + "/path=" + path }
	oneWord := []string{"token-bucket", "leaky-bucket", "fixed-window"}
	rings := []string{"sliding-window", "sliding-window-250-slots", "weighted-window"}
	for _, rule := range oneWord {
		c.faster(rule+": Allow, admitting", allow(rule, "admit"), "sluice", fastestPeer, 4, 3)
		c.faster(rule+": Allow, refusing", allow(rule, "refuse"), "sluice", fastestPeer, 4, 8)
	}
	for _, rule := range rings {
		c.faster(rule+": Allow, admitting", allow(rule, "admit"), "sluice", fastestPeer, 4, 4)
		c.faster(rule+": Allow, refusing", allow(rule, "refuse"), "sluice", fastestPeer, 4, 4)
	}
	for _, rule := range slices.Concat(oneWord, rings, []string{"sliding-log"}) {
		c.within(rule+": Take, admitting", allow(rule, "admit"), "sluice-take", "sluice", 2)
		c.within(rule+": Take, refusing", allow(rule, "refuse"), "sluice-take", "sluice", 2)
	}
	c.faster("WithStripes", "Stripes/path=admit", "sluice-stripes", "mutex-tuned", 0, 1.7)
	c.faster("Allow, contended", "Stripes/path=admit", "sluice", "mutex-tuned", 0, 1)
	c.within("Allow, over a bare read of the clock", "Clock", "sluice", "none-clock", 1.15)
}

func (c *checker) perKey() {
	const few, many = "Keyed/keys=1000/key=ipv4/dist=uniform", "Keyed/keys=1000000/key=ipv4/dist=uniform"
	c.faster("Keyed.Allow, 1,000 keys", few, "sluice", fastestPeer, 3, 1.7)
	c.faster("Keyed.Allow, 1,000,000 keys", many, "sluice", fastestPeer, 2.5, 4)
	c.faster("Registry.Take, 1,000 keys", few, "sluice-registry", "sethvargo", 1.7, 1.3)
	c.faster("Registry.Take, 1,000,000 keys", many, "sluice-registry", "sethvargo", 1.7, 1.3)
	c.checks = append(c.checks, Check{"Keyed, 1,000,000 keys", 1, "", c.run.Find(many, 1).Median("sluice", "B/key"), 34, " bytes a key", true})
	for _, w := range c.run.Under(raw.DefaultClock, "Growth") {
		c.checks = append(c.checks, Check{"Keyed, p99.99 while it grows", w.Cores, "", w.Median("sluice", "p99.99-ns") / 1000, 200, " µs", true})
	}
}

func (c *checker) waiting() {
	c.within("Wait that need not sleep", "Wait", "sluice", "sluice-allow", 1.5)
	c.faster("Wait that need not sleep", "Wait", "sluice", "x-time-rate", 4)
	for _, w := range c.run.Under(raw.DefaultClock, "Pace") {
		work := fmt.Sprintf("Wait at %s/s, goroutines: %s", w.Part("rate"), w.Part("goroutines"))
		reached := min(w.Median("sluice", "%-of-rate"), w.Median("sluice-leaky", "%-of-rate"))
		used := max(w.Median("sluice", "%-of-core"), w.Median("sluice-leaky", "%-of-core"))
		c.checks = append(c.checks,
			Check{work, w.Cores, "", reached, 98, "% of the rate", false},
			Check{work, w.Cores, "", used, 25, "% of a core", true})
	}
	for _, w := range c.run.Under(raw.DefaultClock, "Copy") {
		reached := min(w.Median("sluice", "%-of-rate"), w.Median("sluice-writer", "%-of-rate"))
		c.checks = append(c.checks, Check{"Copy at " + w.Part("megabytes") + " MB/s", w.Cores, "", reached, 98, "% of the rate", false})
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
			c.checks = append(c.checks, Check{family + ", the worst of our rows", slices.Max(c.run.Cores()), "", slices.Max(counts), 0, " allocations", true})
		}
	}
}

func (c *checker) outside() {
	for _, via := range []string{"handler", "server"} {
		for cores := 1; cores <= 2; cores++ {
			w := c.run.Find("HTTP/via="+via+"/client=ipv4/path=admit", cores)
			added := func(impl string) float64 { return w.Median(impl, raw.Time) - w.Median("none", raw.Time) }
			c.checks = append(c.checks, Check{"HTTP, time added to a " + via, cores, "httprate", added("httprate") / added("sluice"), 2, "× the speed", false})
		}
	}
	const crowd = "Redis/rule=token-bucket/callers=64/"
	c.faster("Redis, 64 callers, exact", crowd+"keys=1000/path=admit", "sluice", fastestPeer, 0, 2.5)
	c.faster("Redis with leases, one hot key", crowd+"keys=1/path=admit", "sluice-leases", fastestPeer, 0, 100)
}
